"""The nodes as columns, and the caches that depend on them.

Every column has `width` entries. A row that is not `present` is spare, or belongs to a node that
pods name but that is unknown or deleted: its pods count again when the node appears.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from berth.api.meta import NO_LABELS, Labels, Model
from berth.api.node import Node, NodeStatus, Taint
from berth.api.pod import Toleration, tolerated
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.requests import Requests, in_units
from berth.api.selectors import NodeSelector, NodeSelectorTerm, equal_to
from berth.columns import Categorical, LabelTable, Mask

Amounts: TypeAlias = NDArray[np.int64]
Rows: TypeAlias = NDArray[np.intp] | slice
P = ParamSpec("P")
R = TypeVar("R")
K = TypeVar("K", bound=Hashable)

CACHE_SIZE = 512
JOURNAL_SIZE = 4096
MAX_AMOUNT = 2**53
"""Amounts are capped here (8 PiB) so that sums cannot overflow. A capped request fits no node."""


class _Condition(Model):
    type: str = ""
    status: str = ""


class _StatusWithConditions(NodeStatus):
    conditions: tuple[_Condition, ...] = ()


class NodeWithConditions(Node):
    """Read nodes as this for the plugins that ask whether one is ready. Any other node counts as ready."""

    status: _StatusWithConditions = _StatusWithConditions()


_READY = _Condition("Ready", "True")


class _Traits(NamedTuple):
    """All that scheduling reads of a node, so a heartbeat is no change."""

    labels: Labels = NO_LABELS
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    allocatable: ResourceList = NO_RESOURCES
    images: tuple[tuple[str, int], ...] = ()
    capacity: ResourceList = NO_RESOURCES
    ready: bool = False
    served: tuple[tuple[str, int], ...] = ()
    """Extended resources, each with the number of devices that a DeviceClass has for it here."""

    def amounts(self) -> dict[str, int]:
        advertised = in_units(self.allocatable)
        return advertised | {name: amount for name, amount in self.served if not advertised.get(name)}


_NO_NODE = _Traits()


class Usage(NamedTuple):
    """What the resource scores read, for some rows. The first three have CPU above memory. Read only."""

    allocatable: NDArray[np.float64]
    """At least 1, to divide by."""
    requested: NDArray[np.float64]
    left: NDArray[np.float64]
    """What is left after non-zero requests."""
    resources: NDArray[np.float64]
    """2 where a node has both CPU and memory, and otherwise 1."""


class Nodes:
    def __init__(self) -> None:
        self.width = 0
        self.count = 0
        self.names: list[str] = []
        self.row_of: dict[str, int] = {}
        self.present: Mask = np.zeros(0, np.bool_)
        self.unschedulable: Mask = np.zeros(0, np.bool_)
        self.ready: Mask = np.zeros(0, np.bool_)
        self.memory_capacity = self._zeros()
        self.times_chosen = self._zeros()
        self.allocatable: defaultdict[str, Amounts] = defaultdict(self._zeros)
        self.free: defaultdict[str, Amounts] = defaultdict(self._zeros)
        self.images: dict[str, dict[int, int]] = {}
        """Image name to its size on each row that has it."""
        self.clock = 0
        self.changed_at = self._zeros()
        """The `clock` when each row's resources or pods last changed."""
        self.when_widened: list[Callable[[], None]] = []

        self._traits: list[_Traits] = []
        self._served: dict[str, tuple[tuple[str, int], ...]] = {}
        self._spare_rows: list[int] = []
        self._non_zero: list[tuple[int, int]] = []
        self._usage = np.zeros((7, 0))
        self._least_free: dict[str, int] = {}
        self._journal = np.zeros(JOURNAL_SIZE, np.intp)
        self._cache_clearers: list[Callable[[], None]] = []
        self.matching = self.cached(self._matching)
        self.repelling = self.cached(self._repelling)
        self.served = self.cached(self._find_served)
        self._widen()

    def put(self, node: Node) -> bool:
        """Add or update a node. True if a pod that did not fit before might now."""
        images = tuple(
            (sys.intern(name), image.size_bytes) for image in node.status.images for name in image.names
        )
        allocatable = node.status.allocatable or node.status.capacity
        ready = not isinstance(node, NodeWithConditions) or _READY in node.status.conditions
        capacity = node.status.capacity or allocatable
        traits = _Traits(
            node.metadata.labels,
            node.spec.taints,
            node.spec.unschedulable,
            allocatable,
            images,
            capacity,
            ready,
            self._served.get(node.name, ()),
        )
        row = self.row(node.name)
        before = self._traits[row] if self.present[row] else None
        if traits != before:
            self._write(row, traits, present=True)
        return before is None or traits != before._replace(images=images)

    def delete(self, name: str) -> None:
        if (row := self.row_of.get(name)) is not None:
            self._write(row, _NO_NODE, present=False)
            self.times_chosen[row] = 0
            self.release_if_unused(row)

    def copy_from(self, other: "Nodes") -> None:
        """Its nodes, without their pods or what DeviceClasses serve."""
        for name, row in other.row_of.items():
            if other.present[row]:
                self._write(self.row(name), other._traits[row]._replace(served=()), present=True)

    def serve(self, name: str, amounts: tuple[tuple[str, int], ...]) -> None:
        """What DeviceClasses serve on a node, which need not be known yet."""
        before = self._served.pop(name, ())
        if amounts:
            self._served[name] = amounts
        if amounts != before and (row := self.row_of.get(name)) is not None and self.present[row]:
            self._write(row, self._traits[row]._replace(served=amounts), present=True)

    def touch(self, name: str) -> None:
        """Something of it has changed that is kept elsewhere, such as its devices."""
        if (row := self.row_of.get(name)) is not None:
            self._touch(row)

    def restorer(self, name: str) -> Callable[[], None]:
        """What puts a node back as it is now, after a `delete`."""
        traits, times = self._traits[self.row_of[name]], self.times_chosen.item(self.row_of[name])

        def restore() -> None:
            self._write(row := self.row(name), traits, present=True)
            self.times_chosen[row] = times

        return restore

    def row(self, name: str) -> int:
        """The node's row, which is made if there is none."""
        if name not in self.row_of:
            if not self._spare_rows:
                self._widen()
            row = self.row_of[name] = self._spare_rows.pop()
            self.names[row] = name
        return self.row_of[name]

    def release_if_unused(self, row: int) -> None:
        if not self.present[row] and self.free["pods"][row] == 0:
            del self.row_of[self.names[row]]
            self._spare_rows.append(row)

    def charge(self, row: int, requests: Requests, pods: int) -> None:
        """Count one pod in (`pods` is 1) or out (-1)."""
        for resource, amount in (("pods", 1), *requests.amounts):
            free = self.free[resource]
            left = free[row] = free.item(row) - pods * min(amount, MAX_AMOUNT)
            if left < self._least_free.get(resource, left):
                self._least_free[resource] = left
        (cpu, memory), (more_cpu, more_memory) = self._non_zero[row], requests.non_zero
        self._non_zero[row] = cpu + pods * more_cpu, memory + pods * more_memory
        self._touch(row)

    def short_of(self, resource: str, amount: int) -> Mask | None:
        """The nodes on which less than `amount` is free. None if it is plain that there are none."""
        if resource not in self.free:
            return self.present
        if resource not in self._least_free:  # A lower bound: it does not rise when pods leave.
            self._least_free[resource] = int(self.free[resource].min(where=self.present, initial=MAX_AMOUNT))
        return None if amount <= self._least_free[resource] else self.free[resource] < min(amount, MAX_AMOUNT)

    def usage(self, rows: Rows) -> Usage:
        table = self._usage[:, rows] if isinstance(rows, slice) else self._usage.take(rows, 1)
        return Usage(table[:2], table[2:4], table[4:6], table[6])

    def non_zero(self, resource: str, rows: Rows) -> Amounts:
        """The CPU or memory that pods request, with the assumed amounts of those that name none."""
        left = self._usage[4 if resource == "cpu" else 5, rows]
        return self.allocatable[resource][rows] - left.clip(min=-MAX_AMOUNT).astype(np.int64)

    def changed_since(self, clock: int) -> Rows:
        """All rows if that is quicker, or if the journal does not reach so far back."""
        if self.clock - clock >= min(JOURNAL_SIZE, self.width):
            return slice(None)
        first, last = (clock + 1) % JOURNAL_SIZE, (self.clock + 1) % JOURNAL_SIZE
        if first <= last:
            return self._journal[first:last]
        return np.concatenate([self._journal[first:], self._journal[:last]])

    def cached(self, compute: Callable[P, R], size: int = CACHE_SIZE) -> Callable[P, R]:
        """`compute`, remembered until a node or an owner's selector changes. It must not read pods."""
        remembering = lru_cache(size)(compute)
        self._cache_clearers.append(remembering.cache_clear)
        return cast("Callable[P, R]", remembering)

    def clear_caches(self) -> None:
        for clear in self._cache_clearers:
            clear()

    def labels_of(self, row: int) -> Labels:
        return self._traits[row].labels

    def named(self, *names: str) -> Mask:
        mask = np.zeros(self.width, np.bool_)
        mask[[self.row_of[name] for name in names if name in self.row_of]] = True
        return mask

    def matching_term(self, term: NodeSelectorTerm) -> Mask:
        mask = self.labels.select(term.match_expressions)
        for field in term.match_fields:
            named = self.named(*field.values if field.key == "metadata.name" else ())
            mask &= named if field.operator == "In" else ~named
        return mask if term.match_expressions or term.match_fields else np.zeros_like(mask)

    def _matching(self, labels: Labels, selector: NodeSelector | None) -> Mask:
        """The nodes that have these labels and meet the selector."""
        mask = self.labels.select(equal_to(labels))
        if selector is not None:
            any_term = np.zeros_like(mask)
            for term in selector.node_selector_terms:
                any_term |= self.matching_term(term)
            mask &= any_term
        return mask

    def _find_served(self, resource: str) -> Mask:
        """The nodes on which a DeviceClass serves it, since they do not advertise it."""
        return np.array(
            [resource in dict(each.served) and not each.allocatable.get(resource) for each in self._traits]
        )

    def _repelling(self, tolerations: tuple[Toleration, ...]) -> Mask:
        """The nodes with a taint that keeps such a pod off."""

        def repels(taint: Taint) -> bool:
            return taint.effect in ("NoSchedule", "NoExecute") and not tolerated(taint, tolerations)

        return self.taints.where(lambda taints: any(map(repels, taints)))

    def _write(self, row: int, traits: _Traits, *, present: bool) -> None:
        before, self._traits[row] = self._traits[row], traits
        self.count += present - bool(self.present[row])
        self.present[row] = present
        self.unschedulable[row] = traits.unschedulable
        self.ready[row] = traits.ready
        self.memory_capacity[row] = min(in_units(traits.capacity).get("memory", 0), MAX_AMOUNT)
        self.labels[row] = traits.labels
        self.taints[row] = traits.taints
        for resource, amount in (dict.fromkeys(before.amounts(), 0) | traits.amounts()).items():
            capped = min(amount, MAX_AMOUNT - 1)
            self.free[resource][row] += capped - self.allocatable[resource][row]
            self.allocatable[resource][row] = capped
        for image in dict(before.images):
            del self.images[image][row]
            if not self.images[image]:
                del self.images[image]
        for image, size in traits.images:
            self.images.setdefault(image, {})[row] = size
        self._least_free.clear()
        self._touch(row)
        self.clear_caches()

    def _touch(self, row: int) -> None:
        cpu, memory = self.allocatable["cpu"].item(row), self.allocatable["memory"].item(row)
        non_zero_cpu, non_zero_memory = self._non_zero[row]
        self._usage[:, row] = (
            cpu or 1,
            memory or 1,
            cpu - self.free["cpu"].item(row),
            memory - self.free["memory"].item(row),
            cpu - non_zero_cpu,
            memory - non_zero_memory,
            2 if cpu and memory else 1,
        )
        self.clock += 1
        self.changed_at[row] = self.clock
        self._journal[self.clock % JOURNAL_SIZE] = row

    def _zeros(self) -> Amounts:
        return np.zeros(self.width, np.int64)

    def _widen(self) -> None:
        extra = 4 + self.width // 16  # small steps: every decision pays for the spare rows too

        def wider(column: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([column, np.zeros(extra, column.dtype)])

        self._spare_rows += reversed(range(self.width, self.width + extra))
        self.width += extra
        self.names += [""] * extra
        self._traits += [_NO_NODE] * extra
        self.present, self.unschedulable = wider(self.present), wider(self.unschedulable)
        self._non_zero += [(0, 0)] * extra
        self._usage = np.concatenate([self._usage, np.ones((7, extra))], axis=1)
        self.ready, self.memory_capacity = wider(self.ready), wider(self.memory_capacity)
        self.changed_at, self.times_chosen = wider(self.changed_at), wider(self.times_chosen)
        for columns in (self.allocatable, self.free):
            columns.update({resource: wider(column) for resource, column in columns.items()})
        self.labels = LabelTable([traits.labels for traits in self._traits])
        self.taints = Categorical([traits.taints for traits in self._traits], ())
        self.clear_caches()
        for callback in self.when_widened:
            callback()


@lru_cache(CACHE_SIZE)
def as_column(cpu_and_memory: tuple[int, ...]) -> NDArray[np.float64]:
    """To add to the parts of a `Usage`."""
    return np.array(cpu_and_memory, np.float64).reshape(2, 1)


@dataclass(slots=True)
class _Computed:
    values: NDArray[Any]
    clock: int


class RowCache(Generic[K]):
    """Caches a column in which each entry depends on its own row alone, and recomputes only changed rows.

    Values are truncated to whole numbers. Scores need only a byte each, which is quicker.
    """

    def __init__(
        self,
        nodes: Nodes,
        compute: Callable[[K, Rows], NDArray[Any]],
        dtype: type[np.signedinteger] = np.int32,
    ) -> None:
        self._nodes, self._compute, self._dtype = nodes, compute, dtype
        self._entry = lru_cache(CACHE_SIZE // 2)(self._compute_all)
        nodes.when_widened.append(self._entry.cache_clear)

    def __call__(self, key: K) -> NDArray[Any]:
        entry = self._entry(key)
        if entry.clock != self._nodes.clock:
            rows = self._nodes.changed_since(entry.clock)
            entry.values[rows] = self._compute(key, rows)
            entry.clock = self._nodes.clock
        return entry.values

    def _compute_all(self, key: K) -> _Computed:
        return _Computed(self._compute(key, slice(None)).astype(self._dtype), self._nodes.clock)
