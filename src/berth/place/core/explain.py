"""Why each cluster was selected or not. A decision keeps its arrays, and words are found on request."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.api.managed_clusters import ManagedCluster
from berth.api.placement import ClusterDecision, PlacementSpec
from berth.api.selectors import Requirement
from berth.columns import Mask
from berth.place.core.cache import Rows
from berth.place.core.options import DWELL, MARGIN, MINIMUM, UNKNOWN
from berth.place.core.policy import CompiledPlacement
from berth.place.core.predicates import Matched
from berth.place.core.prioritizers import RESOURCES, Scored
from berth.place.core.ranking import Ranking, best, by_priority
from berth.place.core.taints import added_at, taints_in_effect, tolerated_for

Stage: TypeAlias = Literal["sets", "misconfigured", "predicates", "taints", "scores", "spread", "rank"]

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
class ClusterResult:
    cluster: str
    lost_at: Stage | None
    """None if it was selected."""
    reasons: tuple[str, ...] = ()
    """Why it lost, or why it was selected in spite of its total."""
    rank: int | None = None
    """From 1. Only a cluster that passed the filters has a rank, a total and scores."""
    total: int | None = None
    scores: tuple[Contribution, ...] = ()


@dataclass(frozen=True, eq=False)
class Trace:
    """What each stage gave. None of it changes when the fleet does."""

    policy: CompiledPlacement
    now: float
    clusters: tuple[ManagedCluster, ...]
    sets: list[str]
    candidates: Mask
    matched: Matched
    decided: Mask
    feasible: Rows
    scored: list[Scored]
    ranking: Ranking
    chosen: NDArray[np.intp]
    """Positions in `feasible`, ascending."""
    spec: PlacementSpec

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """Positions in `feasible`: those selected and then those that could be, each by priority."""
        priority, others = (
            self.ranking.priority(),
            np.setdiff1d(self.ranking.eligible(), self.chosen, assume_unique=True),
        )
        return np.append(by_priority(self.chosen, priority), by_priority(others, priority))

    def ranked_totals(self) -> tuple[tuple[str, int], ...]:
        names = [self.clusters[row].name for row in self.feasible[self.order].tolist()]
        return tuple(zip(names, self.ranking.totals[self.order].tolist(), strict=True))

    def outcomes(self) -> list[ClusterResult]:
        filtered = np.setdiff1d(np.arange(len(self.clusters)), self.feasible[self.order]).tolist()
        ranked = [self._ranked(position, rank) for rank, position in enumerate(self.order.tolist(), start=1)]
        return ranked + [self._filtered(row) for row in filtered]

    def why(self, name: str) -> str:
        row = bisect_left(self.clusters, name, key=lambda cluster: cluster.name)
        if row == len(self.clusters) or self.clusters[row].name != name:
            return "is gone"
        for place in np.flatnonzero(self.feasible[self.order] == row).tolist():
            position = int(self.order[place])
            lost = self._ranked(position, place + 1).reasons if place >= len(self.chosen) else ()
            return "; ".join([*self._sum_up(self.order[place : place + 1]), *lost])
        return "; ".join(self._filtered(row).reasons)

    def entries(self) -> dict[str, ClusterDecision]:
        """For each selected cluster. One depends on no other cluster's score, so that few objects change."""
        names = [self.clusters[row].name for row in self.feasible[self.chosen].tolist()]
        sums = zip(names, self._sum_up(self.chosen), self.ranking.totals[self.chosen].tolist(), strict=True)
        return {name: ClusterDecision(name, text, total) for name, text, total in sums}

    def _sum_up(self, positions: NDArray[np.intp]) -> list[str]:
        terms, columns = [], [self.ranking.totals[positions].tolist()]
        for scored in self.scored:
            name, weight = scored.prioritizer.name.replace("%", "%%"), scored.prioritizer.weight
            terms.append(f"{name} %s" if weight == 1 else f"{name} %s x{weight}")
            columns.append(scored.values[positions].tolist())
            for index in np.flatnonzero(scored.problems[1][positions]) if scored.problems else ():
                columns[-1][index] = "unknown"
        template = f"total %s ({', '.join(terms) or 'no prioritizer'})"
        return [template % values for values in zip(*columns, strict=True)]

    def _ranked(self, position: int, rank: int) -> ClusterResult:
        cluster, total = self.clusters[self.feasible[position]], int(self.ranking.totals[position])
        scores = tuple(_contribution(scored, position, cluster) for scored in self.scored)
        if rank <= len(self.chosen):
            return ClusterResult(cluster.name, None, tuple(self._helped(position)), rank, total, scores)
        if self._lost_to_spread[position]:
            return ClusterResult(cluster.name, "spread", (self._uneven(cluster),), rank, total, scores)
        reasons = f"ranks {rank}, and numberOfClusters is {len(self.chosen)}", *self._hindered(position)
        return ClusterResult(cluster.name, "rank", reasons, rank, total, scores)

    @cached_property
    def _lost_to_spread(self) -> Mask:
        """Those that priority alone would have selected."""
        lost = np.zeros(len(self.feasible), np.bool_)
        lost[best(self.ranking.eligible(), self.ranking.priority(), self.spec.number_of_clusters)] = True
        if len(self.chosen) != self.spec.number_of_clusters:
            lost[:] = True
        return lost

    @cached_property
    def _best_total_left_out(self) -> float:
        return max(self.ranking.totals[self.order[len(self.chosen) :]].tolist(), default=-np.inf)

    def _helped(self, position: int) -> Iterator[str]:
        ranking, options = self.ranking, self.ranking.options
        if self.policy.misconfiguration:
            yield "is kept from the last decision"
        elif options.unknown == "Hold" and ranking.unknown[position]:
            yield f"is kept while its score is unknown, by {UNKNOWN}"
        elif ranking.incumbent[position] and ranking.totals[position] < self._best_total_left_out:
            if ranking.dwelling[position]:
                yield f"is kept by {DWELL}"
            elif ranking.totals[position] + (options.margin or 0) >= self._best_total_left_out:
                yield f"is kept by {MARGIN}"

    def _hindered(self, position: int) -> Iterator[str]:
        if self.ranking.avoided[position]:
            yield "has a PreferNoSelect taint that is not tolerated"
        if self.ranking.options.unknown == "Last" and self.ranking.unknown[position]:
            yield f"has an unknown score, and {UNKNOWN} is Last"

    def _uneven(self, cluster: ManagedCluster) -> str:
        domains = []
        for constraint in self.spec.spread_policy.spread_constraints:
            values = cluster.metadata.labels if constraint.topology_key_type == "Label" else cluster.claims
            if constraint.topology_key not in values:
                kind = constraint.topology_key_type.lower()
                return f"spreadPolicy: {kind} {constraint.topology_key} is missing"
            domains.append(f"{constraint.topology_key}={values[constraint.topology_key]}")
        return f"spreadPolicy: one more in {' or '.join(domains)} would exceed maxSkew"

    def _low_or_unknown(self, position: int) -> str:
        options = self.ranking.options
        if self.ranking.unknown[position] and options.unknown in ("Exclude", "Hold"):
            return f"has an unknown score, and {UNKNOWN} is {options.unknown}"
        return f"totals {self.ranking.totals[position]}, and {MINIMUM} is {options.minimum}"

    def _filtered(self, row: int) -> ClusterResult:
        cluster = self.clusters[row]
        if cluster.metadata.deletion_timestamp:
            return ClusterResult(cluster.name, "sets", ("is being deleted",))
        if not self.candidates[row]:
            usable = ", ".join(self.sets) or "there is none"
            return ClusterResult(
                cluster.name, "sets", (f"is in no set that the Placement can use ({usable})",)
            )
        if self.policy.misconfiguration and not self.decided[row]:
            return ClusterResult(cluster.name, "misconfigured", (self.policy.misconfiguration,))
        if not self.matched.passing[row]:
            indexes = range(len(self.policy.predicates))
            reasons = tuple(f"predicates[{index}]: {next(self._failures(index, row))}" for index in indexes)
            return ClusterResult(cluster.name, "predicates", reasons)
        position = int(np.searchsorted(self.feasible, row))
        if row in self.feasible[position : position + 1]:
            return ClusterResult(cluster.name, "scores", (self._low_or_unknown(position),))
        return ClusterResult(cluster.name, "taints", tuple(self._untolerated(row)))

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
        for taint in taints_in_effect(self.clusters[row]):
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
