"""The quota of a copy that is found running. It is charged whether or not the queue has that much unused."""

from contextlib import suppress

from berth.api.codec import FieldError
from berth.api.kueue import Admission, PodSetAssignment, Workload
from berth.api.quantity import ResourceList
from berth.dispatch.jobs.batch_job import Job, pod_template
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.queues import Flavor, Queues


def admission_of(workload: Workload, copy: Job, queues: Queues) -> Admission:
    """In each resource group, of the flavor whose node labels its pods were given."""
    queue, name, pods = queues.behind(workload.local_queue), workload.spec.pod_sets[0].name, copy.pods
    usage = {"pods": 1000 * pods}
    with suppress(FieldError):
        usage |= WorkloadInfo.of(workload).parts[0]._replace(pods=pods).totals()
    selector = pod_template(copy)["spec"].get("nodeSelector") or {}

    def agreement(flavor: str) -> int:
        labels = queues.flavors.get(flavor, Flavor()).node_labels
        return len(labels) if labels.items() <= selector.items() else -1

    flavors = {
        resource: max((each.name for each in group.flavors), key=agreement)
        for group in (queue.spec.resource_groups if queue else ())
        for resource in group.covered_resources
        if group.flavors and resource in usage
    }
    charged = ResourceList({resource: usage[resource] for resource in flavors})
    return Admission(
        queue.name if queue else workload.spec.queue_name, (PodSetAssignment(name, flavors, charged, pods),)
    )
