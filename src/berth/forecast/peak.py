"""One number from a forecast, for scores."""

import math

from numpy.typing import ArrayLike

from berth.forecast.history import History
from berth.forecast.model import MAX_HORIZON, fit


def coming_peak(
    times: ArrayLike, values: ArrayLike, seconds: float, quantile: float, step: float | None = None
) -> float:
    """The highest that the quantile gets within `seconds` of the last sample, or that sample if it is higher.

    Raises InputError.
    """
    history = History.of(times, values, step)
    horizon = min(max(math.ceil(seconds / history.step - 1e-9), 1), MAX_HORIZON)
    return float(max(fit(history, horizon).forecast(history, quantile).upper.max(), history.values[-1]))
