"""The pending Workloads: which to examine next, and which an event may have helped.

They are rows of NumPy columns. One that cannot start is parked, and is examined again only once something
that it lacked has changed, and its requests are within the quota and the nodes that are free by then.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from berth.api.gpu import GPU_SHARE
from berth.api.meta import NO_LABELS, Labels
from berth.api.selectors import NodeSelector
from berth.columns import Mask
from berth.dispatch.jobs.workload_info import PodSetInfo
from berth.schedule.core.nodes import Nodes

T = TypeVar("T", bound=Hashable)

_MAX_RESOURCES, _MAX_SELECTORS = 8, 64
"""Further ones are not indexed, which only lets more rows be examined."""
_MANY_ROWS = 8192
_SLACK = 1 + 1e-6
"""For the rounding of 32-bit floats. Compare those with a Python float, or NumPy widens the whole column."""


class Line(NamedTuple):
    """Where a Workload waits."""

    queue: str = ""
    has_quota: bool = False


class Entry(NamedTuple):
    """What orders a Workload, and what it will take."""

    priority: int
    time: float
    arrival: int
    shape: int
    """Those of one shape get the same verdict, but for their priority and duration."""
    seconds: float
    devices: float
    local_queue: str
    usage: float


class Limits(NamedTuple):
    """What the Workloads of one line can have at most."""

    quota: Mapping[str, int]
    """By resource, in thousandths. A resource that is missing has no limit."""
    unheld_quota: Mapping[str, int]
    """The same, beside all holds."""
    clusters: Collection[str]
    owed: Mapping[str, int] | None = None
    """So much it may get by preemption, or in spite of a hold."""
    preempts_above: float = math.inf
    """A priority."""


class Held(NamedTuple):
    """By all holds together. None binds a Workload of a higher priority, or one that ends in time."""

    nodes: Mapping[str, Collection[str]]
    """By cluster."""
    seconds: float
    priority: int


class Parking(NamedTuple):
    """What a Workload waits for. By default that is a change to the queues alone."""

    pods: PodSetInfo | None = None
    """Those that it needs at the least."""
    lacks_quota: bool = False
    needs_nodes: bool = True
    """False if it would take quota first."""
    refused_by: Mapping[str, bool] = {}
    """The clusters on which it does not fit, and for each whether a pod's leaving can change that."""
    is_indexed: bool = True
    """False if its requests do not tell which changes of pods or quota can help it."""
    may_hold: bool = False


