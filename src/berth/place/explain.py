"""Why each cluster was selected or not. A decision keeps its arrays, and words are found on request."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.objects.fleet import ManagedCluster
from berth.objects.selectors import Requirement
from berth.place.fleet import Rows
from berth.place.policy import Policy
from berth.place.predicates import Matched
from berth.place.prioritizers import RESOURCES, Scored
from berth.place.taints import added_at, repelling, tolerated_for

Stage: TypeAlias = Literal["sets", "misconfigured", "predicates", "taints", "rank"]

_NEEDS = {"In": "be in ({})", "NotIn": "not be in ({})", "Exists": "exist", "DoesNotExist": "not exist"}


@dataclass(frozen=True, slots=True)
class Contribution:
    """A total is the sum of weight times score."""

    prioritizer: str
    weight: int
    score: int
    note: str = ""
    """Why the score is 0, where it is not known."""


@dataclass(frozen=True, slots=True)
class Outcome:
    cluster: str
    lost_at: Stage | None
    """None if it was selected."""
    reasons: tuple[str, ...] = ()
    rank: int | None = None
    """From 1. Only a cluster that passed the filters has a rank, a total and scores."""
    total: int | None = None
    scores: tuple[Contribution, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Trace:
    """What each stage gave. None of it changes when the fleet does."""

    policy: Policy
    now: float
    clusters: tuple[ManagedCluster, ...]
    sets: list[str]
    candidates: Mask
    matched: Matched
    decided: Mask
    feasible: Rows
    scored: list[Scored]
    totals: NDArray[np.int64]
    selected: int

    def ranking(self) -> tuple[tuple[str, int], ...]:
        order = np.argsort(-self.totals, kind="stable")
        names = [self.clusters[row].name for row in self.feasible[order].tolist()]
        return tuple(zip(names, self.totals[order].tolist(), strict=True))

    def outcomes(self) -> list[Outcome]:
        order = np.argsort(-self.totals, kind="stable").tolist()
        filtered = np.setdiff1d(np.arange(len(self.clusters)), self.feasible).tolist()
        ranked = [self._ranked(position, rank) for rank, position in enumerate(order, start=1)]
        return ranked + [self._filtered(row) for row in filtered]

    def _ranked(self, position: int, rank: int) -> Outcome:
        cluster, total = self.clusters[self.feasible[position]], int(self.totals[position])
        scores = tuple(_contribution(scored, position, cluster) for scored in self.scored)
        if rank <= self.selected:
            return Outcome(cluster.name, None, (), rank, total, scores)
        reason = f"ranks {rank}, and numberOfClusters is {self.selected}"
        return Outcome(cluster.name, "rank", (reason,), rank, total, scores)

    def _filtered(self, row: int) -> Outcome:
        cluster = self.clusters[row]
        if cluster.metadata.deletion_timestamp:
            return Outcome(cluster.name, "sets", ("is being deleted",))
        if not self.candidates[row]:
            usable = ", ".join(self.sets) or "there is none"
            return Outcome(cluster.name, "sets", (f"is in no set that the Placement can use ({usable})",))
        if self.policy.misconfiguration:
            return Outcome(cluster.name, "misconfigured", (self.policy.misconfiguration,))
        if not self.matched.passing[row]:
            indexes = range(len(self.policy.predicates))
            reasons = tuple(f"predicates[{index}]: {next(self._failures(index, row))}" for index in indexes)
            return Outcome(cluster.name, "predicates", reasons)
        return Outcome(cluster.name, "taints", tuple(self._untolerated(row)))

    def _failures(self, index: int, row: int) -> Iterator[str]:
        """Only the first is sure to be known: CEL is not run on a cluster that has already failed."""
        predicate, cluster = self.policy.predicates[index], self.clusters[row]
        yield from _unmet("label", predicate.labels, cluster.metadata.labels)
        yield from _unmet("claim", predicate.claims, cluster.claims)
        for position in range(len(predicate.programs)):
            rows, verdicts = self.matched.verdicts[index, position]
            if verdict := verdicts[np.searchsorted(rows, row)]:
                yield f"celExpressions[{position}] {verdict}"

    def _untolerated(self, row: int) -> Iterator[str]:
        for taint in repelling(self.clusters[row]):
            seconds = tolerated_for(taint, self.policy.tolerations)
            overdue = self.now - (added_at(taint) + seconds)
            if overdue < 0 or (taint.effect == "NoSelectIfNew" and self.decided[row]):
                continue
            if np.isinf(seconds):
                yield f"taint {taint} is not tolerated"
            elif taint.time_added is None:
                yield f"taint {taint} has no timeAdded, so its tolerationSeconds count as over"
            else:
                ago = timedelta(seconds=int(min(overdue, self.now)))
                yield f"the toleration of taint {taint} ran out {ago} ago"


def _unmet(kind: str, selector: tuple[Requirement, ...], values: Mapping[str, str]) -> Iterator[str]:
    for requirement in selector:
        value = values.get(requirement.key)
        if not requirement.accepts(value):
            listed = ", ".join(requirement.values)
            need = _NEEDS[requirement.operator].format(listed)
            found = "missing" if value is None else repr(value)
            yield f"{kind} {requirement.key} is {found}, and must {need}"


def _contribution(scored: Scored, position: int, cluster: ManagedCluster) -> Contribution:
    prioritizer, note = scored.prioritizer, ""
    if scored.problems:
        column, states = scored.problems
        note = column.problem(states[position]) if states[position] else ""
    elif resource := RESOURCES.get(prioritizer.name):
        if resource not in cluster.status.allocatable:
            note = f"status.allocatable has no {resource}"
        elif resource not in cluster.status.capacity:
            note = f"status.capacity has no {resource}"
    return Contribution(prioritizer.name, prioritizer.weight, int(scored.values[position]), note)
