"""A pod goes where its bound volumes can be reached, and where its late claims can get a volume."""

from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from berth.api.meta import NO_LABELS
from berth.api.pod import Pod
from berth.api.storage import ClaimSpec, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeMatch
from berth.columns import Mask
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import Footprint, claim_name
from berth.schedule.core.framework import Arguments, FilterPlugin, Rejection, Unschedulable
from berth.schedule.core.free_volumes import FreeVolumes
from berth.schedule.core.reservation import Reservation
from berth.schedule.core.storage import ClaimBinding

_MANY_MATCHES = 1000

_Wanted: TypeAlias = ClaimSpec | str
"""What a claim asks of a free volume, or else the only volume that it may have. Empty for none."""


class _LateClaim(NamedTuple):
    """A claim that waits for its first pod."""

    claim: PersistentVolumeClaim
    wanted: _Wanted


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
    reads_any_label = False
    Args = BindingArgs
    retry_on = Change.STORAGE
    gives_every_reason = True

    def __init__(self, cluster: Cluster, args: BindingArgs) -> None:
        super().__init__(cluster, args)
        self._storage = cluster.storage
        self._free = self.nodes.cached(
            lambda wanted: FreeVolumes(cluster.storage, self.nodes, wanted), size=64
        )
        # Keyed by the version of the volumes too, so that a pod which waits does not match them again.
        self._unmatched = self.nodes.cached(self._find_unmatched, size=64)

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
        matched = [_LateClaim(claim, self._wanted(claim)) for claim in late]
        return _Claims([self._storage.volumes[name] for name in bound], matched)

    def filter(self, claims: _Claims) -> Iterator[Rejection]:
        nodes = self.nodes
        out_of_reach, no_volume, no_capacity = np.zeros((3, nodes.width), np.bool_)
        for volume in claims.bound:
            out_of_reach |= ~nodes.matching(NO_LABELS, volume.spec.node_affinity.required)
        for late in claims.late:
            if selected := self._storage.selected_node(late.claim):
                no_volume |= ~nodes.named(selected)
        unmatched = self._unmatched(
            tuple([each.wanted for each in claims.late]), self._storage.volume_version
        )
        for (claim, _), lacking in zip(claims.late, unmatched, strict=True):
            storage_class = self._storage.classes[claim.storage_class]
            needs_new = lacking & ~no_volume & ~no_capacity
            no_volume |= needs_new & ~self._provisions_on(storage_class)
            no_capacity |= needs_new & ~no_volume & ~self._has_capacity(claim, storage_class)
        yield Rejection("node(s) didn't match PersistentVolume's node affinity", out_of_reach)
        yield Rejection("node(s) didn't find available persistent volumes to bind", no_volume)
        yield Rejection("node(s) did not have enough free storage", no_capacity)

    def reserve(self, claims: _Claims, row: int) -> list[Reservation]:
        node, volumes = self.nodes.names[row], self._volumes_on([each.wanted for each in claims.late], row)
        bindings = tuple(
            [
                ClaimBinding(each.claim.key, volume, node)
                for each, volume in zip(claims.late, volumes, strict=True)
            ]
        )
        return [VolumeReservation(bindings, self.args.bind_timeout_seconds)] if bindings else []

    def may_take_long(self, claims: _Claims) -> bool:
        kinds = {each.wanted for each in claims.late if not isinstance(each.wanted, str)}
        by_node = self.nodes.count * len(claims.late) * (len(kinds) > 1)
        return by_node + sum(len(self._free(each).pending()) for each in kinds) > _MANY_MATCHES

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

    def _wanted(self, claim: PersistentVolumeClaim) -> _Wanted:
        """If any volumes are reserved for the claim, the smallest of those is the only choice."""
        if self._storage.selected_node(claim):
            return ""
        for volume in self._storage.reserved_for(claim):
            if VolumeMatch(claim).could_be(volume):
                return volume.name
        return replace(claim.spec, storage_class_name=claim.storage_class)

    def _find_unmatched(self, claims: tuple[_Wanted, ...], _version: int) -> list[Mask]:
        """For each claim, the nodes that have no volume for it once the earlier claims have theirs."""
        unmatched, earlier, in_doubt = [], list[ClaimSpec](), np.zeros(self.nodes.width, np.bool_)
        for wanted in claims:
            if isinstance(wanted, str):
                unmatched.append(~self._reaching(wanted))
                continue
            (free := self._free(wanted)).update()
            unmatched.append(free.counts <= earlier.count(wanted))
            in_doubt |= (free.counts <= len(earlier)) & ~unmatched[-1]
            earlier.append(wanted)
        for row in in_doubt.nonzero()[0].tolist():
            for nodes, volume in zip(unmatched, self._volumes_on(claims, row), strict=True):
                nodes[row] = not volume
        return unmatched

    def _volumes_on(self, claims: Sequence[_Wanted], row: int) -> list[str]:
        """The smallest that suits each claim and that no earlier one takes. Empty where there is none."""
        volumes: list[str] = []
        for wanted in claims:
            if isinstance(wanted, str):
                volumes.append(wanted if self._reaching(wanted)[row] else "")
            else:
                (free := self._free(wanted)).update()
                volumes.append(free.smallest(row, volumes))
        return volumes

    def _reaching(self, name: str) -> Mask:
        if not name:
            return np.zeros(self.nodes.width, np.bool_)
        return self.nodes.matching(NO_LABELS, self._storage.volumes[name].spec.node_affinity.required)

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
