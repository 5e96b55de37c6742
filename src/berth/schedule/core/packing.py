"""The best packing of a few shapes onto nodes, by dynamic programming.

The nodes are taken one by one. For each number of pods of the other shapes, a table has the most pods of the
commonest shape that the nodes so far can hold beside them.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.schedule.core.nodes import Amounts
from berth.schedule.core.shapes import Limits

MAX_SHAPES = 16
MAX_WORK = 200_000_000
"""In cells of the table."""
_WORK_OF_A_CALL = 2_000
_WORK_OF_A_DECISION = 100_000
_IMPOSSIBLE = -(2**30)

_Counts: TypeAlias = tuple[int, ...]
"""Of each shape."""


class TooLargeError(Exception): ...


class Packing:
    """`apart` has the pairs of shapes that cannot share a node."""

    def __init__(self, sizes: Sequence[int], limits: Sequence[Limits], apart: set[tuple[int, int]]) -> None:
        self._order = sorted(range(len(sizes)), key=sizes.__getitem__)
        self._sizes = [sizes[each] for each in self._order]
        self._limits = [limits[each] for each in self._order]
        self._apart = {(self._order.index(one), self._order.index(other)) for one, other in apart}
        self._work = 0

    @property
    def steps(self) -> int:
        """The work so far, in decisions of about the same cost."""
        return self._work // _WORK_OF_A_DECISION

    def solve(self, needed: int) -> list[list[int]] | None:
        """For each shape, a row for each pod that is placed. None if fewer than `needed` can be.

        Raises TooLargeError.
        """
        *others, last = self._sizes
        cells = math.prod(each + 1 for each in others)
        self._spend(100 * cells)
        table = np.full([1, *(each + 1 for each in others)], _IMPOSSIBLE, np.int32)
        table.flat[0] = 0
        history = []
        for row, patterns in self._nodes():
            self._spend(len(patterns) * (cells + _WORK_OF_A_CALL) + 4 * cells)
            history.append((row, patterns, table))
            table = _with_node(table, patterns)
            if table.flat[-1] >= last:
                break
        placed = np.minimum(table, last) + np.indices(table.shape).sum(0)
        if placed.max() < needed:
            return None
        state = [int(each) for each in np.unravel_index(placed.argmax(), table.shape)[1:]]
        value, rows = table.item(0, *state), [list[int]() for _ in self._sizes]
        for row, patterns, before in reversed(history):
            pattern, state, value = next(_ways_back(before, patterns, state, value))
            for shape, count in enumerate(pattern):
                rows[shape] += [row] * count
        return [rows[at][::-1][: self._sizes[at]] for at in map(self._order.index, range(len(rows)))]

    def _spend(self, work: int) -> None:
        if self._work + work > MAX_WORK:
            raise TooLargeError
        self._work += work

    def _nodes(self) -> Iterator[tuple[int, list[_Counts]]]:
        """With as many nodes as the gang has pods, a shape always finds one unused. So it needs no more."""
        rooms = [np.minimum(each.room(), size) for each, size in zip(self._limits, self._sizes, strict=True)]
        rows: dict[int, None] = {}
        for room in sorted(rooms, key=np.count_nonzero):
            roomiest = np.argsort(-room, kind="stable")[: min(sum(self._sizes), np.count_nonzero(room))]
            rows |= dict.fromkeys(roomiest.tolist())
        columns: dict[str, Amounts] = {
            name: free for each in self._limits for name, free in each.free.items()
        }
        needs = [[each.needs.get(name, 0) for name in columns] for each in self._limits]
        known: dict[tuple[_Counts, _Counts], list[_Counts]] = {}
        for row in rows:
            node = (
                tuple([each.item(row) for each in rooms]),
                tuple([each.item(row) for each in columns.values()]),
            )
            if node not in known:
                known[node] = list(islice(self._patterns(needs, *node, ()), MAX_WORK // _WORK_OF_A_CALL // 5))
                self._spend(len(known[node]) * 5 * _WORK_OF_A_CALL)
            yield row, known[node]

    def _patterns(
        self, needs: list[list[int]], most: _Counts, free: _Counts, chosen: _Counts
    ) -> Iterator[_Counts]:
        """Each mix of the other shapes that a node holds, with as many of the last as fit beside it."""
        at = len(chosen)
        room = min([most[at], *(left // need for left, need in zip(free, needs[at], strict=True) if need)])
        if room < 0 or any(count and (earlier, at) in self._apart for earlier, count in enumerate(chosen)):
            room = 0
        if at == len(most) - 1:
            yield *chosen, room
            return
        for count in range(room + 1):
            left = tuple([each - count * need for each, need in zip(free, needs[at], strict=True)])
            yield from self._patterns(needs, most, left, (*chosen, count))


def _with_node(table: NDArray[np.int32], patterns: list[_Counts]) -> NDArray[np.int32]:
    grown = table.copy()
    for *others, last in patterns:
        target = grown[:, *[slice(count, None) for count in others]]
        np.maximum(target, table[*map(slice, target.shape)] + last, out=target)
    return grown


def _ways_back(
    before: NDArray[np.int32], patterns: list[_Counts], state: list[int], value: int
) -> Iterator[tuple[_Counts, list[int], int]]:
    for pattern in patterns:
        earlier = [count - taken for count, taken in zip(state, pattern, strict=False)]
        if min(earlier, default=0) >= 0 and before.item(0, *earlier) + pattern[-1] == value:
            yield pattern, earlier, value - pattern[-1]
