"""The domains of a topology as columns, and Kueue's way of choosing among them."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.api.node import HOSTNAME
from berth.api.topology import Topology
from berth.schedule.core.counts import Holders
from berth.schedule.core.nodes import Amounts, Nodes

Codes: TypeAlias = NDArray[np.intp]


class Levels(NamedTuple):
    name: str
    labels: tuple[str, ...]
    """Widest first. The last is always the node itself."""
    codes: list[Codes]
    """For each level, each row's domain, numbered from 1 in the order of their labels. 0 is outside."""

    def depth(self, label: str) -> int:
        return self.labels.index(label)

    def totals(self, depth: int, room: Amounts) -> Amounts:
        """By domain."""
        totals = np.bincount(self.codes[depth], room, minlength=2).astype(np.int64)
        totals[0] = 0
        return totals

    def whole_slices(self, depth: int, room: Amounts, size: int) -> Amounts:
        """How many slices each domain of that level holds, on one of its rows."""
        totals, slices = self.totals(depth, room), np.zeros_like(room)
        row_of = np.zeros(len(totals), np.intp)
        row_of[self.codes[depth]] = np.arange(len(room))
        slices[row_of[totals > 0]] = totals[totals > 0] // size
        return slices

    def assign(self, room: Amounts, count: int, depth: int, *, fill_gaps: bool = False) -> list[int]:
        """A domain of that level for each of up to `count` things, in as few domains of each level as can be.

        Neighbours in the list are neighbours in the topology.
        """
        for each in range(depth if fill_gaps else 0, depth + 1):
            taken = _take(self.totals(each, room), count, smallest_first=fill_gaps)
            room = room * (taken > 0)[self.codes[each]]
        domains: list[int] = np.arange(len(taken)).repeat(taken).tolist()
        return domains


def _take(totals: Amounts, count: int, *, smallest_first: bool) -> Amounts:
    """Whole domains while none would hold the rest, and then the smallest that does."""
    taken, order = np.zeros_like(totals), np.argsort(totals if smallest_first else -totals, kind="stable")
    if smallest_first and totals.max() >= count:
        whole = order[:0]
    else:
        whole = order[: np.searchsorted(totals[order].cumsum(), count)]
    taken[whole] = totals[whole]
    rest = count - int(taken.sum())
    holding = ((totals >= rest) & (taken == 0)).nonzero()[0]
    if len(holding):
        taken[holding[totals[holding].argmin()]] = rest
    return taken


def tightest_first(totals: Amounts, wanted: int, at_least: int) -> Iterator[int]:
    """The domains that hold all, smallest first; then those that hold enough, largest first."""
    enough = (totals >= max(at_least, 1)).nonzero()[0]
    room = totals[enough]
    yield from enough[np.lexsort((abs(room - wanted), room < wanted))].tolist()


class Topologies:
    def __init__(self, nodes: Nodes) -> None:
        self.members = Holders[str](nodes)
        """The placed pods of each pod set, group and slice that asks for a topology."""
        self.levels = nodes.cached(self._find_levels, size=32)
        self._nodes = nodes
        self.by_name: dict[str, Topology] = {}

    def put(self, topology: Topology) -> None:
        self.by_name[topology.name] = topology
        self._nodes.clear_caches()

    def delete(self, name: str) -> None:
        self.by_name.pop(name, None)
        self._nodes.clear_caches()

    def _find_levels(self, *named: str, alone: bool = False) -> Levels:
        """Of the first Topology that has these labels and some nodes. If none has, or `alone`, just these."""
        wanted = tuple(filter(None, named))
        for name in () if alone else sorted(self.by_name):
            labels = tuple([each.node_label for each in self.by_name[name].spec.levels])
            if {*wanted} <= {*labels, HOSTNAME} and (levels := self._number(name, labels)).codes[0].any():
                return levels
        return self._number(wanted[0] if wanted else HOSTNAME, wanted)

    def _number(self, name: str, labels: tuple[str, ...]) -> Levels:
        nodes, above = self._nodes, [each for each in dict.fromkeys(labels) if each != HOSTNAME]
        places = []
        for row in nodes.present.nonzero()[0].tolist():
            own = nodes.labels_of(row)
            if None not in (values := [own.get(each) for each in above]):
                places.append((*values, nodes.names[row], row))
        places.sort()
        codes, is_new = [], np.zeros(len(places), np.bool_)
        *columns, rows = zip(*places, strict=True) if places else [()] * (len(above) + 2)
        for column in columns:
            is_new |= np.array(
                [each != before for each, before in zip(column, (None, *column), strict=False)], np.bool_
            )
            codes.append(np.zeros(nodes.width, np.intp))
            codes[-1][list(rows)] = is_new.cumsum()
        return Levels(name, (*above, HOSTNAME), codes)
