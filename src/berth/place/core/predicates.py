"""Which clusters are candidates, and which of them pass a Placement's predicates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from berth.api.codec import FieldError
from berth.api.managed_clusters import ManagedClusterSet
from berth.columns import Mask
from berth.place.core.cache import ClusterCache, ClusterTable, Rows
from berth.place.core.policy import Match


@dataclass
class Matched:
    passing: Mask
    verdicts: dict[tuple[int, int], tuple[Rows, NDArray[np.object_]]] = field(default_factory=dict)
    """By predicate and expression: the rows that got as far as that CEL expression, and what it said."""
    score_readers: dict[str, Mask] = field(default_factory=dict)
    """By AddOnPlacementScore: the rows that got as far as an expression that names it."""


def members(sets: Sequence[ManagedClusterSet], table: ClusterTable) -> tuple[Mask, list[str]]:
    """The clusters in any of `sets`, and warnings. A broken set has no members, and spoils no other."""
    found = np.zeros(len(table), np.bool_)
    warnings = []
    for cluster_set in sets:
        try:
            if (selector := cluster_set.selector()) is not None:
                found |= table.select(selector)
        except FieldError as error:
            warnings.append(f"ManagedClusterSet {cluster_set.name!r} selects no cluster: {error}")
    return found, warnings


def match_any(
    predicates: Sequence[Match], candidates: Mask, fleet: ClusterCache, interrupt: Callable[[], bool]
) -> Matched:
    if not predicates:
        return Matched(candidates)
    matched = Matched(np.zeros(len(candidates), np.bool_))
    for index, predicate in enumerate(predicates):
        selected = candidates & fleet.table.select(predicate.labels, predicate.claims)
        if not predicate.programs:
            matched.passing |= selected
            continue
        rows = np.flatnonzero(selected & ~matched.passing)
        for position, program in enumerate(predicate.programs):
            verdicts = fleet.verdicts(program, rows, interrupt)
            matched.verdicts[index, position] = rows, verdicts
            for resource in program.named_scores:
                matched.score_readers.setdefault(resource, np.zeros_like(candidates))[rows] = True
            rows = rows[verdicts == ""]
        matched.passing[rows] = True
    return matched
