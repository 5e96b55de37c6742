"""A straight line plus sine waves. It is exact for demand that is just that, whatever the periods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from berth.forecast.history import Floats

_MAX_WAVES = 6
_MAX_ROWS = 768
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Waves:
    frequencies: Floats
    """Cycles a step."""
    centre: float
    span: float
    weights: Floats

    @classmethod
    def fit(cls, values: Floats, frequencies: Sequence[float]) -> Self:
        """Least squares, which also corrects the frequencies by Gauss-Newton steps."""
        known = np.flatnonzero(~np.isnan(values))
        if not len(known):
            return cls(np.zeros(0), 0, 1, np.zeros(2))
        if len(known) > _MAX_ROWS:
            known = np.random.default_rng(0).choice(known, _MAX_ROWS, replace=False)
        rows, values = known.astype(float), values[known]
        found = np.array(frequencies[: min(_MAX_WAVES, len(rows) // 6)])
        centre, span = float(rows.mean()), float(np.ptp(rows)) or 1.0
        for remaining in reversed(range(_ROUNDS)):
            basis = _basis(rows - centre, span, found)
            weights = _least_squares(basis, values)
            if not (remaining and len(found)):
                break
            (sines, cosines), (a, b) = np.split(basis[2:], 2), np.split(weights[2:, None], 2)
            slopes = 2 * np.pi * basis[1] * (a * cosines - b * sines)
            cycles = _least_squares(np.vstack([basis, slopes]), values)[len(basis) :].clip(-0.3, 0.3)
            if np.abs(cycles).max() < 1e-7:
                break
            found = found + cycles / span
        return cls(found, centre, span, weights)

    def at(self, rows: Floats) -> Floats:
        return self.weights @ _basis(rows - self.centre, self.span, self.frequencies)


def _basis(rows: Floats, span: float, frequencies: Floats) -> Floats:
    angles = 2 * np.pi * np.outer(frequencies, rows)
    return np.vstack([np.ones(len(rows)), rows / span, np.sin(angles), np.cos(angles)])


def _least_squares(basis: Floats, values: Floats) -> Floats:
    gram = basis @ basis.T + 1e-12 * len(values) * np.eye(len(basis))
    return np.linalg.solve(gram, basis @ values).astype(float)
