"""The kinds that decide whether a pod fits. All who ask that read these, and the charts grant them."""

from berth.api import storage
from berth.api.meta import Namespace, Object
from berth.api.node import Node
from berth.api.pod import Pod

FIT_KINDS: tuple[type[Object], ...] = (
    Namespace,
    Node,
    storage.PersistentVolumeClaim,
    storage.PersistentVolume,
    storage.StorageClass,
    storage.CSINode,
    storage.CSIDriver,
    storage.CSIStorageCapacity,
    storage.VolumeAttachment,
    Pod,
)


def fit_kinds(*models: type[Object]) -> tuple[type[Object], ...]:
    """With further kinds, and with Pods last. A model of one of the `FIT_KINDS` takes its place."""
    by_resource = {model.resource: model for model in (*FIT_KINDS, *models)}
    return tuple(sorted(by_resource.values(), key=lambda model: model.resource == Pod.resource))
