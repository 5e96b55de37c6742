"""The arithmetic of a MetricScore: over time, over the series, then onto the scale."""

import math
from collections.abc import Iterable

from berth.objects.fleet import MAX_SCORE
from berth.score.api import MetricEntry, MetricScoreSpec
from berth.score.results import MERGES, NO_DIMENSIONS, Scores, ScoringError, clamp


def measure(spec: MetricScoreSpec, series: Iterable[Iterable[float]]) -> float:
    """NaN and infinite values are gaps. Raises ScoringError if there is nothing else: unknown is not zero."""
    over_time = MERGES[spec.window.aggregation if spec.window else "Last"]
    finite = ([value for value in values if math.isfinite(value)] for values in series)
    if not (reduced := [over_time(values) for values in finite if values]):
        raise ScoringError("NoData", "the query gives no series, or only NaN and infinite values")
    return MERGES[spec.aggregation](reduced)


def scores_of_value(entry: MetricEntry, value: float) -> Scores:
    """Raises ScoringError."""
    spec = entry.spec
    score = (2 * (value - spec.worst) / (spec.best - spec.worst) - 1) * MAX_SCORE
    if not math.isfinite(score):
        raise ScoringError("NotANumber", "the query's value is too large to score")
    return Scores(
        {entry.item_name: round(clamp(score))}, {NO_DIMENSIONS: score}, abs(score) > MAX_SCORE + 0.5
    )
