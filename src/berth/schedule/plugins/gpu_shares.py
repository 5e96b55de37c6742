"""A share of a GPU fits on one device, and a device that holds a share is not whole."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from berth.api.gpu import DEVICE_ANNOTATION, GPU, GPU_SHARE, WHOLE
from berth.api.pod import Pod
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import FilterPlugin, Rejection, Room, Unschedulable
from berth.schedule.core.nodes import MAX_AMOUNT
from berth.schedule.core.reservation import Reservation


class _Request(NamedTuple):
    whole: int
    share: int


class ShareReservation(Reservation, frozen=True):
    """It is part of the pod's footprint, so it is free again when the pod leaves its node."""

    device: int

    def reserve(self, cluster: Cluster, footprint: Footprint) -> Footprint:
        return footprint._replace(device=self.device)

    def annotations(self) -> Mapping[str, str]:
        return {DEVICE_ANNOTATION: str(self.device)}


def device_of(decision: Decision) -> int | None:
    """The GPU on the chosen node, for a pod that asks for a share of one."""
    reservation = decision.reservation(ShareReservation)
    return reservation.device if reservation else None


class GpuShares(FilterPlugin[_Request]):
    reads_any_label = False
    retry_on = Change.POD_LEFT

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Request | None:
        if not (footprint.share or self.cluster.gpus.in_use):
            return None
        if footprint.share > WHOLE:
            raise Unschedulable(f"{GPU_SHARE} is above {WHOLE}, which is one device; ask for {GPU}")
        request = _Request(min(_whole(footprint), MAX_AMOUNT), footprint.share)
        return request if any(request) else None

    def filter(self, request: _Request) -> Iterator[Rejection]:
        gpus = self.cluster.gpus
        if not request.share:
            short = (gpus.spare() < request.whole) & (gpus.opened > 0)
            yield Rejection(f"Insufficient {GPU}", short, evicting_helps=True)
            return
        too_small = self.nodes.allocatable[GPU] <= request.whole
        short = gpus.spare() < request.whole + (gpus.free_shares[0] < request.share)
        yield Rejection(f"Insufficient {GPU_SHARE}", short > too_small, evicting_helps=True)
        yield Rejection(f"Insufficient {GPU_SHARE}", too_small)

    def reserve(self, request: _Request, row: int) -> list[Reservation]:
        device = self.cluster.gpus.device_for(row, request.share)
        return [] if device is None else [ShareReservation(device)]

    def room(self, request: _Request) -> Room:
        gpus = self.cluster.gpus
        spare = gpus.spare().clip(min=0)
        if not request.share:
            return Room(np.where(gpus.opened > 0, spare // request.whole, MAX_AMOUNT), f"Insufficient {GPU}")
        shares = (gpus.free_shares // request.share).sum(0) + spare * (WHOLE // request.share)
        return Room(shares, f"Insufficient {GPU_SHARE}")

    def minds(self, request: _Request, other: Footprint) -> bool:
        return bool(other.share or _whole(other))


def _whole(footprint: Footprint) -> int:
    return dict(footprint.requests.amounts).get(GPU, 0)
