"""A hub and its clusters as plain objects."""

from datetime import UTC, datetime

from msgspec.structs import replace

from berth.api.batch import Job
from berth.api.codec import convert
from berth.api.gpu import GPU
from berth.api.kueue import (
    MULTIKUEUE,
    AdmissionCheck,
    ClusterQueue,
    JobKey,
    LocalQueue,
    MultiKueueConfig,
    ResourceFlavor,
)
from berth.api.meta import Namespace, ObjectMeta
from berth.api.node import Node
from berth.api.pod import Pod
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.choice import Candidate, Route
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.dry_run import dry_run
from berth.dispatch.jobs.batch_job import BatchJob
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.jobs.workloads import workload_for
from berth.dispatch.queue.verdicts import Nomination
from berth.dispatch.settings import DispatchSettings
from berth.sandbox.nodes import node_manifest

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def key(name):
    return JobKey("Job", "default", name)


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
    spec = {"managedBy": MULTIKUEUE, "suspend": True} | spec
    return BatchJob(convert({"metadata": metadata, "spec": spec, "status": status or {}}, Job))


def workload(*arguments, priority=0, **options):
    made = workload_for(job(*arguments, **options), {}, {})
    return replace(made, spec=replace(made.spec, priority=priority))


def info(**options):
    return WorkloadInfo.of(workload(**options))


def node(name, gpus, **options):
    return convert(node_manifest(name, gpus=gpus, **options), Node)


def pod_of(owner, name, on="", gpus=1):
    owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": owner, "controller": True}]
    container = {"name": "main", "resources": {"requests": {GPU: gpus}}}
    return make(Pod, name, {"nodeName": on, "containers": [container]}, ownerReferences=owners)


def fit_checker(*gpus, namespaces=None, berth_schedules=True, **options):
    """With one node for each number of GPUs."""
    made = FitChecker(namespaces, berth_schedules=berth_schedules)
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


def hub(specs, flavors=None, clusters=None, **settings):
    """With a ClusterQueue and a LocalQueue for each spec. Their check offers the clusters in order."""
    cache, clusters = (
        DispatchCache(DispatchSettings(**{"reports": False} | settings)),
        clusters or {"only": fit_checker(1000)},
    )
    cache.put(make(AdmissionCheck, "send", {"controllerName": MULTIKUEUE, "parameters": {"name": "all"}}))
    cache.put(make(MultiKueueConfig, "all", {"clusters": list(clusters)}))
    for name, spec in (flavors or {"any": {}}).items():
        cache.put(make(ResourceFlavor, name, spec))
    for name, spec in specs.items():
        cache.put(make(ClusterQueue, name, spec))
        cache.put(make(LocalQueue, name, {"clusterQueue": name}))
    for name, fit in clusters.items():
        cache.add_cluster(name, fit)
        cache.set_unavailable(name, None)
    cache.advance(NOW)
    return cache


def queues_of(specs, flavors=None, **settings):
    return hub(specs, flavors, **settings).configuration.queues


def verdicts(cache, workloads):
    """By the name of the Job."""
    for each in workloads:
        cache.put(job(each.job_key.name, queue=each.spec.queue_name).item)
        cache.put(each)
    return {each.job.name: each.nomination or each.reason for each in dry_run(cache, NOW)}


def nominated(cache, workloads):
    return {name for name, verdict in verdicts(cache, workloads).items() if isinstance(verdict, Nomination)}
