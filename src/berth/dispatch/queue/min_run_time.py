"""When the minimum run times end of those that a waiting Workload may preempt."""

import math
from itertools import accumulate
from typing import NamedTuple

from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.cohorts import QuotaNode
from berth.dispatch.queue.verdicts import AdmissionContext


class Preemptible(NamedTuple):
    times: list[float]
    """From when each may be preempted, the soonest first."""
    freed: list[float]
    """The devices of all up to that one. For a Workload without devices, their number."""


def preemptible(
    context: AdmissionContext, node: QuotaNode, info: WorkloadInfo, priority: int
) -> Preemptible | None:
    """By quota and priority alone. None if there are none, or if no queue of the cohort sets a minimum."""
    queues, usage = context.queues.by_name, context.usage
    if not any(queues[each.name].policies.min_run_seconds for each in node.root.queues):
        return None
    policy, totals = queues[node.name].spec.preemption, info.totals()
    own = [slot for slot in queues[node.name].limits if 0 < totals[slot[1]] <= usage.unused(node, slot)]
    is_within_quota = totals.keys() <= {resource for _, resource in own}
    found: list[tuple[float, float]] = []
    for other in node.root.queues:
        rule = policy.within_cluster_queue if other is node else policy.reclaim_within_cohort
        owes = is_within_quota and any(usage.unused(other, slot) < 0 for slot in own)
        minimum = queues[other.name].policies.min_run_seconds
        if rule != "Never" and (other is node or owes) and minimum < math.inf:
            found += [
                (each.reserved + minimum, each.devices if info.devices else 1)
                for each in context.holders(other)
                if rule == "Any" or each.priority < priority
            ]
    found.sort()
    times, sizes = [time for time, _ in found], (size for _, size in found)
    return Preemptible(times, list(accumulate(sizes))) if found else None
