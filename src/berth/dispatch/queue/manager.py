"""The waiting Workloads: whose turn it is, what one that cannot start waits for, and when to tell it why."""

import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial

from berth.api.codec import FieldError
from berth.api.kueue import Admission, JobKey
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.due import DueKeys
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.admission import evaluate, queue_of
from berth.dispatch.queue.durations import Durations
from berth.dispatch.queue.fair_admission import LocalQueueUsage
from berth.dispatch.queue.hold_keeper import HoldKeeper
from berth.dispatch.queue.parking import limits_of, parking_of
from berth.dispatch.queue.pending import Entry, Line, Parking, PendingWorkloads
from berth.dispatch.queue.verdicts import (
    INADMISSIBLE,
    LACKS_QUOTA,
    AdmissionContext,
    Inadmissible,
    Precedence,
    Verdict,
)
from berth.dispatch.queue.victims import awaiting_victims
from berth.dispatch.state import WorkloadState
from berth.schedule.core.nodes import Nodes

EXPLAIN_AGAIN_SECONDS = 5.0
_EXPLAIN_AFTER_SECONDS = 0.25
_REFRESHED_A_SECOND = 20
"""After a change, so many parked Workloads are examined to keep their reasons true."""
_HELD = re.compile(r"\. Some quota is held for .*")
"""Holds pass from one Workload to the next, and that is no cause to rewrite all others."""
UNDATED = datetime.max.replace(tzinfo=UTC)
_SHORTEST_FIRST_SHARE, _LONGEST_DELAY = 0.2, 86_400.0
"""Under shortest-first a job queues as if it had come later, by this share of its device-seconds."""


