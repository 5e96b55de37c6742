"""Which cluster a Job goes to: the best that its route allows and that fits it."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

from berth.api.gang import gang_key
from berth.api.kueue import ELASTIC_ANNOTATION, OVERFLOW_ANNOTATION, Workload
from berth.api.meta import Object
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.place.core.cache import ClusterCache
from berth.place.core.decision import PlacementResult
from berth.text import some_of

MAX_REASONS = 20
_SENT, _TO_GROW = "Sent to", "to make it grow"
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
    def of(cls, decision: PlacementResult, fleet: ClusterCache) -> Self:
        selected, elastic = set(decision.clusters), elastic_clusters(fleet)
        ranked = [
            Candidate(name, score, name in selected, name in elastic) for name, score in decision.ranking
        ]
        source = f"Placement {decision.placement.key}"
        if not any(candidate.selected for candidate in ranked):
            cause = decision.misconfiguration or decision.message
            return cls(source, problem=f"{source} selects no cluster: {cause}")
        return cls(source, tuple(ranked), _is_true(decision.placement, OVERFLOW_ANNOTATION))


class Unavailable(NamedTuple):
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
    speculative: bool = False
    """It needs a kind of node that the cluster has not got, and may be unable to add."""

    @property
    def cluster(self) -> str:
        return self.chosen.name if self.chosen else ""

    def summary(self) -> str:
        """For people. While a Job waits it changes only when a reason does, so it holds no score."""
        reasons = " ".join(self._reasons())
        if self.chosen and self.after_scale_up:
            return f"{_SENT} {self.chosen} {_TO_GROW}: no cluster of {self.route.source} fits. {reasons}"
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
    demand: WorkloadInfo,
    route: Route,
    look_up: Callable[[str], FitChecker | Unavailable],
    shunned: Mapping[str, str],
) -> Choice:
    """`shunned` has the clusters that lately failed this very Job, each with the reason."""
    passed_over: list[tuple[str, str]] = []
    growing: list[tuple[bool, Candidate]] = []
    vacancies = untried = 0
    for candidate in route.candidates:
        if not (candidate.selected or route.overflow):
            if not vacancies:
                untried = len(route.candidates) - len(passed_over)
                break
            vacancies -= 1
        room = look_up(candidate.name)
        if isinstance(room, Unavailable):
            passed_over.append((candidate.name, room.reason))
            if room.loading:
                return Choice(route, None, tuple(passed_over), premature=True)
            vacancies += 1
        elif candidate.name in shunned:
            passed_over.append((candidate.name, shunned[candidate.name]))
        elif misfit := room.misfit(demand):
            passed_over.append((candidate.name, misfit.reason))
            if candidate.elastic and misfit.more_nodes_may_help:
                growing.append((misfit.needs_unknown_nodes, candidate))
        else:
            return Choice(route, candidate, tuple(passed_over))
    speculative, chosen = min(growing, key=lambda each: each[0], default=(False, None))
    return Choice(route, chosen, tuple(passed_over), bool(chosen), untried, speculative=speculative)


def narrowed_to_quotas(
    demand: WorkloadInfo, route: Route, look_up: Callable[[str], FitChecker | Unavailable]
) -> WorkloadInfo:
    """A Job that is no gang, and that no ResourceQuota lets start whole, runs fewer pods at once."""
    part = demand.parts[0]
    if len(demand.parts) > 1 or part.pods < 2 or gang_key(demand.namespace, part.labels):
        return demand
    rooms = [(each, look_up(each.name)) for each in route.candidates if each.selected or route.overflow]
    if any(isinstance(room, Unavailable) and room.loading for _, room in rooms) or not any(
        isinstance(room, FitChecker) and room.has_quota(demand.namespace) for _, room in rooms
    ):
        return demand
    limits = [
        room.widest(demand, may_grow=each.elastic) for each, room in rooms if isinstance(room, FitChecker)
    ]
    allowed = (min(by_quota, part.pods) for by_quota, _ in limits)
    widest = max(
        (pods for pods, (_, by_nodes) in zip(allowed, limits, strict=True) if pods <= by_nodes), default=0
    )
    return demand.narrowed(int(widest)) if 0 < widest < part.pods else demand


def recorded_summary(workload: Workload) -> str:
    """Of the choice that gave it its cluster. Empty if it has none."""
    messages = (each.message for each in workload.status.admission_checks)
    return next((each for each in messages if each.startswith(_SENT)), "")


def awaits_growth(workload: Workload) -> bool:
    return _TO_GROW in recorded_summary(workload).partition(":")[0]


def elastic_clusters(fleet: ClusterCache) -> set[str]:
    return {cluster.name for cluster in fleet.table.clusters if _is_true(cluster, ELASTIC_ANNOTATION)}


def _is_true(item: Object, annotation: str) -> bool:
    return item.metadata.annotations.get(annotation, "").strip().lower() == "true"
