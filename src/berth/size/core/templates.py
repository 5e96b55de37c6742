"""What a group's next node will be like."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.machines import OPENSHIFT, Scalable
from berth.api.meta import Labels, ObjectMeta
from berth.api.node import HOSTNAME, Node, NodeSpec, NodeStatus, Taint
from berth.api.node_groups import NodeTemplate
from berth.api.pod import Pod
from berth.api.quantity import ResourceList
from berth.api.sizing import GPU
from berth.manifests.defaulting import PodAdmission
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.size.core.snapshot import Amounts, DaemonSet, NodeView, amounts, requested
from berth.size.core.taints import is_for_startup

CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
_USUAL_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_LEAST_ALLOCATABLE_SHARE = 0.6


class NodeShape(NamedTuple):
    template: NodeTemplate
    daemons: list[Pod]
    capacity: Amounts
    """What the daemons leave."""


def observed(nodes: Sequence[NodeView]) -> NodeTemplate:
    """The smallest of some Ready nodes, with only the labels that they all have."""
    smallest = min(nodes, key=lambda node: (-amounts(node.allocatable)[GPU], _size(node)))
    labels = {
        key: value
        for key, value in smallest.metadata.labels.items()
        if key != HOSTNAME and all(key in node.metadata.labels for node in nodes)
    }
    taints = tuple(each for each in smallest.spec.taints if all(each in node.spec.taints for node in nodes))
    return NodeTemplate(_with_pods(smallest.allocatable), Labels(labels), taints)


def declared(group: Scalable) -> NodeTemplate | None:
    """From the capacity annotations. Raises ValueError if one cannot be read."""
    notes, machine = group.metadata.annotations, group.spec.template.spec

    def note(name: str, older: str, unit: str = "") -> str:
        old = notes.get(f"{OPENSHIFT.prefix}/{older}")
        return notes.get(CAPACITY + name) or (old + unit if old else "")

    sizes = {
        "cpu": note("cpu", "vCPU"),
        "memory": note("memory", "memoryMb", "Mi"),
        "pods": note("maxPods", "maxPods"),
        "ephemeral-storage": notes.get(CAPACITY + "ephemeral-disk", ""),
        notes.get(CAPACITY + "gpu-type") or "nvidia.com/gpu": note("gpu-count", "GPU"),
    }
    if not (sizes["cpu"] and sizes["memory"]):
        return None
    given = ResourceList.from_json({name: size for name, size in sizes.items() if size})
    return NodeTemplate(
        _with_pods({name: size for name, size in given.items() if size}),
        Labels(_USUAL_LABELS | _declared_labels(group)),
        tuple(dict.fromkeys([*machine.taints, *map(_taint, _items(notes.get(CAPACITY + "taints", "")))])),
    )


def without_nodes(
    group: Scalable, annotated: NodeTemplate | None, last: NodeTemplate | None
) -> NodeTemplate | None:
    """The last node is more exact than the annotations, unless they tell of another type of machine."""
    if not (annotated and last):
        return annotated or last
    had, has = amounts(last.allocatable), amounts(annotated.allocatable)
    if had[GPU] == has[GPU] and all(
        _LEAST_ALLOCATABLE_SHARE * size <= had[name] <= size for name, size in has.items()
    ):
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
