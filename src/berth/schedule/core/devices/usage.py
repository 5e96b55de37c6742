"""Which devices are taken."""

from collections.abc import Iterable

from berth.api.resource import DeviceResult
from berth.schedule.core.counts import bump
from berth.schedule.core.devices.slices import DeviceId


class DeviceUsage:
    def __init__(self) -> None:
        self.whole: dict[DeviceId, int] = {}
        """By how many claims. More than one is another scheduler's doing."""
        self.shares: dict[DeviceId, int] = {}
        self.consumed: dict[tuple[DeviceId, str], int] = {}
        """Of each capacity of a shared device, in thousandths."""

    def is_used(self, device: DeviceId) -> bool:
        return device in self.whole or device in self.shares

    def charge(self, results: Iterable[DeviceResult], claims: int) -> None:
        """Count them in (`claims` is 1) or out (-1)."""
        for each in results:
            if each.admin_access:
                continue
            bump(self.shares if each.share_id else self.whole, each.id, claims)
            for name, amount in each.consumed_capacity.items():
                if amount:
                    bump(self.consumed, (each.id, name), claims * amount)
