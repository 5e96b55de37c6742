"""A node attaches only so many volumes of each CSI driver."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from berth.api.pod import Pod
from berth.api.storage import CSINode, VolumeAttachment
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.counts import Counts
from berth.schedule.core.footprint import Footprint, InlineDisk
from berth.schedule.core.framework import FilterPlugin, Rejection
from berth.schedule.core.nodes import RowCache, Rows

_UNLIMITED = 2**31 - 1
_DRIVERS = {
    # Built-in disks are served by these drivers: (field of a volume, provisioner of a class, driver).
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
}
_DRIVER_OF = {name: driver for *names, driver in _DRIVERS for name in names}


class _Attachable(NamedTuple):
    driver: str
    handle: str


class NodeVolumeLimits(FilterPlugin[set[_Attachable]]):
    reads_any_label = False
    retry_on = Change.POD_LEFT | Change.POD_ARRIVED | Change.STORAGE
    """A pod that arrives can bring the very volume that is needed, which then costs nothing more."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._storage = cluster.storage
        self._limits = self.nodes.cached(self._find_limits, size=16)
        self._attachments = self.nodes.cached(self._group_attachments, size=1)
        self._attached = self.nodes.cached(self._find_attached, size=16384)
        self._most_in_use = RowCache(self.nodes, self._count_volumes)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> set[_Attachable] | None:
        if not footprint.claims and not footprint.disks:
            return None
        return self._resolve(footprint.claims + footprint.disks) or None

    def filter(self, wanted: set[_Attachable]) -> Iterator[Rejection]:
        versions = self._storage.versions
        all_versions = tuple(versions.values())
        # Resolving every node's claims is slow, so first rule out the nodes that are far from their limit.
        at_most = self._most_in_use(None) + self._attachments(versions[VolumeAttachment])[1]
        full = np.zeros(self.nodes.width, np.bool_)
        for driver in {volume.driver for volume in wanted}:
            new = {volume for volume in wanted if volume.driver == driver}
            limits = self._limits(driver, versions[CSINode])
            for row in (at_most + len(new) > limits).nonzero()[0].tolist():
                used, attached = self._attached(row, driver, self.nodes.changed_at.item(row), all_versions)
                if more := len(new - used):
                    full[row] |= attached + more > limits[row]
        yield Rejection("node(s) exceed max volume count", full, evicting_helps=True)

    def minds(self, wanted: set[_Attachable], other: Footprint) -> bool:
        return bool(other.claims or other.disks)

    def _count_volumes(self, _: None, rows: Rows) -> Counts:
        volumes_on = self.cluster.volumes_on
        return np.array([len(volumes_on.get(row, ())) for row in np.arange(self.nodes.width)[rows].tolist()])

    def _find_limits(self, driver: str, _version: int) -> Counts:
        limits = np.full(self.nodes.width, _UNLIMITED, np.int32)
        for name, csi_node in self._storage.csi_nodes.items():
            for each in csi_node.spec.drivers:
                if each.name == driver and each.allocatable.count is not None and name in self.nodes.row_of:
                    limits[self.nodes.row_of[name]] = each.allocatable.count
        return limits

    def _group_attachments(self, _version: int) -> tuple[dict[int, list[VolumeAttachment]], Counts]:
        by_row: dict[int, list[VolumeAttachment]] = {}
        for attachment in self._storage.attachments.values():
            if (row := self.nodes.row_of.get(attachment.spec.node_name)) is not None:
                by_row.setdefault(row, []).append(attachment)
        counts = np.zeros(self.nodes.width, np.int32)
        counts[list(by_row)] = list(map(len, by_row.values()))
        return by_row, counts

    def _find_attached(self, row: int, driver: str, *_versions: object) -> tuple[set[_Attachable], int]:
        """The driver's volumes that the node's pods use, and their number with those not yet detached."""
        used = {each for each in self._resolve(self.cluster.volumes_on.get(row, ())) if each.driver == driver}
        attached = set(used)
        for attachment in self._attachments(self._storage.versions[VolumeAttachment])[0].get(row, ()):
            volume = self._storage.volumes.get(attachment.spec.source.persistent_volume_name)
            if attachment.spec.attacher == driver and volume and volume.spec.csi:
                attached.add(_Attachable(driver, volume.spec.csi.volume_handle))
        return used, len(attached)

    def _resolve(self, volumes: Iterable[str | InlineDisk]) -> set[_Attachable]:
        found = (
            self._of_claim(each) if isinstance(each, str) else _of_disk(each.kind, each.identity)
            for each in volumes
        )
        return set(filter(None, found))

    def _of_claim(self, key: str) -> _Attachable | None:
        if (claim := self._storage.claims.get(key)) is None:
            return None
        if volume := self._storage.volumes.get(claim.spec.volume_name):
            if csi := volume.spec.csi:
                return _Attachable(csi.driver, csi.volume_handle)
            return next((_of_disk(kind, disk.identities[0]) for kind, disk in volume.spec.disks()), None)
        if storage_class := self._storage.classes.get(claim.storage_class):
            return _Attachable(
                _DRIVER_OF.get(storage_class.provisioner, storage_class.provisioner), f"claim {key}"
            )
        return None


def _of_disk(kind: str, identity: str) -> _Attachable | None:
    return _Attachable(_DRIVER_OF[kind], identity) if kind in _DRIVER_OF else None
