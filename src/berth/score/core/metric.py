"""The arithmetic of a MetricScore: over time, over the series, then onto the scale."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from berth.api.managed_clusters import MAX_SCORE
from berth.api.scoring import Forecast, MetricEntry, MetricScoreSpec
from berth.score.core.results import MERGES, NO_DIMENSIONS, Scores, ScoringError, clamp

MAX_FORECAST_SERIES = 64
_STALE_STEPS = 3


def measure(spec: MetricScoreSpec, series: Iterable[Iterable[float]]) -> float:
    """NaN and infinite values are gaps. Raises ScoringError if there is nothing else: unknown is not zero."""
    over_time = MERGES[spec.window.aggregation if spec.window else "Last"]
    finite = ([value for value in values if math.isfinite(value)] for values in series)
    if not (reduced := [over_time(values) for values in finite if values]):
        raise ScoringError("NoData", "the query gives no series, or only NaN and infinite values")
    return MERGES[spec.aggregation](reduced)


def measure_ahead(
    spec: MetricScoreSpec, ahead: Forecast, series: Iterable[Sequence[tuple[float, float]]], now: float
) -> float:
    """As `measure`, of each series' worst value to come. One that has ended is passed over."""
    from berth.forecast.history import MAX_VALUE
    from berth.forecast.peak import coming_peak

    finite = ([point for point in points if abs(point[1]) <= MAX_VALUE] for points in series)
    live = [
        points for points in finite if points and now - points[-1][0] <= _STALE_STEPS * ahead.step_seconds
    ]
    if len(live) > MAX_FORECAST_SERIES:
        fix = "aggregate it, as with `sum`"
        raise ScoringError(
            "InvalidSpec", f"the query gives over {MAX_FORECAST_SERIES} series to forecast; {fix}"
        )
    # Where low is bad, the worst is the peak of the series turned over.
    sign, worsts = 1 if spec.worst > spec.best else -1, []
    for points in live:
        times, values = [time for time, _ in points], [value for _, value in points]
        seconds = ahead.seconds + now - times[-1]
        worst = sign * coming_peak(
            times, [sign * value for value in values], seconds, ahead.quantile, ahead.step_seconds
        )
        worsts.append([max(worst, 0) if min(values) >= 0 else worst])
    return measure(spec, worsts)


def by_node(spec: MetricScoreSpec, series: Iterable[tuple[str, Iterable[float]]]) -> dict[str, int]:
    """The score of each node, from its own series. A node with no value is left out."""
    groups, scores = defaultdict(list), {}
    for node, values in series:
        if node:
            groups[node].append(values)
    for node, own in groups.items():
        with suppress(ScoringError):
            scores[node] = round(clamp(_scaled(spec, measure(spec, own))))
    return scores


def scores_of_value(entry: MetricEntry, value: float) -> Scores:
    """Raises ScoringError."""
    score = _scaled(entry.spec, value)
    return Scores(
        {entry.item_name: round(clamp(score))}, {NO_DIMENSIONS: score}, abs(score) > MAX_SCORE + 0.5
    )


def _scaled(spec: MetricScoreSpec, value: float) -> float:
    score = (2 * (value - spec.worst) / (spec.best - spec.worst) - 1) * MAX_SCORE
    if not math.isfinite(score):
        raise ScoringError("NotANumber", "the query's value is too large to score")
    return score
