"""Forecasting one band: methods weigh in by their errors, and the margin follows its recent misses."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from berth.forecast.features import MAX_ERROR, Curve, Features
from berth.forecast.history import Floats, Indices
from berth.forecast.seasons import or_zero

_MIN_TO_RANK = 20
_SHARPNESS = 12
"""The power of its error with which a method's share falls."""
_CALIBRATION_WINDOWS = 2
_PRIOR_MISSES = 30
"""Misses come in runs, so a few of them say little."""


class Tests(NamedTuple):
    """The backtest's forecasts in one band."""

    last: Floats
    actual: Floats
    value: Floats
    size: Floats
    """Of the error that was expected."""


def shares(errors: Floats) -> Floats:
    """Of each method, a row each. One whose error is a tenth higher gets a third as much."""
    relative = (errors.min(axis=0) + 1e-12) / (errors + 1e-12)
    weights = relative**_SHARPNESS
    shares: Floats = weights / weights.sum(axis=0)
    return shares


def comparable(errors: Floats, cap: float) -> Floats:
    """A row for each method. Beyond the cap, what no method foresaw would only hide their differences."""
    sizes = np.abs(errors)
    comparable: Floats = (sizes - (sizes.min(axis=0) - cap).clip(0)).clip(max=MAX_ERROR)
    return comparable


def rows_reviewed(window: int) -> int:
    """How many origins before its own a forecast looks back on."""
    return (_CALIBRATION_WINDOWS + 2) * window


@dataclass(frozen=True, eq=False)
class Band:
    leads: range
    weights: Floats
    """A row for each method, except the waves, which come last."""
    factors: Floats
    """By which each method's errors are multiplied before they are compared."""
    backtest_errors: Floats
    cap: float
    """For `comparable`."""
    mix: Floats
    errors: Floats
    """In order, each divided by the size that `mix` expected."""
    tests: Tests

    def forecast(
        self, features: Features, curve: Curve | None, picks: Indices, leads: range, quantile: float
    ) -> tuple[Floats, Floats]:
        """Value and upper, a row for each of the `picks` among the origins, which are consecutive rows."""
        method_shares, margins = self._reviewed(features, curve, quantile)
        columns, ahead = np.repeat(picks, len(leads)), np.tile(np.array(leads), len(picks))
        each = features.take(columns)
        change = (
            method_shares[:, columns]
            * self._changes(each, ahead, curve.change(ahead, columns) if curve else None)
        ).sum(axis=0)
        # Beyond the leads that the history could test, errors grow as in a random walk.
        size = self.mix @ each.error_signs(ahead, change) * np.sqrt(np.maximum(ahead / self.leads[-1], 1))
        value = each.last + change
        return value.reshape(len(picks), -1), (value + size * margins[columns]).reshape(len(picks), -1)

    def margin(self, quantile: float) -> float:
        """By rank, as in conformal prediction. Where the errors are too few, a normal tail stands in."""
        count = len(self.errors)
        if (rank := quantile * (count + 1)) <= count and count >= _MIN_TO_RANK:
            return max(float(np.interp(rank - 1, np.arange(count), self.errors)), 0)
        normal = NormalDist().inv_cdf(quantile) * np.sqrt(np.mean(self.errors**2) * (1 + 2 / count))
        return max(float(normal), float(self.errors[min(int(rank), count - 1)]), 0)

    def _changes(self, features: Features, leads: Indices, of_waves: Floats | None) -> Floats:
        changes = self.weights @ features.table(leads)
        return changes if of_waves is None else np.vstack([changes, of_waves])

    def _reviewed(self, features: Features, curve: Curve | None, quantile: float) -> tuple[Floats, Floats]:
        """For each origin, the methods' shares and the margin, by the outcomes that were known by then."""
        lead, window, count = self.leads[len(self.leads) // 2], features.window, len(features.origins)
        usual, margin = self.backtest_errors[:, None], self.margin(quantile)
        if 2 * lead > window:
            return np.repeat(shares(usual * self.factors[:, None]), count, axis=1), np.full(count, margin)
        leads = np.full(count, lead)
        changes = self._changes(features, leads, curve.change(leads) if curve else None)
        outcome = features.outcome(leads)
        lately = _recent_means(comparable(outcome - changes, self.cap) - usual, lead, (window, window // 4))
        method_shares = shares((3 * usual + lately).clip(0) * self.factors[:, None])

        change = (method_shares * changes).sum(axis=0)
        bound = change + self.mix @ features.error_signs(leads, change) * margin
        tail, span = 1 - quantile, _CALIBRATION_WINDOWS * window
        is_miss = np.where(np.isnan(outcome), np.nan, outcome > bound + 1e-9)
        missed = tail + _recent_means(is_miss[None] - tail, lead, (span,))[0]
        # The share that was missed counts by how many misses were due.
        corrected = 1 - tail * (span * tail + _PRIOR_MISSES) / (span * missed + _PRIOR_MISSES)
        ranks = np.append(quantile, corrected.clip(0.5)) * (len(self.errors) + 1) - 1
        moved = np.interp(ranks, np.arange(len(self.errors)), self.errors)
        return method_shares, np.maximum(margin + moved[1:] - moved[0], 0)


def _recent_means(values: Floats, lead: int, spans: tuple[int, ...]) -> Floats:
    """The sum of the means over these spans, of the columns `lead` or more earlier. A gap counts as 0."""
    count, before = values.shape[1], lead + max(spans)
    sums = np.zeros((len(values), before + count))
    or_zero(values).cumsum(axis=1, out=sums[:, before:])
    end, means = before - lead, np.zeros(values.shape)
    for span in spans:
        means += (sums[:, end : end + count] - sums[:, end - span : end - span + count]) / span
    return means
