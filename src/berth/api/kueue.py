"""Kueue's kinds in v1beta2, as far as berth reads them, and the names that berth adds.

The spec of a queue or flavor stays as it came, so that a field that berth does not know can be named.
"""

from datetime import datetime
from typing import Annotated, Any, TypeAlias

from msgspec import field

from berth.api.managed_clusters import ObservedCondition
from berth.api.meta import MetaWithFinalizers, Model, Object, Resource, Time, object_key
from berth.api.multikueue import NAMESPACES_ANNOTATION
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.schema import REQUIRED

GROUP = "kueue.x-k8s.io"
VERSION = f"{GROUP}/v1beta2"

QUEUE_LABEL = f"{GROUP}/queue-name"
PRIORITY_LABEL = f"{GROUP}/priority-class"
JOB_UID_LABEL = f"{GROUP}/job-uid"

MULTIKUEUE = f"{GROUP}/multikueue"
"""The controller of an AdmissionCheck, and what a hub Job is managed by."""
PLACEMENT_CONTROLLER = "open-cluster-management.io/placement"

OVERFLOW_ANNOTATION = "berth.dev/overflow"
"""On a Placement: "true" lets a Job go on down the ranking past numberOfClusters."""
ELASTIC_ANNOTATION = "berth.dev/elastic"
"""On a ManagedCluster: "true" says that pending pods make it grow."""

GENERATION_ANNOTATION = "berth.dev/job-generation"
"""On a Workload that berth made: the version of the Job that it was made from."""
PAUSED_ANNOTATION = "berth.dev/paused-because"
"""On a Workload that berth itself deactivated."""
WORKLOAD_FINALIZER = f"{GROUP}/resource-in-use"

UNREACHABLE = "ClusterUnreachable"
"""A Workload's condition."""
UNKNOWN_JOBS = "UnknownJobs"
"""A MultiKueueCluster's condition."""

MAX_CONFIG_CLUSTERS = 20

Document: TypeAlias = dict[str, Any]


def _kind(kind: str, plural: str, *, namespaced: bool = False) -> Resource:
    return Resource(VERSION, kind, plural, namespaced)


class WithConditions(Model):
    conditions: tuple[ObservedCondition, ...] = ()

    def condition(self, kind: str) -> ObservedCondition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    def holds(self, kind: str) -> bool:
        return any(each.type == kind and each.status == "True" for each in self.conditions)

    def since(self, kind: str) -> datetime | None:
        found = self.condition(kind)
        return found.last_transition_time if found else None

    def message_if(self, kind: str, status: str) -> str:
        found = self.condition(kind)
        return found.message if found and found.status == status else ""


class ResourceUsage(Model):
    name: str
    total: str | int | None = None
    borrowed: str | int | None = None


class FlavorUsage(Model):
    name: str
    resources: tuple[ResourceUsage, ...] = ()


class QueueStatus(WithConditions):
    pending_workloads: int | None = None
    reserving_workloads: int | None = None
    admitted_workloads: int | None = None
    flavors_reservation: tuple[FlavorUsage, ...] = ()
    flavors_usage: tuple[FlavorUsage, ...] = ()


class ClusterQueue(Object):
    resource = _kind("ClusterQueue", "clusterqueues")
    spec: Document = field(default_factory=dict)
    status: QueueStatus = QueueStatus()


class LocalQueue(Object):
    resource = _kind("LocalQueue", "localqueues", namespaced=True)
    spec: Document = field(default_factory=dict)
    status: QueueStatus = QueueStatus()


class ResourceFlavor(Object):
    resource = _kind("ResourceFlavor", "resourceflavors")
    spec: Document = field(default_factory=dict)


class Reference(Model):
    name: str = ""
    kind: str = ""
    group: str = ""
    api_group: str = ""


class AdmissionCheckSpec(Model):
    controller_name: str = ""
    parameters: Reference = Reference()


class AdmissionCheck(Object):
    resource = _kind("AdmissionCheck", "admissionchecks")
    spec: AdmissionCheckSpec = AdmissionCheckSpec()
    status: WithConditions = WithConditions()


