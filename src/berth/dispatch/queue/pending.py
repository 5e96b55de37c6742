"""The pending Workloads: which to examine next, and which an event may have helped.

They are rows of NumPy columns. One that cannot start is parked, and is examined again only once something
that it lacked has changed, and its requests are within the quota and the nodes that are free by then.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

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
_SLACK = 1 + 1e-6
"""For the rounding of 32-bit floats."""


class Line(NamedTuple):
    """Where a Workload waits."""

    queue: str = ""
    has_quota: bool = False


class Limits(NamedTuple):
    """What the Workloads of one line can have at most."""

    quota: Mapping[str, int]
    """By resource, in thousandths. A resource that is missing has no limit."""
    clusters: Collection[str]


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


class PendingWorkloads(Generic[T]):
    """`nodes_of` gives None for a cluster that can add nodes."""

    _FLAGS = ("_used", "_forced", "_waits", "_found", "_quota_refused", "_needs_nodes", "_unindexed")

    def __init__(self, limits: Callable[[Line], Limits], nodes_of: Callable[[str], Nodes | None]) -> None:
        self.row_of: dict[T, int] = {}
        self._limits, self._nodes_of = limits, nodes_of
        self._items: list[Any] = []
        self._spare: list[int] = []
        self._used = self._forced = self._waits = self._found = np.zeros(0, np.bool_)
        """In use; to be examined whatever is free; parked for quota or nodes; and may start now."""
        self._quota_refused = self._needs_nodes = self._unindexed = self._used
        self._order = self._arrival = self._line = self._selector = np.zeros(0, np.int64)
        self._pods = np.zeros(0, np.float32)
        self._requests: dict[str, NDArray[np.float32]] = {}
        self._totals: dict[str, NDArray[np.float32]] = {}
        self._untried: dict[str, Mask] = {}
        self._helped_by_pods: dict[str, Mask] = {}
        """Both by cluster."""
        self._changed_clusters: dict[str, None] = {}
        """Those for which a row may be untried."""
        self._lines: dict[Line, int] = {}
        self._line_sizes = Counter[int]()
        self._selectors: dict[tuple[Labels, NodeSelector | None], int] = {(NO_LABELS, None): 0}
        self._deferred: list[tuple[int, int, int, int]] = []
        self._deferred_lines: dict[int, int] = {}
        """The row for which the rest of a line waits."""
        self._is_outdated = self._is_idle = self._is_exact = self._is_sweeping = False
        self._sweep_due: dict[str, None] = {}
        self._cursor = 0

    def __len__(self) -> int:
        return len(self.row_of)

    def add(self, item: T, line: Line, priority: int, created: float, arrival: int) -> None:
        """It is examined in its turn: by priority, then age, then arrival."""
        self.remove(item)
        if not self._spare:
            self._widen()
        row = self.row_of[item] = self._spare.pop()
        self._items[row], self._is_idle = item, False
        self._used[row] = self._forced[row] = True
        self._order[row], self._arrival[row] = (-priority << 32) + min(int(created), 2**32 - 1), arrival
        self._line[row] = index = self._lines.setdefault(line, len(self._lines))
        self._line_sizes[index] += 1

    def remove(self, item: T) -> None:
        if (row := self.row_of.pop(item, None)) is not None:
            self._used[row] = self._forced[row] = self._waits[row] = self._found[row] = False
            self._items[row] = None
            self._spare.append(row)
            self._line_sizes[line := self._line.item(row)] -= 1
            self._undefer(row, line)

    def pop(self) -> tuple[T, int] | None:
        """The next to examine, and the precedence that it has waited for. Then remove, park or defer it."""
        if self._is_idle:
            return None
        if self._is_outdated:
            self._find()
        ready = self._forced | self._found
        for line in self._deferred_lines:
            ready &= self._line != line
        if (row := self._first(ready)) is not None:
            return self._items[row], 0
        while self._deferred:
            precedence, _, arrival, row = heapq.heappop(self._deferred)
            if self._used[row] and self._arrival[row] == arrival:
                self._undefer(row, self._line.item(row))
                return self._items[row], precedence
        self._is_sweeping = False
        if self._sweep_due:
            self._sweep()
            return self.pop()
        self._is_idle = True
        return None

    def defer(self, item: T, precedence: int, *, with_its_line: bool) -> None:
        """Until none of a lower precedence is left."""
        row = self.row_of[item]
        self._forced[row] = self._waits[row] = self._found[row] = False
        heapq.heappush(self._deferred, (precedence, self._order.item(row), self._arrival.item(row), row))
        if with_its_line:
            self._deferred_lines[self._line.item(row)] = row

    def park(self, item: T, parking: Parking) -> None:
        row, pods = self.row_of[item], parking.pods
        if self._found[row] and not self._is_exact:  # The quick bound let it through, and may let many more.
            self._is_outdated = self._is_exact = True
        self._forced[row] = self._found[row] = False
        self._waits[row] = pods is not None
        if pods is None:
            return
        self._quota_refused[row], self._needs_nodes[row] = parking.lacks_quota, parking.needs_nodes
        self._unindexed[row], self._pods[row] = not parking.is_indexed, pods.count
        requests = pods.requests()
        for resource in requests.keys() - self._requests.keys() - {GPU_SHARE}:
            if len(self._requests) < _MAX_RESOURCES:
                self._requests[resource], self._totals[resource] = np.zeros((2, len(self._used)), np.float32)
        for resource, column in self._requests.items():
            column[row] = amount = requests.get(resource, 0)
            self._totals[resource][row] = amount * pods.count
        selector = pods.spec.node_selector, pods.spec.affinity.node_affinity.required
        if len(self._selectors) < _MAX_SELECTORS:
            self._selectors.setdefault(selector, len(self._selectors))
        self._selector[row] = self._selectors.get(selector, 0)
        for cluster, untried in self._untried.items():
            untried[row] = is_untried = cluster not in parking.refused_by
            self._helped_by_pods[cluster][row] = parking.refused_by.get(cluster, True)
            if is_untried:
                self._changed_clusters[cluster] = None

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

    def cluster_changed(self, cluster: str) -> None:
        """In anything but its pods."""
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
                helped &= column <= _free(nodes, resource, row)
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
        self._found = possible = self._waits > self._quota_refused
        if not _any(possible):
            return
        limits = [
            self._limits(line) if self._line_sizes[index] else None for line, index in self._lines.items()
        ]
        for resource, totals in self._totals.items():
            most = [each.quota.get(resource, np.inf) * _SLACK if each else -1 for each in limits]
            possible &= totals <= self._by_line(most, np.float32)
        if not _any(possible):
            return
        self._found = possible > self._needs_nodes
        for cluster in list(self._changed_clusters):
            untried = self._untried[cluster]
            if not _any(untried & self._waits):
                del self._changed_clusters[cluster]
                continue
            rows = (
                possible
                & untried
                & self._by_line([bool(each and cluster in each.clusters) for each in limits])
            )
            if _any(rows) and (nodes := self._nodes_of(cluster)):
                untried &= self._within_free(nodes)
                if self._is_exact:
                    self._count_pods(nodes, (rows & untried).nonzero()[0], untried)
            self._found |= rows & untried

    def _within_free(self, nodes: Nodes) -> Mask:
        """The quick bound: no request above the most that a node has, and no total above the sum."""
        usable, within = nodes.present > nodes.unschedulable, np.ones(len(self._used), np.bool_)
        for resource, column in self._requests.items():
            free = np.maximum(_free(nodes, resource, usable), 0)
            within &= column <= free.max(initial=0)
            within &= self._totals[resource] <= free.sum()
        return within

    def _count_pods(self, nodes: Nodes, rows: NDArray[np.intp], untried: Mask) -> None:
        """The exact bound: how many of a row's pods the free resources hold, node by node."""
        if not (len(rows) and self._requests):
            return
        usable = nodes.present > nodes.unschedulable
        requests = np.array([column[rows] for column in self._requests.values()])
        free = np.array([np.maximum(_free(nodes, resource, usable), 0) for resource in self._requests])
        free = free[:, (free >= requests.min(axis=1, keepdims=True)).all(axis=0)]
        pods = np.zeros(len(rows))
        with np.errstate(divide="ignore", invalid="ignore"):
            for amounts, count in Counter(map(tuple, free.T.tolist())).items():
                pods += count * np.floor(
                    np.fmin.reduce(np.array(amounts)[:, None] / requests, initial=np.inf)
                )
        untried[rows] = pods >= self._pods[rows]

    def _by_line(self, values: list[Any], dtype: Any = np.bool_) -> Any:
        return values[0] if len(values) == 1 else np.array(values, dtype).take(self._line)

    def _first(self, among: Mask) -> int | None:
        rows = among.nonzero()[0]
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
        for name in (*self._FLAGS, "_order", "_arrival", "_line", "_selector", "_pods"):
            setattr(self, name, np.pad(getattr(self, name), (0, more)))
        for columns in self._requests, self._totals, self._untried, self._helped_by_pods:
            columns.update({key: np.pad(column, (0, more)) for key, column in columns.items()})
        self._items += [None] * more
        self._spare = list(range(width + more - 1, width - 1, -1))


def _free(nodes: Nodes, resource: str, rows: Any) -> Any:
    """In thousandths, like requests."""
    free = nodes.free[resource] if resource in nodes.free else np.zeros(nodes.width)
    return free[rows] * (_SLACK if resource == "cpu" else 1000 * _SLACK)


def _any(mask: Mask) -> bool:
    """Several times quicker than `any`."""
    return bool(len(mask) and mask[mask.argmax()])
