"""The devices for claims that a group's next node will have."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.api.codec import FieldError, convert, encode
from berth.api.machines import Scalable
from berth.api.meta import ObjectMeta
from berth.api.resource import Attribute, Device, ResourcePool, ResourceSlice, ResourceSliceSpec
from berth.api.sizing import GroupStatus
from berth.size.core.templates import CAPACITY, DRIVER_ANNOTATION

_MAX_STORED_BYTES = 16 * 1024
"""For one group, since a policy's status has up to 64."""
_DECLARED, _MAX_DECLARED = "declared", 128


def of_new_node(
    published: Iterable[Sequence[ResourceSlice]], group: Scalable, before: GroupStatus | None
) -> Sequence[ResourceSlice]:
    """Those of the Ready node that has fewest, or else of the last such node, or else the declared ones."""
    specs = [replace(each.spec, node_name="") for each in min(published, key=_count, default=())]
    last = list[ResourceSliceSpec]()
    with suppress(FieldError):
        last = convert(before.devices, list[ResourceSliceSpec]) if before else []
    if last and last[0].pool.name == _DECLARED:  # The annotations may have changed.
        last = []
    if not specs or _names(specs) == _names(last):  # Serial numbers differ, and are no cause for a write.
        specs = last
    return [ResourceSlice(ObjectMeta(str(at)), each) for at, each in enumerate(specs or _declared(group))]


def to_store(slices: Sequence[ResourceSlice]) -> tuple[dict[str, Any], ...]:
    text = encode([each.spec for each in slices])
    return tuple(msgspec.json.decode(text)) if len(text) <= _MAX_STORED_BYTES else ()


def _declared(group: Scalable) -> list[ResourceSliceSpec]:
    """Nothing is known of them but that they are GPUs."""
    notes = group.metadata.annotations
    driver, count = notes.get(DRIVER_ANNOTATION), notes.get(CAPACITY + "gpu-count", "")
    if not (driver and count.isdecimal() and len(count) < 4):
        return []
    kind = {"type": Attribute(string="gpu")}
    devices = tuple(Device(name=f"gpu-{n}", attributes=kind) for n in range(min(int(count), _MAX_DECLARED)))
    return [ResourceSliceSpec(driver=driver, pool=ResourcePool(_DECLARED), devices=devices)]


def _count(slices: Sequence[ResourceSlice]) -> int:
    return sum(len(each.spec.devices) for each in slices)


def _names(specs: Iterable[ResourceSliceSpec]) -> list[tuple[str, str, list[str], str]]:
    return sorted(
        (spec.driver, device.name, sorted(device.attributes), repr(device.capacity))
        for spec in specs
        for device in spec.devices
    )