class WorkloadPriorityClass(Object):
    resource = _kind("WorkloadPriorityClass", "workloadpriorityclasses")
    value: int = 0


class MultiKueueConfigSpec(Model):
    clusters: tuple[str, ...] = ()


class MultiKueueConfig(Object):
    resource = _kind("MultiKueueConfig", "multikueueconfigs")
    spec: MultiKueueConfigSpec = MultiKueueConfigSpec()


class KubeConfigSource(Model):
    location: str = ""
    location_type: str = "Secret"


class ClusterSource(Model):
    kube_config: KubeConfigSource | None = None


class MultiKueueClusterSpec(Model):
    cluster_source: ClusterSource = ClusterSource()


class MultiKueueCluster(Object):
    resource = _kind("MultiKueueCluster", "multikueueclusters")
    spec: MultiKueueClusterSpec = MultiKueueClusterSpec()
    status: WithConditions = WithConditions()

    @property
    def namespaces(self) -> tuple[str, ...] | None:
        listed = self.metadata.annotations.get(NAMESPACES_ANNOTATION)
        return None if listed is None else tuple(sorted(set(listed.replace(",", " ").split())))


class PodSet(Model):
    name: str = "main"
    count: int = 1
    template: Document = field(default_factory=dict)


class WorkloadSpec(Model):
    queue_name: str = ""
    pod_sets: tuple[PodSet, ...] = ()
    priority: int = 0
    priority_class_ref: Reference | None = None
    active: bool = True


class PodSetAssignment(Model):
    name: str
    flavors: dict[str, str] = field(default_factory=dict)
    """By resource."""
    resource_usage: ResourceList = NO_RESOURCES
    count: int | None = None


class Admission(Model):
    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()

    @property
    def pods(self) -> int:
        """0 if it does not say."""
        return sum(each.count or 0 for each in self.pod_set_assignments)


class AdmissionCheckState(Model):
    name: str
    state: str = ""
    message: Annotated[str, REQUIRED] = ""
    last_transition_time: Time | None = None
    requeue_after_seconds: int = 0
    retry_count: int = 0
    pod_set_updates: tuple[Document, ...] = ()


class WorkloadStatus(WithConditions):
    admission: Admission | None = None
    admission_checks: tuple[AdmissionCheckState, ...] = ()
    nominated_cluster_names: tuple[str, ...] = ()
    cluster_name: str = ""

    def check(self, name: str) -> AdmissionCheckState | None:
        return next((each for each in self.admission_checks if each.name == name), None)


class Workload(Object):
    resource = _kind("Workload", "workloads", namespaced=True)
    metadata: MetaWithFinalizers
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def cluster(self) -> str:
        """Where it is, or is being sent."""
        return self.status.cluster_name or next(iter(self.status.nominated_cluster_names), "")

    @property
    def finished(self) -> bool:
        return self.status.holds("Finished")

    @property
    def local_queue(self) -> str:
        return object_key(self.namespace, self.spec.queue_name)

    @property
    def is_berths(self) -> bool:
        """Whether berth made it, in Kueue's place."""
        return GENERATION_ANNOTATION in self.metadata.annotations

    @property
    def outage(self) -> str:
        """Why its cluster cannot be reached. Empty if it can."""
        return self.status.message_if(UNREACHABLE, "True")

    @property
    def pods_problem(self) -> str:
        return self.status.message_if("PodsReady", "False")

    @property
    def job_uid(self) -> str:
        return self.metadata.labels.get(JOB_UID_LABEL, "")

    @property
    def job_key(self) -> str:
        """Of the batch Job that it was made for, if it was."""
        if not (owner := self.metadata.controller):
            # A Job that is deleted with --cascade=orphan, the default of API clients, leaves only its name.
            name = self.name.removeprefix("job-").rpartition("-")[0]
            return object_key(self.namespace, name) if self.is_berths else ""
        is_job = (owner.api_version, owner.kind) == ("batch/v1", "Job")
        return object_key(self.namespace, owner.name) if is_job else ""
