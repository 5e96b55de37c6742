"""Selecting clusters one at a time: each is the best of those that keep the domains even."""

from collections.abc import Generator, Sequence

import numpy as np
from numpy.typing import NDArray

from berth.api.placement import SpreadConstraintsTerm
from berth.place.core.cache import ClusterTable, Rows


def spread(
    constraints: Sequence[SpreadConstraintsTerm], ranked: Rows, wanted: int | None, table: ClusterTable
) -> Generator[None, None, NDArray[np.intp]]:
    """Which of `ranked`, best first, are selected. The domains are those that any of them is in.

    It yields after each cluster, and has read all that it needs of `table` by then.
    """
    wanted = len(ranked) if wanted is None else min(wanted, len(ranked))
    # A hard constraint cannot give way, so it narrows the choice before any soft one does.
    constraints = sorted(constraints, key=lambda each: not each.is_hard)
    if wanted == 0 or (wanted == len(ranked) and not constraints[0].is_hard):
        return np.arange(wanted)

    # Clusters that share all their domains form a cell, of which only the best one left can be next.
    codes = [table.domains(each)[ranked] for each in constraints]
    cell_of = np.zeros(len(ranked), np.intp)
    for column in codes:
        cell_of = np.unique(cell_of * (column.max() + 1) + column, return_inverse=True)[1]
    members = np.argsort(cell_of, kind="stable")
    ends = np.cumsum(np.bincount(cell_of))
    heads = np.append(0, ends[:-1])
    domain_counts = [
        _DomainCounts(each, column[members[heads]]) for each, column in zip(constraints, codes, strict=True)
    ]

    chosen: list[int] = []
    while len(chosen) < wanted:
        cells = np.flatnonzero(heads < ends)
        for counts in domain_counts:
            cells = counts.narrow(cells)
        if not len(cells):
            break
        cell = cells[members[heads[cells]].argmin()]
        chosen.append(members[heads[cell]])
        heads[cell] += 1
        for counts in domain_counts:
            counts.count(cell)
        yield
    return np.array(chosen, np.intp)


class _DomainCounts:
    """How many are selected in each domain of one constraint. Domain 0 is for those that lack the key."""

    def __init__(self, constraint: SpreadConstraintsTerm, domain_of_cell: NDArray[np.intp]) -> None:
        self._constraint = constraint
        self._domain_of = domain_of_cell
        # A domain with no candidate is never the least.
        self._counts = np.full(domain_of_cell.max() + 1, 1 << 40)
        self._counts[domain_of_cell[domain_of_cell > 0]] = 0
        self._any_domain = bool(domain_of_cell.any())

    def narrow(self, cells: NDArray[np.intp]) -> NDArray[np.intp]:
        least = self._counts.min() if self._any_domain else 0
        excess = np.maximum(self._counts[self._domain_of[cells]] + 1 - least - self._constraint.max_skew, 0)
        allowed = 0 if self._constraint.is_hard or not len(cells) else excess.min()
        narrowed: NDArray[np.intp] = cells[excess == allowed]
        return narrowed

    def count(self, cell: int) -> None:
        self._counts[self._domain_of[cell]] += 1
