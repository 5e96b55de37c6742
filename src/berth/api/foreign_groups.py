"""The ways in which other products group pods. Those of Kueue, Volcano and Kubernetes are gangs."""

from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION, PodGroup, declared_size, gang_key
from berth.api.meta import Int32, Model, Object, ObjectMeta, Resource
from berth.api.pod import Pod, SchedulingGroup

KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
KUEUE_SIZE = "kueue.x-k8s.io/pod-group-total-count"
_KUEUE_MANAGED = "kueue.x-k8s.io/managed"
ONE_BY_ONE = "kueue.x-k8s.io/pod-group-fast-admission", "kueue.x-k8s.io/pod-group-serving"
"""The later pods of such a group may be made only once the first ones run."""
_VOLCANO_GROUPS = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"
_KUEUE, _VOLCANO, _KUBERNETES = " of Kueue", " of Volcano", " of Kubernetes"
"""They end the keys of their gangs."""
_UNHONOURED = {
    "gang.scheduling.koordinator.sh/name": "Koordinator",
    "yunikorn.apache.org/task-group-name": "YuniKorn",
    "pod-group-name": "KAI Scheduler",
    "godel.bytedance.com/pod-group-name": "Gödel",
    "pod-group.scheduling.sigs.k8s.io": "an early coscheduling plugin",
}
"""By the label or annotation that names the group."""
GROUP_KEYS = frozenset((KUEUE_GROUP, *_VOLCANO_GROUPS, *_UNHONOURED))


class _Size(Model):
    min_member: Int32 = 0


class VolcanoPodGroup(Object):
    resource = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
    spec: _Size = _Size()


class _Gang(Model):
    min_count: Int32 = 0


class _Policy(Model):
    gang: _Gang = _Gang()


class _PolicySpec(Model):
    scheduling_policy: _Policy = _Policy()


class KubernetesPodGroup(Object):
    resource = Resource("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups")
    spec: _PolicySpec = _PolicySpec()


class AlphaPodGroup(KubernetesPodGroup):
    resource = Resource("scheduling.k8s.io/v1alpha2", "PodGroup", "podgroups")


FOREIGN_GROUP_KINDS: tuple[type[Object], ...] = (VolcanoPodGroup, KubernetesPodGroup, AlphaPodGroup)
"""A cluster may serve none."""
GROUP_KINDS: tuple[type[Object], ...] = (PodGroup, *FOREIGN_GROUP_KINDS)
AnyPodGroup = PodGroup | VolcanoPodGroup | KubernetesPodGroup


def group_key(kind: type[Object], key: str) -> str:
    """That of the gang whose size an object of one of the `GROUP_KINDS` gives."""
    return key if kind is PodGroup else key + (_VOLCANO if kind is VolcanoPodGroup else _KUBERNETES)


def group_size(group: AnyPodGroup) -> int:
    if isinstance(group, KubernetesPodGroup):
        return group.spec.scheduling_policy.gang.min_count
    return group.spec.min_member


def gang_of(metadata: ObjectMeta, group: SchedulingGroup | None = None) -> str:
    """The key of a pod's gang, of whichever product. Empty if it is in none."""
    labels, annotations, namespace = metadata.labels, metadata.annotations, metadata.namespace
    if key := gang_key(namespace, labels):
        return key
    if group and group.pod_group_name:
        return f"{namespace}/{group.pod_group_name}{_KUBERNETES}"
    if GROUP_KEYS.isdisjoint(labels) and GROUP_KEYS.isdisjoint(annotations):
        return ""
    written = labels | annotations
    if name := next(filter(None, map(written.get, _VOLCANO_GROUPS)), ""):
        return f"{namespace}/{name}{_VOLCANO}"
    # Kueue gates the pods that it manages until it has admitted their whole group.
    is_staged = labels.get(_KUEUE_MANAGED) == "true" and "true" in map(written.get, ONE_BY_ONE)
    return f"{namespace}/{name}{_KUEUE}" if (name := written.get(KUEUE_GROUP, "")) and not is_staged else ""


def size_said_by(metadata: ObjectMeta, gang: str) -> str | None:
    """What a pod itself says of its gang's size, as it was written."""
    kueues = metadata.annotations.get(KUEUE_SIZE) if gang.endswith(_KUEUE) else None
    return declared_size(metadata) if kueues is None else kueues


def why_no_size(gang: str) -> str:
    if gang.endswith(_KUEUE):
        return f"pod group {gang} has no size; give its pods the annotation {KUEUE_SIZE}."
    return f"PodGroup {gang} not found; create it, or give the pods the annotation {GANG_SIZE_ANNOTATION}."


def is_in_foreign_group(pod: Pod) -> bool:
    """And in no gang that is written berth's way."""
    is_grouped = gang_of(pod.metadata, pod.spec.scheduling_group) or why_not_alone(pod)
    return bool(is_grouped) and not gang_key(pod.namespace, pod.metadata.labels)


def why_not_alone(pod: Pod) -> str:
    """Empty unless the pod is in a group that berth does not honour, and in no gang."""
    mark = _unhonoured_mark(pod)
    if not mark or gang_of(pod.metadata, pod.spec.scheduling_group):
        return ""
    return (
        f"berth does not honour {mark}, and places no pod of a group alone; give the group's pods the label "
        f"{GANG_LABEL} and the annotation {GANG_SIZE_ANNOTATION}, or use a scheduler that honours it."
    )


def _unhonoured_mark(pod: Pod) -> str:
    labels, annotations = pod.metadata.labels, pod.metadata.annotations
    if pod.spec.workload_ref:
        return "the pod group in spec.workloadRef"
    if GROUP_KEYS.isdisjoint(labels) and GROUP_KEYS.isdisjoint(annotations):
        return ""
    written = labels | annotations
    key = next((key for key in _UNHONOURED if written.get(key)), None)
    return f"the pod group {written[key][:80]!r} of {_UNHONOURED[key]} ({key})" if key else ""
