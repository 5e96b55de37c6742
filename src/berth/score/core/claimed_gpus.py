"""The GPUs that drivers publish for device claims, and which of them are free."""

from collections import Counter
from typing import NamedTuple

from berth.api.gpu import GPU_DRIVERS
from berth.api.resource import Device, ResourceClaim, ResourceSlice

_DeviceId = tuple[str, str, str]


class _Published(NamedTuple):
    node: str
    pool: tuple[str, str]
    generation: int
    gpu_of: dict[str, str]
    """By device. A partition stands for the GPU that it is part of."""
    whole: set[str]
    """The GPUs that a claim can have all of."""


class ClaimedGpus:
    def __init__(self) -> None:
        self._slices: dict[str, _Published] = {}
        self._claims: dict[str, list[_DeviceId]] = {}

    def set_slice(self, item: ResourceSlice) -> None:
        spec = item.spec
        self.remove_slice(item.key)
        if spec.driver in GPU_DRIVERS and spec.node_name:
            gpu_of = {
                each.name: _text(each, "parentUUID") or _text(each, "uuid") or each.name
                for each in spec.devices
            }
            whole = {gpu_of[each.name] for each in spec.devices if _is_whole(each)}
            pool = spec.driver, spec.pool.name
            self._slices[item.key] = _Published(spec.node_name, pool, spec.pool.generation, gpu_of, whole)

    def remove_slice(self, key: str) -> None:
        self._slices.pop(key, None)

    def set_claim(self, claim: ResourceClaim) -> None:
        self.remove_claim(claim.key)
        if allocation := claim.status.allocation:
            self._claims[claim.key] = [
                each.id for each in allocation.devices.results if not each.admin_access
            ]

    def remove_claim(self, key: str) -> None:
        self._claims.pop(key, None)

    def by_node(self) -> tuple[Counter[str], Counter[str]]:
        """How many there are, and how many are free."""
        taken = {device for devices in self._claims.values() for device in devices}
        latest = {
            each.pool: each.generation
            for each in sorted(self._slices.values(), key=lambda each: each.generation)
        }
        gpus, used = set(), set()
        for node, pool, generation, gpu_of, whole in self._slices.values():
            if generation == latest[pool]:
                gpus |= {(node, pool, gpu) for gpu in whole}
                used |= {(node, pool, gpu) for device, gpu in gpu_of.items() if (*pool, device) in taken}
        return Counter(node for node, *_ in gpus), Counter(node for node, *_ in gpus - used)


def _is_whole(device: Device) -> bool:
    is_tainted = any(each.effect in ("NoSchedule", "NoExecute") for each in device.taints)
    return not (is_tainted or _text(device, "parentUUID"))


def _text(device: Device, attribute: str) -> str:
    return (device.attributes[attribute].string or "") if attribute in device.attributes else ""
