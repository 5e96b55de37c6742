"""A manifest of each kind with an operator's statuses for it, and a hub in memory that dispatches them."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.job_kinds import ClusterTrainingRuntime
from berth.api.kueue import QUEUE_LABEL, MultiKueueConfig, Workload
from berth.dispatch.configuration import QUEUE_KINDS
from berth.dispatch.jobs.custom import HELD_ANNOTATION
from berth.dispatch.jobs.kinds import ADAPTERS, adapted
from berth.dispatch.lifecycle.states import summary_of
from berth.simulate.clock import Clock
from berth.simulate.hub import SimulatedHub
from berth.simulate.store import FOREGROUND, Store
from tests.dispatch.builders import NOW, fit_checker, hub, pod_spec, queue_spec

TIME = "2026-01-01T00:00:00Z"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def template(gpus, **spec):
    return {"metadata": {"labels": {"app": "a"}}, "spec": pod_spec(gpus, **spec)}


def condition(kind):
    return {"type": kind, "status": "True", "reason": "Test", "message": kind, "lastTransitionTime": TIME}


def replicated(name, pods, gpus, replicas=1, pod=None, **more):
    spec = {
        "parallelism": pods,
        "completions": pods,
        "template": template(gpus, restartPolicy="Never", **pod or {}),
    }
    return {"name": name, "replicas": replicas, "template": {"spec": spec}, **more}


def counts(name, **given):
    return {"name": name} | dict.fromkeys(("active", "ready", "succeeded", "failed", "suspended"), 0) | given


def runtime():
    prepare, node = replicated("dataset-initializer", 1, 1), replicated("node", 1, 1)
    node["dependsOn"] = [{"name": "dataset-initializer", "status": "Complete"}]
    node["template"]["spec"]["template"]["spec"]["containers"][0]["name"] = "node"
    prepare["template"]["metadata"], node["template"]["metadata"] = (
        {"labels": {STEP: step}} for step in ("dataset-initializer", "trainer")
    )
    spec = {
        "mlPolicy": {"numNodes": 1, "torch": {}},
        "template": {"spec": {"replicatedJobs": [prepare, node]}},
    }
    return manifest_of(ClusterTrainingRuntime, {"name": "torch"}, spec)


class Sample(NamedTuple):
    """Its pods ask for 9 GPUs in all, in the pod sets of `counts`."""

    spec: dict
    counts: dict
    ready: dict
    ended: dict | None = None


_RAY = {
    "headGroupSpec": {"template": template(1)},
    "workerGroupSpecs": [{"groupName": "GPUs", "replicas": 2, "template": template(4)}],
}
_RAY_READY = {"state": "ready", "readyWorkerReplicas": 2, "desiredWorkerReplicas": 2}
_RUNNING = {"conditions": [condition("Running")], "replicaStatuses": {"Worker": {"active": 2}}}
_SUCCEEDED = {"conditions": [condition("Succeeded")], "replicaStatuses": {"Worker": {"succeeded": 2}}}
_WORKERS = {"Worker": {"replicas": 2, "template": template(4)}}
SAMPLES = {
    "JobSet": Sample(
        {"replicatedJobs": [replicated("driver", 1, 1), replicated("workers", 1, 4, replicas=2)]},
        {"driver": 1, "workers": 2},
        {"replicatedJobsStatus": [counts("driver", ready=1), counts("workers", ready=2)]},
        {"conditions": [condition("Completed")]},
    ),
    "RayCluster": Sample(_RAY, {"head": 1, "gpus": 2}, _RAY_READY),
    "RayJob": Sample(
        {"entrypoint": "run", "shutdownAfterJobFinishes": True, "rayClusterSpec": _RAY},
        {"head": 1, "gpus": 2, "submitter": 1},
        {"jobDeploymentStatus": "Running", "rayClusterStatus": _RAY_READY},
        {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "endTime": TIME},
    ),
    "PyTorchJob": Sample(
        {"pytorchReplicaSpecs": {"Master": {"template": template(1)}} | _WORKERS},
        {"master": 1, "worker": 2},
        _RUNNING,
        _SUCCEEDED,
    ),
    "MPIJob": Sample(
        {
            "launcherCreationPolicy": "WaitForWorkersReady",
            "mpiReplicaSpecs": {"Launcher": {"template": template(1)}} | _WORKERS,
        },
        {"launcher": 1, "worker": 2},
        _RUNNING,
        _SUCCEEDED,
    ),
    "TrainJob": Sample(
        {
            "runtimeRef": {"name": "torch"},
            "trainer": {"numNodes": 2, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 4}}},
        },
        {"dataset-initializer": 1, "node": 2},
        {"jobsStatus": [counts("dataset-initializer", succeeded=1), counts("node", ready=1)]},
        {"conditions": [condition("Complete")]},
    ),
    "LeaderWorkerSet": Sample(
        {"leaderWorkerTemplate": {"size": 3, "leaderTemplate": template(1), "workerTemplate": template(4)}},
        {"leader": 1, "worker": 2},
        {"readyReplicas": 1},
    ),
    "Deployment": Sample(
        {"replicas": 3, "selector": {"matchLabels": {"app": "a"}}, "template": template(3)},
        {"main": 3},
        {"replicas": 3, "readyReplicas": 3},
    ),
}


def manifest_of(model, metadata, spec):
    return {
        "apiVersion": model.resource.api_version,
        "kind": model.resource.kind,
        "metadata": metadata,
        "spec": spec,
    }


def sample(kind, name="train", queue="main", **changes):
    metadata = {"name": name, "labels": {QUEUE_LABEL: queue}}
    return manifest_of(ADAPTERS[kind].model, metadata, SAMPLES[kind].spec | changes)


def held(manifest, model=None):
    """As the webhook leaves it."""
    metadata = manifest["metadata"] | {"namespace": "default"}
    job = adapted(convert(manifest | {"metadata": metadata}, model or ADAPTERS[manifest["kind"]].model))
    marks = job.metadata.annotations | ({} if job.is_mirrored else {HELD_ANNOTATION: "true"})
    return job.model(replace(job.metadata, annotations=marks), job.held_spec())


def gpu_queue(gpus, **more):
    """A RayJob's submitter asks for CPU and memory."""
    spec = queue_spec({"any": gpus}, **more)
    plenty = [{"name": name, "nominalQuota": "1000G"} for name in ("cpu", "memory")]
    spec["resourceGroups"][0]["coveredResources"] += ["cpu", "memory"]
    spec["resourceGroups"][0]["flavors"][0]["resources"] += plenty
    return spec


