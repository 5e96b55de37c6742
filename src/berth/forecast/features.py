"""What a forecast is made from. Nothing that is computed for an origin looks at a later value.

An *origin* is the last row that is known, and a *lead* is how many steps after it the forecast is for.
Every feature is a change from the origin's value, so weights of zero mean "as it is now".
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from berth.forecast.history import MAX_VALUE, Floats, Indices, carried_forward
from berth.forecast.seasons import (
    CYCLES,
    Means,
    SeasonalProfile,
    like_days,
    mean_profile,
    median_profile,
    medians,
    or_zero,
)

_LAGS = [1, 2, 3, 4, 5, 8, 11]
_MEDIANS = 5, 15
_MEANS = 12, 36
_BASE_LAGS = 7 * np.arange(15)
_VOLATILITY_ROWS = 3, 12, 48, 288
_SLOPE_ROWS = 24
_OUTLIER = 3
"""How far from the centre an outlier is, in units of the usual range."""
_NEW_LEVEL = 6
"""How far from its season a value is on a new level, in usual differences between two cycles."""
_LIKE = 4
"""How far apart two days may be and still be alike, in the same unit."""
_FOR_EACH_ORIGIN = (
    "origins",
    "last",
    "known_cycle",
    "_sources",
    "_peak",
    "_slope",
    "_height",
    "_strength",
    "_fixed",
    "_shifts",
    "_usual",
    "_volatility",
)

MAX_ERROR = 100
"""In usual ranges. One wild value would otherwise hide every difference between methods."""
LEVEL_FEATURE = len(_LAGS) + len(_MEDIANS) - 1
"""The way to the median of the latest values."""


class Season(NamedTuple):
    period: float
    """In steps."""
    difference: float
    """The median one between a cycle and the next."""
    large_difference: float
    """One in a hundred is larger."""


@dataclass(frozen=True)
class Layout:
    """What a fit settles before it learns any weight."""

    centre: float
    unit: float
    """The usual range, in which all the arithmetic is done."""
    has_negatives: bool
    seasons: tuple[Season, ...] = ()
    """The main one first."""
    day: float = 0
    """In steps."""

    @classmethod
    def of(cls, values: Floats) -> Self:
        known = np.sort(values[~np.isnan(values)])
        low, high = known[len(known) // 100], known[-1 - len(known) // 100]
        unit = high - low or known[-1] - known[0] or abs(high) or 1
        return cls(float(low / 2 + high / 2), float(unit), bool(known[0] < 0))

    def with_seasons(self, periods: list[float], scaled: Floats, day: float) -> Self:
        seasons = []
        for period in periods:
            differences = np.abs(scaled[round(period) :] - scaled[: -round(period)])
            known = np.append(differences[~np.isnan(differences)], 0)
            seasons.append(Season(period, *np.quantile(known, (0.5, 0.99)).tolist()))
        return replace(self, seasons=tuple(seasons), day=day)

    @np.errstate(over="ignore")
    def scaled(self, values: Floats) -> Floats:
        return ((values - self.centre) / self.unit).clip(-1e6, 1e6)

    @np.errstate(over="ignore")
    def unscaled(self, scaled: Floats) -> Floats:
        return (scaled * self.unit + self.centre).clip(-MAX_VALUE, MAX_VALUE)

    @property
    def zero(self) -> float:
        return -self.centre / self.unit

    @property
    def window(self) -> int:
        """How many rows count as recent: about a day."""
        return int(min(max(self.day, 96), 1440))

    @property
    def memory(self) -> int:
        """How many rows before an origin its features read."""
        longest = max((season.period for season in self.seasons), default=0)
        return int(longest * (2 * CYCLES + 1)) + 2 * max(_VOLATILITY_ROWS)


def without_outliers(scaled: Floats) -> Floats:
    """A value far outside the usual range is a gap, unless the one before was too: then the level moved."""
    far = np.abs(carried_forward(scaled)) > _OUTLIER
    far[1:] &= ~far[:-1]
    return np.where(far, np.nan, scaled) if (~far & ~np.isnan(scaled)).any() else scaled


class Features:
    def __init__(self, layout: Layout, values: Floats, origins: Indices) -> None:
        self.origins, self.window = origins, layout.window
        self.actual = layout.scaled(values)
        self.clean = without_outliers(self.actual)
        level = carried_forward(self.clean)
        self.last = level[origins]
        # An origin that is a gap or an outlier has the value of an earlier row, and so that row's season.
        rows = np.where(np.isnan(self.clean), 0, np.arange(len(level)))
        self._sources = sources = np.maximum.accumulate(rows)[origins]
        moves = np.where(np.isnan(self.clean), np.nan, np.abs(np.diff(level, prepend=level[0])))
        mean_move, mean_level = Means(moves), Means(level)
        volatility = [mean_move.up_to(origins, rows) for rows in _VOLATILITY_ROWS]
        # Demand returns from a small distance. One far beyond its volatility may be a new level.
        bound = volatility[1] + volatility[2]

        recent = level[(origins - np.arange(max(_MEDIANS))[:, None]).clip(0)] - self.last
        recent = recent.clip(-1, 1)  # After a jump, the old level pulls no further than the usual range.
        fixed = [*recent[_LAGS], *(medians(recent[:rows]) for rows in _MEDIANS)]
        fixed += [(mean_level.up_to(origins, rows) - self.last).clip(-bound, bound) for rows in _MEANS]
        # The level to which a burst falls back. A mean would count earlier bursts.
        fixed += [medians(level[(origins - _BASE_LAGS[:, None]).clip(0)] - self.last).clip(-2, 2)]
        self._peak, self._slope = recent.max(axis=0), _slope(level, origins)
        self._height = np.abs(self.last - layout.zero)
        self._strength = np.zeros(len(origins))

        self._profiles: list[SeasonalProfile] = []
        self._volatility_profiles: list[SeasonalProfile] = []
        self._repeated: list[int] = []
        """The profiles whose own values are forecasts, whatever the level is now."""
        shifts: list[Floats] = []
        self.known_cycle = np.ones(len(origins), bool)
        """Whether a whole cycle comes before the origin."""
        usual: dict[float, tuple[Season, SeasonalProfile]] = {}
        for season in layout.seasons:
            mean = mean_profile(self.clean, season.period)
            # The median keeps a spike that comes in every cycle, however far out it is.
            median = median_profile(self.actual, mean)
            usual[season.period] = season, median
            offsets = self.clean - median.usual[: len(level)]
            offset, mean_offset = or_zero(offsets[sources]), Means(offsets)
            fixed += [
                offset.clip(-bound, bound),
                (mean_offset.up_to(origins, 6) - offset).clip(-bound, bound),
            ]
            fixed += [offset / (1 + np.square(np.square(offset / (_NEW_LEVEL * season.difference + 1e-9))))]
            at = len(self._profiles)
            self._profiles += [median, mean]
            if (smooth := median.smoothed()) is not median:
                self._profiles.append(smooth)
            self._volatility_profiles.append(mean_profile(moves, season.period).smoothed())
            if season is layout.seasons[0] or season.period == layout.day:
                latest = mean_profile(self.clean, season.period, cycles=1)
                latest = latest._replace(usual=np.where(np.isnan(latest.usual), median.usual, latest.usual))
                few = median_profile(self.actual, mean, cycles=3)
                self._repeated += [at, len(self._profiles), len(self._profiles) + 1]
                self._profiles += [latest, few]
                shifts += [_new_level(self.actual, each, sources, season) for each in (median, latest, few)]
                fixed += _offset_features(offsets, sources, season)
                fixed += _offset_features(self.clean - latest.usual[: len(level)], sources, season)
                self.known_cycle &= origins >= season.period
            if season is layout.seasons[0]:
                volatility.append(Means(np.abs(np.diff(offsets, prepend=np.nan))).up_to(origins, 12))
                usual_height = np.abs(median.usual[sources] - layout.zero) + 1e-9
                self._strength = or_zero((self._height / usual_height).clip(0, 2) - 1)
        self.like_days: SeasonalProfile | None = None
        """If there is one, it is the last of the repeats."""
        if layout.day in usual and 7 * layout.day in usual:
            (_, day), (season, week) = usual[layout.day], usual[7 * layout.day]
            self.like_days = like_days(self.clean, week, day, _LIKE * season.difference)
            shifts.append(_new_level(self.actual, self.like_days, sources, season))
        self._fixed, self._volatility = np.array(fixed), np.array(volatility)
        self._shifts = np.reshape(shifts, (-1, len(origins))) - self.last
        self._usual = np.reshape([each.usual[sources] for each in self._profiles], (-1, len(origins)))
        periods = [each.period for each in self._profiles]
        self.season_features = {period: len(fixed) + 1 + periods.index(period) for period in periods}
        """For each period, the feature that is the coming change of its median cycle."""

    def take(self, columns: Indices) -> "Features":
        """Of some of the origins, which may repeat."""
        other = copy(self)
        for name in _FOR_EACH_ORIGIN:
            setattr(other, name, np.take(getattr(self, name), columns, axis=-1))
        return other

    def outcome(self, leads: Indices) -> Floats:
        """The change that came. NaN where that is not known."""
        rows = np.minimum(self.origins + leads, len(self.actual))
        outcome: Floats = np.append(self.actual, np.nan)[rows] - self.last
        return outcome

    @property
    def repeats(self) -> int:
        """How many features, at the end of the table, lead to an earlier cycle's own value."""
        return len(self._shifts)

    def table(self, leads: Indices) -> Floats:
        """A row for each feature, and a column for each origin with its lead."""
        ahead = np.reshape([each.ahead(self.origins, leads) for each in self._profiles], (-1, len(leads)))
        coming = ahead - self._usual
        # Profiles share the weight of a change, so where one has a gap, the main one stands in.
        main = or_zero(coming[:1])
        np.copyto(coming, main, where=np.isnan(coming))
        # A cycle that runs higher than usual often swings wider too.
        wider = main * self._strength
        # Cycles that grow or shrink. This is small beside its terms, so their shrinkage would hide it.
        growth = coming[self._repeated[1::3]] - coming[self._repeated[::3]]
        weekly = [self.like_days.ahead(self.origins, leads)] if self.like_days else []
        repeats = or_zero(np.vstack([ahead[self._repeated], *weekly]) + self._shifts)
        return np.vstack([self._fixed, self._slope * leads, coming, wider, growth, repeats])

    def error_signs(self, leads: Indices, change: Floats) -> Floats:
        """Rows of signs that the `change` which is forecast will fall short. None is negative."""
        usual = [each.ahead(self.origins, leads) for each in self._volatility_profiles]
        usual = [
            np.where(np.isnan(each), self._volatility[len(_VOLATILITY_ROWS) - 1], each) for each in usual
        ]
        highs = [self._peak, *(each.ahead(self.origins, leads) - self.last for each in self._profiles[:1])]
        above = [np.fmax(high - change, 0) for high in highs]
        return np.vstack(
            [np.ones(len(change)), self._height, np.abs(change), self._volatility, *usual, *above]
        )


