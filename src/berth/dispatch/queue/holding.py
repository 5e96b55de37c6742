"""Choosing what to hold for a Workload that waits: the quota, and the nodes that should come free first."""

from collections.abc import Collection, Iterator

from berth.dispatch.clusters.choice import allowed
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.in_the_way import JobsInTheWay
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue import holds
from berth.dispatch.queue.flavors import as_admitted, assign_flavors
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.preemption import Holder, Search
from berth.dispatch.queue.queues import Queue
from berth.dispatch.queue.quota import QuotaUsage, Usage, flavors_of, usage_of
from berth.dispatch.queue.verdicts import AdmissionContext, PendingWorkload

_WIDEN_SECONDS, _MAX_FURTHER = 7200.0, 32
"""A hold gets one more node for each such time that its Workload has waited."""
_TRUSTED = 1 / 3
"""Of the time that a job without a limit should have left. Others may use what is held for so long."""


def plan_hold(
    context: AdmissionContext, pending: PendingWorkload, queue: Queue, instead_of: Hold | None
) -> Hold | None:
    """None if it would not fit even once all that berth has sent had ended. Raises FieldError."""
    options = _Planner(
        context, pending, queue, [each for each in context.holds.values() if each is not instead_of]
    )
    if hold := min(options, key=lambda each: (each.lacked_quota, each.until), default=None):
        hold.nodes |= set(options.further_nodes(hold))
    return hold


class _Planner:
    """Gives a hold for each flavor and cluster on which the Workload could start."""

    def __init__(
        self, context: AdmissionContext, pending: PendingWorkload, queue: Queue, others: list[Hold]
    ) -> None:
        self._context, self._pending, self._queue, self._others = context, pending, queue, others
        self._node, now, spoken_for = (
            context.queues.nodes[queue.name],
            context.now(),
            holds.awaited_by(others),
        )
        running = (each for node in context.queues.nodes.values() for each in context.holders(node))
        self._seconds_left = {each: each.seconds_left(now) for each in running if each.key not in spoken_for}
        self._running = sorted(self._seconds_left, key=self._seconds_left.__getitem__)
        self._nodes_of: dict[Hold, JobsInTheWay] = {}

    def __iter__(self) -> Iterator[Hold]:
        context, pending, queue, queues = self._context, self._pending, self._queue, self._context.queues
        assignments = assign_flavors(pending.info.pod_sets, queue, queues, QuotaUsage(queues.nodes))
        for admission, *_ in () if isinstance(assignments, str) else assignments:
            info = as_admitted(pending.info, admission, queues)
            route = context.routes[queues.routing_check(queue.checks_for(flavors_of(admission)))]
            for candidate, fit in allowed(route, context.look_up):
                if isinstance(fit, FitChecker) and candidate.name not in pending.avoided:
                    yield from self._on(candidate.name, fit, info, usage_of(admission))

    def _on(self, cluster: str, fit: FitChecker, info: WorkloadInfo, request: Usage) -> Iterator[Hold]:
        usage, node, now = self._context.usage, self._node, self._context.now()
        info = info.avoiding(holds.nodes_of(self._others, cluster))
        if (failure := fit.check(info)) and not failure.lacks_room:
            return
        hold = Hold.of(
            self._pending.workload, node, request, now, borrows=not usage.is_within_quota(node, request)
        )
        with Search(usage, lambda _: "ends") as ended:
            nodes = JobsInTheWay(cluster, fit, info, self._last_end) if failure else None
            if nodes and not nodes.clear(self._running, ended):
                return
            if nodes and usage.fits(node, request):  # Nodes that it cannot use yet are left to other queues.
                hold.awaited = {each.key: each for each in ended.taken}
                hold.keep(cluster, nodes.pods_without(ended.taken))
                self._nodes_of[hold] = nodes
            for each in self._running:
                if usage.fits(node, request):
                    break
                hold.lacked_quota = True
                if each.node.root is node.root:
                    ended.take(each)
            hold.until = now + max(map(self._surely_left, ended.taken), default=0.0)
        yield hold

    def further_nodes(self, hold: Hold) -> list[str]:
        """The next to come free. Any of them serves, so one job that runs on cannot keep it waiting."""
        created = self._pending.workload.metadata.creation_timestamp
        waited = self._context.now() - created.timestamp() if created else 0
        if (count := min(int(waited / _WIDEN_SECONDS), _MAX_FURTHER)) < 1 or hold not in self._nodes_of:
            return []
        with Search(self._context.usage, lambda _: "ends") as search:
            ranked = self._nodes_of[hold].by_cost(self._running, search)
        soon = [name for (seconds, _), name in ranked if seconds <= 2 * waited and name not in hold.nodes]
        return soon[: min(count, len(ranked) // 2)]

    def _surely_left(self, holder: Holder) -> float:
        return self._seconds_left[holder] * (1 if holder.has_limit else _TRUSTED)

    def _last_end(self, holders: Collection[Holder]) -> tuple[float, int]:
        return max(map(self._seconds_left.__getitem__, holders), default=0.0), len(holders)
