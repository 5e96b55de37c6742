"""Fitting and forecasting. The backtest picks the methods to combine, and its errors give the quantiles."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from berth.errors import InputError
from berth.forecast.combination import Band, rows_reviewed
from berth.forecast.features import Curve, Features, Layout
from berth.forecast.history import DAY, WEEK, Floats, History, Indices
from berth.forecast.periods import periods_of, spectral_lines
from berth.forecast.seasons import seasons_for
from berth.forecast.selection import (
    LAST_VALUE,
    LIKE_DAYS,
    LONG_SEASON,
    REPEAT,
    SEASON,
    WAVES,
    Selection,
    bands_of,
    error_factor,
)
from berth.forecast.waves import Waves

MAX_HORIZON = 10_000
MAX_ROWS = 1 << 17

_MAX_ORIGINS = 4096
_MIN_TESTS = 3
_MIN_TO_COMBINE = 100
_WORST_COMBINED = 3
"""A method's error, as a multiple of the best one's."""
_BLAS = ThreadpoolController()
"""On arrays this small, more threads only spin."""


class Forecast(NamedTuple):
    times: Floats
    value: Floats
    """The median."""
    upper: Floats
    """The quantile, and never under `value`."""


class Backtest(NamedTuple):
    forecasts: int
    error: float
    """The mean absolute error of the best method."""
    last_value_error: float
    """The same, had each forecast been the value at its origin."""


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    """Of the method that did best in the backtest."""
    horizon: int
    periods: tuple[float, ...]
    """In seconds, strongest first."""
    backtest: Backtest | None
    """None if the history was too short for one."""
    history: History
    """The rows that it learned from."""
    _layout: Layout
    _bands: tuple[Band, ...]
    _waves: Waves | None

    def forecast(self, history: History, quantile: float = 0.9) -> Forecast:
        """The steps after `history`, which may be newer than the one that was fitted."""
        value, upper = self.forecasts(history, np.array([len(history) - 1]), quantile)
        return Forecast(history.end + history.step * np.arange(1.0, self.horizon + 1), value[0], upper[0])

    def forecasts(self, history: History, origins: Indices, quantile: float) -> tuple[Floats, Floats]:
        """Value and upper, a row for each origin: what `forecast` gives for the history up to that row."""
        check_quantile(quantile)
        with _BLAS.limit(limits=1):
            return self._forecasts(history, origins, quantile)

    def _forecasts(self, history: History, origins: Indices, quantile: float) -> tuple[Floats, Floats]:
        layout, step = self._layout, self.history.step
        if history.step != step:
            raise InputError(f"the model is for a step of {step:g} s, not {history.step:g} s; fit it again")
        reviewed = rows_reviewed(layout.window)
        first = max(int(origins.min()) + 1 - min(layout.memory + reviewed, rows_used(step)), 0)
        history, origins = history[first : int(origins.max()) + 1], origins - first
        if np.isnan(history.values).all():
            raise InputError("the history has no recent value")
        rows = np.arange(max(int(origins.min()) - reviewed, 0), len(history))
        features, curve = Features(layout, history.values, rows), None
        if self._waves:
            first_row = (history.start - self.history.start) / step
            ahead = first_row + np.arange(len(history) + self.horizon, dtype=float)
            curve = Curve(self._waves.at(ahead), features)
        values, uppers = [], []
        ends = [band.leads.start for band in self._bands[1:]] + [self.horizon + 1]
        for band, end in zip(self._bands, ends, strict=True):
            value, upper = band.forecast(
                features, curve, origins - rows[0], range(band.leads.start, end), quantile
            )
            values.append(value)
            uppers.append(upper)
        has_negatives = layout.has_negatives | (np.fmin.accumulate(history.values)[origins, None] < 0)
        floor = np.where(has_negatives, -np.inf, 0)
        value, upper = (np.maximum(layout.unscaled(np.hstack(parts)), floor) for parts in (values, uppers))
        return value, upper

    def loss_against_headroom(self, quantile: float) -> float | None:
        """The quantile's pinball loss in the backtest, over that of the last value with the best headroom.

        Like a sizer, it counts the last value where that is the higher. Under 1, forecasting pays.
        """
        if not self.backtest:
            return None
        own = fixed = 1e-9
        for band in self._bands:
            last, actual, value, size = band.tests
            own += pinball(actual, np.maximum(value + size * band.margin(quantile), last), quantile)
            # The best headroom is a quantile of the growth, weighted by the height that it multiplies.
            height = np.maximum(last - self._layout.zero, 1e-9)
            growth = (actual - last) / height
            weights = height[order := growth.argsort()].cumsum()
            headroom = max(growth[order[np.searchsorted(weights, quantile * weights[-1])]], 0)
            fixed += pinball(actual, last + headroom * height, quantile)
        return own / fixed


def pinball(actual: Floats, upper: Floats, quantile: float) -> float:
    return float(np.maximum(quantile * (actual - upper), (1 - quantile) * (upper - actual)).mean())


def check_quantile(quantile: float) -> None:
    if not 0.5 <= quantile < 1:
        raise InputError(f"the quantile is {quantile:g}; choose one from 0.5 to under 1, such as 0.9")


def check_horizon(horizon: int) -> None:
    if not 1 <= horizon <= MAX_HORIZON:
        raise InputError(f"the horizon is {horizon:,} steps; choose from 1 to {MAX_HORIZON:,}")


def rows_used(step: float) -> int:
    """A model reads no further back."""
    return int(min(max(8 * WEEK / step, 2 * _MAX_ORIGINS), MAX_ROWS))


def fit(history: History, horizon: int) -> Model:
    """Raises InputError if the history has no value, or the horizon is out of range."""
    check_horizon(horizon)
    with _BLAS.limit(limits=1):
        return _fitted(history, horizon)


def _fitted(history: History, horizon: int) -> Model:
    history = history[-rows_used(history.step) :]
    if not len(rows := np.flatnonzero(~np.isnan(history.values))):
        raise InputError("the history has no value")
    history, rows = history[int(rows[0]) :], rows - rows[0]
    layout = Layout.of(history.values)
    scaled = layout.scaled(history.values)
    lines = spectral_lines(np.interp(np.arange(len(scaled)), rows, scaled[rows].clip(-1, 1)))
    periods = periods_of(lines, len(history), history.step)
    layout = layout.with_seasons(seasons_for(periods, len(history), history.step), scaled, DAY / history.step)

    features = Features(layout, history.values, _origins(rows))
    cuts = _cuts(rows, layout)
    waves = [Waves.fit(features.clean[:cut], [line.frequency for line in lines]) for cut in cuts]
    testable = min(horizon, max(cuts[0] // 2, 1))
    curves = [
        Curve(each.at(np.arange(len(history) + testable, dtype=float)), features) for each in waves[:-1]
    ]
    first, *later = (Selection(features, leads, cuts, curves) for leads in bands_of(testable))
    backtests = [
        first,
        *(each for each in later if each.tests >= _MIN_TESTS and each.methods == first.methods),
    ]

    name, methods, backtest = LAST_VALUE, [LAST_VALUE], None
    if first.tests >= _MIN_TESTS:
        tests = sum(each.tests for each in backtests)
        errors = {
            method: sum(each.error(method) for each in backtests) / tests for method in sorted(first.methods)
        }
        if errors[LAST_VALUE] > 1e-9:
            name = min(errors, key=lambda method: (errors[method] + 1e-7) * error_factor(method))
            methods = [name]
        # The last day says nothing of how a method will do on another day of the week.
        if name not in (LONG_SEASON, LIKE_DAYS) and first.tests >= _MIN_TO_COMBINE and errors[name] > 1e-9:
            methods = sorted(
                (
                    each
                    for each in errors
                    if errors[each] < _WORST_COMBINED * errors[name] and each != LIKE_DAYS
                ),
                key=lambda each: each == WAVES,
            )
        backtest = Backtest(tests, errors[name] * layout.unit, errors[LAST_VALUE] * layout.unit)
    if name in (SEASON, LONG_SEASON):  # The backtest has found it, even if the spectrum has not.
        offered = [season.period for season in layout.seasons]
        periods = list(dict.fromkeys([*periods, offered[0] if name == SEASON else max(offered)]))
    seconds = tuple(round(period * history.step, 3) for period in periods)
    bands = tuple(each.band(methods) for each in backtests)
    return Model(
        REPEAT if name.startswith(REPEAT) else name,
        horizon,
        seconds,
        backtest,
        history,
        layout,
        bands,
        waves[-1] if WAVES in methods else None,
    )


def _origins(rows: Indices) -> Indices:
    origins = rows[: max(len(rows) - 1, 1)]
    if len(origins) <= _MAX_ORIGINS:
        return origins
    # An even stride could fall in step with a season.
    return np.sort(np.random.default_rng(0).choice(origins, _MAX_ORIGINS, replace=False))


def _cuts(rows: Indices, layout: Layout) -> list[int]:
    """Where the backtest's folds begin and end. The first waits for enough rows and cycles to learn from."""
    enough = max([300, *(2.5 * season.period for season in layout.seasons[:1])])
    first = min(max(enough / len(rows), 0.35), 0.7)
    return [int(rows[int(share * (len(rows) - 1))]) + 1 for share in (first, (first + 1) / 2, 1)]
