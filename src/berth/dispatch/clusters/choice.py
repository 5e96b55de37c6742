"""Which cluster a Job goes to: the best that its route allows and that fits it."""

import math
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from berth.api.gang import gang_key
from berth.api.kueue import OVERFLOW_ANNOTATION, Workload
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.growth import Growth
from berth.dispatch.clusters.refusals import FitFailure
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.text import some_of, span

MAX_REASONS = 20
NEEDS_A_CHANGE = "The end of other Jobs will not help."
_SENT, _TO_GROW = "Sent to", "to make it grow"
_ONLY_HELD = "it would fit only on nodes that are held"
_NO_NODES = frozenset[str]()
_MAX_NAMES = 5
_MAX_REASON_LENGTH = 400
_FITS_COMPARED, _PODS_COMPARED = 8, 4096
"""Among clusters of equal rank, for a job that asks for a topology. Two are always compared."""


class Candidate(NamedTuple):
    name: str
    score: int | None = None
    selected: bool = True
    elastic: bool = False
    """By its annotation. One that offers nodes needs none."""

    def __str__(self) -> str:
        return self.name if self.score is None else f"{self.name} (score {self.score})"


class Route(NamedTuple):
    """The clusters that a queue's Jobs may go to, best first, with the selected ones before the rest."""

    source: str
    candidates: tuple[Candidate, ...] = ()
    overflow: bool = False
    problem: str = ""
    """Why there is no candidate."""


class Unavailable(NamedTuple):
    """Stands for a cluster whose nodes are not known now."""

    reason: str
    loading: bool = False
    """They soon will be, so it is worth waiting for."""


LookUp: TypeAlias = Callable[[str], FitChecker | Unavailable]


class ScaleUp(NamedTuple):
    """A cluster that could grow for a Job."""

    candidate: Candidate
    growth: Growth | None
    """None if another autoscaler adds its nodes."""
    speculative: bool = False

    @property
    def cost(self) -> tuple[bool, float, float]:
        """One that tells its price comes before one that does not."""
        price = self.growth.price if self.growth else None
        return (
            self.speculative,
            math.inf if price is None else price,
            math.inf if price is None else self.seconds,
        )

    @property
    def seconds(self) -> int:
        """Where nothing tells, waiting is never known to be quicker."""
        return self.growth.seconds if self.growth else 0

    def __str__(self) -> str:
        if not self.growth:
            return f"{self.candidate.name} does not tell what it would add."
        nodes, price, seconds = self.growth
        if not nodes:
            return f"{self.candidate.name} is adding nodes that have room for it."
        cost = "no stated price" if price is None else f"{price:g} an hour"
        ready = span(timedelta(seconds=seconds))
        return f"{self.candidate.name} can add {nodes} node{'s' * (nodes > 1)} in {ready}, at {cost}."