class Rig:
    """`clusters` has the GPUs of each node. No pod runs, and the hub rests after each change."""

    def __init__(self, quota=100, *, declared=(), queue=(), flavors=None, **clusters):
        fits = {name: fit_checker(*gpus) for name, gpus in (clusters or {"a": [8] * 8}).items()}
        for each in fits.values():
            each.dependencies.are_taken = True
        self.cache = hub(
            {"main": gpu_queue(quota, **dict(queue))}, flavors, fits, declared=declared, reports=True
        )
        self.clock = Clock(NOW.timestamp())
        self.stores = {name: Store(self.clock, name) for name in ("", *fits)}
        SimulatedHub(self.clock, self.cache, self.stores)
        for model in (*QUEUE_KINDS, MultiKueueConfig):  # The hub writes their statuses.
            for each in list(self.cache.configuration.all(model).values()):
                self.stores[""].create(each)
        for name in self.stores:
            self.create(convert(runtime(), ClusterTrainingRuntime), cluster=name)

    def rest(self, seconds=7):
        until = self.clock.now + seconds
        while self.clock.next_time <= until:
            self.clock.run_next()
            for store in self.stores.values():
                for each in list(store.objects.values()):
                    if FOREGROUND in (finalizers := getattr(each.metadata, "finalizers", ())):
                        store.put(each, finalizers=tuple(set(finalizers) - {FOREGROUND}))

    def create(self, *items, cluster=""):
        for each in items:
            self.stores[cluster].create(each)
        self.rest()

    def all(self, kind, cluster=""):
        return {
            each.name: each for each in self.stores[cluster].objects.values() if each.resource.kind == kind
        }

    def change(self, kind, name, cluster="", **fields):
        self.stores[cluster].put(replace(self.all(kind, cluster)[name], **fields))
        self.rest()

    def delete(self, kind, name, cluster=""):
        self.stores[cluster].delete(self.all(kind, cluster)[name])
        self.rest()

    def workload(self, name="train"):
        return next(each for each in self.all(Workload.resource.kind).values() if each.job_key.name == name)

    def set_active(self, active, name="train"):
        workload = self.workload(name)
        self.change("Workload", workload.name, spec=replace(workload.spec, active=active))

    def summary(self, kind, name="train"):
        return summary_of(adapted(self.all(kind)[name]), self.workload(name), {})

    def where(self, kind):
        return {
            cluster: sorted(self.all(kind, cluster))
            for cluster in self.cache.remotes
            if self.all(kind, cluster)
        }

    @property
    def gpus_held(self):
        assignments = (each for held in self.cache.usage.held.values() for each in held.pod_set_assignments)
        return sum(each.resource_usage.get("nvidia.com/gpu", 0) for each in assignments) // 1000
