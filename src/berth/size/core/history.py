"""Samples of demand in millicores, MiB and GPUs: observed, read from a table, and written as one."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from berth.api.sizing import CPU, RESOURCES
from berth.errors import InputError
from berth.forecast.history import Floats, History
from berth.forecast.model import MAX_ROWS, rows_used
from berth.forecast.table import TableOptions, read_table

KEPT_STEPS = 8064
"""Four weeks of five minutes."""
_MOST = 1e12


class Samples(NamedTuple):
    """In order of time, without gaps."""

    times: Floats
    values: Floats

    @classmethod
    def of(cls, history: History) -> "Samples":
        known = ~np.isnan(history.values)
        return cls(history.times[known][-MAX_ROWS:], history.values[known][-MAX_ROWS:].clip(0, _MOST))

    def until(self, now: float) -> "Samples":
        end = np.searchsorted(self.times, now, side="right")
        return Samples(self.times[:end], self.values[:end])

    def continued_by(self, later: "Samples") -> "Samples":
        new = later.times > self.times.max(initial=-math.inf)
        return Samples(np.append(self.times, later.times[new]), np.append(self.values, later.values[new]))

    def history(self, step: float) -> History | None:
        recent = self.times > self.times.max(initial=0) - rows_used(step) * step
        return History.of(self.times[recent], self.values[recent], step) if recent.any() else None


NO_SAMPLES = Samples(np.empty(0), np.empty(0))


class Observations:
    """The peak of each step, under the time at which the step ends."""

    def __init__(self, stored: str = "") -> None:
        """Raises ValueError if that is not what `to_csv` gave."""
        self._rows: dict[int, dict[str, float]] = {}
        for line in stored.splitlines()[1:][-KEPT_STEPS:]:
            time, *cells = line.split(",")
            row = {name: float(cell) for name, cell in zip(RESOURCES, cells, strict=True) if cell}
            if not all(0 <= amount <= _MOST for amount in row.values()) or not 0 < int(time) < 2**35:
                raise ValueError("a number is out of range")
            self._rows[int(time)] = row

    def note(self, now: float, step: int, demand: Mapping[str, float]) -> None:
        row = self._rows.setdefault(math.ceil(now / step) * step, {})
        for name, amount in demand.items():
            row[name] = max(row.get(name, 0), min(math.ceil(amount), _MOST))
        if len(self._rows) > KEPT_STEPS:  # By count, so that a leap of the clock erases nothing.
            del self._rows[next(iter(self._rows))]

    def samples(self) -> dict[str, Samples]:
        rows = sorted(self._rows.items())
        points = {name: [(time, row[name]) for time, row in rows if name in row] for name in RESOURCES}
        return {name: Samples(*np.array(each, dtype=float).T) for name, each in points.items() if each}

    def to_csv(self) -> str:
        lines = (
            ",".join([str(time), *(f"{row[name]:.0f}" if name in row else "" for name in RESOURCES)])
            for time, row in self._rows.items()
        )
        return "\n".join([",".join(["timestamp", *RESOURCES]), *lines, ""])


def read_samples(data: bytes, step: int) -> dict[str, Samples]:
    """Raises InputError."""
    try:
        table = read_table(data, TableOptions())
    except InputError as error:  # The sizer has none of the flags that settle such things.
        fix = "write plain numbers and ISO 8601 times"
        raise InputError(re.sub(r"give --(decimal|date-order).*", fix, str(error))) from None
    for name, values in table.columns.items():
        known = values[np.isfinite(values)]
        if name.casefold() == CPU and known.max(initial=0) < 1000 and (known % 1).any():
            raise InputError("cpu has fractions and stays under 1000, as cores do; write whole millicores")
    histories = {name.casefold(): each for name, each in table.histories(step).items()}
    if not (samples := {name: Samples.of(histories[name]) for name in RESOURCES if name in histories}):
        raise InputError("no column is named cpu, memory or gpu; name them so")
    return samples


def for_predictor(cpu: Samples, memory: Samples) -> list[str]:
    """The rows that have both: an empty cell destroys the original server's model."""
    times, left, right = np.intersect1d(cpu.times, memory.times, return_indices=True)
    rows = list(zip(times, cpu.values[left], memory.values[right], strict=True))[-KEPT_STEPS:]
    return [f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S},{a:.0f},{b:.0f}" for time, a, b in rows]
