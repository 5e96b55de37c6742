"""When a waiting Workload should start: once the running ones have freed enough for it and those ahead.

It changes with every event, so it is never stored. docs/reference/queues.md has the model.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.api.codec import FieldError
from berth.api.meta import Model
from berth.dispatch.clusters.choice import NEEDS_A_CHANGE
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.cohorts import QuotaNode
from berth.dispatch.queue.flavors import assign_flavors
from berth.dispatch.queue.manager import QueueManager
from berth.dispatch.queue.min_run_time import Preemptible, preemptible
from berth.dispatch.queue.pending import Line
from berth.dispatch.queue.preemption import Holder
from berth.dispatch.queue.quota import QuotaUsage, usage_of
from berth.dispatch.queue.verdicts import INADMISSIBLE, LACKS_QUOTA
from berth.dispatch.queue.victims import AWAITS_VICTIMS
from berth.dispatch.state import WorkloadState
from berth.text import span

TOO_LITTLE_HISTORY = "too few jobs have ended to tell, and those in its way declare no time limit"
NOT_BY_WAITING = "it needs a change, and not its turn"
NOTHING_IN_ITS_WAY = "no job that berth has sent is in its way"

_GRACE_SECONDS = 30.0
_RUNNING_KEPT_SECONDS = 60.0
_LATEST, _LIKELY, _OF_FEW = 0.45, 0.6, 12.0
"""For durations that are as unlike as can be: how much later and sooner, and how much more among few jobs."""

Floats: TypeAlias = NDArray[np.float64]
Scope: TypeAlias = QuotaNode | None
"""Whose Workloads compete with it: a queue's, a cohort's, or those of the whole fleet."""


class Estimate(Model, omit_defaults=False):
    place: int
    """In its ClusterQueue, from 1."""
    as_of: datetime
    likely: datetime | None = None
    latest: datetime | None = None
    """Nine in ten start by then."""
    why_not: str = ""

    def in_words(self) -> str:
        place = f"It is number {self.place:,} in line"
        if not (waits := self._waits()):
            return f"{place}. Its start is unknown: {self.why_not}."
        latest = f", and nine times in ten within {waits[1]}" * (waits[1] != waits[0])
        return f"{place}. It is likely to start in {waits[0]}{latest}."

    def in_brief(self) -> str:
        return " to ".join(dict.fromkeys(self._waits())) or "unknown"

    def _waits(self) -> list[str]:
        return [span(each - self.as_of) for each in (self.likely, self.latest) if each]


class _Running(NamedTuple):
    """The holders of one scope, the soonest to end first."""

    sizes: Floats
    freed: Floats
    """By each and those before it."""
    seconds_left: Floats
    ages: Floats
    declared: int
    """How many, from the first on, have a time limit."""
    known: int
    """The same for any duration."""


class _Ahead(NamedTuple):
    """Sums over all that are before each place, with the place of each row."""

    places: NDArray[np.intp]
    sizes: Floats
    log_seconds: Floats
    """Weighed by size."""
    known: Floats
    """The sizes of those whose duration is known."""


class Estimator:
    """It may be kept while the cache changes. What it knows of running jobs is at most a minute old.

    The `hopeless` Workloads have their places in line, and delay nobody.
    """

    def __init__(self, queue: QueueManager, hopeless: Iterable[WorkloadState] = ()) -> None:
        self._queue = queue
        self._hopeless = [queue.pending.row_of[each] for each in hopeless if each.line]
        self._running: dict[tuple[Scope, bool], _Running] = {}
        self._ahead: dict[tuple[Scope, float], _Ahead] = {}
        self._scopes: dict[tuple[Line, WorkloadInfo, bool], tuple[Scope, Scope] | None] = {}
        self._preemptible: dict[tuple[Line, WorkloadInfo, int], Preemptible | None] = {}
        self._read_at, self._version = -math.inf, -1

    def of(self, state: WorkloadState) -> Estimate | None:
        """None unless it is in a ClusterQueue's line."""
        queue, info = self._queue, state.info
        if not (
            state.line and state.line.queue in queue.context.queues.nodes and isinstance(info, WorkloadInfo)
        ):
            return None
        self._forget_what_is_old()
        row = queue.pending.row_of[state]
        place = 1 + self._before(queue.context.queues.nodes[state.line.queue], 0).places.item(row)
        reason, message = _reason_of(state)
        if message.startswith(AWAITS_VICTIMS):
            return self._in(place, _GRACE_SECONDS, 2 * _GRACE_SECONDS)
        scopes = self._scopes_of(state.line, info, lacks_quota=reason in (LACKS_QUOTA, ""))
        if not scopes or needs_a_change(state):
            return self._unknown(place, NOT_BY_WAITING)
        seconds = self._seconds(
            self._holders(scopes[0], bool(info.devices)),
            self._before(scopes[1], info.devices),
            row,
            info.devices or 1,
        )
        if sooner := self._by_preemption(state.line, info, state.workload.spec.priority, row):
            likely, latest = sooner if isinstance(seconds, str) else map(min, seconds, sooner)
            return self._in(place, likely, latest)
        return self._unknown(place, seconds) if isinstance(seconds, str) else self._in(place, *seconds)

    def wait_for_nodes(self, state: WorkloadState) -> float:
        """The likely seconds, for one in line that has quota enough. Infinite if nothing tells."""
        assert isinstance(state.info, WorkloadInfo)
        self._forget_what_is_old()
        devices, row = state.info.devices, self._queue.pending.row_of[state]
        seconds = self._seconds(
            self._holders(None, bool(devices)), self._before(None, devices), row, devices or 1
        )
        return math.inf if isinstance(seconds, str) else seconds[0]

    def _seconds(self, running: _Running, ahead: _Ahead, row: int, size: float) -> tuple[float, float] | str:
        """The likely and the latest wait, or else why there is none."""
        sizes, left = running.sizes, running.seconds_left
        if not len(sizes):
            return NOTHING_IN_ITS_WAY
        needed = min(int(running.freed.searchsorted(size)), len(sizes) - 1)
        place, history = ahead.places.item(row), self._queue.durations.overall()
        before, known = ahead.sizes.item(place), ahead.known.item(place)
        if not (history or (needed < running.known and known == before)):
            return TOO_LITTLE_HISTORY
        own, others = left.item(needed), 0.0
        # A job that is larger than most needs ends that lie together.
        doublings = math.log2(max(size * len(sizes) / running.freed.item(-1), 1))
        if before:
            unknown = (before - known) * math.log1p(history.mean) if history else 0
            typical = max(math.expm1((ahead.log_seconds.item(place) + unknown) / before), 1)
            others = before / float((sizes / np.maximum(running.ages, typical)).sum()) * (1 + doublings)
        if doublings:
            own = max(own, min(doublings / 2, 1) * left.item(len(left) // 2))
        spread = history.spread if history else 0.0
        if needed < running.declared:
            return own + others * (1 - _LIKELY * spread), own + others * (1 + _LATEST * spread)
        latest = (own + others) * (1 + spread * (_LATEST + _OF_FEW / len(sizes)))
        return own + others * (1 - _LIKELY * spread), latest

    def _by_preemption(
        self, line: Line, info: WorkloadInfo, priority: int, row: int
    ) -> tuple[float, float] | None:
        """The likely and the latest wait, if those that it may preempt have yet to run for their minimum."""
        context, now = self._queue.context, self._queue.now
        node = context.queues.nodes[line.queue]
        if (key := (line, info, priority)) not in self._preemptible:
            self._preemptible[key] = preemptible(context, node, info, priority)
        if not (victims := self._preemptible[key]):
            return None
        ahead = self._before(node, info.devices)
        needed = ahead.sizes.item(ahead.places.item(row)) + (info.devices or 1)
        if needed > victims.freed[-1] or (latest := victims.times[-1] - now) <= 0:
            return None
        likely = max(victims.times[bisect_left(victims.freed, needed)] - now, 0)
        return likely + _GRACE_SECONDS, latest + 2 * _GRACE_SECONDS

    def _in(self, place: int, likely: float, latest: float) -> Estimate:
        return Estimate(place, self._after(0), self._after(likely), self._after(latest))

    def _unknown(self, place: int, why_not: str) -> Estimate:
        return Estimate(place, self._after(0), why_not=why_not)

    def _after(self, seconds: float) -> datetime:
        return datetime.fromtimestamp(math.ceil(self._queue.now + min(seconds, 1e9)), UTC)

    def _forget_what_is_old(self) -> None:
        if self._queue.now >= self._read_at + _RUNNING_KEPT_SECONDS:
            self._running, self._scopes, self._preemptible, self._read_at = {}, {}, {}, self._queue.now
        if self._version != self._queue.pending.version:
            self._ahead, self._version = {}, self._queue.pending.version

    def _scopes_of(self, line: Line, info: WorkloadInfo, *, lacks_quota: bool) -> tuple[Scope, Scope] | None:
        """Of those whose end it waits for, and of those that come first. None if quota can never suffice."""
        if (key := (line, info, lacks_quota)) not in self._scopes:
            context = self._queue.context
            queues, usage, node = context.queues, context.usage, context.queues.nodes[line.queue]
            try:
                found = assign_flavors(
                    info.pod_sets, queues.by_name[line.queue], queues, QuotaUsage(queues.nodes)
                )
            except FieldError as error:
                found = str(error)
            if isinstance(found, str) or line.has_quota or not lacks_quota:
                self._scopes[key] = None if isinstance(found, str) else (None, None)
            else:
                request = usage_of(found[0].admission)
                is_at_its_limit = not node.parent or usage.fits(node.parent, request) > usage.fits(
                    node, request
                )
                is_first = is_at_its_limit or usage.is_within_quota(node, request)
                self._scopes[key] = node if is_at_its_limit else node.root, node if is_first else node.root
        return self._scopes[key]

    def _holders(self, scope: Scope, by_devices: bool) -> _Running:
        """A job without devices counts jobs."""
        if (key := (scope, by_devices)) not in self._running or not len(self._running[key].sizes):
            context, now = self._queue.context, self._queue.now
            nodes = scope.queues if scope else context.queues.nodes.values()
            holders = [
                each for node in nodes for each in context.holders(node) if each.devices or not by_devices
            ]
            self._running[key] = _soonest_first(holders, now, by_devices=by_devices)
        return self._running[key]

    def _before(self, scope: Scope, devices: float) -> _Ahead:
        """A larger job ahead counts only as much as this one, since it lets this one pass."""
        if (key := (scope, devices)) not in self._ahead:
            names = {each.name for each in scope.queues} if scope else None
            places, rows, sizes, seconds = self._queue.pending.in_order(names)
            sizes = np.minimum(sizes, devices) if devices else np.ones(len(sizes))
            if self._hopeless:
                sizes[np.isin(rows, self._hopeless)] = 0
            known = sizes * (seconds < math.inf)
            columns = sizes, known * np.log1p(np.minimum(seconds, 1e9)), known
            self._ahead[key] = _Ahead(places, *(np.concatenate(([0.0], each.cumsum())) for each in columns))
        return self._ahead[key]


def _soonest_first(holders: Sequence[Holder], now: float, *, by_devices: bool) -> _Running:
    rows = [
        (
            each.devices if by_devices else 1,
            each.seconds_left(now),
            now - each.reserved,
            each.has_limit,
            each.seconds,
        )
        for each in holders
    ]
    table = np.array(rows, np.float64).reshape(-1, 5)
    sizes, left, ages, is_declared, seconds = table[table[:, 1].argsort(kind="stable")].T.copy()
    declared, known = (int(np.append(each, False).argmin()) for each in (is_declared > 0, seconds < math.inf))
    return _Running(sizes, sizes.cumsum(), left, ages, declared, known)


def needs_a_change(state: WorkloadState) -> bool:
    reason, message = _reason_of(state)
    return reason == INADMISSIBLE or NEEDS_A_CHANGE in message


def _reason_of(state: WorkloadState) -> tuple[str, str]:
    said = state.reason or state.workload.status.condition("QuotaReserved")
    return (said.reason, said.message) if said else ("", "")
