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
    mean_profile,
    median_profile,
    medians,
    or_zero,
)

_LAGS = [1, 2, 3, 5, 8, 11]
_MEDIANS = 5, 15
_MEANS = 12, 36
_UNRESTS = 3, 12, 48, 288
_SLOPE_ROWS = 24
_FENCE = 3
"""How far from the centre an outlier is, in units of the usual range."""
_NEW_LEVEL = 6
"""How far from its season a value is on a new level, in usual differences between two cycles."""
_FOR_EACH_ORIGIN = (
    "origins",
    "last",
    "_anchors",
    "_peak",
    "_slope",
    "_height",
    "_strength",
    "_fixed",
    "_unrest",
)

LEVEL_FEATURE = len(_LAGS) + len(_MEDIANS) - 1
"""The way to the median of the latest values."""


class Season(NamedTuple):
    period: float
    """In steps."""
    difference: float
    """The median one between a cycle and the next."""


@dataclass(frozen=True)
class Layout:
    """What a fit settles before it learns any weight."""

    centre: float
    unit: float
    """The usual range, in which all the arithmetic is done."""
    has_negatives: bool
    seasons: tuple[Season, ...] = ()
    """The main one first."""

    @classmethod
    def of(cls, values: Floats) -> Self:
        known = np.sort(values[~np.isnan(values)])
        low, high = known[len(known) // 100], known[-1 - len(known) // 100]
        unit = high - low or known[-1] - known[0] or abs(high) or 1
        return cls(float(low / 2 + high / 2), float(unit), bool(known[0] < 0))

    def with_seasons(self, periods: list[float], scaled: Floats) -> Self:
        seasons = []
        for period in periods:
            differences = np.abs(scaled[round(period) :] - scaled[: -round(period)])
            seasons.append(Season(period, float(or_zero(medians(differences[:, None]))[0])))
        return replace(self, seasons=tuple(seasons))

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
    def memory(self) -> int:
        """How many rows before an origin its features read."""
        longest = max((season.period for season in self.seasons), default=0)
        return int(longest * (2 * CYCLES + 1)) + 2 * max(_UNRESTS)


def without_outliers(scaled: Floats) -> Floats:
    """A value far outside the usual range is a gap, unless the one before was too: then the level moved."""
    far = np.abs(carried_forward(scaled)) > _FENCE
    far[1:] &= ~far[:-1]
    return np.where(far, np.nan, scaled) if (~far & ~np.isnan(scaled)).any() else scaled


class Features:
    def __init__(self, layout: Layout, values: Floats, origins: Indices) -> None:
        self.origins = origins
        self.actual = layout.scaled(values)
        self.clean = without_outliers(self.actual)
        level = carried_forward(self.clean)
        self.last = level[origins]
        # An origin that is a gap or an outlier has the value of an earlier row, and so that row's season.
        rows = np.where(np.isnan(self.clean), 0, np.arange(len(level)))
        self._anchors = anchors = np.maximum.accumulate(rows)[origins]
        moves = np.where(np.isnan(self.clean), np.nan, np.abs(np.diff(level, prepend=level[0])))
        mean_move, mean_level = Means(moves), Means(level)
        unrest = [mean_move.up_to(origins, rows) for rows in _UNRESTS]
        # Demand returns from a small distance. One far beyond its unrest may be a new level.
        bound = unrest[1] + unrest[2]

        recent = level[(origins - np.arange(max(_MEDIANS))[:, None]).clip(0)] - self.last
        recent = recent.clip(-1, 1)  # After a jump, the old level pulls no further than the usual range.
        fixed = [*recent[_LAGS], *(medians(recent[:rows]) for rows in _MEDIANS)]
        fixed += [(mean_level.up_to(origins, rows) - self.last).clip(-bound, bound) for rows in _MEANS]
        self._peak, self._slope = recent.max(axis=0), _slope(level, origins)
        self._height = np.abs(self.last - layout.zero)
        self._strength = np.zeros(len(origins))

        self._profiles: list[SeasonalProfile] = []
        self._unrest_profiles: list[SeasonalProfile] = []
        for season in layout.seasons:
            mean = mean_profile(self.clean, season.period)
            # The median keeps a spike that comes in every cycle, however far out it is.
            median = median_profile(self.actual, mean)
            offsets = self.clean - median.usual[: len(level)]
            offset, mean_offset = or_zero(offsets[anchors]), Means(offsets)
            fixed += [
                offset.clip(-bound, bound),
                (mean_offset.up_to(origins, 6) - offset).clip(-bound, bound),
            ]
            fixed += [offset / (1 + np.square(np.square(offset / (_NEW_LEVEL * season.difference + 1e-9))))]
            self._profiles += [median, mean]
            if (smooth := median.smoothed()) is not median:
                self._profiles.append(smooth)
            self._unrest_profiles.append(mean_profile(moves, season.period).smoothed())
            if season is layout.seasons[0]:
                self._profiles.append(mean_profile(self.clean, season.period, cycles=1))
                unrest.append(Means(np.abs(np.diff(offsets, prepend=np.nan))).up_to(origins, 12))
                usual_height = np.abs(median.usual[anchors] - layout.zero) + 1e-9
                self._strength = or_zero((self._height / usual_height).clip(0, 2) - 1)
        self._fixed, self._unrest = np.array(fixed), np.array(unrest)
        periods = [each.period for each in self._profiles]
        self.season_features = {period: len(fixed) + 1 + periods.index(period) for period in periods}
        """For each period, the feature that is the coming change of its median cycle."""

    def repeated(self, times: int) -> "Features":
        """Each origin that many times in a row, to go with as many leads."""
        other = copy(self)
        for name in _FOR_EACH_ORIGIN:
            setattr(other, name, np.repeat(getattr(self, name), times, axis=-1))
        return other

    def table(self, leads: Indices) -> Floats:
        """A row for each feature, and a column for each origin with its lead."""
        coming = [each.ahead(self.origins, leads) - each.usual[self._anchors] for each in self._profiles]
        # Profiles share the weight of a change, so where one has a gap, the main one stands in.
        main = or_zero(coming[0]) if coming else 0
        coming = [np.where(np.isnan(change), main, change) for change in coming]
        # A cycle that runs higher than usual often swings wider too.
        coming += [change * self._strength for change in coming[:1]]
        return np.vstack([self._fixed, self._slope * leads, *coming])

    def doubts(self, leads: Indices, change: Floats) -> Floats:
        """Rows of signs that the `change` which is forecast will fall short. None is negative."""
        usual = [each.ahead(self.origins, leads) for each in self._unrest_profiles]
        usual = [np.where(np.isnan(each), self._unrest[len(_UNRESTS) - 1], each) for each in usual]
        highs = [self._peak, *(each.ahead(self.origins, leads) - self.last for each in self._profiles[:1])]
        above = [np.fmax(high - change, 0) for high in highs]
        return np.vstack([np.ones(len(change)), self._height, np.abs(change), self._unrest, *usual, *above])


class Curve:
    """A value for each row, moved at each origin to the level of the latest values."""

    def __init__(self, values: Floats, features: Features) -> None:
        self._values, self._origins = values, features.origins
        offsets = features.clean - values[: len(features.clean)]
        offset = Means(offsets).up_to(self._origins, 48)
        latest = medians(offsets[(self._origins - np.arange(3)[:, None]).clip(0)])
        noise = Means(np.abs(np.diff(offsets, prepend=np.nan))).up_to(self._origins, max(_UNRESTS))
        is_new_level = np.abs(latest - offset) > 3 * noise
        self._shift = np.where(is_new_level, latest, offset) - features.last

    def change(self, leads: Indices) -> Floats:
        change: Floats = self._values[self._origins + leads] + self._shift
        return change


def _slope(level: Floats, origins: Indices) -> Floats:
    span = np.minimum(_SLOPE_ROWS, (origins + 1) // 2)
    ends = origins - np.arange(5)[:, None] * span // 5
    slope: Floats = medians(level[ends] - level[(ends - span).clip(0)]) / span.clip(1)
    return slope