class Choice(NamedTuple):
    route: Route
    chosen: Candidate | None
    passed_over: tuple[tuple[str, FitFailure], ...] = ()
    """Each cluster that was tried in vain, with the reason."""
    after_scale_up: bool = False
    untried: int = 0
    """Clusters that only the overflow annotation would open."""
    premature: bool = False
    """A cluster that may be the answer is still being read."""
    speculative: bool = False
    """It needs a kind of node that the cluster has not got, and may be unable to add."""
    held_nodes: frozenset[str] = frozenset()
    """Those of the chosen cluster that it is to keep off."""
    scale_ups: tuple[ScaleUp, ...] = ()
    """If no cluster fits, those that could grow, cheapest first."""
    wait: float = math.inf
    """Then also the seconds in which it should start without new nodes."""

    @property
    def cluster(self) -> str:
        return self.chosen.name if self.chosen else ""

    @property
    def reasons(self) -> dict[str, str]:
        return {cluster: failure.reason for cluster, failure in self.passed_over}

    @property
    def ends_may_help(self) -> bool:
        """Whether some cluster may fit once other Jobs have ended."""
        return any(each.depends_on_pods and not each.is_too_large for _, each in self.passed_over)

    def summary(self) -> str:
        """For people. While a Job waits it changes only when a reason does, so it holds no score."""
        reasons = " ".join(self._reasons())
        if self.chosen and self.after_scale_up:
            verdict = f"{_SENT} {self.chosen} {_TO_GROW}: no cluster of {self.route.source} fits."
            return f"{verdict} {self.weighed()}{reasons}"
        if self.chosen:
            verdict = f"{_SENT} {self.chosen}, the best cluster of {self.route.source} that fits."
            return f"{verdict} Passed over: {reasons}" if reasons else verdict
        if self.route.problem:
            return f"{self.route.problem}."
        hint = (
            f' Annotate it {OVERFLOW_ANNOTATION}: "true" to try {self.untried} more.' if self.untried else ""
        )
        if not self.ends_may_help:
            reasons += f" {NEEDS_A_CHANGE}"
        waits = " It should start by waiting, sooner than new nodes would be Ready." * bool(self.scale_ups)
        return f"No cluster of {self.route.source} fits.{waits} {reasons}{hint}"

    def weighed(self) -> str:
        """What growing would cost on each cluster, and how long waiting would take."""
        if not any(each.growth for each in self.scale_ups):
            return ""
        wait = (
            f"By waiting it would start in about {span(timedelta(seconds=self.wait))}. "
            if self.wait < math.inf
            else ""
        )
        return "".join(f"{each} " for each in self.scale_ups[:_MAX_NAMES]) + wait

    def _reasons(self) -> Iterator[str]:
        by_reason: dict[str, list[str]] = {}
        for cluster, failure in sorted(self.passed_over):
            by_reason.setdefault(failure.reason[:_MAX_REASON_LENGTH], []).append(cluster)
        for reason, clusters in list(by_reason.items())[:MAX_REASONS]:
            yield f"{some_of(clusters, _MAX_NAMES)}: {reason.rstrip('.')}."
        if len(by_reason) > MAX_REASONS:
            yield f"And {len(by_reason) - MAX_REASONS} more reasons."


def choose(
    info: WorkloadInfo,
    route: Route,
    look_up: LookUp,
    avoided: Mapping[str, str],
    held: Mapping[str, frozenset[str]] | None = None,
    likely_wait: Callable[[], float] = lambda: math.inf,
) -> Choice:
    """`avoided` has the clusters that lately failed this very Job, with the reasons. `held` has nodes.

    `likely_wait` gives the seconds in which it should start without new nodes.
    """
    passed_over: list[tuple[str, FitFailure]] = []
    growing: list[tuple[Candidate, FitChecker]] = []
    fitting: list[tuple[tuple[int, int], Candidate, frozenset[str]]] = []
    for candidate, fit in _fullest_first(allowed(route, look_up), info):
        if fitting and _rank(candidate) != _rank(fitting[0][1]):
            break
        held_nodes = held.get(candidate.name, _NO_NODES) if held else _NO_NODES
        if isinstance(fit, Unavailable):
            passed_over.append((candidate.name, FitFailure(fit.reason)))
            if fit.loading:
                return Choice(route, None, tuple(passed_over), premature=True)
        elif candidate.name in avoided:
            passed_over.append((candidate.name, FitFailure(avoided[candidate.name])))
        elif failure := fit.check(info.avoiding(held_nodes)):
            if held_nodes:  # The scheduler's words would blame the Job's node affinity.
                failure = fit.check(info) or FitFailure(_ONLY_HELD, depends_on_pods=True)
            passed_over.append((candidate.name, failure))
            if failure.more_nodes_may_help and (candidate.elastic or fit.offers):
                growing.append((candidate, fit))
        elif not info.has_topology:
            return Choice(route, candidate, tuple(passed_over), held_nodes=held_nodes)
        else:
            fitting.append((looseness := fit.looseness(info.avoiding(held_nodes)), candidate, held_nodes))
            if not any(looseness) or len(fitting) >= min(
                _FITS_COMPARED, 2 + _PODS_COMPARED // max(info.pods, 1)
            ):
                break
    if fitting:
        _, candidate, held_nodes = min(fitting, key=lambda each: each[0])
        return Choice(route, candidate, tuple(passed_over), held_nodes=held_nodes)
    choice = Choice(route, None, tuple(passed_over), untried=len(route.candidates) - len(passed_over))
    return _grow_or_wait(choice, info, growing, likely_wait) if growing else choice


