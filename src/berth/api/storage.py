"""Volumes, claims and the objects that say where they can be attached."""

from msgspec import field

from berth.api.meta import Int32, Model, Object, ObjectMeta, Resource
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.selectors import LabelSelector, NodeSelector, Requirement, Selector, matches

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"


class ClaimResources(Model):
    requests: ResourceList = NO_RESOURCES


class ClaimSpec(Model):
    access_modes: tuple[str, ...] = ()
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class Phase(Model):
    phase: str = ""


class PersistentVolumeClaim(Object):
    resource = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name or "")

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and BIND_COMPLETED in self.metadata.annotations

    @property
    def size(self) -> int:
        return self.spec.resources.requests.get("storage", 0)


class ClaimTemplate(Model):
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: ClaimSpec = ClaimSpec()


class ClaimSource(Model):
    claim_name: str = ""


class EphemeralSource(Model):
    volume_claim_template: ClaimTemplate = field(default_factory=ClaimTemplate)


class Disk(Model):
    """Any of the disks that a pod can name without a claim. Each kind fills its own fields."""

    read_only: bool = False
    pd_name: str = ""
    volume_id: str = field(default="", name="volumeID")
    disk_uri: str = field(default="", name="diskURI")
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""

    @property
    def identities(self) -> list[str]:
        """Two disks of a kind are the same if they share one. A Ceph image has one for each monitor."""
        ceph = [f"{monitor}/{self.pool}/{self.image}" for monitor in self.monitors]
        return ceph or [self.pd_name or self.volume_id or self.disk_uri or self.iqn]


class DiskSources(Model):
    """The disk fields that a pod's volume and a PersistentVolume have in common."""

    gce_persistent_disk: Disk | None = None
    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    portworx_volume: Disk | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None

    def disks(self) -> list[tuple[str, Disk]]:
        """The one that is set, if any, with its field's name."""
        return [(kind, disk) for kind in DiskSources.__struct_fields__ if (disk := getattr(self, kind))]


class Volume(DiskSources):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None

    @property
    def is_storage(self) -> bool:
        """False for a Secret, an emptyDir and the other kinds that any node can give any pod."""
        return self != Volume(name=self.name)


class ClaimRef(Model):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CSISource(Model):
    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(Model):
    required: NodeSelector | None = None


class VolumeSpec(DiskSources):
    access_modes: tuple[str, ...] = ()
    capacity: ResourceList = NO_RESOURCES
    claim_ref: ClaimRef | None = None
    csi: CSISource | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"


class PersistentVolume(Object):
    resource = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return self.spec.capacity.get("storage", 0)


class VolumeMatch:
    """What a claim asks of a volume that exists."""

    def __init__(self, claim: PersistentVolumeClaim) -> None:
        spec = claim.spec
        self._kind = claim.storage_class, spec.volume_mode, spec.volume_attributes_class_name
        self._size, self._modes = claim.size, frozenset(spec.access_modes)
        self._selector = spec.selector.requirements if spec.selector else ()

    def could_be(self, volume: PersistentVolume) -> bool:
        """Enough for a volume that is reserved for the claim."""
        kind = volume.storage_class, volume.spec.volume_mode, volume.spec.volume_attributes_class_name
        return kind == self._kind and volume.size >= self._size

    def accepts(self, volume: PersistentVolume) -> bool:
        """Enough for one that the claim names."""
        return self.could_be(volume) and self._modes.issubset(volume.spec.access_modes)

    def selects(self, volume: PersistentVolume) -> bool:
        return self.accepts(volume) and matches(self._selector, volume.metadata.labels)


class TopologyValues(Model):
    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Model):
    match_label_expressions: tuple[TopologyValues, ...] = ()

    @property
    def requirements(self) -> Selector:
        return tuple(Requirement(each.key, "In", each.values) for each in self.match_label_expressions)


class StorageClass(Object):
    resource = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", "kubernetes.io/no-provisioner")

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"


class AttachLimit(Model):
    count: Int32 | None = None


class NodeDriver(Model):
    name: str = ""
    allocatable: AttachLimit = AttachLimit()


class CSINodeSpec(Model):
    drivers: tuple[NodeDriver, ...] = ()


class CSINode(Object):
    resource = Resource("storage.k8s.io/v1", "CSINode", "csinodes", namespaced=False)
    spec: CSINodeSpec = CSINodeSpec()


class CSIDriverSpec(Model):
    storage_capacity: bool = False


class CSIDriver(Object):
    resource = Resource("storage.k8s.io/v1", "CSIDriver", "csidrivers", namespaced=False)
    spec: CSIDriverSpec = CSIDriverSpec()


class CSIStorageCapacity(Object):
    resource = Resource("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities")
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int | None = None
    maximum_volume_size: str | int | None = None

    def __post_init__(self) -> None:
        ResourceList.from_json(
            {"capacity": self.capacity or 0, "maximumVolumeSize": self.maximum_volume_size or 0}
        )

    @property
    def largest(self) -> int:
        """The largest volume that can be made, in thousandths like a claim's size."""
        limit = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return ResourceList.from_json({"storage": limit or 0})["storage"]


class AttachmentSource(Model):
    persistent_volume_name: str = ""


class AttachmentSpec(Model):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object):
    resource = Resource("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", namespaced=False)
    spec: AttachmentSpec = AttachmentSpec()
