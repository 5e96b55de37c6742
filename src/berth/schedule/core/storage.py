"""The cluster's storage objects, and the bindings that are decided but not yet written."""

from collections import deque
from itertools import islice
from typing import Any, NamedTuple

from berth.api.meta import Object
from berth.api.storage import (
    SELECTED_NODE,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from berth.schedule.core.counts import discard

_JOURNAL_SIZE = 4096


class ClaimBinding(NamedTuple):
    """What a late claim gets: an existing volume or, where `volume` is empty, a new one near `node`."""

    claim: str
    volume: str
    node: str


class Storage:
    def __init__(self) -> None:
        self.claims: dict[str, PersistentVolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.csi_nodes: dict[str, CSINode] = {}
        self.drivers: dict[str, CSIDriver] = {}
        self.capacities: dict[str, CSIStorageCapacity] = {}
        self.attachments: dict[str, VolumeAttachment] = {}
        self.stores: dict[type[Object], dict[str, Any]] = {
            PersistentVolumeClaim: self.claims,
            PersistentVolume: self.volumes,
            StorageClass: self.classes,
            CSINode: self.csi_nodes,
            CSIDriver: self.drivers,
            CSIStorageCapacity: self.capacities,
            VolumeAttachment: self.attachments,
        }
        self.versions = dict.fromkeys(self.stores, 0)
        """Counts each kind's changes, to key caches."""
        self.volume_version = 0
        """Counts the changes to volumes, and to which are held."""
        self._changed = deque[str](maxlen=_JOURNAL_SIZE)
        self._named_by: dict[str, set[str]] = {}
        """By claim, the volumes whose claimRef it is."""
        self._held: dict[str, list[ClaimBinding]] = {}
        """By claim. Several pods may wait for one claim, and each holds it."""
        self._claim_of_volume: dict[str, str] = {}

    def put(self, item: Object) -> None:
        if isinstance(item, PersistentVolume):
            self._set_volume(item.name, item)
        self.stores[type(item)][item.key] = item
        self.versions[type(item)] += 1

    def delete(self, kind: type[Object], key: str) -> None:
        if kind is PersistentVolume:
            self._set_volume(key, None)
        self.stores[kind].pop(key, None)
        self.versions[kind] += 1

    def hold(self, binding: ClaimBinding) -> None:
        self._held.setdefault(binding.claim, []).append(binding)
        if binding.volume:
            self._claim_of_volume[binding.volume] = binding.claim
            self._note(binding.volume)

    def release(self, binding: ClaimBinding) -> None:
        held = self._held[binding.claim]
        held.remove(binding)
        if binding.volume and not any(other.volume == binding.volume for other in held):
            self._claim_of_volume.pop(binding.volume, None)
            self._note(binding.volume)
        if not held:
            del self._held[binding.claim]

    def selected_node(self, claim: PersistentVolumeClaim) -> str | None:
        """The node for which the claim's volume is being provisioned."""
        held = (binding.node for binding in self._held.get(claim.key, ()) if not binding.volume)
        return claim.metadata.annotations.get(SELECTED_NODE) or next(held, None)

    def changed_since(self, version: int) -> list[str] | None:
        """The volumes. None if that is too long ago."""
        count = self.volume_version - version
        return list(islice(reversed(self._changed), count)) if count <= len(self._changed) else None

    def is_free(self, volume: PersistentVolume) -> bool:
        return volume.status.phase == "Available" and not (
            self.is_taken(volume) or volume.metadata.deletion_timestamp
        )

    def is_taken(self, volume: PersistentVolume) -> bool:
        return volume.spec.claim_ref is not None or volume.name in self._claim_of_volume

    def reserved_for(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        """Smallest first."""
        names = {*self._named_by.get(claim.key, ()), *(each.volume for each in self._held.get(claim.key, ()))}
        volumes = [
            each for name in names if (each := self.volumes.get(name)) and self.is_reserved_for(each, claim)
        ]
        return sorted(
            (each for each in volumes if not each.metadata.deletion_timestamp),
            key=lambda each: (each.size, each.name),
        )

    def is_reserved_for(self, volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
        if (ref := volume.spec.claim_ref) is None:
            return self._claim_of_volume.get(volume.name) == claim.key
        return (ref.name, ref.namespace) == (claim.name, claim.namespace) and ref.uid in (
            "",
            claim.metadata.uid,
        )

    def _set_volume(self, name: str, volume: PersistentVolume | None) -> None:
        if (before := self.volumes.get(name)) and (ref := before.spec.claim_ref):
            discard(self._named_by, f"{ref.namespace}/{ref.name}", name)
        if volume and (ref := volume.spec.claim_ref):
            self._named_by.setdefault(f"{ref.namespace}/{ref.name}", set()).add(name)
        self._note(name)

    def _note(self, volume: str) -> None:
        self._changed.append(volume)
        self.volume_version += 1
