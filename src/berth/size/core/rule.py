"""The sizing rule: from the demand now and its forecast, to the demand to provide for.

For each resource: the higher of the demand now and the peak of the upper quantile over the boot time, plus
headroom, kept for the hold time, within bounds. A forecast can only add to what a reactive sizer provides.
"""

import math
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np

from berth.api.sizing import RuleSettings
from berth.errors import InputError
from berth.forecast.history import DAY, Floats, History, Indices
from berth.forecast.model import MAX_HORIZON, Model, fit

MAX_AGE_STEPS = 3
"""A history whose last value is older than this is stale."""
_MIN_TESTS = 20
_MAX_RECOMMENDATIONS = 64


class Bounds(NamedTuple):
    """Of one resource, in its own unit."""

    least: float = 0
    most: float = math.inf


class ForecastPeak(msgspec.Struct, frozen=True, gc=False):
    peak: float | None
    """Of the upper quantile over the boot time. None means reactive."""
    reason: str
    """Forecast, Disabled, NoHistory, StaleHistory, ShortHistory or ForecastLoses."""
    message: str = ""


class Recommendation(NamedTuple):
    time: float
    amount: float


class Target(msgspec.Struct, frozen=True, gc=False):
    """The arithmetic for one resource, in the order in which it is done."""

    current: float | None
    forecast: ForecastPeak
    wanted: float | None
    """The higher of `current` and the forecast's peak, with headroom."""
    recommendations: tuple[Recommendation, ...]
    """What was wanted within the hold time and still matters, highest first. The next call takes it."""
    provide: float | None
    """None if the demand now is unknown: leave the capacity as it is."""
    decided_by: str
    """Demand, Forecast, Hold, Minimum, Maximum or Unknown."""


DISABLED = ForecastPeak(None, "Disabled", "forecasting is turned off")
NO_HISTORY = ForecastPeak(None, "NoHistory", "there is no history of demand yet")
STALE_HISTORY = ForecastPeak(
    None, "StaleHistory", f"the history does not end within {MAX_AGE_STEPS} steps of now"
)


def need(
    settings: RuleSettings,
    bounds: Bounds,
    current: float | None,
    forecast: ForecastPeak,
    recommendations: tuple[Recommendation, ...],
    now: float,
) -> Target:
    """Only `bounds.most` can put the result below `current`."""
    if current is None or not 0 <= current < math.inf:
        # Unknown is not zero, so the hold time starts again once the demand is known.
        return Target(
            None,
            forecast,
            None,
            tuple(Recommendation(now, each.amount) for each in recommendations[:1]),
            None,
            "Unknown",
        )
    demand, decided_by = current, "Demand"
    if forecast.peak is not None and current < forecast.peak < math.inf:
        demand, decided_by = forecast.peak, "Forecast"
    wanted = demand * (1 + settings.headroom)
    recommendations = _with_recommendation(
        recommendations, Recommendation(now, wanted), settings.hold_seconds
    )
    if (provide := recommendations[0].amount) > wanted:
        decided_by = "Hold"
    if provide < bounds.least:
        provide, decided_by = bounds.least, "Minimum"
    if provide > bounds.most:
        provide, decided_by = bounds.most, "Maximum"
    return Target(current, forecast, wanted, recommendations, provide, decided_by)


def _with_recommendation(
    recommendations: tuple[Recommendation, ...], new: Recommendation, hold: float
) -> tuple[Recommendation, ...]:
    # After the clock was set back, a recommendation from the future counts from now.
    kept = [
        each if each.time <= new.time else Recommendation(new.time, each.amount)
        for each in recommendations
        if each.amount > new.amount and new.time - each.time < hold
    ]
    if (
        len(kept) >= _MAX_RECOMMENDATIONS
    ):  # Within a short slot of time, the highest lasts as long as the latest.
        slots = [
            list(some)
            for _, some in groupby(kept, lambda each: each.time // (2 * hold / _MAX_RECOMMENDATIONS))
        ]
        kept = [Recommendation(some[-1].time, some[0].amount) for some in slots]
    return (*kept, new)


def nodes_for(amounts: Mapping[str, float], node: Mapping[str, float]) -> int:
    """How many such nodes hold every amount. A resource that they lack is passed over."""
    # The small allowance keeps a rounding error in the headroom from adding a node.
    counts = (math.ceil(amount / node[name] - 1e-9) for name, amount in amounts.items() if node.get(name))
    return max(counts, default=0)


def boot_steps(settings: RuleSettings, step: float) -> int:
    return max(math.ceil(settings.boot_seconds / step), 1)


def refitted(settings: RuleSettings, model: Model | None, history: History) -> Model | None:
    """`model` while it still serves, and otherwise a new one. A fit takes up to a second."""
    if not settings.forecast or np.isnan(history.values).all():
        return None
    horizon = min(boot_steps(settings, history.step) + MAX_AGE_STEPS, MAX_HORIZON)
    if (
        model
        and (model.horizon, model.history.step) == (horizon, history.step)
        and model.history.end <= history.end < model.history.end + lifetime(model)
    ):
        return model
    try:
        return fit(history, horizon)
    except InputError:  # Every value is too old.
        return None


def lifetime(model: Model) -> float:
    """In seconds of new history: a day or 24 steps, but less while the history is short."""
    step = model.history.step
    return min(max(DAY, 24 * step), max(len(model.history) // 4, 1) * step)


def peak_of(settings: RuleSettings, model: Model | None, history: History | None, now: float) -> ForecastPeak:
    if not settings.forecast:
        return DISABLED
    if model is None or history is None or not len(known := np.flatnonzero(~np.isnan(history.values))):
        return NO_HISTORY
    return peaks(settings, model, history, known[-1:], np.array([now]))[0]


def peaks(
    settings: RuleSettings, model: Model, history: History, origins: Indices, times: Floats
) -> list[ForecastPeak]:
    """At each of `times`, when the row in `origins` is the last that has a value."""
    loss = model.loss_against_headroom(settings.quantile)
    if loss is None or model.backtest is None or model.backtest.forecasts < _MIN_TESTS:
        return [ForecastPeak(None, "ShortHistory", "the history is too short to test a forecast")] * len(
            origins
        )
    verdict = f"in the backtest, the {model.name} model's loss is {loss:.2f} of a fixed headroom's"
    if loss >= 1:
        return [ForecastPeak(None, "ForecastLoses", verdict)] * len(origins)
    ages = (times - history.start) / history.step - origins
    _, upper = model.forecasts(history, origins, settings.quantile)
    # From the step that `now` is in, to the one in which a node that is asked for now gets Ready.
    ends = np.ceil(ages + settings.boot_seconds / history.step - 1e-6).clip(1)
    leads = np.arange(1, model.horizon + 1)
    within = (leads >= np.minimum(np.floor(ages), model.horizon)[:, None]) & (leads <= ends[:, None])
    peaks = np.where(within, upper, -np.inf).max(axis=1)
    return [
        ForecastPeak(peak, "Forecast", verdict) if abs(age) <= MAX_AGE_STEPS else STALE_HISTORY
        for peak, age in zip(peaks.tolist(), ages.tolist(), strict=True)
    ]
