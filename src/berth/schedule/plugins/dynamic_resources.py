"""A pod goes where its allocated claims can be reached, and where its other claims can get devices."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from berth.api.meta import NO_LABELS
from berth.api.pod import ExtendedRequest, Pod, PodSpec
from berth.api.resource import MAX_CONSUMERS, DeviceClaim
from berth.columns import Mask
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision
from berth.schedule.core.devices.columns import DemandColumn
from berth.schedule.core.devices.state import UnusableClaimError, Wanted
from berth.schedule.core.footprint import ClaimAllocation, Footprint
from berth.schedule.core.framework import Arguments, FilterPlugin, Rejection, Room, Unschedulable
from berth.schedule.core.nodes import MAX_AMOUNT
from berth.schedule.core.reservation import Reservation

CANNOT_ALLOCATE = "cannot allocate all claims"
_NOT_AVAILABLE = "resourceclaim not available on the node"
_TIMED_OUT = "timed out trying to allocate devices"
_MOST_PODS = 110
"""On one node, as far as devices are counted out."""
_MANY_SEARCHES = 200


class DynamicResourcesArgs(Arguments):
    filter_timeout: str = ""
    """kube-scheduler writes it into every configuration that it prints. berth counts steps instead."""


class DeviceReservation(Reservation, frozen=True):
    """It is part of the pod's footprint, so it is free again when the pod leaves its node."""

    needs_pre_bind = True

    allocations: tuple[ClaimAllocation, ...]
    written: bool
    extended_claim: DeviceClaim | None = None
    """To be made for the pod's extended resources."""
    extended_requests: tuple[ExtendedRequest, ...] = ()

    @property
    def is_written(self) -> bool:
        return self.written

    def reserve(self, cluster: Cluster, footprint: Footprint) -> Footprint:
        return footprint._replace(allocations=self.allocations)


def devices_of(decision: Decision) -> list[dict[str, str]]:
    """As `plan` shows them."""
    reservation = decision.reservation(DeviceReservation)
    return [
        {"request": each.request, "driver": each.driver, "pool": each.pool, "device": each.device}
        for _, allocation in (reservation.allocations if reservation else ())
        for each in (allocation.devices.results if allocation else ())
    ]


class _Claims(NamedTuple):
    footprint: Footprint
    spec: PodSpec
    uid: str
    wanted: list[Wanted]
    extended: dict[str, int]
    """Its extended resources that a class serves on some nodes."""


