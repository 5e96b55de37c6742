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


def plan_hold(
    context: AdmissionContext, pending: PendingWorkload, queue: Queue, instead_of: Hold | None
) -> Hold | None:
    """None if it would not fit even once all that berth has sent had ended. Raises FieldError."""
    options = _Planner(
        context, pending, queue, [each for each in context.holds.values() if each is not instead_of]
    )
    return min(options, key=lambda each: (each.lacked_quota, each.until), default=None)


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
            for each in self._running:
                if usage.fits(node, request):
                    break
                hold.lacked_quota = True
                if each.node.root is node.root:
                    ended.take(each)
            hold.until = now + self._last_end(ended.taken)[0]
        yield hold

    def _last_end(self, holders: Collection[Holder]) -> tuple[float, int]:
        return max(map(self._seconds_left.__getitem__, holders), default=0.0), len(holders)
