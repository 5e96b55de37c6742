"""What has been decided so far: the entries of all PlacementDecisions, counted for each cluster."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.api.meta import Object
from berth.api.placement import PlacementDecision


class Entries(NamedTuple):
    own: NDArray[np.intp]
    """For each row, the entries in the decisions of one Placement."""
    others: NDArray[np.intp]
    """For each row, the entries in all other decisions."""
    most_others: int
    """The most that any name has in those, even one that is not a cluster's."""


class _Counted(NamedTuple):
    rows: NDArray[np.intp]
    unknown_names: list[str]


class DecisionCounts:
    def __init__(self) -> None:
        self._decisions: dict[str, PlacementDecision] = {}
        self._count_by({})

    def apply(self, decision: PlacementDecision) -> None:
        self.remove(decision)
        self._decisions[decision.key] = decision
        self._count(decision)

    def remove(self, decision: PlacementDecision) -> None:
        if (old := self._decisions.pop(decision.key, None)) is None:
            return
        of_placement = self._counted[old.placement_key]
        counted = of_placement.pop(old.key)
        if not of_placement:
            del self._counted[old.placement_key]
        np.subtract.at(self._totals, counted.rows, 1)
        if counted.unknown_names:
            self._unknown -= Counter(counted.unknown_names)

    def decisions(self, placement: Object) -> list[PlacementDecision]:
        return [self._decisions[key] for key in self._counted.get(placement.key, ())]

    def entries(self, placement: Object, row_of: Mapping[str, int]) -> Entries:
        """Everything is counted again if `row_of` is not the object that was passed last time."""
        if row_of is not self._row_of:
            self._count_by(row_of)
        own = np.zeros_like(self._totals)
        unknown = self._unknown
        for counted in self._counted.get(placement.key, {}).values():
            np.add.at(own, counted.rows, 1)
            if counted.unknown_names:
                unknown = unknown - Counter(counted.unknown_names)
        others = self._totals - own
        return Entries(own, others, int(others.max(initial=max(unknown.values(), default=0))))

    def _count_by(self, row_of: Mapping[str, int]) -> None:
        self._row_of = row_of
        self._totals = np.zeros(len(row_of), np.intp)
        self._unknown: Counter[str] = Counter()
        self._counted: dict[str, dict[str, _Counted]] = {}
        for decision in self._decisions.values():
            self._count(decision)

    def _count(self, decision: PlacementDecision) -> None:
        names, row_of = decision.clusters, self._row_of
        counted = _Counted(
            np.array([row_of[name] for name in names if name in row_of], np.intp),
            [name for name in names if name not in row_of],
        )
        self._counted.setdefault(decision.placement_key, {})[decision.key] = counted
        np.add.at(self._totals, counted.rows, 1)
        self._unknown.update(counted.unknown_names)
