"""The kinds of job besides the batch Job. Each is kept whole, as its copy needs."""

from typing import Any

from msgspec import field

from berth.api.meta import MetaWithFinalizers, Object, Resource

_TRAINER = "trainer.kubeflow.org/v1alpha1"


class JobObject(Object):
    metadata: MetaWithFinalizers
    spec: dict[str, Any] = field(default_factory=dict)
    status: dict[str, Any] = field(default_factory=dict)


class JobSet(JobObject):
    resource = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")


class RayJob(JobObject):
    resource = Resource("ray.io/v1", "RayJob", "rayjobs")


class RayCluster(JobObject):
    resource = Resource("ray.io/v1", "RayCluster", "rayclusters")


class PyTorchJob(JobObject):
    resource = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")


class MPIJob(JobObject):
    resource = Resource("kubeflow.org/v2beta1", "MPIJob", "mpijobs")


class TrainJob(JobObject):
    resource = Resource(_TRAINER, "TrainJob", "trainjobs")


class LeaderWorkerSet(JobObject):
    resource = Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")


class Deployment(JobObject):
    resource = Resource("apps/v1", "Deployment", "deployments")


class Runtime(Object):
    """It has the pod templates of the TrainJobs that name it."""

    spec: dict[str, Any] = field(default_factory=dict)


class TrainingRuntime(Runtime):
    resource = Resource(_TRAINER, "TrainingRuntime", "trainingruntimes")


class ClusterTrainingRuntime(Runtime):
    resource = Resource(_TRAINER, "ClusterTrainingRuntime", "clustertrainingruntimes", namespaced=False)


class Definition(Object):
    """A CRD, of which only the name is read."""

    resource = Resource(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False
    )


JOB_KINDS: tuple[type[JobObject], ...] = (
    JobSet,
    RayJob,
    RayCluster,
    PyTorchJob,
    MPIJob,
    TrainJob,
    LeaderWorkerSet,
    Deployment,
)
RUNTIME_KINDS: tuple[type[Runtime], ...] = (TrainingRuntime, ClusterTrainingRuntime)