class Curve:
    """A value for each row, moved at each origin to the level of the latest values."""

    def __init__(self, values: Floats, features: Features) -> None:
        self._values, self._origins = values, features.origins
        offsets = features.clean - values[: len(features.clean)]
        offset = Means(offsets).up_to(self._origins, 48)
        latest = medians(offsets[(self._origins - np.arange(3)[:, None]).clip(0)])
        noise = Means(np.abs(np.diff(offsets, prepend=np.nan))).up_to(self._origins, max(_VOLATILITY_ROWS))
        is_new_level = np.abs(latest - offset) > 3 * noise
        self._shift = np.where(is_new_level, latest, offset) - features.last

    def change(self, leads: Indices, columns: Indices | slice = slice(None)) -> Floats:
        change: Floats = self._values[self._origins[columns] + leads] + self._shift[columns]
        return change


def _offset_features(offsets: Floats, sources: Indices, season: Season) -> list[Floats]:
    """How far a series is from a profile, and the way back to how far it has lately been."""
    recent = or_zero(offsets[(sources - np.arange(max(_MEDIANS))[:, None]).clip(0)])
    bound = _NEW_LEVEL * season.difference + 1e-9
    ways_back = (medians(recent[:rows]) - recent[0] for rows in _MEDIANS)
    return [each.clip(-bound, bound) for each in (recent[0], *ways_back)]


def _new_level(values: Floats, profile: SeasonalProfile, sources: Indices, season: Season) -> Floats:
    """How far the last three values are from a profile, if all are about equally and unusually far."""
    rows = (sources - np.arange(3)[:, None]).clip(0)
    offsets = or_zero(values[rows] - profile.usual[rows])
    least = np.abs(offsets).min(axis=0)
    return np.where(
        (least > 2 * season.large_difference) & (np.ptp(offsets, axis=0) < least / 3), offsets[0], 0
    )


def _slope(level: Floats, origins: Indices) -> Floats:
    span = np.minimum(_SLOPE_ROWS, (origins + 1) // 2)
    ends = origins - np.arange(5)[:, None] * span // 5
    slope: Floats = medians(level[ends] - level[(ends - span).clip(0)]) / span.clip(1)
    return slope
