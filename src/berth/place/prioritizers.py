"""Scores from -100 to 100 for the clusters that passed the filters.

The float arithmetic is in Open Cluster Management's order, because each result is truncated.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.place.api import AddOnScore
from berth.place.fleet import Fleet, Rows
from berth.place.history import Entries
from berth.place.policy import Prioritizer
from berth.place.scores import ScoreColumn

RESOURCES = {"ResourceAllocatableCPU": "cpu", "ResourceAllocatableMemory": "memory"}


class Scored(NamedTuple):
    """What one prioritizer gave each row, before its weight. The rest is for add-on scores."""

    prioritizer: Prioritizer
    values: NDArray[np.int64]
    source: tuple[ScoreColumn, NDArray[np.int8]] | None = None
    """The column, and the State of each row."""
    valid_until: float = np.inf


def score(prioritizer: Prioritizer, rows: Rows, fleet: Fleet, entries: Entries, now: float) -> Scored:
    match prioritizer.source:
        case AddOnScore(resource_name, score_name):
            column = fleet.scores(resource_name, score_name)
            states = column.states(rows, now)
            usable = states == 0
            valid_until = column.valid_until[rows].min(initial=np.inf, where=usable)
            return Scored(prioritizer, column.values[rows] * usable, (column, states), valid_until)
        case "Steady":
            return Scored(prioritizer, np.where(entries.own[rows] > 0, 100, 0))
        case "Balance":
            return Scored(prioritizer, _balance(entries.others[rows], entries.most_others))
        case name:
            return Scored(prioritizer, _relative(fleet.table.allocatable(RESOURCES[name])[rows]))


def _balance(counts: NDArray[np.intp], most: int) -> NDArray[np.int64]:
    return 2 * (100 * (0.5 - counts / max(most, 1))).astype(np.int64)


def _relative(amounts: NDArray[np.float64]) -> NDArray[np.int64]:
    scores = np.zeros(len(amounts), np.int64)
    known = ~np.isnan(amounts)
    if known.any():
        amounts = amounts[known]
        least, most = amounts.min(), amounts.max()
        scores[known] = 100 if least == most else ((amounts - least) / (most - least) - 0.5) * 2 * 100
    return scores