class QueueManager:
    """Set `context` first, and when the queues or routes change. Without `explains`, no reason is written."""

    context: AdmissionContext
    likely_wait: Callable[[WorkloadState], float]
    """Set it first too."""

    def __init__(self, nodes_of: Callable[[str], Nodes | None], *, explains: bool) -> None:
        self.pending = PendingWorkloads[WorkloadState](
            lambda lines: limits_of(self.context, lines), nodes_of, lambda: self.holds.held()
        )
        self.holds: HoldKeeper = HoldKeeper(self.pending, lambda: self.context)
        self.durations, self.local_usage = Durations(), LocalQueueUsage(lambda: self.context)
        self._protected = DueKeys[JobKey]()
        """Those that have yet to run for their queue's minimum run time."""
        self.unexplained = DueKeys[JobKey]()
        self.now = 0.0
        self._explains = explains
        self._to_refresh, self._refreshed_at = 0, -math.inf

    @property
    def next_time(self) -> float:
        return min(
            self.unexplained.next_time,
            self.holds.next_time,
            self.local_usage.next_time,
            self._protected.next_time,
            max(self._refreshed_at + 1, self.now) if self._to_refresh else math.inf,
        )

    def advance(self, now: float) -> None:
        self.now = now
        self.unexplained.advance(now)
        self.holds.advance(now)
        self._protected.advance(now)
        while self._protected:
            self._protected.done(self._protected.pop())
            self.pending.holders_changed()
        if self._to_refresh and now >= self._refreshed_at + 1:
            self.pending.examine_some(count := min(self._to_refresh, _REFRESHED_A_SECOND))
            self._to_refresh, self._refreshed_at = self._to_refresh - count, now

    def queues_changed(self) -> None:
        self.holds.drop_all()
        self.pending.holders_changed()
        self.local_usage.follow_queues()
        self.pending.set_usage(self.local_usage.of)

    def sample_usage(self) -> list[str]:
        """If it is time. Gives the LocalQueues whose status is due."""
        if self.now < self.local_usage.next_time:
            return []
        keys = self.local_usage.sample()
        self.pending.set_usage(self.local_usage.of)
        for line in self.pending.lines:
            self._wake_first(line)
        return keys

    def note_change(self) -> None:
        """Of anything that a reason may name."""
        if self._explains:
            self._to_refresh = len(self.pending)

    def charge(self, state: WorkloadState, admission: Admission | None) -> None:
        """The quota that a Workload holds from now on."""
        queues, is_new = self.context.queues, state.nomination and state.key not in self.context.usage.held
        if is_new and admission and self.local_usage.add_penalty(state.workload.local_queue, admission):
            self.pending.set_usage(self.local_usage.of)
            self._wake_first(Line(admission.cluster_queue))
        if self.context.usage.record(state.key, admission):
            self.pending.quota_released()
            self.note_change()
            if not admission:
                self.holds.released(state.key)
        if queues.any_preempts:
            self.pending.holders_changed()
            queue = queues.by_name.get(admission.cluster_queue) if admission else None
            since = state.workload.status.since("QuotaReserved")
            if queue and since and (until := since.timestamp() + queue.policies.min_run_seconds) > self.now:
                self._protected.add_at(state.job, until)

    def add(self, state: WorkloadState, avoided: Mapping[str, str]) -> None:
        """One that waits already, and has not changed, stays parked."""
        workload = state.workload
        if isinstance(state.info, FieldError):
            self.set_aside(state, Inadmissible(INADMISSIBLE, f"spec.podSets: {state.info}"))
            return
        queued_as = (
            state.info,
            workload.spec.priority,
            workload.spec.queue_name,
            workload.status.admission,
            avoided,
        )
        if state.line is None or queued_as != state.queued_as:
            self.remove(state)
            state.queued_as, state.avoided = queued_as, dict(avoided)
            self._join(state, self._line_of(state))

    def set_aside(self, state: WorkloadState, reason: Inadmissible) -> None:
        """It waits for something else than its turn."""
        self.remove(state)
        self._note_reason(state, reason, reason[:2])

    def remove(self, state: WorkloadState) -> None:
        state.reason = None
        if (line := state.line) is not None:
            self.holds.drop(state.key)
            self.pending.remove(state)
            state.line = None
            self._wake_first(line)

    def _wake_first(self, line: Line) -> None:
        if self._is_strict(line) and (first := self.pending.first_in(line)):
            self.pending.examine_again(first)

    def examine_next(self) -> tuple[WorkloadState, Verdict | None] | None:
        """The Workload whose turn it is, with its verdict unless that is put off. None if none may start."""
        if not (popped := self.pending.pop()):
            return None
        state, waited_for = popped
        if (line := self._line_of(state)) != state.line:
            self.remove(state)
            self._join(state, line)
            return state, None
        if self._is_strict(line) and self.pending.first_in(line) is not state:
            ahead = f"ClusterQueue {line.queue} is StrictFIFO, and an earlier Workload still waits"
            return self._park(state, Inadmissible(LACKS_QUOTA, ahead), Parking())
        verdict = self._verdict(state)
        if isinstance(verdict, Inadmissible) and not verdict.preemption:
            return self._park(
                state, verdict, parking_of(self.context, state.as_pending().info, line, verdict)
            )
        if verdict.rank > waited_for and len(self.pending) > 1:
            self.pending.defer(state, verdict.rank, with_its_line=verdict.rank[0] == Precedence.BORROWING)
            return state, None
        if isinstance(verdict, Inadmissible):
            assert verdict.preemption
            self.holds.keep(state, verdict.preemption)
            return self._park(
                state, verdict, parking_of(self.context, state.as_pending().info, line, verdict)
            )
        if verdict.choice and not line.has_quota and len(self.pending) > 1 and self.holds.hold_before(state):
            self.pending.examine_again(state)
            return state, None
        self.remove(state)
        self.pending.limits_changed()
        return state, verdict

    def _verdict(self, state: WorkloadState) -> Verdict:
        try:
            verdict = evaluate(self.context, state.as_pending(partial(self.likely_wait, state)))
        except Exception as error:  # A bug that one Workload brings out must not stop the others.
            return Inadmissible(INADMISSIBLE, f"berth failed on it, with {error!r}; please report this")
        if isinstance(verdict, Inadmissible) and (hold := self.holds.by_key.get(state.key)):
            if hold.awaited and hold.reasons:
                return awaiting_victims(hold)
            if not hold.awaited and (hold.nodes or hold.reasons):  # It has waited in vain.
                self.holds.drop(state.key)
        return verdict

    def _join(self, state: WorkloadState, line: Line) -> None:
        workload, info, state.line = state.workload, state.info, line
        assert isinstance(info, WorkloadInfo)
        time = (workload.metadata.creation_timestamp or UNDATED).timestamp()
        state.seconds = self.durations.expected(workload, info)
        queue = self.context.queues.by_name.get(line.queue)
        if queue and queue.policies.is_shortest_first and state.seconds < math.inf:
            time += min(_SHORTEST_FIRST_SHARE * state.seconds * (info.devices or 1), _LONGEST_DELAY)
        local = "" if line.has_quota else workload.local_queue
        shape = hash(state.key if state.avoided or line.has_quota else (info, line, local))
        order = workload.spec.priority, time, state.arrival
        self.pending.add(
            state, line, Entry(*order, shape, state.seconds, info.devices, local, self.local_usage.of(local))
        )

    def _line_of(self, state: WorkloadState) -> Line:
        if admission := state.workload.status.admission:
            return Line(admission.cluster_queue, has_quota=True)
        queue = queue_of(self.context, state.workload)
        return Line() if isinstance(queue, Inadmissible) else Line(queue.name)

    def _is_strict(self, line: Line) -> bool:
        queue = self.context.queues.by_name.get(line.queue)
        return queue is not None and queue.is_strict and not line.has_quota

    def _park(
        self, state: WorkloadState, verdict: Inadmissible, parking: Parking
    ) -> tuple[WorkloadState, Inadmissible]:
        self.pending.park(state, parking)
        if not (verdict.choice and verdict.choice.premature):
            self._note_reason(state, verdict, self._kind(verdict) if self._explains else None)
        return state, verdict

    def _kind(self, verdict: Inadmissible) -> object:
        """It stays the same while pods come and go on full clusters, whatever that does to the message."""
        if not verdict.choice:
            return verdict.reason, _HELD.sub("", verdict.message)
        kinds: list[object] = []
        for cluster, failure in sorted(verdict.choice.passed_over):
            fit = self.context.look_up(cluster)
            if failure.depends_on_pods and isinstance(fit, FitChecker):
                kinds.append((cluster, fit.layout, failure.reason.startswith("ResourceQuota")))
            else:
                kinds.append((cluster, failure.reason))
        return verdict.choice.route.source, verdict.choice.untried, bool(verdict.choice.scale_ups), kinds

    def _note_reason(self, state: WorkloadState, reason: Inadmissible, kind: object) -> None:
        state.reason, state.reason_kind = reason, kind
        if self._explains and kind != state.explained_kind:
            earliest = max(self.now + _EXPLAIN_AFTER_SECONDS, state.explained_at + EXPLAIN_AGAIN_SECONDS)
            self.unexplained.add_at(state.job, earliest)
