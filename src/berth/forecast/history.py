"""A series at a regular step, made from samples that need not be regular."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from berth.errors import InputError
from berth.tables.cells import MAX_VALUE as MAX_VALUE

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

HOUR, DAY, WEEK = 3600, 86_400, 604_800
MAX_STEPS = 20_000_000
_ROUND_STEPS = np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, HOUR, DAY, WEEK])


@dataclass(frozen=True, eq=False)
class History:
    start: float
    """The time of the first value, in Unix seconds."""
    step: float
    values: Floats
    """NaN is a gap."""

    @classmethod
    def of(cls, times: ArrayLike, values: ArrayLike, step: float | None = None) -> Self:
        """Samples in any order. Those in one step are averaged, and NaN and infinities are passed over.

        The steps count back from the newest sample. Raises InputError if there is too little.
        """
        when, what = np.asarray(times, dtype=float), np.asarray(values, dtype=float)
        usable = np.isfinite(when) & (np.abs(what) <= MAX_VALUE)
        when, what = when[usable], what[usable]
        if not len(when) or (step is None and when.min() == when.max()):
            raise InputError("a forecast needs values at two different times, or more")
        step = step or _usual_step(when)
        end = float(when.max())
        if (end - when.min()) / step >= MAX_STEPS:
            fix = "look for a wrong time, or use a longer step"
            raise InputError(f"the times span over {MAX_STEPS:,} steps of {step:g} s; {fix}")
        steps = int((end - when.min()) / step + 0.5)
        return cls(end - steps * step, step, np.empty(steps + 1)).refilled(when, what)

    @np.errstate(invalid="ignore")
    def refilled(self, times: Floats, values: Floats) -> Self:
        """The same rows, with the means of these samples."""
        back = np.floor((self.end - times) / self.step + 0.5)
        usable = (np.abs(values) <= MAX_VALUE) & (back >= 0) & (back < len(self))
        rows = len(self) - 1 - back[usable].astype(np.int64)
        sums, counts = np.bincount(rows, values[usable], len(self)), np.bincount(rows, minlength=len(self))
        return replace(self, values=sums / counts)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "History":
        first, last, _ = rows.indices(len(self))
        return History(self.start + first * self.step, self.step, self.values[first:last])

    @property
    def end(self) -> float:
        """The time of the last value."""
        return self.start + (len(self) - 1) * self.step

    @property
    def times(self) -> Floats:
        return self.start + self.step * np.arange(len(self), dtype=float)


def _usual_step(times: Floats) -> float:
    gaps = np.diff(np.sort(times))
    gaps = np.sort(gaps[gaps > 0])
    middle = gaps[(len(gaps) - 1) // 2]
    # Where most rows are missing, the median gap is a multiple of the step.
    short = gaps[len(gaps) // 10]
    if np.mean(np.abs(gaps / short - np.rint(gaps / short)) < 0.01) > 0.95 and middle <= 10 * short:
        middle = short
    near = gaps[np.abs(gaps - middle) <= middle / 4]
    if np.mean(near == middle) < 0.5:  # jitter
        middle = near.mean()
        nearest = _ROUND_STEPS[np.abs(_ROUND_STEPS - middle).argmin()]
        middle = nearest if abs(nearest - middle) <= 0.03 * middle else middle
    return max(round(float(middle), 3), 0.001)


def carried_forward(values: Floats) -> Floats:
    """Each gap takes the value before it, or the first one if there is none."""
    known = ~np.isnan(values)
    if known.all():
        return values
    return values[np.maximum.accumulate(np.where(known, np.arange(len(values)), known.argmax()))]
