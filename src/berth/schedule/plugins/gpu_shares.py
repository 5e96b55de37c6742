"""A share of a GPU fits on one device, and a device that holds a share is not whole."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.api.gpu import GPU, GPU_SHARE, WHOLE
from berth.api.pod import Pod
from berth.schedule.core.cluster import Change
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import FilterPlugin, Rejection, Unschedulable
from berth.schedule.core.nodes import MAX_AMOUNT


class _Wish(NamedTuple):
    whole: int
    share: int


class GpuShares(FilterPlugin[_Wish]):
    retry_on = Change.POD_LEFT

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Wish | None:
        if not (footprint.share or self.cluster.gpus.in_use):
            return None
        if footprint.share > WHOLE:
            raise Unschedulable(f"{GPU_SHARE} is above {WHOLE}, which is one device; ask for {GPU}")
        wish = _Wish(min(_whole(footprint), MAX_AMOUNT), footprint.share)
        return wish if any(wish) else None

    def filter(self, wish: _Wish) -> Iterator[Rejection]:
        gpus = self.cluster.gpus
        if not wish.share:
            short = (gpus.spare() < wish.whole) & (gpus.opened > 0)
            yield Rejection(f"Insufficient {GPU}", short, evicting_helps=True)
            return
        too_small = self.nodes.allocatable[GPU] <= wish.whole
        short = gpus.spare() < wish.whole + (gpus.rooms[0] < wish.share)
        yield Rejection(f"Insufficient {GPU_SHARE}", short > too_small, evicting_helps=True)
        yield Rejection(f"Insufficient {GPU_SHARE}", too_small)

    def minds(self, wish: _Wish, other: Footprint) -> bool:
        return bool(other.share or _whole(other))


def _whole(footprint: Footprint) -> int:
    return dict(footprint.requests.amounts).get(GPU, 0)
