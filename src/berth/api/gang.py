"""How pods say that they start together."""

import re
from collections.abc import Mapping

from berth.api.meta import Int32, Model, Object, ObjectMeta, Resource, Time
from berth.api.quantity import NO_RESOURCES, ResourceList

GANG_LABEL = "scheduling.x-k8s.io/pod-group"
GANG_SIZE_ANNOTATION = "berth.dev/gang-size"
OLD_GANG_LABEL = "pod-group.scheduling.sigs.k8s.io/name"
OLD_GANG_SIZE_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class PodGroupSpec(Model):
    min_member: Int32 = 0
    min_resources: ResourceList = NO_RESOURCES
    schedule_timeout_seconds: Int32 = 0


class PodGroupStatus(Model):
    phase: str = ""
    occupied_by: str = ""
    running: Int32 = 0
    succeeded: Int32 = 0
    failed: Int32 = 0
    schedule_start_time: Time | None = None


class PodGroup(Object):
    """Pods of which at least minMember are bound together, or none."""

    resource = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


def gang_key(namespace: str, labels: Mapping[str, str]) -> str:
    """The key that the PodGroup of such a pod would have. Empty for a pod that is in no gang."""
    name = labels.get(GANG_LABEL) or labels.get(OLD_GANG_LABEL)
    return f"{namespace}/{name}" if name else ""


def is_implied(key: str) -> bool:
    """Whether nobody asked for this gang: the hub makes one of each parallel Job, named by the Job's uid."""
    return bool(_UID.fullmatch(key.partition("/")[2]))


def declared_size(metadata: ObjectMeta) -> str | None:
    """What a pod itself says of its gang's size, as it was written."""
    return metadata.annotations.get(GANG_SIZE_ANNOTATION, metadata.labels.get(OLD_GANG_SIZE_LABEL))
