"""Each node's pods as arrays, the most important first, so that victims are found on many nodes at once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.schedule.core.cluster import Cluster, PlacedPod
from berth.schedule.core.framework import Need
from berth.schedule.core.nodes import MAX_AMOUNT, Amounts

_NOBODY = 2**40
"""The priority of a cell that has no pod."""
_MAX_SIZES = 50_000
_MAX_PRIORITIES = 32

_Rows = NDArray[np.intp]


def importance(pod: tuple[str, PlacedPod]) -> tuple[int, bool, float, str]:
    """Sorts higher priorities first, then members of gangs, then those that have run longer."""
    key, placed_pod = pod
    return -placed_pod.footprint.priority, not placed_pod.footprint.label_class.gang, placed_pod.started, key


class VictimTable:
    """Only the rows that have changed are read again."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reset()

    def evictable(self, priority: int) -> defaultdict[str, Amounts]:
        """What the pods up to this priority take on each node."""
        nodes = self._cluster.nodes
        self._update()
        clock, taken = self._sums.pop(priority, (-1, defaultdict(lambda: np.zeros(nodes.width, np.int64))))
        rows = (nodes.changed_at > clock).nonzero()[0]
        lower = self._priority[rows] <= priority
        for resource, amounts in self._amounts.items():
            taken[resource][rows] = (amounts[self._size[rows]] * lower).sum(1)
        self._sums[priority] = nodes.clock, taken
        if len(self._sums) > _MAX_PRIORITIES:
            del self._sums[next(iter(self._sums))]
        return taken

    def plain(self) -> Mask:
        """The rows whose pods have no gang, no affinity terms and no disruption budget."""
        self._update()
        return self._plain

    def least_harmed(
        self, rows: _Rows, needs: Sequence[Need], free: Mapping[str, Amounts], priority: int
    ) -> int:
        """Of plain rows on which a pod lacks only room, and would fit without the lower pods."""
        priorities = self._priority.take(rows, 0)
        cells = np.flatnonzero((priorities < priority).any(0))
        # From here on a cell is the first axis, so that each step reads memory in order.
        priorities, sizes = priorities.T[cells], self._size.take(rows, 0).T[cells]
        lower, needed = priorities < priority, [each for each in needs if each.resource in self._amounts]
        shares = np.stack([self._amounts[each.resource].take(sizes) * lower for each in needed], axis=1)
        slack = np.array([free[name].take(rows) - amount for name, amount, _ in needed]) + shares.sum(0)
        victims = np.zeros_like(lower)
        for cell, share in enumerate(shares):
            victims[cell] = must_go = (share > slack).any(0)
            slack -= share * ~must_go
        first, count = victims.argmax(0), victims.sum(0)
        top, total = priorities[first, np.arange(len(rows))], ((priorities + 2**31) * victims).sum(0)
        best: int = rows.item(np.lexsort((-self._started[rows, cells[first]], count, total, top))[0])
        return best

    def _reset(self) -> None:
        width = self._cluster.nodes.width
        self._clock, self._budgets = -1, self._cluster.budgets.version
        self._priority = np.full((width, 0), _NOBODY)
        self._started = np.zeros((width, 0))
        self._size = np.zeros((width, 0), np.int32)
        self._plain: Mask = np.ones(width, np.bool_)
        self._sizes: dict[tuple[tuple[str, int], ...], int] = {}
        self._amounts: dict[str, Amounts] = {}
        """Of each resource, by the number of a size."""
        self._sums: dict[int, tuple[int, defaultdict[str, Amounts]]] = {}

    def _update(self) -> None:
        cluster, nodes = self._cluster, self._cluster.nodes
        is_bloated = len(self._sizes) > _MAX_SIZES + 2 * len(cluster.placed_pods)
        if is_bloated or len(self._plain) != nodes.width or self._budgets != cluster.budgets.version:
            self._reset()
        known = len(self._sizes)
        for row in (nodes.changed_at > self._clock).nonzero()[0].tolist():
            self._read(row)
        self._clock = nodes.clock
        if (
            new := [dict(each, pods=1) for each in list(self._sizes)[known:]]
            if len(self._sizes) > known
            else []
        ):
            for resource in set[str]().union(self._amounts, *new):
                amounts = [min(each.get(resource, 0), MAX_AMOUNT) for each in new]
                self._amounts[resource] = np.append(
                    self._amounts.get(resource, np.zeros(known, np.int64)), amounts
                )

    def _read(self, row: int) -> None:
        budgets, sizes = self._cluster.budgets, self._sizes
        pods = [each for _, each in sorted(self._cluster.pods_on(row).items(), key=importance)]
        if (lacking := len(pods) - self._priority.shape[1]) > 0:
            more = (0, 0), (0, lacking + 3)
            self._priority = np.pad(self._priority, more, constant_values=_NOBODY)
            self._started, self._size = np.pad(self._started, more), np.pad(self._size, more)
        count, footprints = len(pods), [each.footprint for each in pods]
        self._priority[row, count:] = _NOBODY
        self._priority[row, :count] = [each.priority for each in footprints]
        self._started[row, :count] = [each.started for each in pods]
        self._size[row, :count] = [sizes.setdefault(each.requests.amounts, len(sizes)) for each in footprints]
        self._plain[row] = not any(
            each.terms or each.label_class.gang or (budgets and budgets.cover(each.label_class))
            for each in footprints
        )
