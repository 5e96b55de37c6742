"""Whether a serving workload that runs may take its new size and templates where it is."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.kueue import Admission, PodSetAssignment, Workload
from berth.api.quantity import ResourceList
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.workload_info import PodSetInfo, WorkloadInfo
from berth.dispatch.jobs.workloads import command
from berth.dispatch.lifecycle.view import Resize
from berth.dispatch.queue import holds
from berth.dispatch.queue.admission import queue_of
from berth.dispatch.queue.flavors import as_admitted, charged
from berth.dispatch.queue.queues import Queue
from berth.dispatch.queue.quota import Usage, add_usage, usage_of
from berth.dispatch.queue.verdicts import AdmissionContext, Inadmissible


def resize_of(
    context: AdmissionContext,
    job: GenericJob,
    workload: Workload,
    info_of: Callable[[Workload], WorkloadInfo | FieldError],
    fit: FitChecker | None,
) -> Resize | str:
    """Or what hinders it. `fit` is None for a cluster that pending pods make grow."""
    before = workload.status.admission
    assert before
    try:
        job.check_dispatchable()
        workload = replace(workload, spec=replace(workload.spec, pod_sets=job.pod_sets()))
        if isinstance(info := info_of(workload), FieldError):
            raise info
        if not (queue := context.queues.by_name.get(before.cluster_queue)):
            return f"ClusterQueue {before.cluster_queue} does not exist"
        admission = _with_the_same_flavors(info, before, queue)
    except FieldError as error:
        return str(error)
    if isinstance(admission, str):
        return f"{admission}, so it counts only after `{command('pause', job.key)}` and a resume"
    change = add_usage(usage_of(admission), before.pod_set_assignments, -1)
    more: Usage = defaultdict(int, {slot: amount for slot, amount in change.items() if amount > 0})
    if more and (lack := _lack_of_quota(context, workload, queue, more)):
        return lack
    counts = [
        max(new.count - (old.count or 0), 0)
        for new, old in zip(info.pod_sets, before.pod_set_assignments, strict=True)
    ]
    further = as_admitted(info, admission, context.queues).with_counts(counts)
    further = replace(further, pod_sets=tuple(replace(each, references=()) for each in further.pod_sets))
    if fit and further.pods and (failure := fit.check(further)):
        return f"{further.pods} more pods do not fit on {workload.cluster}: {failure.reason}"
    return Resize(workload.spec.pod_sets, info, admission, grows=bool(more))


def _with_the_same_flavors(info: WorkloadInfo, before: Admission, queue: Queue) -> Admission | str:
    if [each.name for each in info.pod_sets] != [each.name for each in before.pod_set_assignments]:
        return "it has other pod sets than it was admitted with"
    assignments = []
    for pods, earlier in zip(info.pod_sets, before.pod_set_assignments, strict=True):
        if isinstance(assignment := _assignment(pods, earlier, queue), str):
            return assignment
        assignments.append(assignment)
    return Admission(before.cluster_queue, tuple(assignments))


def _assignment(pods: PodSetInfo, earlier: PodSetAssignment, queue: Queue) -> PodSetAssignment | str:
    usage, flavors = charged(pods, queue), dict[str, str]()
    for group in (each.covered_resources for each in queue.spec.resource_groups):
        if flavor := next(filter(None, map(earlier.flavors.get, group)), None):
            flavors |= {resource: flavor for resource in group if resource in usage}
    if new := sorted(usage.keys() - flavors.keys()):
        return f"it was admitted with no flavor for {', '.join(new)}"
    return PodSetAssignment(pods.name, flavors, ResourceList(usage), pods.count)


def _lack_of_quota(context: AdmissionContext, workload: Workload, queue: Queue, more: Usage) -> str:
    """It evicts nobody, and leaves alone what is held for others."""
    if isinstance(refusal := queue_of(context, workload), Inadmissible):
        return refusal.message
    node, usage = context.queues.nodes[queue.name], context.usage
    short = {slot[1] for slot, amount in more.items() if amount > usage.available(node, slot)}
    with holds.charged(usage, context.holds.values()):
        short |= {slot[1] for slot, amount in more.items() if amount > usage.available(node, slot)}
    lack = f"ClusterQueue {queue.name} has insufficient unused quota for {', '.join(sorted(short))}"
    return lack if short else ""