class DynamicResources(FilterPlugin[_Claims]):
    reads_any_label = False
    Args = DynamicResourcesArgs
    retry_on = Change.DEVICES | Change.POD_LEFT

    def __init__(self, cluster: Cluster, args: DynamicResourcesArgs) -> None:
        super().__init__(cluster, args)
        self._devices = devices = cluster.devices
        self._column = lru_cache(64)(lambda demand, most: DemandColumn(devices, self.nodes, demand, most))
        self.nodes.when_widened.append(self._column.cache_clear)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Claims | None:
        devices, claims, uid = self._devices, footprint.device_claims, pod.metadata.uid
        extended = devices.extended.of(footprint.requests) if devices.classes else {}
        try:
            wanted = devices.wanted(claims, uid) if claims else []
        except UnusableClaimError as reason:
            raise Unschedulable(reason) from None
        for each in wanted:
            is_full = each.allocation and devices.consumers(each.key) >= MAX_CONSUMERS
            if is_full and not devices.claims[each.key].is_reserved_for(pod.name, uid):
                raise Unschedulable("resourceclaim in use")
        return _Claims(footprint, pod.spec, uid, wanted, extended) if wanted or extended else None

    def filter(self, claims: _Claims) -> Iterator[Rejection]:
        new = [each for each in claims.wanted if not each.allocation]
        for rows, wanted in self._by_rows(claims, new):
            if wanted is None:
                yield Rejection(_NOT_AVAILABLE, rows)
            elif wanted:
                yield from self._searched(claims.footprint, wanted, rows)
        pod = [claims.footprint.device_claims.name] if claims.footprint.device_claims else []
        out_of_reach = [
            Rejection(
                _NOT_AVAILABLE,
                ~self.nodes.matching(NO_LABELS, each.allocation.node_selector),
                deallocate=each.key if self._devices.may_deallocate(each.key, pod) else "",
            )
            for each in claims.wanted
            if each.allocation and each.allocation.node_selector
        ]
        yield from sorted(out_of_reach, key=lambda each: not each.deallocate)

    def reserve(self, claims: _Claims, row: int) -> list[Reservation]:
        devices, own, wanted = self._devices, claims.footprint.device_claims, claims.wanted
        served = {} if own and own.extended else devices.served_on(claims.footprint, row)
        if served:
            wanted = [*wanted, Wanted("", "", devices.extended.claim(served.items()))]
        if not (wanted and (allocations := devices.allocate(wanted, row))):
            return []
        if served:
            return [DeviceReservation(allocations, False, *devices.extended.claim_for(claims.spec, served))]
        written = own is not None and all(
            each.key and each.allocation and devices.claims[each.key].is_reserved_for(own.name, claims.uid)
            for each in wanted
        )
        return [DeviceReservation(allocations, written)]

    def minds(self, claims: _Claims, other: Footprint) -> bool:
        return bool(other.device_claims or other.allocations or self._devices.extended.of(other.requests))

    def room(self, claims: _Claims) -> Room:
        """A claim that several pods name is met once, so only each pod's own are counted."""
        named = claims.footprint.device_claims
        shared = {each.key for each in named.claims if not each.is_own} if named else set()
        room = np.full(self.nodes.width, MAX_AMOUNT)
        own = [each for each in claims.wanted if not each.allocation and each.key not in shared]
        for rows, wanted in self._by_rows(claims, own):
            if wanted:
                column = self._updated(wanted, _MOST_PODS)
                room[rows] = np.where(column.times < _MOST_PODS, column.times, MAX_AMOUNT)[rows]
        return Room(room, CANNOT_ALLOCATE)

    def may_take_long(self, claims: _Claims) -> bool:
        new = [each for each in claims.wanted if not each.allocation]
        demands = [[each.spec for each in wanted] for _, wanted in self._by_rows(claims, new) if wanted]
        columns = [self._column(self._devices.demand(each), 1) for each in demands]
        return any(np.count_nonzero(each.stale()) > _MANY_SEARCHES or each.gave_up.any() for each in columns)

    def _by_rows(self, claims: _Claims, new: list[Wanted]) -> Iterator[tuple[Mask, list[Wanted] | None]]:
        """What is to be allocated depends on which extended resources a node advertises itself.

        None where the claim that was made for them would not do.
        """
        made = claims.footprint.device_claims.extended if claims.footprint.device_claims else ()
        for by_class in product((False, True), repeat=len(claims.extended)):
            rows, served = self.nodes.present, []
            for (resource, amount), is_served in zip(claims.extended.items(), by_class, strict=True):
                rows = rows & (self.nodes.served(resource) == is_served)
                served += [(resource, amount)] * is_served
            if made:
                yield rows, new if {name for name, _ in served} == set(made) else None
            elif served:
                yield rows, [*new, Wanted("", "for extended resources", self._devices.extended.claim(served))]
            else:
                yield rows, new

    def _updated(self, wanted: Sequence[Wanted], most: int) -> DemandColumn:
        column = self._column(self._devices.demand([each.spec for each in wanted]), most)
        column.update()
        return column

    def _searched(self, footprint: Footprint, wanted: list[Wanted], rows: Mask) -> Iterator[Rejection]:
        devices, column = self._devices, self._updated(wanted, 1)
        by_text: dict[str, list[str]] = {}
        for row, error in column.errors.items():
            text = error.text.replace("CLAIM", f"claim {wanted[error.claim].label}", 1)
            by_text.setdefault(text, []).append(self.nodes.names[row] if rows[row] else "")
        for text, names in by_text.items():
            yield Rejection(text, self.nodes.named(*names), is_error=True)
        if column.gave_up.any():
            yield Rejection(_TIMED_OUT, rows & column.gave_up)
        lacking = column.times < 1
        lacking[list(devices.promised)] = True
        lacking &= rows
        for priority in devices.users.rows:
            if priority < footprint.priority:
                yield Rejection(
                    CANNOT_ALLOCATE, lacking & (devices.users.column(priority) > 0), evicting_helps=True
                )
        yield Rejection(CANNOT_ALLOCATE, lacking)
