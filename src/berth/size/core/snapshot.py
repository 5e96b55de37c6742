"""A cluster at one moment, and the fields of its objects that only sizing reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

from msgspec import field
from msgspec.structs import replace

from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.fit_kinds import fit_kinds
from berth.api.foreign_groups import why_not_alone
from berth.api.lease import Lease
from berth.api.machines import Inventory, Labelled
from berth.api.meta import Condition, Model, Object, Resource, Time
from berth.api.node import Node, NodeSpec, NodeStatus
from berth.api.placeholders import PlaceholderSet, is_placeholder
from berth.api.pod import Pod, PodSpec
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.requests import in_units, is_extended, pod_requests
from berth.api.resource import ResourceSlice
from berth.api.sizing import CPU, GPU, MEMORY
from berth.api.storage import Volume
from berth.schedule.config.announcement import announced_profiles
from berth.schedule.core.framework import Profile
from berth.size.core.taints import SCALE_IN

Amounts: TypeAlias = Counter[str]
"""Millicores, bytes and GPUs."""
_ACCELERATOR = re.compile(
    r".+/gpu(\.shared)?|nvidia\.com/mig-.+|gpu\.intel\.com/(i915|xe)"
    r"|google\.com/tpu|aws\.amazon\.com/neuron|habana\.ai/gaudi"
)


class _NodeSpec(NodeSpec):
    provider_id: str = field(default="", name="providerID")


class _NodeStatus(NodeStatus):
    conditions: tuple[Condition, ...] = ()


class NodeView(Node):
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()

    @property
    def ready(self) -> bool:
        return all(each.status == "True" for each in self.status.conditions if each.type == "Ready")

    @property
    def unready_since(self) -> Time | None:
        unready = (each for each in self.status.conditions if each.type == "Ready" and each.status != "True")
        return next((each.last_transition_time for each in unready), None)

    @property
    def allocatable(self) -> ResourceList:
        return self.status.allocatable or self.status.capacity


class _LocalSource(Model):
    medium: str = ""


class _Volume(Volume):
    empty_dir: _LocalSource | None = None
    host_path: _LocalSource | None = None

    @property
    def is_storage(self) -> bool:
        return bool(self.persistent_volume_claim or self.ephemeral or list(self.disks()))

    @property
    def is_on_node(self) -> bool:
        return self.host_path is not None or (
            self.empty_dir is not None and self.empty_dir.medium != "Memory"
        )


class _PodSpec(PodSpec):
    volumes: tuple[_Volume, ...] = ()


class PodView(Pod):
    spec: _PodSpec = _PodSpec()

    @property
    def is_daemon(self) -> bool:
        """It comes and goes with its node."""
        owner = self.metadata.controller
        return (owner is not None and owner.kind == "DaemonSet") or (
            "kubernetes.io/config.mirror" in self.metadata.annotations
        )

    @property
    def lacks_node(self) -> bool:
        """Kubernetes' scheduler and berth's try every pod. Another may hold one back, whatever the room."""
        if not self.awaits_node or self.spec.scheduling_gates:
            return False
        refusal = why_not_alone(self)  # No node would end it.
        if said := self.status.condition("PodScheduled"):
            return said.reason == "Unschedulable" and not (refusal and refusal in said.message)
        return self.spec.scheduler_name in ("default-scheduler", "berth") and not refusal


class _PodTemplate(Model):
    metadata: Labelled = Labelled()
    spec: PodSpec = PodSpec()


class _DaemonSetSpec(Model):
    template: _PodTemplate = _PodTemplate()


class DaemonSet(Object):
    resource = Resource("apps/v1", "DaemonSet", "daemonsets")
    spec: _DaemonSetSpec = _DaemonSetSpec()


class NodeMetrics(Object):
    resource = Resource("metrics.k8s.io/v1beta1", "NodeMetrics", "nodes", namespaced=False)
    usage: ResourceList = NO_RESOURCES


KINDS = fit_kinds(NodeView, PodView, DaemonSet, PodDisruptionBudget)


@dataclass(frozen=True)
class ClusterSnapshot:
    objects: Sequence[Object]
    """Of the `KINDS`, the schedulers' Leases, and the PodGroups, Jobs and ended pods that gangs depend on."""
    inventories: Sequence[Inventory]
    usage: Mapping[str, ResourceList]
    """By node."""
    read_error: str = ""
    """Why some demand may be missing from it."""
    is_current: bool = False
    """Whether it was listed just now. A watch may be dead without a sign."""
    serves_buffers: bool = False

    @cached_property
    def nodes(self) -> dict[str, NodeView]:
        """Without the sizer's own taint, which it lifts if a pod needs the node."""
        nodes = {each.name: each for each in self.objects if isinstance(each, NodeView)}
        for name, node in self.tainted.items():
            others = tuple(taint for taint in node.spec.taints if taint != SCALE_IN)
            nodes[name] = replace(node, spec=replace(node.spec, taints=others))
        return nodes

    @cached_property
    def tainted(self) -> dict[str, NodeView]:
        """The nodes that have the sizer's taint."""
        nodes = (each for each in self.objects if isinstance(each, NodeView))
        return {node.name: node for node in nodes if SCALE_IN in node.spec.taints}

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """By schedulerName, those that berth's schedulers announce."""
        return announced_profiles(each for each in self.objects if isinstance(each, Lease))

    @cached_property
    def wanted_devices(self) -> set[str]:
        """The extended resources that waiting pods ask for."""
        requests = {pod_requests(pod).amounts for pod in self.workload("")}
        return {name for each in requests for name, _ in each if is_extended(name)}

    @cached_property
    def slices(self) -> dict[str, list[ResourceSlice]]:
        """By node."""
        slices = defaultdict(list)
        for each in self.objects:
            if isinstance(each, ResourceSlice):
                slices[each.spec.node_name].append(each)
        return dict(slices)

    def drivers(self, node: str) -> set[str]:
        return {each.spec.driver for each in self.slices.get(node, ())}

    @cached_property
    def daemon_sets(self) -> list[DaemonSet]:
        return [each for each in self.objects if isinstance(each, DaemonSet)]

    @cached_property
    def pods(self) -> dict[str, list[PodView]]:
        """By node, without placeholders and those that have finished. Those without a node are under ""."""
        pods = defaultdict(list)
        for each in self.objects:
            if isinstance(each, PodView) and not (each.finished or is_placeholder(each)):
                pods[each.spec.node_name].append(each)
        return dict(pods)

    @cached_property
    def placeholders(self) -> list[PodView]:
        return [each for each in self.objects if isinstance(each, PodView) and is_placeholder(each)]

    @cached_property
    def placeholder_sets(self) -> list[PlaceholderSet]:
        return [each for each in self.objects if isinstance(each, PlaceholderSet)]

    def workload(self, node: str) -> list[PodView]:
        return [pod for pod in self.pods.get(node, ()) if not pod.is_daemon]

    def overhead(self, node: Node) -> Amounts:
        return requested(pod for pod in self.pods.get(node.name, ()) if pod.is_daemon)


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    """Each unit of one counts as a GPU, also a MIG slice."""
    return bool(_ACCELERATOR.fullmatch(resource))


def amounts(resources: ResourceList) -> Amounts:
    return _sum(in_units(resources).items())


def requested(pods: Iterable[Pod]) -> Amounts:
    return _sum(each for pod in pods for each in pod_requests(pod).amounts)


def total(parts: Iterable[Amounts]) -> Amounts:
    result = Counter[str]()
    for part in parts:
        result.update(part)
    return result


def _sum(resources: Iterable[tuple[str, int]]) -> Amounts:
    result = Counter[str]()
    for name, amount in resources:
        if name in (CPU, MEMORY):
            result[name] += amount
        elif is_accelerator(name):
            result[GPU] += amount
    return result
