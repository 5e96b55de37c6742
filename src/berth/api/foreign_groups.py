"""The ways in which other products group pods. berth does not place such groups as a whole."""

from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION, gang_key
from berth.api.pod import Pod

_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_KUEUE_SIZE = "kueue.x-k8s.io/pod-group-total-count"
_KUEUE_MANAGED = "kueue.x-k8s.io/managed"
_PRODUCTS = {
    _KUEUE_GROUP: "Kueue",
    "scheduling.k8s.io/group-name": "Volcano",
    "scheduling.volcano.sh/group-name": "Volcano",
    "gang.scheduling.koordinator.sh/name": "Koordinator",
    "yunikorn.apache.org/task-group-name": "YuniKorn",
    "pod-group-name": "KAI Scheduler",
    "godel.bytedance.com/pod-group-name": "Gödel",
    "pod-group.scheduling.sigs.k8s.io": "an early coscheduling plugin",
}
"""By the label or annotation that names the group."""
GROUP_KEYS = frozenset(_PRODUCTS)


def why_not_alone(pod: Pod) -> str:
    """Empty unless the pod is in such a group, and in no gang of berth's."""
    mark = _mark(pod)
    if not mark or gang_key(pod.namespace, pod.metadata.labels):
        return ""
    return (
        f"berth does not honour {mark}, and places no pod of a group alone; give the group's pods the label "
        f"{GANG_LABEL} and the annotation {GANG_SIZE_ANNOTATION}, or use a scheduler that honours it."
    )


def _mark(pod: Pod) -> str:
    spec, labels, annotations = pod.spec, pod.metadata.labels, pod.metadata.annotations
    if spec.scheduling_group or spec.workload_ref:
        return f"the pod group in spec.{'schedulingGroup' if spec.scheduling_group else 'workloadRef'}"
    if GROUP_KEYS.isdisjoint(labels) and GROUP_KEYS.isdisjoint(annotations):
        return ""
    written = labels | annotations
    # Kueue gates the pods that it manages until it has admitted their whole group.
    if labels.get(_KUEUE_MANAGED) == "true" or written.get(_KUEUE_SIZE) == "1":
        written.pop(_KUEUE_GROUP, None)
    key = next((key for key in _PRODUCTS if written.get(key)), None)
    return f"the pod group {written[key][:80]!r} of {_PRODUCTS[key]} ({key})" if key else ""
