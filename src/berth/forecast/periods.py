"""Finding what repeats: lines in the spectrum that stand far above their surroundings."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from berth.forecast.history import DAY, HOUR, WEEK, Floats

_PADDING = 4
_MIN_ROWS = 12
_MIN_CYCLES = 1.4
_PROMINENCE = 22
"""Noise passes this multiple of its median power once in four million frequencies."""
_MAX_LINES = 200
_MAX_PERIODS = 3


class Line(NamedTuple):
    frequency: float
    """Cycles a step."""
    power: float


def spectral_lines(values: Floats) -> list[Line]:
    """Strongest first. `values` has no gaps."""
    if (count := len(values) - 1) < _MIN_ROWS:
        return []
    rows = np.arange(count + 1) - count / 2
    level = values - values.mean() - rows * (rows @ values) / (rows @ rows)
    if level @ level < 1e-18 * count:
        return []
    # Taking out the step-to-step memory flattens the spectrum, or every slow drift would be a line.
    memory = max(level[1:] @ level[:-1] / (level @ level), 0)
    flat = level[1:] - memory * level[:-1]
    size = _PADDING << (count - 1).bit_length()
    power = np.abs(np.fft.rfft((flat - flat.mean()) * np.hanning(count), size)) ** 2 + 1e-300
    per_cycle = size / count

    reach = round(1.5 * per_cycle)
    tops = sliding_window_view(np.pad(power, reach), 2 * reach + 1)
    peaks = np.flatnonzero(
        power > np.maximum(_PROMINENCE * _background(power, per_cycle), 1e-7 * power.max())
    )
    peaks = peaks[(power[peaks] == tops[peaks].max(axis=1)) & (peaks >= _MIN_CYCLES * per_cycle)]
    mirrored = np.log(np.append(power, power[-2]))
    before, at, after = mirrored[peaks - 1], mirrored[peaks], mirrored[peaks + 1]
    frequencies = (peaks + (after - before) / (2 * (2 * at - before - after) + 1e-12)) / size
    strengths = power[peaks] / np.abs(1 - memory * np.exp(-2j * np.pi * frequencies)) ** 2
    strongest = np.argsort(-strengths)[:_MAX_LINES]
    return [Line(float(frequencies[each]), float(strengths[each])) for each in strongest]


def _background(power: Floats, per_cycle: float) -> Floats:
    """The median power around each frequency."""
    centres = np.geomspace(2 * per_cycle, len(power), 24)
    medians = []
    for centre in centres:
        reach = max(16 * per_cycle, centre / 3)
        around = power[max(int(centre - reach), 0) : int(centre + reach) : _PADDING]
        medians.append(np.partition(around, len(around) // 2)[len(around) // 2])
    background: Floats = np.interp(np.arange(len(power)), centres, medians)
    return background


def periods_of(lines: list[Line], rows: int, step: float) -> list[float]:
    """In steps, strongest first. A line at a multiple of a lower one only gives that period its shape."""
    families: list[list[Line]] = []
    for line in sorted(lines):
        if line.power < 1e-3 * lines[0].power:
            continue
        for family in reversed(families):
            fundamental = _fundamental(family)
            multiple = round(line.frequency / fundamental)
            is_multiple = abs(line.frequency - multiple * fundamental) * rows < min(0.3 + 0.1 * multiple, 1)
            if is_multiple and line.power < 4 * max(each.power for each in family):
                family.append(line)
                break
        else:
            families.append([line])
    families.sort(key=lambda family: -sum(line.power for line in family))
    periods = [_rounded(1 / _fundamental(family), rows, step) for family in families]
    # A daily shape can lack its own line, and show only as halves, thirds and so on.
    day = DAY / step
    parts = [
        each for each in periods if 0.9 * each < day and each != HOUR / step and _drift(each, day, rows) < 0.4
    ]
    if sum(each > day / 12.5 for each in parts) > 1 and rows >= 3 * day:
        periods = [day if each in parts else each for each in periods]
    return list(dict.fromkeys(periods))[:_MAX_PERIODS]


def _drift(part: float, whole: float, rows: int) -> float:
    """How many cycles `part` slips over the history, against the nearest whole fraction of `whole`."""
    return abs(rows / part - round(whole / part) * rows / whole)


def _fundamental(family: list[Line]) -> float:
    """Higher multiples pin the frequency down more closely."""
    estimate, total = family[0].frequency, 0.0
    for line in family:
        multiple = round(line.frequency / estimate)
        total += (weight := line.power * multiple**2)
        estimate += (line.frequency / multiple - estimate) * weight / total
    return estimate


def _rounded(period: float, rows: int, step: float) -> float:
    """To the calendar or to whole steps, if the history is too short to tell the difference."""
    for candidate, drift in (WEEK / step, 0.4), (DAY / step, 0.4), (HOUR / step, 0.2), (round(period), 0.05):
        if abs(rows / candidate - rows / period) < drift and abs(candidate / period - 1) < drift / 3:
            return float(candidate)
    return period
