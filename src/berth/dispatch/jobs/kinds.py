"""The kinds of job that berth dispatches."""

from typing import NamedTuple

from berth.api.kueue import GROUP, JobKey
from berth.api.meta import Object, Resource
from berth.api.pod import Pod
from berth.api.topology import WORKLOAD_ANNOTATION
from berth.dispatch.jobs.batch_job import BatchJob
from berth.dispatch.jobs.custom import CustomJob
from berth.dispatch.jobs.generic import GenericJob, Runtimes, no_runtimes
from berth.dispatch.jobs.job_set import JobSet
from berth.dispatch.jobs.kubeflow import MPIJob, PyTorchJob
from berth.dispatch.jobs.ray import RayCluster, RayJob
from berth.dispatch.jobs.serving import Deployment, LeaderWorkerSet
from berth.dispatch.jobs.train_job import TrainJob

POD_SET_ANNOTATION = "berth.dev/pod-set"
"""On the pods of a copy that is no batch Job: its kind, its name and the pod set, with slashes between."""

OTHER_KINDS: tuple[type[CustomJob], ...] = (
    JobSet,
    RayJob,
    RayCluster,
    PyTorchJob,
    MPIJob,
    TrainJob,
    LeaderWorkerSet,
    Deployment,
)
_ALL: tuple[type[GenericJob], ...] = (*OTHER_KINDS, BatchJob)
"""A JobSet's pods are of Jobs too, so that is last."""
ADAPTERS = {each.model.resource.kind: each for each in _ALL}
WHOLE_IN_KUEUE = {kind.lower(): kind for kind, each in ADAPTERS.items() if each.is_mirrored}
"""Those for which Kueue makes one Workload, by the beginning of its name."""
_NAME_LABELS = frozenset(each.name_label for each in OTHER_KINDS)


class Unread(NamedTuple):
    """Why the objects of a kind on one server are not known now."""

    reason: str
    loading: bool = False
    is_absent: bool = False
    """Then there are none."""
    is_forbidden: bool = False


def not_served(resource: Resource) -> Unread:
    return Unread(
        f"it has no kind {resource.kind} in {resource.api_version}; install its operator", False, True
    )


def adapter_of(model: type[Object]) -> type[GenericJob] | None:
    """The model of a declared kind has its own."""
    return ADAPTERS.get(model.resource.kind) or getattr(model, "adapter", None)


def adapted(item: Object, runtimes: Runtimes = no_runtimes) -> GenericJob:
    adapter = adapter_of(type(item))
    assert adapter
    return adapter(item, runtimes)


def owner_of(pod: Pod) -> tuple[JobKey, str] | None:
    """The job and the pod set: by berth's mark, by Kueue's, or by the labels of an operator."""
    metadata = pod.metadata
    if mark := metadata.annotations.get(POD_SET_ANNOTATION):
        kind, name, pod_set, *_ = *mark.split("/"), "", ""
        return JobKey(kind, metadata.namespace, name), pod_set
    if workload := metadata.annotations.get(WORKLOAD_ANNOTATION):
        prefix, _, name = workload.rpartition("-")[0].partition("-")
        if prefix != "job" and prefix in WHOLE_IN_KUEUE:
            pod_set = metadata.labels.get(f"{GROUP}/podset", "")
            return JobKey(WHOLE_IN_KUEUE[prefix], metadata.namespace, name), pod_set
    for adapter in _ALL[-1:] if _NAME_LABELS.isdisjoint(metadata.labels) else _ALL:
        if owner := adapter.owner_of(pod):
            return JobKey(adapter.model.resource.kind, metadata.namespace, owner[0]), owner[1]
    return None
