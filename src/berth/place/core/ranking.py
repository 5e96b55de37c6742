"""From totals to priorities. With no annotation and no PreferNoSelect taint, the priority is the total."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.place.core.options import PlacementOptions

_TIER = 1 << 32
"""More than any total and margin, so that no score makes up for a lower tier."""


@dataclass(frozen=True, slots=True)
class Ranking:
    """One item for each cluster that passed the predicates and taints."""

    options: PlacementOptions
    totals: NDArray[np.int64]
    incumbent: Mask
    """Selected so far."""
    dwelling: Mask
    """Selected for less than the dwell time."""
    unknown: Mask
    """Has an add-on score that is missing or has expired."""
    avoided: Mask
    """Has a PreferNoSelect taint that is not tolerated."""

    def held(self) -> Mask:
        """Those that keep their place because there is no telling whether they deserve to lose it."""
        return self.unknown & self.incumbent & (self.options.unknown == "Hold")

    def eligible(self) -> NDArray[np.intp]:
        options = self.options
        if options.minimum is None and options.unknown in ("Zero", "Last"):
            return np.arange(len(self.totals))
        allowed = ~self.unknown | (options.unknown in ("Zero", "Last"))
        if options.minimum is not None:
            allowed &= self.totals >= options.minimum
        return np.flatnonzero(allowed | self.held())

    def priority(self) -> NDArray[np.int64]:
        options, priority = self.options, self.totals
        if options.margin is not None:  # Doubled, so that a lead of exactly the margin loses by one.
            priority = 2 * priority + (2 * options.margin + 1) * self.incumbent
        if options.unknown == "Last":
            priority = priority - _TIER * self.unknown
        if options.unknown == "Hold":
            priority = priority + _TIER * self.held()
        if self.avoided.any():
            priority = priority - 2 * _TIER * self.avoided
        if options.dwell_seconds:
            priority = priority + 4 * _TIER * self.dwelling
        return priority


def by_priority(positions: NDArray[np.intp], priority: NDArray[np.int64]) -> NDArray[np.intp]:
    """`positions` are ascending. On a tie the earlier one, and so the earlier name, wins."""
    return positions[np.argsort(-priority[positions], kind="stable")]


def best(positions: NDArray[np.intp], priority: NDArray[np.int64], wanted: int | None) -> NDArray[np.intp]:
    """The first of `by_priority`, ascending, without sorting the rest."""
    if wanted is None or wanted >= len(positions):
        return positions
    order = positions - priority[positions] * len(priority)
    return np.sort(positions[order.argpartition(wanted)[:wanted]])
