"""What a group's next node will be like."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.machines import OPENSHIFT, InfrastructureStatus, Scalable
from berth.api.meta import Labels, ObjectMeta
from berth.api.node import HOSTNAME, Node, NodeSpec, NodeStatus, Taint
from berth.api.node_groups import NodeTemplate
from berth.api.pod import Pod
from berth.api.quantity import ResourceList
from berth.api.requests import is_extended
from berth.api.resource import ResourceSlice
from berth.api.sizing import CPU, GPU, MEMORY
from berth.manifests.defaulting import PodAdmission
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.size.core.snapshot import Amounts, DaemonSet, NodeView, amounts, is_accelerator, requested
from berth.size.core.taints import is_for_startup

CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
DRIVER_ANNOTATION = CAPACITY + "dra-driver"
_LEAST_ALLOCATABLE_SHARE = 0.6


class NodeShape(NamedTuple):
    template: NodeTemplate
    daemons: list[Pod]
    capacity: Amounts
    """What the daemons leave."""
    slices: Sequence[ResourceSlice] = ()
    """Its devices for claims."""


def of_node(node: NodeView) -> NodeTemplate:
    """Just as it is."""
    labels = {key: value for key, value in node.metadata.labels.items() if key != HOSTNAME}
    return NodeTemplate(_with_pods(node.allocatable), Labels(labels), node.spec.taints)


def observed(nodes: Sequence[NodeView], annotated: NodeTemplate | None) -> NodeTemplate:
    """The smallest of some Ready nodes, with all of its devices, and the labels and taints that all have."""
    smallest = min(nodes, key=lambda node: (-amounts(_when_healthy(node))[GPU], _size(node)))
    own, resources = of_node(smallest), _when_healthy(smallest)
    has = {name for name, amount in resources.items() if amount and is_accelerator(name)}
    # A GPU that has failed can vanish from the capacity too. Several nodes with the same number are believed.
    if annotated and (len(nodes) == 1 or not has) and has <= annotated.allocatable.keys():
        gpus = {name: amount for name, amount in annotated.allocatable.items() if is_accelerator(name)}
        resources = ResourceList({**resources, **{n: max(gpus[n], resources.get(n, 0)) for n in gpus}})
    labels = {
        key: value for key, value in own.labels.items() if all(key in node.metadata.labels for node in nodes)
    }
    taints = tuple(each for each in own.taints if all(each in node.spec.taints for node in nodes))
    return NodeTemplate(resources, Labels(labels), taints)


def declared(group: Scalable, infrastructure: InfrastructureStatus | None = None) -> NodeTemplate | None:
    """From the capacity annotations, over the machine template's. Raises ValueError for a bad annotation."""
    infrastructure = infrastructure or InfrastructureStatus()
    notes, machine = group.metadata.annotations, group.spec.template.spec

    def note(name: str, older: str, unit: str = "") -> str:
        old = notes.get(f"{OPENSHIFT.prefix}/{older}")
        return notes.get(CAPACITY + name) or (old + unit if old else "")

    sizes = {
        "cpu": note("cpu", "vCPU"),
        "memory": note("memory", "memoryMb", "Mi"),
        "pods": note("maxPods", "maxPods"),
        "ephemeral-storage": notes.get(CAPACITY + "ephemeral-disk", ""),
    }
    if CAPACITY + "gpu-type" in notes or DRIVER_ANNOTATION not in notes:
        sizes[notes.get(CAPACITY + "gpu-type") or "nvidia.com/gpu"] = note("gpu-count", "GPU")
    annotated = ResourceList.from_json({name: size for name, size in sizes.items() if size})
    given = {**infrastructure.capacity, **annotated}
    if not (CPU in given and MEMORY in given):
        return None
    platform = {
        "kubernetes.io/os": infrastructure.node_info.operating_system or "linux",
        "kubernetes.io/arch": infrastructure.node_info.architecture or "amd64",
    }
    return NodeTemplate(
        _with_pods({name: size for name, size in given.items() if size}),
        Labels(platform | _declared_labels(group)),
        tuple(dict.fromkeys([*machine.taints, *map(_taint, _items(notes.get(CAPACITY + "taints", "")))])),
    )


