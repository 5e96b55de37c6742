"""What becomes of a new claim before any pod is scheduled: it gets a class and, unless it waits, a volume."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from berth.api.meta import ObjectMeta
from berth.api.selectors import NodeSelector, NodeSelectorTerm
from berth.api.storage import (
    BIND_COMPLETED,
    ClaimRef,
    CSISource,
    PersistentVolume,
    PersistentVolumeClaim,
    Phase,
    StorageClass,
    VolumeMatch,
    VolumeNodeAffinity,
    VolumeSpec,
)
from berth.schedule.core.storage import Storage

_DEFAULT_MARKS = [f"storageclass.{stage}kubernetes.io/is-default-class" for stage in ("", "beta.")]
_NOT_YET_CREATED = datetime.max.replace(tzinfo=UTC)


class VolumeController:
    """For a Storage that already has its classes and volumes."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._default_class = _default_class(storage.classes.values())
        self._free: dict[str, PersistentVolume] = {}
        """Smallest first."""
        self._reserved: dict[str, PersistentVolume] = {}
        """By the key of the claim."""
        for volume in sorted(storage.volumes.values(), key=lambda volume: (volume.size, volume.name)):
            if not volume.status.phase:
                storage.put(volume := replace(volume, status=Phase("Available")))
            if ref := volume.spec.claim_ref:
                self._reserved[f"{ref.namespace}/{ref.name}"] = volume
            elif volume.status.phase == "Available" and not volume.metadata.deletion_timestamp:
                self._free[volume.name] = volume

    def create(self, claim: PersistentVolumeClaim) -> str:
        """Adds the claim. Says why, if it can never be bound."""
        if claim.spec.storage_class_name is None and not claim.storage_class:
            claim = replace(claim, spec=replace(claim.spec, storage_class_name=self._default_class))
        self._storage.put(claim)
        if claim.spec.volume_name:
            return self._bind_by_name(claim)
        reserved = self._reserved.get(claim.key)
        if reserved and self._storage.is_reserved_for(reserved, claim) and reserved.size >= claim.size:
            return self._bind(claim, reserved)
        storage_class = self._storage.classes.get(claim.storage_class)
        if storage_class and storage_class.waits_for_pod:
            return ""
        suitable = filter(VolumeMatch(claim).selects, self._free.values())
        if volume := min(suitable, key=lambda volume: len(volume.spec.access_modes), default=None):
            return self._bind(claim, volume)
        if storage_class and storage_class.provisions:
            return self._bind(claim, _provisioned(claim, storage_class))
        if storage_class:
            return f"no volume suits the claim, and StorageClass {storage_class.name!r} makes none; add one"
        wanted = f"StorageClass {claim.storage_class!r}" if claim.storage_class else "default StorageClass"
        return f"the input has no volume that suits the claim, and no {wanted}; add either"

    def _bind_by_name(self, claim: PersistentVolumeClaim) -> str:
        volume = self._storage.volumes.get(claim.spec.volume_name)
        if volume is None:
            return f"PersistentVolume {claim.spec.volume_name!r} is not in the input; add it"
        if (
            claim.status.phase == "Bound"
            or self._storage.is_reserved_for(volume, claim)
            or (volume.name in self._free and VolumeMatch(claim).accepts(volume))
        ):
            return self._bind(claim, volume)
        return f"PersistentVolume {volume.name!r} is taken, or differs from the claim in class, size or modes"

    def _bind(self, claim: PersistentVolumeClaim, volume: PersistentVolume) -> str:
        self._free.pop(volume.name, None)
        taken = replace(volume.spec, claim_ref=ClaimRef(claim.namespace, claim.name))
        self._storage.put(replace(volume, spec=taken, status=Phase("Bound")))
        metadata = replace(claim.metadata, annotations=claim.metadata.annotations | {BIND_COMPLETED: "yes"})
        spec = replace(claim.spec, volume_name=volume.name)
        self._storage.put(PersistentVolumeClaim(metadata, spec, Phase("Bound")))
        return ""


def _default_class(classes: Iterable[StorageClass]) -> str | None:
    """Of several, the newest, and then the first by name."""
    marked = [each for each in classes if "true" in map(each.metadata.annotations.get, _DEFAULT_MARKS)]
    marked.sort(key=lambda each: each.name)
    newest = max(marked, key=lambda each: each.metadata.creation_timestamp or _NOT_YET_CREATED, default=None)
    return newest.name if newest else None


def _provisioned(claim: PersistentVolumeClaim, storage_class: StorageClass) -> PersistentVolume:
    """The provisioner picks the zone, so this one is within reach wherever the class allows."""
    name = f"pvc-{claim.key}"
    terms = tuple(NodeSelectorTerm(term.requirements) for term in storage_class.allowed_topologies)
    spec = VolumeSpec(
        access_modes=claim.spec.access_modes,
        capacity=claim.spec.resources.requests,
        csi=CSISource(storage_class.provisioner, name),
        node_affinity=VolumeNodeAffinity(NodeSelector(terms) if terms else None),
        storage_class_name=storage_class.name,
    )
    return PersistentVolume(ObjectMeta(name), spec)
