"""From a verdict to what a Workload waits for, and from the queues to the most that any of them can have."""

import math

from msgspec.structs import replace

from berth.api.meta import NO_LABELS
from berth.api.pod import PodSpec
from berth.dispatch.clusters.choice import allowed
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.workload_info import PodSetInfo, WorkloadInfo
from berth.dispatch.queue import holds
from berth.dispatch.queue.cohorts import FlavorResource
from berth.dispatch.queue.pending import Limits, Line, Parking
from berth.dispatch.queue.queues import Queue
from berth.dispatch.queue.verdicts import INADMISSIBLE, LACKS_QUOTA, AdmissionContext, Inadmissible

_NO_PODS = PodSetInfo("", 0, NO_LABELS, PodSpec())


def parking_of(context: AdmissionContext, info: WorkloadInfo, line: Line, verdict: Inadmissible) -> Parking:
    if verdict.reason == INADMISSIBLE:
        return Parking()
    queue, clusters = context.queues.by_name.get(line.queue), _clusters(context, line)
    pods = max((each for each in info.pod_sets if each.count), key=_devices, default=_NO_PODS)
    has_resource_quota = any(fit.has_quota(info.namespace) for fit in clusters.values())
    if pods.count > 1 and (
        has_resource_quota or line.has_quota or pods.min_count
    ):  # It may run fewer at once.
        pods = replace(pods, count=1)
    needs_nodes = bool(context.routes) and all(map(context.queues.is_own, queue.checks if queue else ()))
    if verdict.reason == LACKS_QUOTA and not context.speculative():
        return Parking(pods, lacks_quota=True, needs_nodes=needs_nodes, may_hold=needs_nodes)
    may_hold = needs_nodes and not line.has_quota
    has_one_flavor = queue is not None and queue.has_one_flavor
    if not (verdict.choice and (has_one_flavor or line.has_quota)):
        return Parking(pods, refused_by=dict.fromkeys(clusters, True), is_indexed=False, may_hold=may_hold)
    refused_by = dict.fromkeys(clusters, False)
    refused_by |= {cluster: failure.depends_on_pods for cluster, failure in verdict.choice.passed_over}
    is_plain = len(info.pod_sets) == 1 and not (pods.selects_pods or pods.spec.volumes or has_resource_quota)
    return Parking(pods, refused_by=refused_by, is_indexed=is_plain, may_hold=may_hold)


def limits_of(context: AdmissionContext, lines: list[Line | None]) -> list[Limits | None]:
    """None stands for a line that is empty."""
    queues = [
        context.queues.by_name.get(line.queue) if line and not line.has_quota else None for line in lines
    ]
    if context.speculative():
        queues = [None] * len(lines)
    available = unheld = _once_for_each(context, queues)
    if context.holds:
        with holds.charged(context.usage, context.holds.values()):
            unheld = _once_for_each(context, queues)
    return [
        line and Limits(now, beside_holds, _clusters(context, line), *_by_preemption(context, queue))
        for line, queue, now, beside_holds in zip(lines, queues, available, unheld, strict=True)
    ]


def _once_for_each(context: AdmissionContext, queues: list[Queue | None]) -> list[dict[str, int]]:
    nodes, usage = context.queues.nodes, context.usage
    return [
        _by_resource({slot: usage.available(nodes[queue.name], slot) for slot in queue.limits})
        if queue
        else {}
        for queue in queues
    ]


def _by_preemption(context: AdmissionContext, queue: Queue | None) -> tuple[dict[str, int] | None, float]:
    """The quota that the queue is owed, and the priority above which a Workload may evict for more."""
    if not queue or not (queue.preempts or (context.holds and queue.spec.cohort_name)):
        return None, math.inf
    node, usage, policy, owed = context.queues.nodes[queue.name], context.usage, queue.spec.preemption, None
    if node.parent:
        if context.fair_sharing and queue.reclaims:
            owed = _by_resource({slot: node.potential(slot) for slot in queue.limits})
        else:  # What a cohort below the root has not used is owed to its queues too.
            below_root = node.path[:-1]
            owed = _by_resource(
                {slot: sum(max(usage.unused(each, slot), 0) for each in below_root) for slot in queue.limits}
            )
    rivals = [node] * (policy.within_cluster_queue != "Never")
    if queue.reclaims and policy.borrow_within_cohort.policy != "Never":
        rivals = node.root.queues
    lowest = min((each.priority for rival in rivals for each in context.holders(rival)), default=math.inf)
    return owed, lowest - (policy.within_cluster_queue == "LowerOrNewerEqualPriority")


def _by_resource(amounts: dict[FlavorResource, int]) -> dict[str, int]:
    """The most of any flavor."""
    most: dict[str, int] = {}
    for (_, resource), amount in amounts.items():
        most[resource] = max(most.get(resource, 0), amount)
    return most


def _clusters(context: AdmissionContext, line: Line) -> dict[str, FitChecker]:
    queue = context.queues.by_name.get(line.queue)
    checks = context.queues.routing_checks(queue) if queue and not line.has_quota else context.routes
    return {
        candidate.name: fit
        for check in checks
        if check in context.routes
        for candidate, fit in allowed(context.routes[check], context.look_up)
        if isinstance(fit, FitChecker)
    }


def _devices(pods: PodSetInfo) -> int:
    return pods.count * sum(amount for name, amount in pods.requests().items() if "/" in name)
