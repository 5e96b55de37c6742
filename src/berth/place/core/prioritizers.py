"""Scores from -100 to 100 for the clusters that passed the filters.

The float arithmetic is in Open Cluster Management's order, because each result is truncated.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.api.placement import AddOnScore
from berth.place.core.cache import ClusterCache, Rows
from berth.place.core.decision_counts import Entries
from berth.place.core.policy import Prioritizer
from berth.place.core.scores import ScoreColumn

RESOURCES = {"ResourceAllocatableCPU": "cpu", "ResourceAllocatableMemory": "memory"}


class Scored(NamedTuple):
    """What one prioritizer gave each row, before its weight. The rest is for add-on scores."""

    prioritizer: Prioritizer
    values: NDArray[np.int64]
    problems: tuple[ScoreColumn, NDArray[np.int8]] | None = None
    """The column, and the State of each row. None if all can be used."""
    valid_until: float = np.inf


def score(prioritizer: Prioritizer, rows: Rows, fleet: ClusterCache, entries: Entries, now: float) -> Scored:
    match prioritizer.source:
        case AddOnScore(resource_name, score_name):
            return _add_on(prioritizer, fleet.scores(resource_name, score_name), rows, now)
        case "Steady":
            return Scored(prioritizer, np.minimum(entries.own[rows], 1) * 100)
        case "Balance":
            return Scored(prioritizer, _balance(entries.most_others)[entries.others[rows]])
        case name:
            return Scored(prioritizer, _relative(fleet.table.allocatable(RESOURCES[name])[rows]))


def _add_on(prioritizer: Prioritizer, column: ScoreColumn, rows: Rows, now: float) -> Scored:
    values, valid_until, problems = column.values[rows], column.valid_until[rows], None
    if now > column.all_usable_until:
        states = column.states(rows, now)
        unusable = np.flatnonzero(states)
        values[unusable], valid_until[unusable], problems = 0, np.inf, (column, states)
    return Scored(prioritizer, values, problems, valid_until.min(initial=np.inf))


@lru_cache(maxsize=64)
def _balance(most: int) -> NDArray[np.int64]:
    """The score for each number of entries, up to the most that any cluster has."""
    return 2 * (100 * (0.5 - np.arange(most + 1) / max(most, 1))).astype(np.int64)


def _relative(amounts: NDArray[np.float64]) -> NDArray[np.int64]:
    scores = np.zeros(len(amounts), np.int64)
    known = ~np.isnan(amounts)
    if known.any():
        amounts = amounts[known]
        least, most = amounts.min(), amounts.max()
        scores[known] = 100 if least == most else ((amounts - least) / (most - least) - 0.5) * 2 * 100
    return scores
