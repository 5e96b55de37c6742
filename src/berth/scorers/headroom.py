"""The forecast scorer: how much of a limit will be left at the busiest moment to come."""

import numpy as np

from berth.api.managed_clusters import MAX_SCORE
from berth.forecast.peak import coming_peak
from berth.scorers.api import Score, Series


def headroom_score(limit: float, seconds: int, quantile: float, series: Series) -> Score:
    """100 if nothing will be in use, 0 at the limit, and -100 at twice the limit or more."""
    if len(np.unique(series.times)) < 2:
        return Score(series.labels, None, note="fewer than 2 points")
    peak = coming_peak(series.times, series.values, seconds, quantile)
    return Score(series.labels, min(max(MAX_SCORE * (1 - peak / limit), -MAX_SCORE), MAX_SCORE))
