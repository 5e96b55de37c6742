"""The waiting Workloads: whose turn it is, what one that cannot start waits for, and when to tell it why."""

import math
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.kueue import JobKey
from berth.api.meta import NO_LABELS
from berth.api.pod import PodSpec
from berth.dispatch.clusters.choice import allowed
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.due import DueKeys
from berth.dispatch.jobs.workload_info import PodSetInfo, WorkloadInfo
from berth.dispatch.queue.admission import (
    INADMISSIBLE,
    LACKS_QUOTA,
    AdmissionContext,
    Inadmissible,
    Nomination,
    PendingWorkload,
    Precedence,
    evaluate,
    queue_of,
)
from berth.dispatch.queue.pending import Limits, Line, Parking, PendingWorkloads
from berth.dispatch.state import WorkloadState
from berth.schedule.core.nodes import Nodes

EXPLAIN_AGAIN_SECONDS = 5.0
_EXPLAIN_AFTER_SECONDS = 0.25
_REFRESHED_A_SECOND = 20
"""After a change, so many parked Workloads are examined to keep their reasons true."""
_UNDATED = datetime.max.replace(tzinfo=UTC)
_NO_PODS = PodSetInfo("", 0, NO_LABELS, PodSpec())


class QueueManager:
    """`context` is replaced when the queues or routes change. Without `explains`, no reason is written."""

    def __init__(
        self, context: AdmissionContext, nodes_of: Callable[[str], Nodes | None], *, explains: bool
    ) -> None:
        self.context = context
        self.pending = PendingWorkloads[WorkloadState](self._limits, nodes_of)
        self.unexplained = DueKeys[JobKey]()
        self.now = 0.0
        self._explains = explains
        self._to_refresh, self._refreshed_at = 0, -math.inf

    @property
    def next_time(self) -> float:
        return min(
            self.unexplained.next_time,
            max(self._refreshed_at + 1, self.now) if self._to_refresh else math.inf,
        )

    def advance(self, now: float) -> None:
        self.now = now
        self.unexplained.advance(now)
        if self._to_refresh and now >= self._refreshed_at + 1:
            self.pending.examine_some(count := min(self._to_refresh, _REFRESHED_A_SECOND))
            self._to_refresh, self._refreshed_at = self._to_refresh - count, now

    def note_change(self) -> None:
        """Of anything that a reason may name."""
        if self._explains:
            self._to_refresh = len(self.pending)

    def add(self, state: WorkloadState, avoided: Mapping[str, str]) -> None:
        """One that waits already, and has not changed, stays parked."""
        workload = state.workload
        if isinstance(state.info, FieldError):
            self.hold(state, Inadmissible(INADMISSIBLE, f"spec.podSets: {state.info}"))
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

    def hold(self, state: WorkloadState, reason: Inadmissible) -> None:
        """It waits for something else than its turn."""
        self.remove(state)
        self._note_reason(state, reason, reason[:2])

    def remove(self, state: WorkloadState) -> None:
        state.reason = None
        if (line := state.line) is not None:
            self.pending.remove(state)
            state.line = None
            if self._is_strict(line) and (first := self.pending.first_in(line)):
                self.pending.examine_again(first)

    def examine_next(self) -> tuple[WorkloadState, Nomination | Inadmissible | None] | None:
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
        assert isinstance(state.info, WorkloadInfo)
        try:
            verdict = evaluate(self.context, PendingWorkload(state.workload, state.info, state.avoided))
        except Exception as error:  # A bug that one Workload brings out must not stop the others.
            verdict = Inadmissible(INADMISSIBLE, f"berth failed on it, with {error!r}; please report this")
        if isinstance(verdict, Inadmissible):
            return self._park(state, verdict, self._parking(state.info, line, verdict))
        if verdict.precedence > waited_for and len(self.pending) > 1:
            self.pending.defer(
                state, verdict.precedence, with_its_line=verdict.precedence == Precedence.BORROWING
            )
            return state, None
        self.remove(state)
        self.pending.limits_changed()
        return state, verdict

    def _join(self, state: WorkloadState, line: Line) -> None:
        workload, state.line = state.workload, line
        created = (workload.metadata.creation_timestamp or _UNDATED).timestamp()
        self.pending.add(state, line, workload.spec.priority, created, state.arrival)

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

    def _parking(self, info: WorkloadInfo, line: Line, verdict: Inadmissible) -> Parking:
        if verdict.reason == INADMISSIBLE:
            return Parking()
        context, queue = self.context, self.context.queues.by_name.get(line.queue)
        clusters = self._clusters(line)
        pods = max((each for each in info.pod_sets if each.count), key=_devices, default=_NO_PODS)
        has_resource_quota = any(fit.has_quota(info.namespace) for fit in clusters.values())
        if pods.count > 1 and (has_resource_quota or line.has_quota):  # It may run fewer at once.
            pods = replace(pods, count=1)
        if verdict.reason == LACKS_QUOTA and not context.speculative():
            return Parking(
                pods,
                lacks_quota=True,
                needs_nodes=all(map(context.queues.is_own, queue.checks if queue else ())),
            )
        has_one_flavor = queue is not None and len(queue.limits) == len(queue.resources)
        if not (verdict.choice and (has_one_flavor or line.has_quota)):
            return Parking(pods, refused_by=dict.fromkeys(clusters, True), is_indexed=False)
        refused_by = dict.fromkeys(clusters, False)
        refused_by |= {cluster: failure.depends_on_pods for cluster, failure in verdict.choice.passed_over}
        is_plain = len(info.pod_sets) == 1 and not (
            pods.selects_pods or pods.spec.volumes or has_resource_quota
        )
        return Parking(pods, refused_by=refused_by, is_indexed=is_plain)

    def _limits(self, line: Line) -> Limits:
        context, quota = self.context, dict[str, int]()
        queue = context.queues.by_name.get(line.queue)
        if queue and not (line.has_quota or context.speculative()):
            cohort = context.queues.cohort(queue)
            for slot in queue.limits:
                quota[slot[1]] = max(quota.get(slot[1], 0), context.usage.available(queue, slot, cohort))
        return Limits(quota, self._clusters(line))

    def _clusters(self, line: Line) -> dict[str, FitChecker]:
        context, queue = self.context, self.context.queues.by_name.get(line.queue)
        checks = queue.checks if queue and not line.has_quota else context.routes
        return {
            candidate.name: fit
            for check in checks
            if check in context.routes
            for candidate, fit in allowed(context.routes[check], context.look_up)
            if isinstance(fit, FitChecker)
        }

    def _kind(self, verdict: Inadmissible) -> object:
        """It stays the same while pods come and go on full clusters, whatever that does to the message."""
        if not verdict.choice:
            return verdict[:2]
        kinds: list[object] = []
        for cluster, failure in sorted(verdict.choice.passed_over):
            fit = self.context.look_up(cluster)
            if failure.depends_on_pods and isinstance(fit, FitChecker):
                kinds.append((cluster, fit.layout, failure.reason.startswith("ResourceQuota")))
            else:
                kinds.append((cluster, failure.reason))
        return verdict.choice.route.source, verdict.choice.untried, kinds

    def _note_reason(self, state: WorkloadState, reason: Inadmissible, kind: object) -> None:
        state.reason, state.reason_kind = reason, kind
        if self._explains and kind != state.explained_kind:
            earliest = max(self.now + _EXPLAIN_AFTER_SECONDS, state.explained_at + EXPLAIN_AGAIN_SECONDS)
            self.unexplained.add_at(state.job, earliest)


def _devices(pods: PodSetInfo) -> int:
    return pods.count * sum(amount for name, amount in pods.requests().items() if "/" in name)