def without_nodes(
    group: Scalable, annotated: NodeTemplate | None, last: NodeTemplate | None
) -> NodeTemplate | None:
    """The last node is more exact than the annotations, unless they tell of another type of machine."""
    if not (annotated and last):
        return annotated or last
    had, has = amounts(last.allocatable), amounts(annotated.allocatable)
    # MIG and time-slicing make several devices of one GPU. Annotations seldom count other accelerators.
    whole = any(amount and name.endswith("/gpu") for name, amount in last.allocatable.items())
    same_gpus = had[GPU] >= has[GPU] if has[GPU] else not whole
    if same_gpus and all(_LEAST_ALLOCATABLE_SHARE * has[n] <= had[n] <= has[n] for n in (CPU, MEMORY)):
        labels = Labels(last.labels | _declared_labels(group))
        return replace(last, labels=labels, taints=tuple(dict.fromkeys(last.taints + annotated.taints)))
    return annotated


def once_started(template: NodeTemplate, startup_taints: Sequence[str]) -> NodeTemplate:
    lasting = (each for each in template.taints if not is_for_startup(each.key, startup_taints))
    return replace(template, taints=tuple(lasting))


def node_like(template: NodeTemplate, name: str) -> Node:
    return Node(
        ObjectMeta(name, labels=Labels(template.labels | {HOSTNAME: name})),
        NodeSpec(taints=template.taints),
        NodeStatus(allocatable=template.allocatable),
    )


def shape_of(template: NodeTemplate, daemon_sets: Iterable[DaemonSet]) -> NodeShape:
    scheduler, daemons = Scheduler(Cluster([node_like(template, "new")]), DEFAULT_PROFILE), []
    admission = PodAdmission([], [], [])
    for each in daemon_sets:
        spec = replace(each.spec.template.spec, priority_class_name="", runtime_class_name="")
        with suppress(FieldError):  # It fills requests in from limits.
            spec = admission.admit(spec, each.namespace)
        labels = each.spec.template.metadata.labels
        pod = Pod(ObjectMeta(each.name, namespace=each.namespace, labels=labels), spec)
        if scheduler.schedule(pod).node:
            daemons.append(pod)
    return NodeShape(template, daemons, amounts(template.allocatable) - requested(daemons))


def has_unhealthy_devices(node: NodeView) -> bool:
    return _when_healthy(node) != _with_pods(node.allocatable)


def _when_healthy(node: NodeView) -> ResourceList:
    """An unhealthy device is in the capacity, and is not allocatable."""
    capacity = node.status.capacity
    devices = {
        n: capacity[n] for n in capacity if is_extended(n) and capacity[n] > node.allocatable.get(n, 0)
    }
    return _with_pods({**node.allocatable, **devices})


def _size(node: NodeView) -> tuple[int, int, str]:
    return node.allocatable.get("cpu", 0), node.allocatable.get("memory", 0), node.name


def _with_pods(resources: Mapping[str, int]) -> ResourceList:
    return ResourceList({"pods": 110_000, **resources})


def _declared_labels(group: Scalable) -> dict[str, str]:
    pairs = (item.partition("=") for item in _items(group.metadata.annotations.get(CAPACITY + "labels", "")))
    return group.spec.template.spec.metadata.labels | {key: value for key, _, value in pairs}


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _taint(text: str) -> Taint:
    pair, _, effect = text.rpartition(":")
    if effect not in ("NoSchedule", "PreferNoSchedule", "NoExecute"):
        raise ValueError(f"taints: {text[:80]!r} is not like key=value:NoSchedule")
    key, _, value = pair.partition("=")
    return Taint(key, value, effect)
