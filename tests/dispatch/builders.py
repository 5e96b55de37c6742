"""A hub and its clusters as plain objects."""

from datetime import UTC, datetime

from berth.api.codec import convert
from berth.api.gpu import GPU
from berth.api.kueue import MULTIKUEUE, AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor, Workload
from berth.api.meta import Namespace, ObjectMeta
from berth.api.node import Node
from berth.api.pod import Pod
from berth.dispatch.clusters.choice import Candidate, Route
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.batch_job import Job, workload_for
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.cycle import Cycle, Nomination, PendingWorkload
from berth.dispatch.queue.queues import ActiveCondition, Queues
from berth.dispatch.queue.quota import QuotaUsage
from berth.sandbox.nodes import node_manifest

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def make(model, name, spec=None, **metadata):
    place = {"namespace": "default"} if model.resource.namespaced else {}
    return convert({"metadata": {"name": name, **place, **metadata}, "spec": spec or {}}, model)


def pod_spec(gpus=1, **more):
    return {
        "containers": [{"name": "main", "image": "trainer", "resources": {"limits": {GPU: gpus}}}],
        **more,
    }


def job(name="train", gpus=1, pods=1, queue="main", spec=None, status=None, labels=None, **pod):
    metadata = {
        "name": name,
        "namespace": "default",
        "uid": f"uid-{name}",
        "labels": {"kueue.x-k8s.io/queue-name": queue, **(labels or {})},
    }
    spec = {
        "parallelism": pods,
        "completions": pods,
        "template": {"spec": pod_spec(gpus, **pod)},
        **(spec or {}),
    }
    return convert({"metadata": metadata, "spec": spec, "status": status or {}}, Job)


def workload(*arguments, priority=0, **options):
    manifest = workload_for(job(*arguments, **options), {}, {})
    manifest["spec"]["priority"] = priority
    return convert(manifest, Workload)


def demand(**options):
    return WorkloadInfo.of(workload(**options))


def node(name, gpus, **options):
    return convert(node_manifest(name, gpus=gpus, **options), Node)


def pod_of(owner, name, on="", gpus=1):
    owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": owner, "controller": True}]
    container = {"name": "main", "resources": {"requests": {GPU: gpus}}}
    return make(Pod, name, {"nodeName": on, "containers": [container]}, ownerReferences=owners)


def room(*gpus, namespaces=None, berth_schedules=True, **options):
    """With one node for each number of GPUs."""
    made = FitChecker(namespaces, berth_schedules=lambda: berth_schedules)
    made.put(Namespace(ObjectMeta("default")))
    for index, count in enumerate(gpus):
        made.put(node(f"n{index}", count, **options))
    return made


def route(*names, selected=1, overflow=False, elastic=()):
    candidates = (
        Candidate(name, 90 - index, index < selected, name in elastic) for index, name in enumerate(names)
    )
    return Route("Placement p", tuple(candidates), overflow)


def queue_spec(quotas, **more):
    """`quotas` has GPUs by flavor: a number, or the whole entry."""
    flavors = [
        {
            "name": name,
            "resources": [{"name": GPU, **(quota if isinstance(quota, dict) else {"nominalQuota": quota})}],
        }
        for name, quota in quotas.items()
    ]
    return {
        "namespaceSelector": {},
        "admissionChecksStrategy": {"admissionChecks": [{"name": "send"}]},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}],
        **more,
    }


def queues_of(specs, flavors=None):
    return Queues(
        {name: make(ClusterQueue, name, spec) for name, spec in specs.items()},
        {f"default/{name}": make(LocalQueue, name, {"clusterQueue": name}) for name in specs},
        {name: make(ResourceFlavor, name, spec) for name, spec in (flavors or {"any": {}}).items()},
        {"send": make(AdmissionCheck, "send", {"controllerName": MULTIKUEUE})},
        {"send": ActiveCondition(True, "Active", "")},
    )


def verdicts(queues, workloads, rooms=None, ledger=None):
    """By the name of the Job."""
    rooms = rooms or {"only": room(1000)}
    turn = Cycle(
        queues, ledger or QuotaUsage(), lambda _: {}, lambda _: route(*rooms, overflow=True), rooms.get
    )
    found = turn.verdicts(PendingWorkload(each, WorkloadInfo.of(each)) for each in workloads)
    return {each.job_key.partition("/")[2]: verdict for each, verdict in found}


def granted(*arguments, **options):
    return {
        name for name, verdict in verdicts(*arguments, **options).items() if isinstance(verdict, Nomination)
    }
