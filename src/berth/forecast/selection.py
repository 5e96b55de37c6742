"""The backtest: each method forecasts the later part of the history from what came before it.

Leads are grouped into bands that widen with distance. Each band has its own weights and its own errors, so
a long horizon costs a few more regressions, not one for each step.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from berth.forecast.combination import Band, Tests, comparable, shares
from berth.forecast.features import LEVEL_FEATURE, MAX_ERROR, Curve, Features
from berth.forecast.history import Floats, Indices
from berth.forecast.regression import error_mix, least_absolute
from berth.forecast.seasons import or_zero

LAST_VALUE, LEVEL, SEASON, LONG_SEASON = "last value", "level", "season", "long season"
REPEAT, WAVES, REGRESSION = "repeat", "waves", "regression"
LIKE_DAYS = f"{REPEAT} of like days"

_MIN_TO_REGRESS = 40
_FORGETTING = 2
"""The oldest row counts e to the minus this, beside the newest."""
_FIRST_CYCLE = 0.05
"""How much a row counts that has no earlier cycle to learn from."""
_ROUNDS = 3
"""Of reweighting, for the first weights and for those that are kept."""


def bands_of(horizon: int) -> Iterator[range]:
    first = 1
    while first <= horizon:
        after = max(first + 1, int(first * (1.5 if first < 12 else 2)))
        yield range(first, min(after, horizon + 1))
        first = after


def error_factor(method: str) -> float:
    """The regression is tested before it has learned all it can. The others settle near ties.

    Like days would stand alone, so they must be clearly best.
    """
    return {REGRESSION: 0.95, WAVES: 0.99, LONG_SEASON: 1.03, LIKE_DAYS: 1.2}.get(method, 1)


class Selection:
    """One band. Between two `cuts`, weights and `curves` are learned from the rows before the first."""

    def __init__(self, features: Features, leads: range, cuts: list[int], curves: list[Curve]) -> None:
        self._features, self._leads, origins = features, leads, features.origins
        self._lead: Indices = np.random.default_rng(leads[0]).integers(leads.start, leads.stop, len(origins))
        outcome = features.outcome(self._lead)
        self._known, self._target = ~np.isnan(outcome), or_zero(outcome)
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
        self._weights |= {f"{REPEAT} {index}": only[-index] for index in range(1, features.repeats + 1)}
        if features.like_days:
            self._weights[LIKE_DAYS] = self._weights.pop(f"{REPEAT} 1")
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
        """The sum over the tests."""
        return float(np.abs(self._target - self._changes[method])[self._tested].clip(max=MAX_ERROR).sum())

    def band(self, methods: list[str]) -> Band:
        """The waves come last, if they are among the methods."""
        changes = np.array([self._changes[method] for method in methods])
        misses = (self._target - changes)[:, self._tested] if self.tests else np.zeros((len(methods), 1))
        cap = float(np.quantile(np.abs(misses).min(axis=0), 0.9))
        means = comparable(misses, cap).mean(axis=1)
        factors = np.array([error_factor(method) for method in methods])
        # A method that learns nothing can be judged on the earlier rows too, which a short history needs.
        rows = self._known if {*methods} <= {LAST_VALUE, LEVEL} and self.tests < 200 else self._tested
        rows = rows if rows.any() else np.ones_like(rows)
        change = shares(means * factors) @ changes
        last = self._features.last
        signs, errors = self._features.error_signs(self._lead, change), (self._target - change)[rows]
        mix = error_mix(signs.compress(rows, axis=1), errors)
        sizes = mix @ signs
        tests = Tests(*(each[self._tested] for each in (last, last + self._target, last + change, sizes)))
        weights = [self._weights[method] for method in methods if method != WAVES]
        table = np.reshape(weights, (len(weights), len(self._weights[LAST_VALUE])))
        return Band(self._leads, table, factors, means, cap, mix, np.sort(errors / sizes[rows]), tests)

    def _regress(self, table: Floats, cuts: list[int], folds: list[slice]) -> None:
        origins, change = self._features.origins, np.zeros(len(self._target))
        # A row with a wild feature would bend every weight to fit it.
        row_weights = self._known * np.exp(_FORGETTING * origins / cuts[-1])
        row_weights *= np.where(self._features.known_cycle, 1, _FIRST_CYCLE)
        own = table[: len(table) - self._features.repeats]
        row_weights /= np.abs(own).max(axis=0).clip(2) ** 2

        def fitted(start: Floats | None, before: int) -> Floats:
            """Weights shrink towards the best method that follows the level."""
            rows = slice(int(np.searchsorted(origins, before)))
            simple = [name for name in (LAST_VALUE, SEASON, LONG_SEASON) if name in self._weights]
            best = min(
                simple, key=lambda name: row_weights[rows] @ np.abs(self._target - self._changes[name])[rows]
            )
            prior, rest = self._weights[best][: len(own)], (self._target - self._changes[best])[rows]
            weights = None if start is None else start[: len(own)] - prior
            for _ in range(_ROUNDS if start is None or before == cuts[-1] else 1):
                weights = least_absolute(own[:, rows], rest, row_weights[rows], weights)
            return np.append(prior + weights, np.zeros(len(table) - len(own)))

        weights = None
        for cut, fold in zip(cuts, folds, strict=False):
            weights = fitted(weights, cut - self._leads[-1])
            change[fold] = weights @ table[:, fold]
        self._changes[REGRESSION], self._weights[REGRESSION] = change, fitted(weights, cuts[-1])
