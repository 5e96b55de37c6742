"""Pods, as far as they bear on where one runs."""

from collections.abc import Iterator

from msgspec import field

from berth.api.meta import NO_LABELS, Condition, Int32, Labels, Model, Object, Resource, Time
from berth.api.node import Taint
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.selectors import LabelSelector, NodeSelector, NodeSelectorTerm
from berth.api.storage import Volume

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
"""A field selector."""

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Resources(Model):
    requests: ResourceList = NO_RESOURCES
    limits: ResourceList = NO_RESOURCES


class ContainerPort(Model):
    container_port: Int32 = 0
    host_port: Int32 = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Model):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        """Of an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


class Toleration(Model):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value))
        )


def tolerated(taint: Taint, tolerations: tuple[Toleration, ...]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


class PreferredNodeTerm(Model):
    weight: Int32 = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Model):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Model):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(Model):
    weight: Int32 = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Model):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Model):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Model):
    max_skew: Int32 = 0
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Named(Model):
    name: str = ""


class PodResourceClaim(Model):
    """In a pod's status it names the claim that was made from the template, unless none is needed."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Model):
    pod_group_name: str = ""


class PodSpec(Model):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: ResourceList = NO_RESOURCES
    node_name: str = ""
    node_selector: Labels = NO_LABELS
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    host_network: bool = False
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    scheduling_group: SchedulingGroup | None = None
    workload_ref: Named | None = None
    """What Kubernetes 1.35 had in place of schedulingGroup."""

    def without_neighbours(self) -> "PodSpec":
        """What it asks of the node itself, and nothing of other pods or of volumes."""
        return PodSpec(
            self.containers,
            self.init_containers,
            self.resources,
            self.overhead,
            node_selector=self.node_selector,
            affinity=Affinity(self.affinity.node_affinity),
            tolerations=self.tolerations,
        )


class ContainerStatus(Model):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: ResourceList = NO_RESOURCES


class ExtendedRequest(Model):
    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedClaimStatus(Model):
    """The claim that a scheduler made for the pod's extended resources."""

    request_mappings: tuple[ExtendedRequest, ...] = ()
    resource_claim_name: str = ""


class PodStatus(Model):
    phase: str = "Pending"
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    start_time: Time | None = None
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: ResourceList = NO_RESOURCES
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: ExtendedClaimStatus | None = None

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)


class Pod(Object):
    resource = Resource("v1", "Pod", "pods")
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def awaits_node(self) -> bool:
        return not (self.spec.node_name or self.finished or self.metadata.deletion_timestamp)


def affinity_terms(spec: PodSpec) -> Iterator[PodAffinityTerm]:
    for terms in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        yield from terms.required
        for weighted in terms.preferred:
            yield weighted.pod_affinity_term
