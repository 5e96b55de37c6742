"""All that a pod means to other pods once it has a node. The cluster keeps this, and not the pod."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, Self

from berth.api.foreign_groups import gang_of
from berth.api.gpu import GPU_SHARE, recorded_device
from berth.api.meta import Labels
from berth.api.node import HOSTNAME
from berth.api.pod import Pod, PodAffinity, PodAffinityTerm, PodSpec
from berth.api.requests import Requests, pod_requests
from berth.api.resource import Allocation, DeviceClaim, InlineClaim
from berth.api.selectors import Selector, matches
from berth.api.storage import Volume
from berth.api.topology import WORKLOAD_ANNOTATION, TopologyRequest, pod_set_name, rank

ANY_ADDRESS = "0.0.0.0"
POD_SET_OWNER = "pod set owner"
"""An annotation of the pods that stand for a pod set: a job, a space and the set. No real pod can have it."""


class LabelClass(NamedTuple):
    """Pods that no selector can tell apart."""

    namespace: str
    labels: Labels
    terminating: bool
    gang: str = ""


class PodQuery(NamedTuple):
    """Pods with these labels, in a namespace that is listed or selected."""

    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None
    include_terminating: bool = True

    def selects(self, label_class: LabelClass, namespace_labels: Mapping[str, str]) -> bool:
        in_namespace = label_class.namespace in self.namespaces or (
            self.namespace_selector is not None and matches(self.namespace_selector, namespace_labels)
        )
        return (
            in_namespace
            and (self.include_terminating or not label_class.terminating)
            and matches(self.selector, label_class.labels)
        )


NO_PODS = PodQuery((), ())


class Term(NamedTuple):
    """An inter-pod affinity term."""

    query: PodQuery
    topology_key: str
    kind: Literal["affinity", "anti-affinity", "preference"]
    weight: int = 0
    """Of a preference; negative if it repels."""


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str


class InlineDisk(NamedTuple):
    """A disk that a pod names itself, without a claim."""

    kind: str
    identity: str
    read_only: bool


class PodClaim(NamedTuple):
    """One of a pod's ResourceClaims."""

    name: str
    key: str
    """Empty until it is made."""
    template: str
    """The key of its template, if it has one."""
    is_own: bool
    inline: DeviceClaim | None = None
    """It stands for the template."""


class DeviceClaims(NamedTuple):
    pod: str
    """Its key."""
    claims: tuple[PodClaim, ...]
    extended: tuple[str, ...]
    """The extended resources that one of them was made for."""

    @property
    def name(self) -> str:
        return self.pod.partition("/")[2]

    @classmethod
    def of(cls, pod: Pod) -> Self | None:
        extended = pod.status.extended_resource_claim_status
        if not (pod.spec.resource_claims or extended):
            return None
        prefix, claims = f"{pod.namespace}/", []
        made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        for each in pod.spec.resource_claims:
            if not (template := each.resource_claim_template_name):
                claims.append(PodClaim(each.name, prefix + each.resource_claim_name, "", is_own=False))
            elif (name := made.get(each.name)) != "":
                inline = each.devices if isinstance(each, InlineClaim) else None
                claims.append(
                    PodClaim(each.name, prefix + name if name else "", prefix + template, True, inline)
                )
        if extended:
            claims.append(PodClaim("", prefix + extended.resource_claim_name, "", is_own=True))
        resources = tuple(each.resource_name for each in extended.request_mappings) if extended else ()
        return cls(pod.key, tuple(claims), resources)


class ClaimAllocation(NamedTuple):
    claim: str
    """Its key. Empty for one that is not made yet."""
    allocation: Allocation | None
    """None for a pod that is counted on a node whose devices are not free yet."""


