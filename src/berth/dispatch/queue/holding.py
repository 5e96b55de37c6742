"""Choosing what to hold for a Workload that waits: the quota, and the nodes that should come free first."""

from collections.abc import Sequence
from functools import partial

from berth.dispatch.clusters.choice import allowed
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.in_the_way import JobsInTheWay
from berth.dispatch.queue import holds
from berth.dispatch.queue.admission import AdmissionContext, PendingWorkload, as_admitted
from berth.dispatch.queue.flavors import assign_flavors
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.preemption import Holder, Search
from berth.dispatch.queue.queues import Queue
from berth.dispatch.queue.quota import QuotaUsage, flavors_of, usage_of


def plan_hold(
    context: AdmissionContext, pending: PendingWorkload, queue: Queue, instead_of: Hold | None
) -> Hold | None:
    """None if it would not fit even once all that berth has sent had ended. Raises FieldError."""
    workload, queues, node = pending.workload, context.queues, context.queues.nodes[queue.name]
    others = [each for each in context.holds.values() if each is not instead_of]
    now, taken = context.now(), holds.awaited_by(others)
    running = [
        each for member in queues.nodes.values() for each in context.holders(member) if each.key not in taken
    ]
    seconds_left = {each: each.seconds_left(now) for each in running}
    running.sort(key=seconds_left.__getitem__)

    def last_end(holders: Sequence[Holder]) -> tuple[float, int]:
        return max(map(seconds_left.__getitem__, holders), default=0.0), len(holders)

    assignments = assign_flavors(pending.info.pod_sets, queue, queues, QuotaUsage(queues.nodes))
    options: list[tuple[bool, float, int, str, JobsInTheWay | None, dict[str, Holder], partial[Hold]]] = []
    for admission, *_ in () if isinstance(assignments, str) else assignments:
        request, info = usage_of(admission), as_admitted(pending.info, admission, queues)
        borrows = not context.usage.is_within_quota(node, request)
        hold = partial(
            Hold, workload.key, workload.job_key, node, request, workload.spec.priority, borrows, now
        )
        route = context.routes[queues.routing_check(queue.checks_for(flavors_of(admission)))]
        for candidate, checker in allowed(route, context.look_up):
            if not isinstance(checker, FitChecker) or candidate.name in pending.avoided:
                continue
            here = info.avoiding(holds.nodes_of(others, candidate.name))
            if (failure := checker.check(here)) and not failure.lacks_room:
                continue
            with Search(context.usage, lambda _: "ends") as search:
                nodes = JobsInTheWay(candidate.name, checker, here, last_end) if failure else None
                if nodes and not nodes.clear(running, search):
                    continue
                awaited = {each.key: each for each in search.taken}
                lacks_quota = not context.usage.fits(node, request)
                for each in running if lacks_quota else ():
                    if (
                        each.node.root is node.root
                        and search.take(each)
                        and context.usage.fits(node, request)
                    ):
                        break
                seconds, _ = last_end(list(search.taken))
            options.append((lacks_quota, seconds, len(options), candidate.name, nodes, awaited, hold))
    if not options:
        return None
    lacks_quota, seconds, _, cluster, nodes, awaited, hold = min(options)
    if lacks_quota or not nodes:  # Nodes that it cannot use yet are left to other queues.
        made = hold(until=now + seconds)
        made.lacked_quota = not context.usage.fits(node, made.request)
        return made
    return hold(cluster, nodes.nodes_without(awaited.values()), awaited, now + seconds)
