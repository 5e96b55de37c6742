"""The cluster's storage objects, and the bindings that are decided but not yet written."""

from collections.abc import Iterable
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
        self.holds = 0
        """Counts the changes to which volumes are held."""
        self._held: dict[str, list[ClaimBinding]] = {}
        """By claim. Several pods may wait for one claim, and each holds it."""
        self._claim_of_volume: dict[str, str] = {}

    def put(self, item: Object) -> None:
        self.stores[type(item)][item.key] = item
        self.versions[type(item)] += 1

    def delete(self, kind: type[Object], key: str) -> None:
        self.stores[kind].pop(key, None)
        self.versions[kind] += 1

    def hold(self, binding: ClaimBinding) -> None:
        self._held.setdefault(binding.claim, []).append(binding)
        if binding.volume:
            self._claim_of_volume[binding.volume] = binding.claim
            self.holds += 1

    def release(self, binding: ClaimBinding) -> None:
        held = self._held[binding.claim]
        held.remove(binding)
        if binding.volume and not any(other.volume == binding.volume for other in held):
            self._claim_of_volume.pop(binding.volume, None)
            self.holds += 1
        if not held:
            del self._held[binding.claim]

    def selected_node(self, claim: PersistentVolumeClaim) -> str | None:
        """The node for which the claim's volume is being provisioned."""
        held = (binding.node for binding in self._held.get(claim.key, ()) if not binding.volume)
        return claim.metadata.annotations.get(SELECTED_NODE) or next(held, None)

    def matches_for(self, claims: Iterable[str]) -> int:
        """How many comparisons it may take to find volumes for these claims."""
        unbound = sum(key in self.claims and not self.claims[key].bound for key in claims)
        return unbound**2 * len(self.volumes)

    def is_taken(self, volume: PersistentVolume) -> bool:
        return volume.spec.claim_ref is not None or volume.name in self._claim_of_volume

    def claim_of(self, volume: PersistentVolume) -> str:
        """The key of the claim that it is bound to or held for, if any."""
        ref = volume.spec.claim_ref
        return f"{ref.namespace}/{ref.name}" if ref else self._claim_of_volume.get(volume.name, "")

    def is_reserved_for(self, volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
        if (ref := volume.spec.claim_ref) is None:
            return self._claim_of_volume.get(volume.name) == claim.key
        return (ref.name, ref.namespace) == (claim.name, claim.namespace) and ref.uid in (
            "",
            claim.metadata.uid,
        )
