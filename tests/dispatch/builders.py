"""A hub and its clusters as plain objects."""

from datetime import UTC, datetime

from berth.dispatch.api import MULTIKUEUE, AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor, Workload
from berth.dispatch.core.admit import Applicant, Grant, Round
from berth.dispatch.core.choice import Candidate, Route
from berth.dispatch.core.demand import Demand
from berth.dispatch.core.jobs import Job, workload_for
from berth.dispatch.core.queues import Activity, Queues
from berth.dispatch.core.quota import Ledger
from berth.dispatch.core.room import Room
from berth.objects.codec import convert
from berth.objects.gpu import GPU
from berth.objects.meta import Namespace, ObjectMeta
from berth.objects.node import Node
from berth.objects.pod import Pod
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
    return Demand.of(workload(**options))


def node(name, gpus, **options):
    return convert(node_manifest(name, gpus=gpus, **options), Node)


def pod_of(owner, name, on="", gpus=1):
    owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": owner, "controller": True}]
    container = {"name": "main", "resources": {"requests": {GPU: gpus}}}
    return make(Pod, name, {"nodeName": on, "containers": [container]}, ownerReferences=owners)


def room(*gpus, namespaces=None, berth_schedules=True, **options):
    """With one node for each number of GPUs."""
    made = Room(namespaces, berth_schedules=lambda: berth_schedules)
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
        {"send": Activity(True, "Active", "")},
    )


def verdicts(queues, workloads, rooms=None, ledger=None):
    """By the name of the Job."""
    rooms = rooms or {"only": room(1000)}
    turn = Round(queues, ledger or Ledger(), lambda _: {}, lambda _: route(*rooms, overflow=True), rooms.get)
    found = turn.verdicts(Applicant(each, Demand.of(each)) for each in workloads)
    return {each.job_key.partition("/")[2]: verdict for each, verdict in found}


def granted(*arguments, **options):
    return {name for name, verdict in verdicts(*arguments, **options).items() if isinstance(verdict, Grant)}
