"""What earlier cycles of a season held at each point, and the means and medians that pass over gaps."""

from typing import NamedTuple

import numpy as np

from berth.forecast.history import DAY, HOUR, WEEK, Floats, Indices

CYCLES = 7
_MAX_SEASONS = 4


def seasons_for(periods: list[float], rows: int, step: float) -> list[float]:
    """The calendar's seasons are always offered: a pattern can be too faint to be found, and still help."""
    calendar = [seconds / step for seconds in (DAY, HOUR, WEEK)]
    offered = dict.fromkeys([*periods[:1], *calendar, *periods[1:]])
    return [period for period in offered if 2 <= period <= rows / 1.4][:_MAX_SEASONS]


class SeasonalProfile(NamedTuple):
    period: float
    usual: Floats
    """For each row, and for a period beyond the last. NaN where no earlier cycle has a value."""
    reach: int
    """The longest lead at which `usual` has seen nothing after the origin."""

    def ahead(self, origins: Indices, leads: Indices) -> Floats:
        if leads.max() > self.reach:
            cycles_back = np.ceil((leads - self.reach) / self.period).clip(0)
            leads = leads - np.rint(cycles_back * self.period).astype(np.int64)
        usual: Floats = self.usual.take(origins + leads, mode="clip")
        return usual

    def smoothed(self) -> "SeasonalProfile":
        if self.period < 48:
            return self
        radius, rows = max(3, int(self.period) // 200), np.arange(len(self.usual))
        usual = Means(self.usual).between((rows - radius).clip(0), (rows + radius + 1).clip(max=len(rows)))
        return SeasonalProfile(self.period, usual, self.reach - radius)


def median_profile(values: Floats, mean: SeasonalProfile, cycles: int = CYCLES) -> SeasonalProfile:
    """The `mean` stands in where the cycles are too few to outvote an outlier."""
    earlier = _earlier(values, mean.period, cycles)
    return mean._replace(usual=np.where((~np.isnan(earlier)).sum(axis=0) >= 3, medians(earlier), mean.usual))


@np.errstate(invalid="ignore")
def mean_profile(values: Floats, period: float, cycles: int = 2 * CYCLES) -> SeasonalProfile:
    earlier = _earlier(values, period, cycles)
    known = ~np.isnan(earlier)
    return SeasonalProfile(period, earlier.sum(axis=0, where=known) / known.sum(axis=0), round(period))


def like_days(values: Floats, week: SeasonalProfile, day: SeasonalProfile, near: float) -> SeasonalProfile:
    """The mean of the earlier days that were, at that time, `near` to what this day of the week usually is.

    A few weeks are too few to average their noise away. In the first week, the usual day stands in.
    """
    earlier = _earlier(values, day.period, 2 * CYCLES)
    is_like = np.abs(earlier - week.usual[: earlier.shape[1]]) <= near
    counts = is_like.sum(axis=0)
    usual = np.where(np.isnan(own := week.usual[: len(counts)]), day.usual, own)
    np.divide(earlier.sum(axis=0, where=is_like), counts, out=usual, where=counts > 0)
    return SeasonalProfile(day.period, usual, day.reach)


def _earlier(values: Floats, period: float, cycles: int) -> Floats:
    length = len(values) + round(period)
    shifts = [shift for cycle in range(cycles) if (shift := round((cycle + 1) * period)) < length]
    earlier = np.full((len(shifts), length), np.nan)
    for row, shift in zip(earlier, shifts, strict=True):
        row[shift:] = values[: length - shift]
    return earlier


def medians(rows: Floats) -> Floats:
    """Of each column."""
    ordered, columns = np.sort(rows.T, axis=1), np.arange(rows.shape[1])
    counts = (~np.isnan(rows)).sum(axis=0)
    middle: Floats = (ordered[columns, (counts - 1) // 2] + ordered[columns, counts // 2]) / 2
    return middle


class Means:
    def __init__(self, values: Floats) -> None:
        known = ~np.isnan(values)
        self._sums = np.append(0, np.where(known, values, 0).cumsum())
        self._counts = np.append(0, known.cumsum())

    @np.errstate(invalid="ignore", divide="ignore")
    def between(self, starts: Indices, ends: Indices) -> Floats:
        means: Floats = (self._sums[ends] - self._sums[starts]) / (self._counts[ends] - self._counts[starts])
        return means

    def up_to(self, origins: Indices, rows: int) -> Floats:
        """0 where all are gaps."""
        return or_zero(self.between((origins + 1 - rows).clip(0), origins + 1))


def or_zero(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0, values)