class PodTopology(NamedTuple):
    """What a pod asks of a topology, and who else shares its domains. An empty name is shared with nobody."""

    request: TopologyRequest
    group: str
    """Its pod set, or the group of pod sets that it names."""
    pod_set: str
    slice: str
    """Empty unless its labels tell."""

    @classmethod
    def of(cls, pod: Pod) -> Self | None:
        meta = pod.metadata
        if not (meta.annotations and (request := TopologyRequest.of(meta.annotations, meta.labels))):
            return None
        assigned = {HOSTNAME, request.level, request.slice_level}
        if WORKLOAD_ANNOTATION in meta.annotations and not assigned.isdisjoint(pod.spec.node_selector):
            return None  # Kueue has chosen its domain already.
        controller = f"{owner.name} {owner.uid}" if (owner := meta.controller) else ""
        job, _, name = meta.annotations.get(POD_SET_OWNER, "").partition(" ")
        if not (job := job or gang_of(meta, pod.spec.scheduling_group) or controller):
            return cls(request, "", "", "")
        job = f"{meta.namespace} {job}"
        pod_set = f"{job} set {name or pod_set_name(meta.labels) or controller} {request.level}"
        own_slice, (job_index, index) = "", rank(meta.labels) if request.slice_level else (None, None)
        if not request.slice_size and job_index is not None:
            own_slice = f"{pod_set} job {job_index}"
        elif request.slice_size and job_index is None and index is not None:
            own_slice = f"{pod_set} slice {index // request.slice_size}"
        return cls(request, f"{job} group {request.group}" if request.group else pod_set, pod_set, own_slice)


class Footprint(NamedTuple):
    requests: Requests
    label_class: LabelClass
    terms: tuple[Term, ...]
    ports: tuple[HostPort, ...]
    claims: tuple[str, ...]
    """Keys of its PersistentVolumeClaims, ephemeral ones included."""
    disks: tuple[InlineDisk, ...]
    priority: int = 0
    share: int = 0
    """Of one GPU, in thousandths."""
    device: int | None = None
    """That of the share. None until the pod has a node."""
    device_claims: DeviceClaims | None = None
    allocations: tuple[ClaimAllocation, ...] = ()
    """What an assumed pod holds. The devices of a bound pod are held by its claims."""
    topology: PodTopology | None = None

    @classmethod
    def of(cls, pod: Pod) -> Self:
        meta, spec = pod.metadata, pod.spec
        claims, disks = [], list[InlineDisk]()
        for volume in spec.volumes:
            if not volume.is_storage:
                continue
            if name := claim_name(pod, volume):
                claims.append(f"{meta.namespace}/{name}")
            for kind, disk in volume.disks():
                disks += [InlineDisk(kind, identity, disk.read_only) for identity in disk.identities]
        requests = pod_requests(pod)
        share = dict(requests.amounts).get(GPU_SHARE, 0)
        return cls(
            requests,
            _label_class(
                meta.namespace,
                meta.labels,
                meta.deletion_timestamp is not None,
                gang_of(meta, spec.scheduling_group),
            ),
            _terms(meta.namespace, spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity),
            _host_ports(spec),
            tuple(dict.fromkeys(claims)),
            tuple(disks),
            spec.priority or 0,
            share,
            recorded_device(meta.annotations) if share and spec.node_name else None,
            DeviceClaims.of(pod),
            (),
            PodTopology.of(pod),
        )


def claim_name(pod: Pod, volume: Volume) -> str | None:
    if volume.persistent_volume_claim:
        return volume.persistent_volume_claim.claim_name
    return f"{pod.name}-{volume.name}" if volume.ephemeral else None


@lru_cache(maxsize=4096)  # replicas share one
def _label_class(namespace: str, labels: Labels, terminating: bool, gang: str) -> LabelClass:
    return LabelClass(namespace, labels, terminating, gang)


@lru_cache(maxsize=4096)
def _terms(namespace: str, attracting: PodAffinity, repelling: PodAffinity) -> tuple[Term, ...]:
    def query(term: PodAffinityTerm) -> PodQuery:
        if term.label_selector is None:
            return NO_PODS
        if term.namespace_selector is None:
            return PodQuery(term.label_selector.requirements, term.namespaces or (namespace,))
        return PodQuery(
            term.label_selector.requirements, term.namespaces, term.namespace_selector.requirements
        )

    return (
        *(Term(query(term), term.topology_key, "affinity") for term in attracting.required),
        *(Term(query(term), term.topology_key, "anti-affinity") for term in repelling.required),
        *(
            Term(
                query(each.pod_affinity_term),
                each.pod_affinity_term.topology_key,
                "preference",
                sign * each.weight,
            )
            for sign, affinity in ((1, attracting), (-1, repelling))
            for each in affinity.preferred
        ),
    )


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    ports = []
    for container in spec.containers + tuple([init for init in spec.init_containers if init.is_sidecar]):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                ports.append(HostPort(port.protocol or "TCP", number, port.host_ip or ANY_ADDRESS))
    return tuple(ports)
