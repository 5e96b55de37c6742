"""What a Workload needs of a cluster: pods, and the objects that those refer to."""

from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from berth.api.codec import FieldError, convert
from berth.api.foreign_groups import is_in_foreign_group
from berth.api.gpu import GPU_SHARE, WHOLE
from berth.api.kueue import Workload
from berth.api.meta import NO_LABELS, Labels, ObjectMeta
from berth.api.pod import Pod, PodSpec, Toleration, affinity_terms
from berth.api.requests import pod_requests
from berth.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from berth.api.topology import TOPOLOGY_ANNOTATIONS, TopologyRequest
from berth.dispatch.jobs.kinds import ADAPTERS, WHOLE_IN_KUEUE
from berth.dispatch.jobs.references import Reference, needed_by
from berth.manifests.defaulting import PodAdmission, device_tolerations

SCHEDULER_NAME = "berth"
DEFAULT_SCHEDULER = "default-scheduler"
REPLACEABLE_SCHEDULERS = (DEFAULT_SCHEDULER, SCHEDULER_NAME)
"""Pods that name one of these go to berth's scheduler wherever it runs."""

MAX_PODS = 10_000
_FEW_PODS = 64

API_DEFAULTS = PodAdmission([], [], [])


class DeviceCharge(NamedTuple):
    """What one request of a claim costs in quota."""

    device_class: str
    resource: str
    """Under which it counts in a queue that does not cover the class by its name. Empty for none."""
    devices: int