class PendingWorkloads(Generic[T]):
    """`nodes_of` gives None for a cluster that can add nodes."""

    _COLUMNS = (
        *("_used", "_forced", "_waits", "_found", "_quota_refused", "_needs_nodes", "_unindexed"),
        *("_may_hold", "_is_holding", "_may_preempt"),
        *("_order", "_arrival", "_line", "_local", "_selector", "_shape", "_pods", "_seconds", "_devices"),
    )

    def __init__(
        self,
        limits: Callable[[list[Line | None]], list[Limits | None]],
        nodes_of: Callable[[str], Nodes | None],
        held: Callable[[], Held | None],
    ) -> None:
        self.row_of: dict[T, int] = {}
        self._limits, self._nodes_of, self._held = limits, nodes_of, held
        self._items: list[Any] = []
        self._spare: list[int] = []
        self._used = self._forced = self._waits = self._found = np.zeros(0, np.bool_)
        """In use; to be examined whatever is free; parked for quota or nodes; and may start now."""
        self._quota_refused = self._needs_nodes = self._unindexed = self._used
        self._may_hold = self._is_holding = self._may_preempt = self._used
        self._order = self._arrival = self._line = self._selector = self._shape = np.zeros(0, np.int64)
        self._local, self._locals, self._usage = self._line, {"": 0}, np.zeros(1)
        """Each row's LocalQueue, and what each of those has used under admission fair sharing."""
        self._shapes = Counter[int]()
        self._pods = self._seconds = self._devices = np.zeros(0, np.float32)
        self._requests: dict[str, NDArray[np.float32]] = {}
        self._totals: dict[str, NDArray[np.float32]] = {}
        self._largest: dict[str, float] = {}
        """No request or total of a resource is above this, so a limit beyond it needs no comparison."""
        self._untried: dict[str, Mask] = {}
        self._helped_by_pods: dict[str, Mask] = {}
        """Both by cluster."""
        self._changed_clusters: dict[str, None] = {}
        """Those for which a row may be untried."""
        self._lines: dict[Line, int] = {}
        self._line_sizes = Counter[int]()
        self._selectors: dict[tuple[Labels, NodeSelector | None], int] = {(NO_LABELS, None): 0}
        self._deferred: list[tuple[tuple[float, ...], int, int, int]] = []
        self._deferred_lines: dict[int, int] = {}
        """The row for which the rest of a line waits."""
        self._is_outdated = self._is_idle = self._is_exact = self._is_sweeping = self._is_fair = False
        self._sweep_due: dict[str, None] = {}
        self._cursor = self.version = 0
        """The version rises whenever the order may change."""

    def __len__(self) -> int:
        return len(self.row_of)

    @property
    def lines(self) -> list[Line]:
        return [line for line, index in self._lines.items() if self._line_sizes[index]]

    def add(self, item: T, line: Line, entry: Entry) -> None:
        """It is examined in its turn: by priority, then time, then arrival."""
        self.remove(item)
        if not self._spare:
            self._widen()
        row = self.row_of[item] = self._spare.pop()
        self._items[row], self._is_idle = item, False
        self._used[row] = self._forced[row] = True
        self._order[row] = (-entry.priority << 32) + min(max(int(entry.time), 0), 2**32 - 1)
        self._line[row] = index = self._lines.setdefault(line, len(self._lines))
        self._line_sizes[index] += 1
        self._arrival[row], self._seconds[row], self._devices[row] = (
            entry.arrival,
            entry.seconds,
            entry.devices,
        )
        self._shape[row] = entry.shape
        self._shapes[entry.shape] += 1
        self._local[row] = index = self._locals.setdefault(entry.local_queue, len(self._locals))
        if index == len(self._usage):
            self._usage, self._is_fair = np.append(self._usage, entry.usage), self._is_fair or entry.usage > 0
        self.version += 1

    def set_usage(self, usage_of: Callable[[str], float]) -> None:
        """Within a line, the least used LocalQueue goes first, whatever the priorities."""
        self._usage = np.array([usage_of(key) for key in self._locals])
        self._is_fair, self.version = bool(self._usage.any()), self.version + 1

    def remove(self, item: T) -> None:
        if (row := self.row_of.pop(item, None)) is not None:
            self._used[row] = self._forced[row] = self._waits[row] = self._found[row] = False
            self._items[row], self._is_holding[row] = None, False
            self._shapes[shape := self._shape.item(row)] -= 1
            if not self._shapes[shape]:
                del self._shapes[shape]
            self._spare.append(row)
            self.version += 1
            self._line_sizes[line := self._line.item(row)] -= 1
            self._undefer(row, line)

    def pop(self) -> tuple[T, tuple[float, ...]] | None:
        """The next to examine, and the rank that it has waited for. Then remove, park or defer it."""
        if self._is_idle:
            return None
        if self._is_outdated:
            self._find()
        ready = self._forced | self._found
        for line in self._deferred_lines:
            ready &= self._line != line
        if (row := self._first(ready)) is not None:
            return self._items[row], (0,)
        while self._deferred:
            rank, _, arrival, row = heapq.heappop(self._deferred)
            if self._used[row] and self._arrival[row] == arrival:
                self._undefer(row, self._line.item(row))
                return self._items[row], rank
        self._is_sweeping = False
        if self._sweep_due:
            self._sweep()
            return self.pop()
        self._is_idle = True
        return None

    def defer(self, item: T, rank: tuple[float, ...], *, with_its_line: bool) -> None:
        """Until none of a lower rank is left."""
        row = self.row_of[item]
        self._forced[row] = self._waits[row] = self._found[row] = False
        heapq.heappush(self._deferred, (rank, self._order.item(row), self._arrival.item(row), row))
        if with_its_line:
            self._deferred_lines[self._line.item(row)] = row

    def park(self, item: T, parking: Parking) -> None:
        row, pods = self.row_of[item], parking.pods
        was_found = self._found[row]
        if was_found and not self._is_exact:  # The quick bound let it through, and may let many more.
            self._is_outdated = self._is_exact = True
        self._forced[row] = self._found[row] = False
        self._waits[row] = pods is not None
        if pods is None:
            return
        self._may_hold[row], self._may_preempt[row] = (
            parking.may_hold and (was_found <= self._may_hold[row]),
            False,
        )
        self._quota_refused[row], self._needs_nodes[row] = parking.lacks_quota, parking.needs_nodes
        self._unindexed[row], self._pods[row] = not parking.is_indexed, pods.count
        requests = pods.requests()
        for resource in requests.keys() - self._requests.keys() - {GPU_SHARE}:
            if len(self._requests) < _MAX_RESOURCES:
                self._requests[resource], self._totals[resource] = np.zeros((2, len(self._used)), np.float32)
        for resource, column in self._requests.items():
            column[row] = amount = requests.get(resource, 0)
            self._totals[resource][row] = amount * pods.count
            self._largest[resource] = max(self._largest.get(resource, 0), amount * max(pods.count, 1))
        selector = pods.spec.node_selector, pods.spec.affinity.node_affinity.required
        if len(self._selectors) < _MAX_SELECTORS:
            self._selectors.setdefault(selector, len(self._selectors))
        self._selector[row] = self._selectors.get(selector, 0)
        for cluster, untried in self._untried.items():
            untried[row] = is_untried = cluster not in parking.refused_by
            self._helped_by_pods[cluster][row] = parking.refused_by.get(cluster, True)
            if is_untried:
                self._changed_clusters[cluster] = None
        if was_found and self._shapes[self._shape.item(row)] > 1:
            self._refuse_alike(row)

    def _refuse_alike(self, row: int) -> None:
        alike = self._waits & (self._shape == self._shape[row]) & (self._order >= self._order[row])
        alike &= (self._seconds >= self._seconds[row]) > self._is_holding
        self._found &= ~alike
        self._may_preempt &= ~alike
        if self._quota_refused[row]:
            self._quota_refused |= alike
        for untried in self._untried.values():
            if not untried[row]:
                untried &= ~alike

    def order_of(self, item: T) -> tuple[int, int]:
        row = self.row_of[item]
        return self._order.item(row), self._arrival.item(row)

    def in_order(self, queues: Collection[str] | None) -> tuple[NDArray[np.intp], Any, Any, Any]:
        """Of those in these queues, or in any: each row's place, and their rows, devices and seconds."""
        is_wanted = [queues is None or line.queue in queues for line in self._lines]
        rows = self._in_lines(self._used, is_wanted).nonzero()[0]
        keys = [self._arrival[rows], self._order[rows]]
        rows = rows[np.lexsort([*keys, self._usage.take(self._local[rows])] if self._is_fair else keys)]
        places = np.zeros(len(self._used), np.intp)
        places[rows] = np.arange(len(rows))
        return places, rows, self._devices[rows].astype(float), self._seconds[rows].astype(float)

    def first_to_hold(self, overtaker: T, latest: Callable[[Line], tuple[int, int] | None]) -> T | None:
        """Of the parked ones without a hold, and before the order that `latest` gives for their line."""
        if not _any(rows := (self._waits & self._may_hold) > self._is_holding):
            return None
        orders = [latest(line) if self._line_sizes[index] else None for line, index in self._lines.items()]
        is_earlier = self._order <= self._by_line(
            [each[0] if each else -(2**63) for each in orders], np.int64
        )
        own = self.row_of[overtaker]
        if self._is_fair:
            usage, in_its_line = self._usage.take(self._local), self._line == self._line[own]
            rows &= ~in_its_line | (usage <= usage[own])
            is_free = orders[self._line.item(own)] == self.order_of(overtaker)  # No other hold comes first.
            if is_free and (row := self._first(rows & in_its_line & (usage < usage[own]))) is not None:
                return cast(T, self._items[row])
        if (row := self._first(rows & is_earlier)) is None:
            return None
        item: T = self._items[row]
        return item if self.order_of(item) < (orders[self._line.item(row)] or ()) else None

    def never_hold(self, item: T) -> None:
        """Nor for its like, until a cluster changes."""
        self._may_hold &= self._shape != self._shape[self.row_of[item]]

    def set_holding(self, item: T, is_holding: bool) -> None:
        if item in self.row_of:
            self._is_holding[self.row_of[item]] = is_holding
        self.limits_changed()

    def first_in(self, line: Line) -> T | None:
        row = self._first(self._used & (self._line == self._lines.get(line, -1)))
        return None if row is None else self._items[row]

    # Events

    def examine_again(self, item: T) -> None:
        self._forced[self.row_of[item]], self._is_idle = True, False

    def examine_all(self, line: Line | None = None) -> None:
        self._forced |= self._used & (line is None or self._line == self._lines.get(line, -1))
        self._is_idle = False

    def examine_some(self, count: int) -> None:
        """The next so many, in rotation."""
        rows = self._used.nonzero()[0]
        if len(rows):
            chosen = rows.take(
                np.arange(min(count, len(rows))) + rows.searchsorted(self._cursor), mode="wrap"
            )
            self._forced[chosen], self._cursor, self._is_idle = True, chosen.item(-1) + 1, False

    def limits_changed(self) -> None:
        """Less is free than before, or a line has other clusters."""
        if self.row_of:
            self._is_outdated, self._is_idle, self._is_exact = True, False, False

    def quota_released(self) -> None:
        if not self.row_of:
            return
        self._quota_refused[:] = False
        self._wake_unindexed(self._untried)
        self.limits_changed()

    def holders_changed(self) -> None:
        """Of quota, so that there may be new victims."""
        if self.row_of:
            self._may_preempt[:] = True
            self.limits_changed()

    def hold_dropped(self, cluster: str) -> None:
        if cluster in self._untried:
            self._untried[cluster][:] = True
            self._changed_clusters[cluster] = None

    def cluster_changed(self, cluster: str) -> None:
        """In anything but its pods."""
        self._may_hold |= self._needs_nodes
        self._untried[cluster], self._helped_by_pods[cluster] = np.ones((2, len(self._used)), np.bool_)
        self._changed_clusters[cluster] = None
        self.limits_changed()

    def cluster_removed(self, cluster: str) -> None:
        for each in self._untried, self._helped_by_pods, self._changed_clusters, self._sweep_due:
            each.pop(cluster, None)
        self.limits_changed()

    def pods_changed(self, cluster: str, nodes: Nodes, freed: Iterable[str]) -> None:
        """`freed` has the nodes that pods have left."""
        if not self.row_of:
            return
        for row in (nodes.row_of.get(name) for name in freed):
            if row is None or nodes.unschedulable[row]:
                continue
            helped = self._helped_by_pods[cluster] & self._waits
            for resource, column in self._requests.items():
                if (free := float(_free(nodes, resource, row))) < self._largest[resource]:
                    helped &= column <= free
            if len(self._selectors) > 1:
                helped &= np.array([nodes.matching(*each)[row] for each in self._selectors]).take(
                    self._selector
                )
            self._untried[cluster] |= helped
            self._changed_clusters[cluster] = None
            self.limits_changed()
        self._wake_unindexed([cluster])

    def _wake_unindexed(self, clusters: Iterable[str]) -> None:
        if _any(self._unindexed & self._waits):
            self._sweep_due.update(dict.fromkeys(clusters))
            if not self._is_sweeping:  # Or those at the front would be woken for ever, and the rest starve.
                self._sweep()

    def _sweep(self) -> None:
        for cluster in self._sweep_due:
            self._untried[cluster] |= self._unindexed & self._helped_by_pods[cluster]
        self._changed_clusters |= self._sweep_due
        self._sweep_due, self._is_sweeping = {}, True
        self.limits_changed()

    # Finding those that may start

    def _find(self) -> None:
        self._is_outdated = False
        self._found = np.zeros(len(self._used), np.bool_)
        possible, preemptors = self._waits > self._quota_refused, self._waits & self._may_preempt
        if not (_any(possible) or _any(preemptors)):
            return
        limits = self._limits(
            [line if self._line_sizes[index] else None for line, index in self._lines.items()]
        )
        is_owed = self._found
        if any(each and each.owed is not None for each in limits):
            is_owed = self._within([each and each.owed for each in limits])
        if _any(preemptors):
            above = [_order_above(each.preempts_above if each else math.inf) for each in limits]
            self._found = preemptors & (is_owed | (self._order < self._by_line(above, np.int64)))
        possible &= self._within([each and each.quota for each in limits])
        if not _any(possible):
            return
        held, is_bound = self._held(), possible
        if held:
            is_bound = (
                possible & (self._seconds > held.seconds) & (self._order >= _order_above(held.priority))
            )
            is_bound = is_bound > (self._is_holding | is_owed)
            possible &= self._within([each and each.unheld_quota for each in limits]) >= is_bound
        self._found |= possible > self._needs_nodes
        for cluster in list(self._changed_clusters):
            untried = self._untried[cluster]
            if not _any(untried & self._waits):
                del self._changed_clusters[cluster]
                continue
            rows = self._in_lines(
                possible & untried, [bool(each and cluster in each.clusters) for each in limits]
            )
            if _any(rows) and (nodes := self._nodes_of(cluster)):
                usable = nodes.present > nodes.unschedulable
                self._keep_fitting(nodes, usable, rows, untried)
                rows &= untried
                if held and held.nodes.get(cluster) and _any(bound := rows & is_bound):
                    self._keep_fitting(nodes, usable > nodes.named(*held.nodes[cluster]), bound, bound)
                    rows &= bound >= is_bound
            self._found |= rows

    def _within(self, quotas: list[Mapping[str, int] | None]) -> Mask:
        """The rows whose totals are within that of their line."""
        within = np.ones(len(self._used), np.bool_)
        for resource, totals in self._totals.items():
            most = [-1 if each is None else each.get(resource, np.inf) * _SLACK for each in quotas]
            if min(most) < self._largest[resource]:
                within &= totals <= self._by_line(most, np.float32)
        return within

    def _keep_fitting(self, nodes: Nodes, usable: Mask, among: Mask, kept: Mask) -> None:
        """The quick bound: no request above the most that a node has, and no total above the sum."""
        for resource, column in self._requests.items():
            free = np.maximum(_free(nodes, resource, usable), 0)
            if (most := float(free.max(initial=0))) < self._largest[resource]:
                kept &= (column <= most) & (self._totals[resource] <= float(free.sum()))
        if self._is_exact and self._requests and len(rows := (among & kept).nonzero()[0]):
            kept[rows] = self._count_pods(nodes, usable, rows) >= self._pods[rows]

    def _count_pods(self, nodes: Nodes, usable: Mask, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """The exact bound: how many of a row's pods the free resources hold, node by node."""
        requests = np.array([column[rows] for column in self._requests.values()])
        free = np.array([np.maximum(_free(nodes, resource, usable), 0) for resource in self._requests])
        free = free[:, (free >= requests.min(axis=1, keepdims=True)).all(axis=0)]
        pods = np.zeros(len(rows))
        with np.errstate(divide="ignore", invalid="ignore"):
            for amounts, count in Counter(map(tuple, free.T.tolist())).items():
                pods += count * np.floor(
                    np.fmin.reduce(np.array(amounts)[:, None] / requests, initial=np.inf)
                )
        return pods

    def _by_line(self, values: list[Any], dtype: Any) -> Any:
        return values[0] if len(set(values)) == 1 else np.array(values, dtype).take(self._line)

    def _in_lines(self, among: Mask, wanted: list[bool]) -> Mask:
        return among if all(wanted) else among & np.array(wanted).take(self._line)

    def _first(self, among: Mask) -> int | None:
        if not self._is_fair and np.count_nonzero(among) > _MANY_ROWS:
            row = among.argmax()  # Rows are mostly in order of arrival, so few can come before this one.
            among = among & ((self._order < self._order[row]) | (self._arrival <= self._arrival[row]))
        rows = among.nonzero()[0]
        if len(rows) > 1 and self._is_fair:
            usage, lines, least = (
                self._usage.take(self._local[rows]),
                self._line[rows],
                np.full(len(self._lines), np.inf),
            )
            np.minimum.at(least, lines, usage)
            rows = rows[usage <= least[lines]]
        if len(rows) > 1:
            order = self._order[rows]
            rows = rows[order == order[order.argmin()]]
            return int(rows[self._arrival[rows].argmin()])
        return rows.item() if len(rows) else None

    def _undefer(self, row: int, line: int) -> None:
        if self._deferred_lines.get(line) == row:
            del self._deferred_lines[line]
            self._is_idle = False

    def _widen(self) -> None:
        width = len(self._used)
        more = max(width, 16)
        for name in self._COLUMNS:
            setattr(self, name, np.pad(getattr(self, name), (0, more)))
        for columns in self._requests, self._totals, self._untried, self._helped_by_pods:
            columns.update({key: np.pad(column, (0, more)) for key, column in columns.items()})
        self._items += [None] * more
        self._spare = list(range(width + more - 1, width - 1, -1))


def _free(nodes: Nodes, resource: str, rows: Any) -> Any:
    """In thousandths, like requests."""
    free = nodes.free[resource] if resource in nodes.free else np.zeros(nodes.width)
    return free[rows] * (_SLACK if resource == "cpu" else 1000 * _SLACK)


def _order_above(priority: float) -> int:
    """The rows of any higher priority have a lower order than this."""
    return -(2**63) if priority >= 2**31 else min(-int(priority) << 32, 2**63 - 1)


def _any(mask: Mask) -> bool:
    """Several times quicker than `any`."""
    return bool(len(mask) and mask[mask.argmax()])
