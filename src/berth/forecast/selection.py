"""The backtest: each method forecasts the later part of the history from what came before it.

Leads are grouped into bands that widen with distance. Each band has its own weights and its own errors, so
a long horizon costs a few more regressions, not one for each step.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from berth.forecast.features import LEVEL_FEATURE, Curve, Features
from berth.forecast.history import Floats, Indices
from berth.forecast.regression import error_mix, least_absolute

LAST_VALUE, LEVEL, SEASON, LONG_SEASON = "last value", "level", "season", "long season"
WAVES, REGRESSION = "waves", "regression"

_MIN_TO_REGRESS = 40
_MIN_TO_RANK = 20
_FORGETTING = 2
"""The oldest row counts e to the minus this, beside the newest."""


def bands_of(horizon: int) -> Iterator[range]:
    first = 1
    while first <= horizon:
        after = max(first + 1, int(first * (1.5 if first < 12 else 2)))
        yield range(first, min(after, horizon + 1))
        first = after


class Tests(NamedTuple):
    """One method's forecasts in one band."""

    last: Floats
    actual: Floats
    value: Floats
    size: Floats
    """Of the error that was expected."""


@dataclass(frozen=True, eq=False)
class Band:
    leads: range
    weights: Floats
    mix: Floats
    errors: Floats
    """In order, each divided by the size that `mix` expected."""
    tests: Tests

    def margin(self, quantile: float) -> float:
        """By rank, as in conformal prediction. Where the errors are too few, a normal tail stands in."""
        count = len(self.errors)
        if (rank := quantile * (count + 1)) <= count and count >= _MIN_TO_RANK:
            return max(float(np.interp(rank - 1, np.arange(count), self.errors)), 0)
        normal = NormalDist().inv_cdf(quantile) * np.sqrt(np.mean(self.errors**2) * (1 + 2 / count))
        return max(float(normal), float(self.errors[min(int(rank), count - 1)]), 0)


class Selection:
    """One band. Between two `cuts`, weights and `curves` are learned from the rows before the first."""

    def __init__(self, features: Features, leads: range, cuts: list[int], curves: list[Curve]) -> None:
        self._features, self._leads, origins = features, leads, features.origins
        self._lead: Indices = np.random.default_rng(leads[0]).integers(leads.start, leads.stop, len(origins))
        actual = np.append(features.actual, np.nan)[np.minimum(origins + self._lead, len(features.actual))]
        self._known = ~np.isnan(actual)
        self._target = np.where(self._known, actual - features.last, 0)
        self._tested = self._known & (origins >= cuts[0] - 1)
        self.tests = int(self._tested.sum())

        table = features.table(self._lead)
        only = np.eye(len(table))
        self._weights = {LAST_VALUE: 0 * only[0], LEVEL: only[LEVEL_FEATURE]}
        if seasons := features.season_features:
            main, longest = next(iter(seasons)), max(seasons)
            self._weights[SEASON] = only[seasons[main]]
            if longest != main:
                self._weights[LONG_SEASON] = only[seasons[longest]]
        self._changes = {name: weights @ table for name, weights in self._weights.items()}
        folds = [slice(*np.searchsorted(origins, (start - 1, end - 1))) for start, end in pairwise(cuts)]
        self._changes[WAVES] = np.zeros(len(origins))
        for fold, curve in zip(folds, curves, strict=True):
            self._changes[WAVES][fold] = curve.change(self._lead)[fold]
        if (self._known & (origins + leads[-1] < cuts[0])).sum() >= _MIN_TO_REGRESS:
            self._regress(table, cuts, folds)

    @property
    def methods(self) -> set[str]:
        return set(self._changes)

    def error(self, method: str) -> float:
        """The sum over the tests. One wild value would hide every difference, so each error has a cap."""
        return float(np.abs(self._target - self._changes[method])[self._tested].clip(max=100).sum())

    def band(self, method: str) -> Band:
        # A method that learns nothing can be judged on the earlier rows too, which a short history needs.
        rows = self._known if method in (LAST_VALUE, LEVEL) and self.tests < 200 else self._tested
        rows = rows if rows.any() else np.ones_like(rows)
        change, last = self._changes[method], self._features.last
        signs, errors = self._features.doubts(self._lead, change), (self._target - change)[rows]
        mix = error_mix(signs.compress(rows, axis=1), errors)
        sizes = mix @ signs
        tests = Tests(*(each[self._tested] for each in (last, last + self._target, last + change, sizes)))
        return Band(
            self._leads, self._weights.get(method, np.zeros(0)), mix, np.sort(errors / sizes[rows]), tests
        )

    def _regress(self, table: Floats, cuts: list[int], folds: list[slice]) -> None:
        origins, change = self._features.origins, np.zeros(len(self._target))
        # A row with a wild feature would bend every weight to fit it.
        trust = (
            self._known * np.exp(_FORGETTING * origins / cuts[-1]) / np.abs(table).max(axis=0).clip(2) ** 2
        )

        def improved(start: Floats | None, before: int) -> Floats:
            rows = slice(int(np.searchsorted(origins, before)))
            return least_absolute(table[:, rows], self._target[rows], trust[rows], start)

        weights = improved(None, cuts[0] - self._leads[-1])
        for cut, fold in zip(cuts, folds, strict=False):
            weights = improved(weights, cut - self._leads[-1])
            change[fold] = weights @ table[:, fold]
        self._changes[REGRESSION], self._weights[REGRESSION] = change, improved(weights, cuts[-1])
