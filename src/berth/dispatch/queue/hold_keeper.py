"""The life of holds: made when a Workload would be overtaken or preempts, renewed, and dropped."""

import math
from collections import defaultdict
from collections.abc import Callable

from berth.api.codec import FieldError
from berth.dispatch.queue.cohorts import QuotaNode
from berth.dispatch.queue.holding import plan_hold
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.pending import Held, Line, PendingWorkloads
from berth.dispatch.queue.verdicts import AdmissionContext
from berth.dispatch.state import WorkloadState

HOLDS_IN_A_COHORT, MAX_HOLDS = 1, 32
"""For Workloads that do not preempt. A queue without a cohort counts as one."""
RENEW_SECONDS = 600.0
PREEMPTION_SECONDS = 900.0
"""Victims that take longer to stop are given up."""
_REFUSALS_A_SECOND = 20


class HoldKeeper:
    def __init__(
        self, pending: PendingWorkloads[WorkloadState], context: Callable[[], AdmissionContext]
    ) -> None:
        self.by_key: dict[str, Hold] = {}
        self._states: dict[str, WorkloadState] = {}
        self._pending, self._context = pending, context
        self._refusals = 0.0, 0
        """The last second in which no hold could be made for some, and for how many."""

    @property
    def next_time(self) -> float:
        return min(map(_expiry, self.by_key.values()), default=math.inf)

    def held(self) -> Held | None:
        if not (holds := self.by_key.values()):
            return None
        nodes = defaultdict[str, list[str]](list)
        for hold in holds:
            nodes[hold.cluster] += hold.nodes
        seconds = max(each.until for each in holds) - self._context().now()
        if any(self._context().queues.by_name[each.node.name].policies.fair_admission for each in holds):
            seconds = math.inf  # Whom those bind does not follow from priorities.
        return Held(nodes, seconds, min(each.priority for each in holds))

    def advance(self, now: float) -> None:
        for key in [key for key, hold in self.by_key.items() if _expiry(hold) <= now]:
            self._pending.examine_again(self._states[key])
            self.drop(key)

    def keep(self, state: WorkloadState, hold: Hold) -> None:
        self.drop(state.key)
        self.by_key[state.key], self._states[state.key] = hold, state
        hold.order = self._pending.order_of(state)
        self._pending.set_holding(state, True)

    def drop(self, key: str) -> None:
        if hold := self.by_key.pop(key, None):
            self._pending.set_holding(self._states.pop(key), False)
            self._pending.quota_released()
            if hold.nodes:
                self._pending.hold_dropped(hold.cluster)

    def drop_all(self, cluster: str | None = None) -> None:
        """Those on one cluster, or all. They are made again if they are still needed."""
        for key in [key for key, hold in self.by_key.items() if cluster in (None, hold.cluster)]:
            if cluster is None or not self.by_key[key].reasons:
                self.drop(key)

    def released(self, key: str) -> None:
        """That Workload holds no quota any more."""
        for holder, hold in self.by_key.items():
            if hold.awaited.pop(key, None) and not hold.awaited:
                self._pending.examine_again(self._states[holder])

    def preemptor_of(self, victim: str) -> WorkloadState | None:
        found = (key for key, hold in self.by_key.items() if hold.reasons and victim in hold.awaited)
        return self._states.get(next(found, ""))

    def hold_before(self, state: WorkloadState) -> bool:
        """For one that is about to start. True if an earlier one that it would overtake has got a hold."""
        context, order = self._context(), self._pending.order_of(state)
        second, refusals = (
            self._refusals if self._refusals[0] == context.now() // 1 else (context.now() // 1, 0)
        )
        by_root = defaultdict[QuotaNode, list[Hold]](list)
        for hold in [each for each in self.by_key.values() if not each.reasons]:
            if hold.lacked_quota and context.usage.fits(hold.node, hold.request):
                self.drop(hold.key)  # Now it needs nodes.
            else:
                by_root[hold.node.root].append(hold)

        def latest(line: Line) -> tuple[int, int] | None:
            if not (node := context.queues.nodes.get(line.queue)):
                return None
            if len(holds := by_root.get(node.root, ())) >= HOLDS_IN_A_COHORT:
                return min(order, max(each.order for each in holds))
            return order if len(self.by_key) < MAX_HOLDS else None

        while refusals < _REFUSALS_A_SECOND and (blocked := self._pending.first_to_hold(state, latest)):
            assert blocked.line
            queue = context.queues.by_name[blocked.line.queue]
            if len(holds := by_root.get(context.queues.nodes[queue.name].root, [])) < HOLDS_IN_A_COHORT:
                displaced = None
            else:
                displaced = max(holds, key=lambda each: each.order)
            try:
                made = plan_hold(context, blocked.as_pending(), queue, instead_of=displaced)
            except FieldError:
                made = None
            if made:
                self.drop(displaced.key if displaced else "")
                self.keep(blocked, made)
                return True
            self._pending.never_hold(blocked)
            self._refusals = second, (refusals := refusals + 1)
        return False


def _expiry(hold: Hold) -> float:
    return hold.made + (PREEMPTION_SECONDS if hold.reasons else RENEW_SECONDS)
