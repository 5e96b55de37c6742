"""A cluster's classes, slices and claims, and the devices that they leave free.

An allocation takes its devices while anything holds it: the stored claim, an assumed pod, or a write that may
yet land.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from berth.api.meta import Object
from berth.api.pod import Pod
from berth.api.resource import (
    FINALIZER,
    Allocation,
    DeviceClaim,
    DeviceClass,
    DeviceConstraint,
    DeviceRequest,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from berth.schedule.core.change import Change
from berth.schedule.core.counts import Holders, bump, discard
from berth.schedule.core.devices.allocator import AllocationError, Demand, Search, TooManyStepsError
from berth.schedule.core.devices.extended import ExtendedResources
from berth.schedule.core.devices.results import allocation_of
from berth.schedule.core.devices.slices import Slices
from berth.schedule.core.devices.usage import DeviceUsage
from berth.schedule.core.footprint import ClaimAllocation, DeviceClaims, Footprint
from berth.schedule.core.nodes import Nodes

NOT_CREATED = "ResourceClaim not created yet"
_NO_DEVICES = (ClaimAllocation("", None),)


class UnusableClaimError(Exception):
    """No node would help. The text is the reason."""


class Wanted(NamedTuple):
    """One claim of a pod."""

    key: str
    """Empty for one that is not made yet."""
    label: str
    """What messages call it."""
    spec: DeviceClaim
    allocation: Allocation | None = None


@dataclass(slots=True)
class _Held:
    allocation: Allocation
    holders: int = 0


class Devices:
    def __init__(self, nodes: Nodes) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.templates: dict[str, ResourceClaimTemplate] = {}
        self.claims: dict[str, ResourceClaim] = {}
        self.slices = Slices(nodes)
        self.usage = DeviceUsage()
        self.extended = ExtendedResources(nodes, self.slices, self.classes)
        self.makes_claims = True
        """Whether a template stands for a claim that is not made yet. A scheduler must wait for the claim."""
        self.shared_uses = 0
        """Counts the changes to the use of devices that are not of one node."""
        self.users = Holders[int](nodes)
        """The pods that have devices, by priority."""
        self.promised: dict[int, int] = {}
        """By row, the pods that are counted there although their devices are not free yet."""
        self.releasing: dict[str, tuple[str, str]] = {}
        """The claims that are still reserved for a victim which has gone, each with that pod and its node."""
        self._nodes = nodes
        self._held: dict[str, dict[object, _Held]] = {}
        self._stored: dict[str, Allocation] = {}
        """Those that a stored claim holds."""
        self._assumed_users: dict[str, int] = {}
        self._vacated: dict[str, set[str]] = {}
        self._serial = 0
        self._demand = lru_cache(256)(self._make_demand)

    def put(self, item: Object) -> Change:
        match item:
            case ResourceClaim():
                return self._set_claim(item.key, item)
            case ResourceClaimTemplate():
                self.templates[item.key] = item
                return Change.CLAIM
            case DeviceClass():
                self.classes[item.key] = item
                self._classes_changed()
            case ResourceSlice():
                before = self.slices.by_name.get(item.key)
                if before and before.spec == item.spec:
                    return Change.NOTHING
                self.delete(ResourceSlice, item.key)
                self.slices.put(item)
                self._count_extended(item.spec.node_name)
        return Change.DEVICES | Change.NODE if self.extended.class_of else Change.DEVICES

    def delete(self, kind: type[Object], key: str) -> Change:
        if kind is ResourceClaim:
            return self._set_claim(key, None)
        if kind is ResourceClaimTemplate:
            self.templates.pop(key, None)
        elif kind is DeviceClass:
            self.classes.pop(key, None)
            self._classes_changed()
        elif gone := self.slices.by_name.get(key):
            self.slices.delete(key)
            self._count_extended(gone.spec.node_name)
        return Change.DEVICES

    def wanted(self, claims: DeviceClaims, uid: str = "") -> list[Wanted]:
        """Raises UnusableClaimError."""
        found: dict[str, Wanted] = {}
        for name, key, template, is_own, inline in claims.claims:
            if claim := self.claims.get(key):
                _check_usable(claim, claims.pod, uid if is_own else "")
                found[key] = Wanted(key, key, claim.spec.devices, self.allocation(key))
            elif inline or (template in self.templates and self.makes_claims):
                asked = inline or self.templates[template].spec.spec.devices
                found[f" {name}"] = Wanted("", f"{claims.pod}-{name}", asked)
            elif template in self.templates or (is_own and key):
                raise UnusableClaimError(f'pod "{claims.pod}": {NOT_CREATED}')
            else:
                kind = "resourceclaimtemplate" if template else "resourceclaim"
                raise UnusableClaimError(
                    f'{kind}.resource.k8s.io "{(template or key).partition("/")[2]}" not found'
                )
        for each in found.values():
            for request in () if each.allocation else each.spec.requests:
                for name, spec in request.alternatives:
                    if spec.device_class_name not in self.classes:
                        raise UnusableClaimError(
                            f"request {name}: device class {spec.device_class_name} does not exist"
                        )
        return list(found.values())

    def awaits_claims(self, claims: DeviceClaims) -> bool:
        """Whether the controller manager has yet to make one, or the watch to show it."""
        return not self.makes_claims and any(
            each.is_own and each.key not in self.claims and (each.key or each.template in self.templates)
            for each in claims.claims
        )

    def allocation(self, claim: str) -> Allocation | None:
        held = self._held.get(claim)
        return self._stored.get(claim) or (next(iter(held.values())).allocation if held else None)

    def is_set_apart(self, claim: str) -> bool:
        """Whether its pod differs from others that have claims from the same template."""
        return bool(claim) and (claim in self._held or claim not in self.claims)

    def consumers(self, claim: str) -> int:
        """At most; one that is being added counts twice."""
        return len(self.claims[claim].status.reserved_for) + self._assumed_users.get(claim, 0)

    def is_contested(self, allocation: Allocation) -> bool:
        """For one that is held: whether another claim has one of its devices too."""
        return any(
            self.usage.whole.get(each.id, 0) > (not each.share_id)
            for each in allocation.devices.results
            if not each.admin_access
        )

    def may_deallocate(self, key: str, pods: Container[str]) -> bool:
        """Whether it is allocated, and of use to no pods but those with these names."""
        if key not in self._stored or key in self._assumed_users:
            return False
        return all(
            each.resource == "pods" and each.name in pods for each in self.claims[key].status.reserved_for
        )

    def claims_in_play(self, pending: Iterable[Pod]) -> set[str]:
        """Those that a scheduler may be about to allocate, or to take back."""
        named = {each.key for pod in pending if (claims := DeviceClaims.of(pod)) for each in claims.claims}
        return {key for key, claim in self.claims.items() if key in named or not claim.status.allocation}

    def demand(self, claims: Sequence[DeviceClaim]) -> Demand:
        return self._demand(tuple([(each.requests, each.constraints) for each in claims]))

    def allocate(self, wanted: Sequence[Wanted], row: int) -> tuple[ClaimAllocation, ...] | None:
        """What a pod would hold there. Raises AllocationError and TooManyStepsError."""
        found = [ClaimAllocation(each.key, each.allocation) for each in wanted if each.allocation]
        new = [each for each in wanted if not each.allocation]
        chosen = Search(self.slices, self.usage, row).run(self.demand([each.spec for each in new]))
        if chosen is None:
            return None
        for index, each in enumerate(new):
            self._serial += 1
            unique = self.claims[each.key].metadata.uid or each.key if each.key else str(self._serial)
            own = [choice for choice in chosen if choice.alternative.claim == index]
            found.append(ClaimAllocation(each.key, allocation_of(each.spec, own, self.classes, unique)))
        return tuple(found)

    def served_on(self, footprint: Footprint, row: int) -> dict[str, int]:
        """The pod's extended resources that a class serves there."""
        served = self.extended.of(footprint.requests)
        return {name: amount for name, amount in served.items() if self._nodes.served(name)[row]}

    def with_allocations(self, footprint: Footprint, row: int) -> Footprint:
        """For a pod that is counted on a node which no filter chose, as when it is nominated."""
        claims, allocations = footprint.device_claims, None
        with suppress(UnusableClaimError, AllocationError, TooManyStepsError):
            wanted = self.wanted(claims) if claims else []
            if not (claims and claims.extended) and (served := self.served_on(footprint, row)):
                wanted.append(Wanted("", "", self.extended.claim(served.items())))
            if not wanted:
                return footprint
            allocations = self.allocate(wanted, row)
        return footprint._replace(allocations=allocations or _NO_DEVICES)

    def count(self, footprint: Footprint, row: int, pods: int) -> None:
        """Count a pod that has claims or allocations in (`pods` is 1) or out (-1)."""
        self.users.add(footprint.priority, row, pods)
        for claim, allocation in footprint.allocations:
            if allocation is None:
                bump(self.promised, row, pods)
                continue
            self.hold(claim, allocation, pods)
            if claim:
                bump(self._assumed_users, claim, pods)

    def hold(self, claim: str, allocation: Allocation, holders: int) -> None:
        """One more holder (1), or one fewer (-1)."""
        by_identity, identity = self._held.setdefault(claim, {}), allocation.identity
        held = by_identity.setdefault(identity, _Held(allocation))
        held.holders += holders
        if held.holders == (holders > 0):
            self._charge(held.allocation, holders)
        if not held.holders:
            del by_identity[identity]
            if not by_identity:
                del self._held[claim]

    def vacate(self, claims: DeviceClaims, *, is_gone: bool) -> None:
        """In thought only: a claim whose consumers are all gone gives up its devices."""
        for key in {each.key for each in claims.claims if each.key}:
            if is_gone:
                self._vacated.setdefault(key, set()).add(claims.name)
            elif key in self._vacated:
                discard(self._vacated, key, claims.name)
            self._hold_stored(key)

    def pod_left(self, claims: DeviceClaims) -> None:
        """For one who looks ahead: its devices count as free before the controller manager frees them."""
        held = {each.key for each in self._stored_claims(claims) if each.is_reserved_for(claims.name)}
        self.vacate(
            claims._replace(claims=tuple(each for each in claims.claims if each.key in held)), is_gone=True
        )

    def nodes_of(self, allocation: Allocation) -> set[str]:
        """With "" if a device is not of one node."""
        pools = {(each.driver, each.pool) for each in allocation.devices.results}
        return {each.spec.node_name for pool in pools for each in self.slices.of_pool(*pool)}

    def victim_left(self, claims: DeviceClaims, node: str) -> None:
        for claim in self._stored_claims(claims):
            if claim.is_reserved_for(claims.name) and _is_taken_back(claim):
                self.releasing[claim.key] = claims.name, node

    def is_releasing_on(self, node: str) -> bool:
        return any(each == node for _, each in self.releasing.values())

    def _stored_claims(self, claims: DeviceClaims) -> Iterator[ResourceClaim]:
        return (self.claims[each.key] for each in claims.claims if each.key in self._stored)

    def _set_claim(self, key: str, claim: ResourceClaim | None) -> Change:
        before = self.claims.pop(key, None)
        if claim:
            self.claims[key] = claim
        for pod in list(self._vacated.get(key, ())):
            if not (claim and claim.is_reserved_for(pod)):
                discard(self._vacated, key, pod)
        self._hold_stored(key)
        if key in self.releasing and not (claim and claim.is_reserved_for(self.releasing[key][0])):
            del self.releasing[key]
        if before is None or (claim and claim.metadata.uid != before.metadata.uid):
            return Change.CLAIM if before is None else Change.CLAIM | Change.DEVICES
        was, now = before.status, claim.status if claim else None
        only_took_more = (
            now
            and was.allocation in (None, now.allocation)
            and len(now.reserved_for) >= len(was.reserved_for)
        )
        return Change.NOTHING if only_took_more else Change.DEVICES

    def _hold_stored(self, key: str) -> None:
        claim, before = self.claims.get(key), self._stored.pop(key, None)
        if claim and claim.status.allocation and not self._is_vacated(claim):
            self._stored[key] = claim.status.allocation
            self.hold(key, claim.status.allocation, 1)
        if before:
            self.hold(key, before, -1)

    def _is_vacated(self, claim: ResourceClaim) -> bool:
        if not (
            (gone := self._vacated.get(claim.key)) and claim.status.reserved_for and _is_taken_back(claim)
        ):
            return False
        return all(each.resource == "pods" and each.name in gone for each in claim.status.reserved_for)

    def _charge(self, allocation: Allocation, claims: int) -> None:
        self.usage.charge(allocation.devices.results, claims)
        for node in self.nodes_of(allocation):
            if node:
                self._nodes.touch(node)
            else:
                self.shared_uses += 1

    def _count_extended(self, node: str) -> None:
        if node and self.extended.class_of:
            self.extended.count(node)

    def _classes_changed(self) -> None:
        self._demand.cache_clear()
        self.extended.classes_changed()
        self._nodes.clear_caches()

    def _make_demand(
        self, claims: tuple[tuple[tuple[DeviceRequest, ...], tuple[DeviceConstraint, ...]], ...]
    ) -> Demand:
        return Demand.of([DeviceClaim(*each) for each in claims], self.classes)


def _check_usable(claim: ResourceClaim, pod: str, owner_uid: str) -> None:
    if claim.metadata.deletion_timestamp:
        raise UnusableClaimError(f'resourceclaim "{claim.name}" is being deleted')
    owner = claim.metadata.controller
    if owner_uid and (owner is None or owner.uid != owner_uid):
        raise UnusableClaimError(
            f"ResourceClaim {claim.key} was not created for pod {pod} (pod is not owner)"
        )


def _is_taken_back(claim: ResourceClaim) -> bool:
    """Whether its devices are free once its pods are gone. One that no server has stored is taken to be."""
    metadata = claim.metadata
    return FINALIZER in metadata.finalizers or bool(metadata.controller) or not metadata.resource_version
