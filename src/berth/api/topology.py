"""Kueue's Topology, and how pods ask for a place in it."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self

from msgspec import Meta

from berth.api.meta import Model, Object, Resource

_PREFIX = "kueue.x-k8s.io/podset-"
REQUIRED = _PREFIX + "required-topology"
PREFERRED = _PREFIX + "preferred-topology"
UNCONSTRAINED = _PREFIX + "unconstrained-topology"
SLICE_LEVEL = _PREFIX + "slice-required-topology"
SLICE_SIZE = _PREFIX + "slice-size"
GROUP = _PREFIX + "group-name"
TOPOLOGY_ANNOTATIONS = frozenset({REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, SLICE_SIZE, GROUP})

WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"
"""On the pods of a Workload that Kueue itself has admitted."""
JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_POD_SET_LABELS = (
    "kueue.x-k8s.io/podset",
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
)
_INDEX_LABELS = (
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "kueue.x-k8s.io/pod-group-pod-index",
    "apps.kubernetes.io/pod-index",
)


class TopologyLevel(Model):
    node_label: str


class TopologySpec(Model):
    levels: Annotated[tuple[TopologyLevel, ...], Meta(min_length=1, max_length=16)]


class Topology(Object):
    """The labels that say where a node is, widest first."""

    resource = Resource("kueue.x-k8s.io/v1beta2", "Topology", "topologies", namespaced=False)
    spec: TopologySpec


class TopologyRequest(NamedTuple):
    """With no level, the pods go anywhere and fill gaps."""

    level: str = ""
    is_required: bool = False
    slice_level: str = ""
    slice_size: int = 0
    """With 0, each Job of a JobSet is a slice."""
    group: str = ""
    problem: str = ""
    """What is wrong with the annotations."""

    @classmethod
    def of(cls, annotations: Mapping[str, str], labels: Mapping[str, str]) -> Self | None:
        if TOPOLOGY_ANNOTATIONS.isdisjoint(annotations):
            return None
        required, preferred, slice_level, size = (
            annotations.get(each, "") for each in (REQUIRED, PREFERRED, SLICE_LEVEL, SLICE_SIZE)
        )
        modes = bool(required) + bool(preferred) + (annotations.get(UNCONSTRAINED) == "true")
        if modes > 1:
            return cls(
                problem=f"the pod has more than one of {REQUIRED}, {PREFERRED} and {UNCONSTRAINED}; keep one"
            )
        if slice_level and not (_number(size) or (not size and JOB_INDEX in labels)):
            return cls(problem=f"{SLICE_SIZE} cannot be {size[:40]!r}; write the number of pods in a slice")
        if not (modes or slice_level):
            return None
        return cls(
            required or preferred, bool(required), slice_level, _number(size) or 0, annotations.get(GROUP, "")
        )


def pod_set_name(labels: Mapping[str, str]) -> str:
    return next((labels[key] for key in _POD_SET_LABELS if key in labels), "")


def rank(labels: Mapping[str, str]) -> tuple[int | None, int | None]:
    """The index of the pod's Job in a JobSet, and its own."""
    index = next((labels[key] for key in _INDEX_LABELS if key in labels), "")
    return _number(labels.get(JOB_INDEX, "")), _number(index)


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None
