"""Two simple models that berth should never lose to clearly."""

import numpy as np

from berth.forecast.history import DAY, HOUR, Floats, History

_LAGS = 1, 2, 3, 4, 5, 8, 11
_MEANS = 12, 36
_ROUNDS = 5


def seasonal_naive(past: History, horizon: int) -> Floats:
    """The same time yesterday."""
    day = round(DAY / past.step)
    return past.values[-day:][np.arange(horizon) % day]


def profile_ridge(past: History, horizon: int) -> Floats:
    """For each lead, a ridge regression under absolute loss on lags, means, and daily and hourly profiles."""
    values, day, hour = (
        past.values / (past.values.std() or 1),
        round(DAY / past.step),
        round(HOUR / past.step),
    )
    daily = _profile(values, day, 7, horizon)
    smooth = np.convolve(np.pad(daily, 3, mode="edge"), np.ones(7) / 7, mode="valid")
    profiles = daily, smooth, _profile(values, day, 1, horizon), _profile(values, hour, 6, horizon)
    origins = np.arange(day + max(_MEANS), len(values))
    last, sums = values[origins], np.append(0, values.cumsum())
    fixed = [values[origins - lag] - last for lag in _LAGS]
    fixed += [(sums[origins + 1] - sums[origins + 1 - rows]) / rows - last for rows in _MEANS]
    fixed += [each[origins] - last for each in profiles]
    changes = []
    for lead in range(1, horizon + 1):
        table = np.array([*fixed, *(each[origins + lead] - each[origins] for each in profiles)])
        weights = _least_absolute(table[:, :-lead], values[origins[:-lead] + lead] - last[:-lead])
        changes.append(weights @ table[:, -1])
    forecast: Floats = (values[-1] + np.array(changes)) * (past.values.std() or 1)
    return forecast


def _profile(values: Floats, period: int, cycles: int, horizon: int) -> Floats:
    """The median of the earlier cycles. The first cycle stands for itself."""
    rows = np.arange(len(values) + horizon)
    earlier = rows - period * np.arange(1, cycles + 1)[:, None]
    known = np.ma.masked_array(values[earlier.clip(0, len(values) - 1)], earlier < 0)
    return np.where(rows < period, values[rows.clip(max=len(values) - 1)], np.ma.median(known, axis=0))


def _least_absolute(table: Floats, targets: Floats) -> Floats:
    pull, floor = np.ones(len(targets)), np.abs(targets).mean() / 100 + 1e-12
    for _ in range(_ROUNDS):
        gram = (table * pull) @ table.T
        weights = np.linalg.solve(gram + np.diag(1e-3 * gram.diagonal() + 1e-9), table @ (targets * pull))
        pull = 1 / np.maximum(np.abs(targets - weights @ table), floor)
    return weights.astype(float)
