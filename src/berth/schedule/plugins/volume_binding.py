"""A pod goes where its bound volumes can be reached, and where its late claims can get a volume."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta
from msgspec.structs import replace
from numpy.typing import NDArray

from berth.api.meta import NO_LABELS, ObjectMeta
from berth.api.pod import Pod
from berth.api.selectors import NodeSelector
from berth.api.storage import ClaimSpec, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeMatch
from berth.columns import Mask
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import Footprint, claim_name
from berth.schedule.core.framework import Arguments, FilterPlugin, Rejection, Unschedulable
from berth.schedule.core.reservation import Reservation
from berth.schedule.core.storage import ClaimBinding

_NO_VOLUME = -1

_Wanted: TypeAlias = ClaimSpec | tuple[str, ...]
"""What a claim asks of a free volume, or else the only volumes that it may have."""
_Choices: TypeAlias = tuple[list[PersistentVolume], NDArray[np.intp]]


class _LateClaim(NamedTuple):
    """A claim that waits for its first pod."""

    claim: PersistentVolumeClaim
    volumes: list[PersistentVolume]
    choice: NDArray[np.intp]
    """For each row, the index in `volumes` of the one that it would get there."""


class _Claims(NamedTuple):
    bound: list[PersistentVolume]
    late: list[_LateClaim]


class VolumeReservation(Reservation, frozen=True):
    needs_pre_bind = True

    claims: tuple[ClaimBinding, ...]
    timeout_seconds: int

    def reserve(self, cluster: Cluster, footprint: Footprint) -> Footprint:
        for binding in self.claims:
            cluster.storage.hold(binding)
        return footprint

    def unreserve(self, cluster: Cluster) -> Change:
        for binding in self.claims:
            cluster.storage.release(binding)
        return Change.STORAGE


class BindingArgs(Arguments):
    bind_timeout_seconds: Annotated[int, Meta(ge=1, le=86400)] = 600


class VolumeBinding(FilterPlugin[_Claims]):
    Args = BindingArgs
    retry_on = Change.STORAGE
    gives_every_reason = True

    def __init__(self, cluster: Cluster, args: BindingArgs) -> None:
        super().__init__(cluster, args)
        self._storage = cluster.storage
        self._rows_reaching = self.nodes.cached(self._find_rows_reaching, size=16384)
        # Both are keyed by the version of the volumes, so that a pod which waits does not scan them again.
        self._choices = self.nodes.cached(self._find_choices, size=64)
        self._by_claim = lru_cache(1)(self._index_by_claim)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Claims | None:
        if not footprint.claims:
            return None
        claims = {claim.name: claim for claim in self._usable_claims(pod)}.values()
        late = [claim for claim in claims if not claim.bound]
        if not all(map(self._waits_for_pod, late)):
            raise Unschedulable("pod has unbound immediate PersistentVolumeClaims")
        bound = [claim.spec.volume_name for claim in claims if claim.bound]
        for name in bound:
            if name not in self._storage.volumes:
                raise Unschedulable(f'persistentvolume "{name}" not found')
        late.sort(key=lambda claim: claim.size)
        version = self._storage.versions[PersistentVolume] + self._storage.holds
        choices = self._choices(tuple([self._wanted(claim, version) for claim in late]), version)
        matched = [_LateClaim(claim, *each) for claim, each in zip(late, choices, strict=True)]
        return _Claims([self._storage.volumes[name] for name in bound], matched)

    def filter(self, claims: _Claims) -> Iterator[Rejection]:
        nodes = self.nodes
        out_of_reach, no_volume, no_capacity = np.zeros((3, nodes.width), np.bool_)
        for volume in claims.bound:
            out_of_reach |= ~nodes.matching(NO_LABELS, volume.spec.node_affinity.required)
        for late in claims.late:
            if selected := self._storage.selected_node(late.claim):
                no_volume |= ~nodes.named(selected)
        for claim, _, choice in claims.late:
            storage_class = self._storage.classes[claim.storage_class]
            needs_new = (choice == _NO_VOLUME) & ~no_volume & ~no_capacity
            no_volume |= needs_new & ~self._provisions_on(storage_class)
            no_capacity |= needs_new & ~no_volume & ~self._has_capacity(claim, storage_class)
        yield Rejection("node(s) didn't match PersistentVolume's node affinity", out_of_reach)
        yield Rejection("node(s) didn't find available persistent volumes to bind", no_volume)
        yield Rejection("node(s) did not have enough free storage", no_capacity)

    def reserve(self, claims: _Claims, row: int) -> list[Reservation]:
        node = self.nodes.names[row]
        bindings = tuple(
            ClaimBinding(claim.key, "" if choice[row] == _NO_VOLUME else volumes[choice[row]].name, node)
            for claim, volumes, choice in claims.late
        )
        return [VolumeReservation(bindings, self.args.bind_timeout_seconds)] if bindings else []

    def _usable_claims(self, pod: Pod) -> Iterator[PersistentVolumeClaim]:
        for volume in pod.spec.volumes:
            if not (name := claim_name(pod, volume)):
                continue
            claim = self._storage.claims.get(f"{pod.namespace}/{name}")
            named = f'persistentvolumeclaim "{name}"'
            if claim is None:
                waiting = f"waiting for ephemeral volume controller to create the {named}"
                raise Unschedulable(waiting if volume.ephemeral else f"{named} not found")
            if claim.status.phase == "Lost":
                raise Unschedulable(
                    f'{named} bound to non-existent persistentvolume "{claim.spec.volume_name}"'
                )
            if claim.metadata.deletion_timestamp:
                raise Unschedulable(f"{named} is being deleted")
            owner = claim.metadata.controller
            if volume.ephemeral and (owner is None or owner.uid != pod.metadata.uid):
                raise Unschedulable(f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)")
            yield claim

    def _waits_for_pod(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self._storage.classes.get(claim.storage_class)
        return storage_class is not None and storage_class.waits_for_pod and not claim.spec.volume_name

    def _wanted(self, claim: PersistentVolumeClaim, version: int) -> _Wanted:
        """If any volumes are reserved for the claim, the smallest of those is the only choice."""
        if self._storage.selected_node(claim):
            return ()
        for volume in self._by_claim(version).get(claim.key, ()):
            if self._storage.is_reserved_for(volume, claim) and VolumeMatch(claim).could_be(volume):
                return (volume.name,)
        return replace(claim.spec, storage_class_name=claim.storage_class)

    def _index_by_claim(self, _version: int) -> dict[str, list[PersistentVolume]]:
        """Smallest first. Those that no claim has are under ""."""
        index: dict[str, list[PersistentVolume]] = {}
        for volume in self._storage.volumes.values():
            if not volume.metadata.deletion_timestamp:
                index.setdefault(self._storage.claim_of(volume), []).append(volume)
        for volumes in index.values():
            volumes.sort(key=lambda volume: (volume.size, volume.name))
        return index

    def _find_choices(self, claims: tuple[_Wanted, ...], version: int) -> list[_Choices]:
        """On each node, the smallest volume that suits each claim and that no earlier claim takes there."""
        choices: list[_Choices] = []
        for wanted in claims:
            volumes, choice = self._suitable_volumes(wanted, version), np.full(self.nodes.width, _NO_VOLUME)
            earlier = [({each.name: n for n, each in enumerate(theirs)}, taken) for theirs, taken in choices]
            for index, volume in reversed(list(enumerate(volumes))):  # smaller ones overwrite larger
                rows = self._rows_reaching(volume.spec.node_affinity.required)
                for position, taken in earlier:
                    if volume.name in position:
                        rows = rows[taken[rows] != position[volume.name]]
                choice[rows] = index
            choices.append((volumes, choice))
        return choices

    def _suitable_volumes(self, wanted: _Wanted, version: int) -> list[PersistentVolume]:
        if isinstance(wanted, tuple):
            return [self._storage.volumes[name] for name in wanted]
        match, free = (
            VolumeMatch(PersistentVolumeClaim(ObjectMeta(), wanted)),
            self._by_claim(version).get("", ()),
        )
        return [volume for volume in free if volume.status.phase == "Available" and match.selects(volume)]

    def _find_rows_reaching(self, affinity: NodeSelector | None) -> NDArray[np.intp]:
        return self.nodes.matching(NO_LABELS, affinity).nonzero()[0]

    def _provisions_on(self, storage_class: StorageClass) -> Mask:
        provisions = storage_class.provisions
        allowed = np.full(self.nodes.width, provisions and not storage_class.allowed_topologies)
        for term in storage_class.allowed_topologies if provisions else ():
            if requirements := term.requirements:
                allowed |= self.nodes.labels.select(requirements)
        return allowed

    def _has_capacity(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Mask:
        """Everywhere, unless the driver publishes its free capacity."""
        driver = self._storage.drivers.get(storage_class.provisioner)
        if driver is None or not driver.spec.storage_capacity or not claim.size:
            return np.ones(self.nodes.width, np.bool_)
        enough = np.zeros(self.nodes.width, np.bool_)
        for pool in self._storage.capacities.values():
            if (
                pool.storage_class_name == storage_class.name
                and pool.node_topology
                and pool.largest >= claim.size
            ):
                enough |= self.nodes.labels.select(pool.node_topology.requirements)
        return enough
