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


class _Page(NamedTuple):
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
        pages = self._pages[old.placement_key]
        page = pages.pop(old.key)
        if not pages:
            del self._pages[old.placement_key]
        np.subtract.at(self._totals, page.rows, 1)
        if page.unknown_names:
            self._unknown -= Counter(page.unknown_names)

    def pages(self, placement: Object) -> list[PlacementDecision]:
        return [self._decisions[key] for key in self._pages.get(placement.key, ())]

    def entries(self, placement: Object, row_of: Mapping[str, int]) -> Entries:
        """Everything is counted again if `row_of` is not the object that was passed last time."""
        if row_of is not self._row_of:
            self._count_by(row_of)
        own = np.zeros_like(self._totals)
        unknown = self._unknown
        for page in self._pages.get(placement.key, {}).values():
            np.add.at(own, page.rows, 1)
            if page.unknown_names:
                unknown = unknown - Counter(page.unknown_names)
        others = self._totals - own
        return Entries(own, others, int(others.max(initial=max(unknown.values(), default=0))))

    def _count_by(self, row_of: Mapping[str, int]) -> None:
        self._row_of = row_of
        self._totals = np.zeros(len(row_of), np.intp)
        self._unknown: Counter[str] = Counter()
        self._pages: dict[str, dict[str, _Page]] = {}
        for decision in self._decisions.values():
            self._count(decision)

    def _count(self, decision: PlacementDecision) -> None:
        names, row_of = decision.clusters, self._row_of
        page = _Page(
            np.array([row_of[name] for name in names if name in row_of], np.intp),
            [name for name in names if name not in row_of],
        )
        self._pages.setdefault(decision.placement_key, {})[decision.key] = page
        np.add.at(self._totals, page.rows, 1)
        self._unknown.update(page.unknown_names)
