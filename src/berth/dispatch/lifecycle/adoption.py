"""The quota of a copy that is found running. It is charged whether or not the queue has that much unused."""

from contextlib import suppress

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.kueue import Admission, PodSetAssignment, Workload
from berth.api.quantity import ResourceList
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.workload_info import PodSetInfo, WorkloadInfo
from berth.dispatch.queue.flavors import charged
from berth.dispatch.queue.queues import Queue, Queues
from berth.dispatch.queue.specs import Flavor


def admission_of(
    workload: Workload, own: WorkloadInfo | FieldError | None, copy: GenericJob, queues: Queues
) -> Admission:
    """`own` is the Workload's, which tells what the claims cost."""
    assignments: tuple[PodSetAssignment, ...] = ()
    if not (queue := queues.behind(workload.local_queue)):
        return Admission(workload.spec.queue_name)
    with suppress(FieldError):
        info = WorkloadInfo.of(replace(workload, spec=replace(workload.spec, pod_sets=copy.pod_sets())))
        known = own.pod_sets if isinstance(own, WorkloadInfo) else ()
        charges = {each.name: each.device_charges for each in known}
        pod_sets = (replace(each, device_charges=charges.get(each.name, ())) for each in info.pod_sets)
        assignments = tuple(_assignment(each, queue, queues) for each in pod_sets)
    return Admission(queue.name, assignments)


def _assignment(pods: PodSetInfo, queue: Queue, queues: Queues) -> PodSetAssignment:
    """In each resource group, of the flavor whose node labels the pods were given."""

    def agreement(flavor: str) -> int:
        labels = queues.flavors.get(flavor, Flavor()).node_labels
        return len(labels) if labels.items() <= pods.spec.node_selector.items() else -1

    usage = charged(pods, queue)
    flavors = {
        resource: max((each.name for each in group.flavors), key=agreement)
        for group in queue.spec.resource_groups
        for resource in group.covered_resources
        if group.flavors and resource in usage
    }
    return PodSetAssignment(
        pods.name, flavors, ResourceList({name: usage[name] for name in flavors}), pods.count
    )
