"""A check from outside: the whole fit, choice of model included, done again at earlier times."""

from collections.abc import Callable

import msgspec
import numpy as np

from berth.errors import InputError
from berth.forecast.history import History
from berth.forecast.model import fit, pinball

ORIGINS = 40


class RollingBacktest(msgspec.Struct, rename="camel"):
    origins: int
    error: float
    """The mean absolute one."""
    last_value_error: float
    pinball: float
    coverage: float
    """The share of the values at or under the quantile."""


def rolling_backtest(
    history: History, horizon: int, quantile: float, progress: Callable[[int], object] = lambda done: None
) -> RollingBacktest:
    """The origins are spread over the last 30% of the history. Raises InputError if that is too short."""
    known = np.flatnonzero(~np.isnan(history.values))
    latest = known[(known >= max(7 * len(history) // 10 - 1, 1)) & (known < len(history) - horizon)]
    picks = range(ORIGINS if len(latest) else 0)
    origins = {int(latest[pick * (len(latest) - 1) // (ORIGINS - 1)]) for pick in picks}
    rows = []
    for origin in sorted(origins):
        past, actual = history[: origin + 1], history.values[origin + 1 : origin + 1 + horizon]
        forecast = fit(past, horizon).forecast(past, quantile)
        columns = np.array([actual, forecast.value, forecast.upper, np.full(horizon, past.values[-1])])
        rows.append(columns[:, ~np.isnan(actual)])
        progress(len(rows))
    if not any(each.size for each in rows):
        raise InputError(f"a backtest needs {horizon:,} steps in the history's last 30%; shorten the horizon")
    actual, value, upper, last = np.hstack(rows)
    errors = float(np.abs(actual - value).mean()), float(np.abs(actual - last).mean())
    return RollingBacktest(
        len(rows), *errors, pinball(actual, upper, quantile), float((actual <= upper).mean())
    )
