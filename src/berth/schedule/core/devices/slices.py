"""The devices that drivers publish, and the pools that each node reaches."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self, TypeAlias

from berth.api.meta import NO_LABELS
from berth.api.resource import Device, DeviceClass, DeviceSelector, Reach, ResourceSlice, thousandths
from berth.schedule.core.counts import discard
from berth.schedule.core.devices.selectors import compiled
from berth.schedule.core.nodes import Nodes

DeviceId: TypeAlias = tuple[str, str, str]
"""Driver, pool and name."""
CounterId: TypeAlias = tuple[str, str, str]
"""The slice that declares it, its set and its name."""

_MAX_SELECTIONS = 32


class Selection(NamedTuple):
    """The expressions that a device must pass for one request."""

    class_name: str
    of_class: tuple[str, ...]
    of_request: tuple[str, ...]

    @classmethod
    def of(cls, device_class: DeviceClass, selectors: tuple[DeviceSelector, ...] = ()) -> Self:
        of_class = tuple([each.cel.expression for each in device_class.spec.selectors])
        return cls(device_class.name, of_class, tuple([each.cel.expression for each in selectors]))

    def verdict(self, driver: str, device: Device) -> bool | str:
        """Text is an error. Unless it names the class, it is about the claim."""
        for owner, sources in ((f"class {self.class_name}: ", self.of_class), ("", self.of_request)):
            for index, source in enumerate(sources):
                if isinstance(selector := compiled(source), str):
                    return f"{owner}selector #{index}: CEL compile error: {selector}"
                if isinstance(verdict := selector.verdict(driver, device), str):
                    return f"{owner}selector #{index}: CEL runtime error: {verdict}"
                if not verdict:
                    return False
        return True


class Candidate(NamedTuple):
    id: DeviceId
    device: Device
    reach: Reach
    error: str = ""
    """Of a selector. It counts only if a search gets as far as this device."""


class Slice:
    def __init__(self, item: ResourceSlice) -> None:
        self.name, self.spec = item.name, item.spec
        self.pool = item.spec.driver, item.spec.pool.name
        self._selected: dict[Selection, list[Candidate]] = {}

    def selected(self, selection: Selection) -> list[Candidate]:
        if (found := self._selected.get(selection)) is None:
            if len(self._selected) >= _MAX_SELECTIONS:
                del self._selected[next(iter(self._selected))]
            found = self._selected[selection] = list(self._select(selection))
        return found

    def _select(self, selection: Selection) -> Iterator[Candidate]:
        spec = self.spec
        for device in spec.devices:
            if not device.binding_conditions and (verdict := selection.verdict(spec.driver, device)):
                reach = device if spec.per_device_node_selection else spec
                yield Candidate((*self.pool, device.name), device, reach, "" if verdict is True else verdict)


@dataclass(eq=False)
class Pool:
    """As one node sees it: the slices of the latest generation."""

    driver: str
    name: str
    slices: list[Slice]

    @property
    def is_incomplete(self) -> bool:
        return len(self.slices) != self.slices[0].spec.pool.resource_slice_count

    @cached_property
    def repeated_name(self) -> str:
        """A pool that has one is invalid."""
        names = Counter(device.name for each in self.slices for device in each.spec.devices)
        return next((name for name, count in names.items() if count > 1), "")

    @cached_property
    def counters(self) -> dict[CounterId, int]:
        return {
            (each.name, counters.name, name): thousandths(counter.value)
            for each in self.slices
            for counters in each.spec.shared_counters
            for name, counter in counters.counters.items()
        }

    @cached_property
    def consumption(self) -> dict[DeviceId, list[tuple[CounterId, int]]]:
        """Of the devices that draw on counters. A set is that of the device's own slice, if it has one."""
        anywhere = {counters: declarer for declarer, counters, _ in self.counters}
        found: dict[DeviceId, list[tuple[CounterId, int]]] = {}
        for each in self.slices:
            declarers = anywhere | {counters.name: each.name for counters in each.spec.shared_counters}
            for device in each.spec.devices:
                for use in device.consumes_counters:
                    found.setdefault((*each.pool, device.name), []).extend(
                        (
                            (declarers.get(use.counter_set, ""), use.counter_set, name),
                            thousandths(counter.value),
                        )
                        for name, counter in use.counters.items()
                    )
        return found


class Slices:
    def __init__(self, nodes: Nodes) -> None:
        self.by_name: dict[str, Slice] = {}
        self.shared_version = 0
        """Counts the changes to the slices that are not of one node."""
        self._nodes = nodes
        self._on_node: dict[str, set[Slice]] = {}
        """Those of no one node are under ""."""
        self._of_pool: dict[tuple[str, str], set[Slice]] = {}
        self._pools = lru_cache(65_536)(_pools)

    def put(self, item: ResourceSlice) -> None:
        self.delete(item.name)
        added = self.by_name[item.name] = Slice(item)
        self._on_node.setdefault(item.spec.node_name, set()).add(added)
        self._of_pool.setdefault(added.pool, set()).add(added)
        self._changed(added)

    def delete(self, name: str) -> None:
        if gone := self.by_name.pop(name, None):
            discard(self._on_node, gone.spec.node_name, gone)
            discard(self._of_pool, gone.pool, gone)
            self._changed(gone)

    @property
    def node_names(self) -> list[str]:
        return list(filter(None, self._on_node))

    def of_pool(self, driver: str, pool: str) -> set[Slice]:
        return self._of_pool.get((driver, pool), set())

    def local_pools(self, node: str) -> list[Pool]:
        return self._pools(frozenset(self._on_node.get(node, ())))

    def count_on(self, node: str, selection: Selection) -> int:
        """Of its own devices, free or not."""
        return sum(len(each.selected(selection)) for pool in self.local_pools(node) for each in pool.slices)

    def pools(self, row: int) -> list[Pool]:
        node = self._nodes.names[row]
        if "" not in self._on_node:
            return self.local_pools(node)
        shared = [each for each in self._on_node[""] if self._slice_reaches(each, row)]
        return self._pools(frozenset((*self._on_node.get(node, ()), *shared)))

    def reaches(self, reach: Reach, row: int) -> bool:
        if reach.node_selector and not reach.node_name:
            return bool(self._nodes.matching(NO_LABELS, reach.node_selector)[row])
        return reach.all_nodes or reach.node_name == self._nodes.names[row]

    def _slice_reaches(self, each: Slice, row: int) -> bool:
        spec = each.spec
        if spec.per_device_node_selection:
            return any(self.reaches(device, row) for device in spec.devices)
        return self.reaches(spec, row)

    def _changed(self, each: Slice) -> None:
        if node := each.spec.node_name:
            self._nodes.touch(node)
        else:
            self.shared_version += 1


def _pools(slices: frozenset[Slice]) -> list[Pool]:
    pools: dict[tuple[str, str], Pool] = {}
    for each in sorted(slices, key=lambda each: (each.pool, -each.spec.pool.generation, each.name)):
        pool = pools.setdefault(each.pool, Pool(*each.pool, []))
        if not pool.slices or pool.slices[0].spec.pool.generation == each.spec.pool.generation:
            pool.slices.append(each)
    return list(pools.values())