def _grow_or_wait(
    choice: Choice,
    info: WorkloadInfo,
    clusters: list[tuple[Candidate, FitChecker]],
    likely_wait: Callable[[], float],
) -> Choice:
    """The cheapest whose new nodes would be Ready before the Job should start anyway."""
    failures, scale_ups = dict(choice.passed_over), []
    for candidate, fit in clusters:
        failure, growth = failures[candidate.name], fit.growth(info) if fit.offers else ""
        if isinstance(growth, Growth):
            scale_ups.append(ScaleUp(candidate, growth))
        elif candidate.elastic and fit.has_other_autoscaler:
            scale_ups.append(ScaleUp(candidate, None, failure.needs_unknown_nodes))
        else:
            failures[candidate.name] = replace(failure, reason=f"{failure.reason}; {growth}")
    scale_ups.sort(key=lambda each: each.cost)
    wait = likely_wait() if choice.ends_may_help and any(each.seconds for each in scale_ups) else math.inf
    choice = choice._replace(passed_over=tuple(failures.items()), scale_ups=tuple(scale_ups), wait=wait)
    if best := next((each for each in scale_ups if each.seconds < wait), None):
        return choice._replace(chosen=best.candidate, after_scale_up=True, speculative=best.speculative)
    return choice


def _fullest_first(
    clusters: Iterator[tuple[Candidate, FitChecker | Unavailable]], info: WorkloadInfo
) -> Iterator[tuple[Candidate, FitChecker | Unavailable]]:
    """Among those of equal rank, for a job with devices. That keeps room for large jobs on the others."""
    if not (info.device or info.has_claims):
        yield from clusters
        return

    def free(pair: tuple[Candidate, FitChecker | Unavailable]) -> int:
        return pair[1].free_devices(info) if isinstance(pair[1], FitChecker) else -1

    for _, equals in groupby(clusters, lambda pair: _rank(pair[0])):
        yield from sorted(equals, key=free)


def _rank(candidate: Candidate) -> tuple[bool, int | str]:
    """Equal for clusters between which the route does not choose."""
    return candidate.selected, candidate.name if candidate.score is None else candidate.score


def allowed(route: Route, look_up: LookUp) -> Iterator[tuple[Candidate, FitChecker | Unavailable]]:
    """The selected clusters, and one more for each that is unavailable. None after one that is loading."""
    vacancies = 0
    for candidate in route.candidates:
        if not (candidate.selected or route.overflow):
            if not vacancies:
                return
            vacancies -= 1
        yield candidate, (fit := look_up(candidate.name))
        if isinstance(fit, Unavailable):
            if fit.loading:
                return
            vacancies += 1


def may_be_narrowed(info: WorkloadInfo, route: Route, look_up: LookUp) -> bool:
    pod_set = info.pod_sets[0]
    if (
        info.kind != "Job"
        or len(info.pod_sets) > 1
        or pod_set.count < 2
        or gang_key(info.namespace, pod_set.labels)
    ):
        return False
    return any(
        isinstance(fit, FitChecker) and fit.has_quota(info.namespace) for _, fit in allowed(route, look_up)
    )


def narrowed_to_quotas(info: WorkloadInfo, route: Route, look_up: LookUp) -> WorkloadInfo:
    """A Job that is no gang, and that no ResourceQuota lets start whole, runs fewer pods at once."""
    if not may_be_narrowed(info, route, look_up):
        return info
    count, widest = info.pod_sets[0].count, 0.0
    for candidate, fit in allowed(route, look_up):
        if isinstance(fit, FitChecker):
            by_quota, by_nodes = fit.widest(info, may_grow=candidate.elastic)
            if (pods := min(by_quota, count)) <= by_nodes:
                widest = max(widest, pods)
        elif fit.loading:
            return info
    return info.narrowed(int(widest)) if 0 < widest < count else info


def recorded_summary(workload: Workload) -> str:
    """Of the choice that gave it its cluster. Empty if it has none."""
    messages = (each.message for each in workload.status.admission_checks)
    admitted = workload.status.condition("Admitted")  # A queue need have no check.
    return next(
        (each for each in (*messages, admitted.message if admitted else "") if each.startswith(_SENT)), ""
    )


def awaits_growth(workload: Workload) -> bool:
    return _TO_GROW in recorded_summary(workload).partition(":")[0]
