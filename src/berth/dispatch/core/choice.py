"""Which cluster a Job goes to: the best that its route allows and that fits it."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

from berth.dispatch.api import ELASTIC_ANNOTATION, OVERFLOW_ANNOTATION, Workload
from berth.dispatch.core.demand import Demand
from berth.dispatch.core.room import Room
from berth.objects.meta import Object
from berth.phrases import some_of
from berth.place.decision import Decision
from berth.place.fleet import Fleet

MAX_REASONS = 20
_SENT = "Sent to"
_MAX_NAMES = 5
_MAX_REASON_LENGTH = 400


class Candidate(NamedTuple):
    name: str
    score: int | None = None
    selected: bool = True
    elastic: bool = False

    def __str__(self) -> str:
        return self.name if self.score is None else f"{self.name} (score {self.score})"


class Route(NamedTuple):
    """The clusters that a queue's Jobs may go to, best first, with the selected ones before the rest."""

    source: str
    candidates: tuple[Candidate, ...] = ()
    overflow: bool = False
    problem: str = ""
    """Why there is no candidate."""

    @classmethod
    def of(cls, decision: Decision, fleet: Fleet) -> Self:
        selected, elastic = set(decision.clusters), elastic_clusters(fleet)
        ranked = [
            Candidate(name, score, name in selected, name in elastic) for name, score in decision.ranking
        ]
        source = f"Placement {decision.placement.key}"
        if not any(candidate.selected for candidate in ranked):
            cause = decision.misconfiguration or decision.message
            return cls(source, problem=f"{source} selects no cluster: {cause}")
        return cls(source, tuple(ranked), _is_true(decision.placement, OVERFLOW_ANNOTATION))


class Unknown(NamedTuple):
    """Stands for a cluster whose nodes are not known now."""

    reason: str
    loading: bool = False
    """They soon will be, so it is worth waiting for."""


class Choice(NamedTuple):
    route: Route
    chosen: Candidate | None
    passed_over: tuple[tuple[str, str], ...] = ()
    """Each cluster that was tried in vain, with the reason."""
    after_scale_up: bool = False
    untried: int = 0
    """Clusters that only the overflow annotation would open."""
    premature: bool = False
    """A cluster that may be the answer is still being read."""

    @property
    def cluster(self) -> str:
        return self.chosen.name if self.chosen else ""

    def summary(self) -> str:
        """For people. While a Job waits it changes only when a reason does, so it holds no score."""
        reasons = " ".join(self._reasons())
        if self.chosen and self.after_scale_up:
            return f"{_SENT} {self.chosen} to make it grow: no cluster of {self.route.source} fits. {reasons}"
        if self.chosen:
            verdict = f"{_SENT} {self.chosen}, the best cluster of {self.route.source} that fits."
            return f"{verdict} Passed over: {reasons}" if reasons else verdict
        if self.route.problem:
            return f"{self.route.problem}."
        hint = (
            f' Annotate it {OVERFLOW_ANNOTATION}: "true" to try {self.untried} more.' if self.untried else ""
        )
        return f"No cluster of {self.route.source} fits. {reasons}{hint}"

    def _reasons(self) -> Iterator[str]:
        by_reason: dict[str, list[str]] = {}
        for cluster, reason in sorted(self.passed_over):
            by_reason.setdefault(reason[:_MAX_REASON_LENGTH], []).append(cluster)
        for reason, clusters in list(by_reason.items())[:MAX_REASONS]:
            yield f"{some_of(clusters, _MAX_NAMES)}: {reason.rstrip('.')}."
        if len(by_reason) > MAX_REASONS:
            yield f"And {len(by_reason) - MAX_REASONS} more reasons."


def choose(
    demand: Demand, route: Route, look_up: Callable[[str], Room | Unknown], shunned: Mapping[str, str]
) -> Choice:
    """`shunned` has the clusters that lately failed this very Job, each with the reason."""
    passed_over: list[tuple[str, str]] = []
    growing: Candidate | None = None
    vacancies = untried = 0
    for candidate in route.candidates:
        if not (candidate.selected or route.overflow):
            if not vacancies:
                untried = len(route.candidates) - len(passed_over)
                break
            vacancies -= 1
        room = look_up(candidate.name)
        if isinstance(room, Unknown):
            passed_over.append((candidate.name, room.reason))
            if room.loading:
                return Choice(route, None, tuple(passed_over), premature=True)
            vacancies += 1
        elif candidate.name in shunned:
            passed_over.append((candidate.name, shunned[candidate.name]))
        elif misfit := room.misfit(demand):
            passed_over.append((candidate.name, misfit.reason))
            if candidate.elastic and misfit.more_nodes_may_help:
                growing = growing or candidate
        else:
            return Choice(route, candidate, tuple(passed_over))
    return Choice(route, growing, tuple(passed_over), growing is not None, untried)


def recorded_summary(workload: Workload) -> str:
    """Of the choice that gave it its cluster. Empty if it has none."""
    messages = (each.message for each in workload.status.admission_checks)
    return next((each for each in messages if each.startswith(_SENT)), "")


def elastic_clusters(fleet: Fleet) -> set[str]:
    return {cluster.name for cluster in fleet.table.clusters if _is_true(cluster, ELASTIC_ANNOTATION)}


def _is_true(item: Object, annotation: str) -> bool:
    return item.metadata.annotations.get(annotation, "").strip().lower() == "true"
