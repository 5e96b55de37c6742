"""Kueue's kinds in v1beta2, as far as berth reads them, and the names that berth adds.

The spec of a queue or flavor stays as it came, so that a field that berth does not know can be named.
"""

from datetime import datetime
from typing import Annotated, Any, NamedTuple, TypeAlias

from msgspec import field
from msgspec.structs import replace

from berth.api.dependencies import TAKES_ANNOTATION
from berth.api.managed_clusters import ObservedCondition
from berth.api.meta import MetaWithFinalizers, Model, Object, Resource, Time, object_key
from berth.api.multikueue import NAMESPACES_ANNOTATION
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.schema import REQUIRED

GROUP = "kueue.x-k8s.io"
VERSION = f"{GROUP}/v1beta2"

QUEUE_LABEL = f"{GROUP}/queue-name"
PRIORITY_LABEL = f"{GROUP}/priority-class"
TIME_LIMIT_LABEL = f"{GROUP}/max-exec-time-seconds"
MIN_PARALLELISM_ANNOTATION = f"{GROUP}/job-min-parallelism"
JOB_UID_LABEL = f"{GROUP}/job-uid"

MULTIKUEUE = f"{GROUP}/multikueue"
"""The controller of an AdmissionCheck, and what a hub Job is managed by."""
PLACEMENT_CONTROLLER = "open-cluster-management.io/placement"

OVERFLOW_ANNOTATION = "berth.dev/overflow"
"""On a Placement: "true" lets a Job go on down the ranking past numberOfClusters."""
ELASTIC_ANNOTATION = "berth.dev/elastic"
"""On a ManagedCluster: "true" says that pending pods make it grow."""
ORDER_ANNOTATION = "berth.dev/order"
MIN_RUN_TIME_ANNOTATION = "berth.dev/min-run-time"
HALF_LIFE_ANNOTATION = "berth.dev/usage-half-life"
USAGE_WEIGHTS_ANNOTATION = "berth.dev/usage-weights"
"""These four are on a ClusterQueue."""

USER_ANNOTATION = "berth.dev/user"
"""On a hub job and its Workload: who created the job."""
GENERATION_ANNOTATION = "berth.dev/job-generation"
"""On a Workload that berth made: the version of the Job that it was made from."""
KIND_ANNOTATION = "berth.dev/job-kind"
"""On a Workload that berth made for anything but a batch Job."""
PAUSED_ANNOTATION = "berth.dev/paused-because"
"""On a Workload that berth itself deactivated."""
WORKLOAD_FINALIZER = f"{GROUP}/resource-in-use"

UNREACHABLE = "ClusterUnreachable"
"""A Workload's condition."""
PODS_STARTING = "PodsStarting"
"""A reason of PodsReady: not all pods are ready, and nothing is known to hold them up."""
UNKNOWN_JOBS = "UnknownJobs"
"""A MultiKueueCluster's condition."""

MAX_CONFIG_CLUSTERS = 20

Document: TypeAlias = dict[str, Any]


def _kind(kind: str, plural: str, *, namespaced: bool = False) -> Resource:
    return Resource(VERSION, kind, plural, namespaced)


class WithConditions(Model):
    conditions: tuple[ObservedCondition, ...] = ()

    def condition(self, kind: str) -> ObservedCondition | None:
        for each in self.conditions:
            if each.type == kind:
                return each
        return None

    def holds(self, kind: str) -> bool:
        return (found := self.condition(kind)) is not None and found.status == "True"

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


class AdmissionFairSharingStatus(Model):
    consumed_resources: Annotated[ResourceList, REQUIRED] = field(default_factory=ResourceList)
    last_update: datetime | None = None


class FairSharingStatus(Model):
    weighted_share: Annotated[int, REQUIRED] = 0
    admission_fair_sharing_status: AdmissionFairSharingStatus | None = None


class QueueStatus(WithConditions):
    pending_workloads: int | None = None
    reserving_workloads: int | None = None
    admitted_workloads: int | None = None
    flavors_reservation: tuple[FlavorUsage, ...] = ()
    flavors_usage: tuple[FlavorUsage, ...] = ()
    fair_sharing: FairSharingStatus | None = None


class ClusterQueue(Object):
    resource = _kind("ClusterQueue", "clusterqueues")
    spec: Document = field(default_factory=dict)
    status: QueueStatus = QueueStatus()


class Cohort(Object):
    resource = _kind("Cohort", "cohorts")
    spec: Document = field(default_factory=dict)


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

    @property
    def takes_dependencies(self) -> bool:
        return self.namespaces is not None and self.metadata.annotations.get(TAKES_ANNOTATION) == "true"


class JobKey(NamedTuple):
    """Of a job of any kind, and of its copy. Written as `namespace/name`."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return object_key(self.namespace, self.name)

    @property
    def argument(self) -> str:
        """As a command takes it."""
        return self.name if self.kind == "Job" else f"{self.kind.lower()}/{self.name}"


class PodSet(Model, omit_defaults=False):
    name: str = "main"
    count: int = 1
    template: Document = field(default_factory=dict)
    min_count: int | None = None


class WorkloadSpec(Model):
    queue_name: str = ""
    pod_sets: tuple[PodSet, ...] = ()
    priority: Annotated[int, REQUIRED] = 0
    priority_class_ref: Reference | None = None
    active: bool = True
    maximum_execution_time_seconds: int | None = None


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


class RequeueState(Model):
    requeue_at: Time | None = None


class ReclaimablePods(Model):
    name: str
    count: Annotated[int, REQUIRED] = 0


class WorkloadStatus(WithConditions):
    admission: Admission | None = None
    admission_checks: tuple[AdmissionCheckState, ...] = ()
    nominated_cluster_names: tuple[str, ...] = ()
    cluster_name: str = ""
    requeue_state: RequeueState | None = None
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()

    @property
    def held(self) -> Admission | None:
        """The admission, less the quota of pods that have succeeded and will have no successors."""
        if not (self.admission and self.reclaimable_pods):
            return self.admission
        spare, assignments = {each.name: each.count for each in self.reclaimable_pods}, []
        for each in self.admission.pod_set_assignments:
            count = each.count or 1
            left = max(count - spare.get(each.name, 0), 0)
            usage = ResourceList(
                {name: amount * left // count for name, amount in each.resource_usage.items()}
            )
            assignments.append(replace(each, resource_usage=usage))
        return Admission(self.admission.cluster_queue, tuple(assignments))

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
        nominated = self.status.nominated_cluster_names
        return self.status.cluster_name or (nominated[0] if nominated else "")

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
        said = self.status.condition("PodsReady")
        return said.message if said and said.status == "False" and said.reason != PODS_STARTING else ""

    @property
    def job_uid(self) -> str:
        return self.metadata.labels.get(JOB_UID_LABEL, "")

    @property
    def job_key(self) -> JobKey:
        """Of the job that it was made for. One without an owner stands for itself."""
        metadata = self.metadata
        if owner := metadata.controller:
            return JobKey(owner.kind, metadata.namespace, owner.name)
        if not self.is_berths:
            return JobKey(self.resource.kind, metadata.namespace, metadata.name)
        # A job that is deleted with --cascade=orphan, the default of API clients, leaves only its name.
        name = metadata.name.partition("-")[2].rpartition("-")[0]
        return JobKey(metadata.annotations.get(KIND_ANNOTATION, "Job"), metadata.namespace, name)
