"""Some volumes cannot be shared: by pods on one node, or by any two pods."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.api.pod import Pod
from berth.schedule.core.cluster import Change
from berth.schedule.core.footprint import Footprint, InlineDisk
from berth.schedule.core.framework import FilterPlugin, Rejection, Unschedulable

_SHARED_IF_READ_ONLY = ("gce_persistent_disk", "iscsi", "rbd")
_NEVER_SHARED = ("aws_elastic_block_store",)
_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


class _Exclusive(NamedTuple):
    rival_disks: list[InlineDisk]
    claims: list[str]


class VolumeRestrictions(FilterPlugin[_Exclusive]):
    reads_any_label = False
    retry_on = Change.POD_LEFT | Change.STORAGE

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Exclusive | None:
        if not footprint.claims and not footprint.disks:
            return None
        single_user = []
        for volume in pod.spec.volumes:
            if source := volume.persistent_volume_claim:
                claim = self.cluster.storage.claims.get(f"{pod.namespace}/{source.claim_name}")
                if claim is None:
                    raise Unschedulable(f'persistentvolumeclaim "{source.claim_name}" not found')
                if "ReadWriteOncePod" in claim.spec.access_modes:
                    single_user.append(claim.key)
        return _Exclusive([other for disk in footprint.disks for other in _rivals(disk)], single_user)

    def filter(self, exclusive: _Exclusive) -> Iterator[Rejection]:
        held, present = self.cluster.volumes, self.nodes.present
        if exclusive.rival_disks:
            yield Rejection(
                "node(s) had no available disk",
                held.total(exclusive.rival_disks).column > 0,
                evicting_helps=True,
            )
        if any(present[row] for claim in exclusive.claims for row in held.rows.get(claim, ())):
            yield Rejection(_IN_USE, present, evicting_helps=True)

    def minds(self, exclusive: _Exclusive, other: Footprint) -> bool:
        return bool(other.disks) or any(claim in other.claims for claim in exclusive.claims)


def _rivals(disk: InlineDisk) -> Iterator[InlineDisk]:
    """The uses of this disk that rule out this one on the same node."""
    if disk.kind in _SHARED_IF_READ_ONLY + _NEVER_SHARED:
        yield disk._replace(read_only=False)
        if not disk.read_only or disk.kind in _NEVER_SHARED:
            yield disk._replace(read_only=True)