class PodSetInfo(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Pods that are all alike."""

    name: str
    count: int
    labels: Labels
    spec: PodSpec
    """Without what exists only once a pod does: its own volumes, and gates that someone will lift."""
    references: tuple[Reference, ...] = ()
    """Claims are the scheduler's."""
    device_tolerations: tuple[Toleration, ...] = ()
    has_deadline: bool = False
    """ResourceQuotas tell pods apart by it."""
    suits_berths_scheduler: bool = True
    """The object that gives another product's group its size may be on no cluster."""
    min_count: int = 0
    """If it is above 0, the job may be admitted with so few."""
    topology: Labels = NO_LABELS
    """Kueue's annotations for it."""
    device_charges: tuple[tuple[DeviceCharge, ...], ...] = ()
    """For each request of a pod's own claims, its alternatives. A ClaimResolver fills them in."""

    def requests(self) -> dict[str, int]:
        """Of one pod, in thousandths. Raises FieldError. The answer is shared, so never change it."""
        return _requests(self)

    def charges(self, covered: Container[str] = ()) -> dict[str, int]:
        """The requests, with the devices of its claims, in a queue that covers these resources."""
        if not self.device_charges:
            return _requests(self)
        charges = Counter(_requests(self))
        for alternatives in self.device_charges:
            most = Counter[str]()
            for device_class, resource, devices in alternatives:
                if name := device_class if device_class in covered else resource:
                    most[name] = max(most[name], 1000 * devices)
            charges.update(most)
        return charges

    @property
    def topology_request(self) -> TopologyRequest | None:
        return TopologyRequest.of(self.topology, self.labels) if self.topology else None

    @property
    def needs_berth(self) -> bool:
        """Only berth's scheduler knows a share of a GPU. One that is named otherwise may be berth's too."""
        return self.spec.scheduler_name in REPLACEABLE_SCHEDULERS and GPU_SHARE in self.requests()

    @property
    def selects_pods(self) -> bool:
        return bool(self.spec.topology_spread_constraints or any(affinity_terms(self.spec)))

    def with_flavor(self, labels: Labels, tolerations: tuple[Toleration, ...]) -> Self:
        if not (labels or tolerations):
            return self
        selector, tolerated = Labels(self.spec.node_selector | labels), self.spec.tolerations + tolerations
        return replace(self, spec=replace(self.spec, node_selector=selector, tolerations=tolerated))


class WorkloadInfo(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Equal for jobs that any cluster would answer alike."""

    namespace: str
    pod_sets: tuple[PodSetInfo, ...]
    starts_with_one_pod: bool = False
    """It was narrowed to what a ResourceQuota allows, and takes what is left of that quota."""
    kind: str = "Job"
    """Of its job, if berth has an adapter for that."""

    @property
    def references(self) -> list[Reference]:
        return [reference for each in self.pod_sets for reference in each.references]

    @property
    def may_rename(self) -> bool:
        """Whether its copy can name other objects than it does."""
        return self.kind not in ADAPTERS or ADAPTERS[self.kind].owns_templates

    def totals(self) -> Counter[str]:
        """Of all its pods, in thousandths. Raises FieldError."""
        totals = Counter[str]()
        for pods in self.pod_sets:
            for name, amount in pods.charges().items():
                if amount and pods.count:
                    totals[name] += amount * pods.count
        return totals

    @property
    def pods(self) -> int:
        return sum(each.count for each in self.pod_sets)

    @property
    def has_claims(self) -> bool:
        return any(each.spec.resource_claims for each in self.pod_sets)

    @property
    def has_topology(self) -> bool:
        return any(each.topology for each in self.pod_sets)

    @property
    def may_take_long(self) -> bool:
        """Whether finding nodes for it may need many decisions, or a search."""
        return _may_take_long(self)

    @property
    def device(self) -> str:
        """The first kind of GPU or the like that it asks for whole. Empty if there is none."""
        return _device(self)

    @property
    def devices(self) -> float:
        """GPUs and the like, of all its pods."""
        return _devices(self)

    def with_counts(self, counts: Sequence[int]) -> Self:
        pod_sets = (replace(each, count=count) for each, count in zip(self.pod_sets, counts, strict=True))
        return replace(self, pod_sets=tuple(pod_sets))

    def avoiding(self, nodes: frozenset[str]) -> "WorkloadInfo":
        """With pods that fit on none of these."""
        return _avoiding(self, nodes) if nodes else self

    def narrowed(self, count: int) -> Self:
        [pod_set] = self.pod_sets
        return replace(self, pod_sets=(replace(pod_set, count=count),), starts_with_one_pod=True)

    @classmethod
    def of(cls, workload: Workload) -> Self:
        """Raises FieldError."""
        pod_sets, pods = [], 0
        for each in workload.spec.pod_sets:
            info = _pod_set_info(each.name, each.count, msgspec.json.encode(each.template))
            is_elastic = each.min_count and 0 < each.min_count < each.count
            pod_sets.append(replace(info, min_count=each.min_count) if is_elastic else info)
            pods += each.count
        if pods > MAX_PODS:
            raise FieldError("", f"berth dispatches at most {MAX_PODS:,} pods at once; lower the parallelism")
        # The job's own name matters only to pods that select one another.
        owner = workload.metadata.controller
        if owner and owner.kind in ADAPTERS and any(map(_selects_pods, pod_sets)):
            own = ADAPTERS[owner.kind].pod_labels(owner.name, owner.uid)
            pod_sets = [replace(each, labels=Labels(each.labels | own)) for each in pod_sets]
        kind = workload.job_key.kind
        is_known = workload.is_berths or kind in WHOLE_IN_KUEUE.values()
        return cls(workload.namespace, tuple(pod_sets), kind=kind if is_known else "Job")


@lru_cache(maxsize=4096)
def _pod_set_info(name: str, count: int, text: bytes) -> PodSetInfo:
    """Jobs that are alike share one."""
    template = msgspec.json.decode(text)
    pod = convert({**template, "metadata": template.get("metadata") or {}}, Pod)
    spec = pod.spec
    volumes = tuple(volume for volume in spec.volumes if volume.is_storage and not volume.ephemeral)
    return PodSetInfo(
        name,
        count,
        pod.metadata.labels,
        replace(spec, volumes=volumes, scheduling_gates=(), priority=None),
        tuple(sorted(set(needed_by(template)))),
        device_tolerations(spec),
        (template.get("spec") or {}).get("activeDeadlineSeconds") is not None,
        spec.scheduler_name in REPLACEABLE_SCHEDULERS and not is_in_foreign_group(pod),
        topology=Labels(
            {key: each for key, each in pod.metadata.annotations.items() if key in TOPOLOGY_ANNOTATIONS}
        ),
    )


@lru_cache(maxsize=4096)
def _requests(pod_set: PodSetInfo) -> dict[str, int]:
    amounts = pod_requests(Pod(ObjectMeta(), API_DEFAULTS.admit(pod_set.spec, ""))).amounts
    return {name: amount * (1 if name == "cpu" else 1000) for name, amount in amounts}


@lru_cache(maxsize=4096)
def _selects_pods(pod_set: PodSetInfo) -> bool:
    return pod_set.selects_pods


@lru_cache(maxsize=4096)
def _may_take_long(info: WorkloadInfo) -> bool:
    is_simple = len(info.pod_sets) == 1 and not (
        info.pod_sets[0].selects_pods or info.pod_sets[0].spec.volumes
    )
    return info.has_claims or info.has_topology or info.pods > (_FEW_PODS if is_simple else 1)


@lru_cache(maxsize=4096)
def _devices(info: WorkloadInfo) -> float:
    try:
        totals = info.totals()
    except FieldError:
        return 0.0
    return (
        sum(amount / (WHOLE if name == GPU_SHARE else 1) for name, amount in totals.items() if "/" in name)
        / 1000
    )


@lru_cache(maxsize=4096)
def _avoiding(info: WorkloadInfo, nodes: frozenset[str]) -> WorkloadInfo:
    # A requirement on a field may have only one value.
    elsewhere = tuple(Requirement("metadata.name", "NotIn", (name,)) for name in sorted(nodes))
    pod_sets = []
    for each in info.pod_sets:
        affinity = each.spec.affinity
        required = affinity.node_affinity.required or NodeSelector((NodeSelectorTerm(),))
        terms = tuple(
            replace(term, match_fields=term.match_fields + elsewhere) for term in required.node_selector_terms
        )
        affinity = replace(
            affinity, node_affinity=replace(affinity.node_affinity, required=NodeSelector(terms))
        )
        pod_sets.append(replace(each, spec=replace(each.spec, affinity=affinity)))
    return replace(info, pod_sets=tuple(pod_sets))


@lru_cache(maxsize=4096)
def _device(info: WorkloadInfo) -> str:
    return (
        next((name for name in info.totals() if "/" in name and name != GPU_SHARE), "")
        if _devices(info)
        else ""
    )
