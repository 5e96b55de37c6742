"""A linear autoregression, and the simple-prediction score that it gives.

A fit is cheap, so every request makes its own. No model is kept, and so none can go stale.
"""

import base64
import json
import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from berth.scorers.api import Floats, Score, Series

LAGS = 10
_CUTOFFS = (None, 1e-6, 1e-3)
"""In a smooth history the lags are nearly dependent, and one odd point gives huge weights. So while a
forecast runs far outside the history's range, the fit ignores more of its weakest directions."""


@dataclass(frozen=True)
class Tuning:
    alpha: float
    """How steeply the score changes around the threshold."""
    threshold: float
    min_length: int = 20
    horizon_length: int = 10

    def can_forecast(self, history: Floats) -> bool:
        return len(history) >= max(self.min_length, LAGS + 1)


def busy_score(tuning: Tuning, series: Series) -> Score:
    """From 0 to 100, and 50 when the highest value forecast is the threshold."""
    if not tuning.can_forecast(series.values):
        return Score(series.labels, None, note=f"fewer than {max(tuning.min_length, LAGS + 1)} points")
    peak = forecast(evenly_spaced(series), tuning.horizon_length).max()
    meta = {
        "predictor_label": "_".join(
            series.labels.get(key, "unknown") for key in ("node", "namespace", "pod")
        ),
        "alpha": tuning.alpha,
        "threshold": tuning.threshold,
    }
    encoded = base64.b64encode(json.dumps(meta, separators=(",", ":")).encode()).decode()
    score = 100 * sigmoid(tuning.alpha * (float(peak) - tuning.threshold))
    return Score({**series.labels, "meta": encoded}, score)


@np.errstate(all="ignore")
def forecast(history: Floats, steps: int) -> Floats:
    """Least squares on the last LAGS values and a constant. NaN if the history is too large to square."""
    windows = sliding_window_view(history, LAGS + 1)
    means = windows.mean(axis=0)
    # Centring keeps the constant out of the norm that picks among equally good fits.
    centred = windows - means
    if not np.isfinite(np.square(centred).sum()):
        return np.full(steps, np.nan)
    for cutoff in _CUTOFFS:
        weights = np.linalg.lstsq(centred[:, :LAGS], centred[:, LAGS], rcond=cutoff)[0]
        path = _continued(history, weights, means[LAGS] - means[:LAGS] @ weights, steps)
        if np.abs(path - history[-1]).max() <= max(steps, LAGS) * np.ptp(history):
            break
    return path


def _continued(history: Floats, weights: Floats, constant: float, steps: int) -> Floats:
    path = np.concatenate([history[-LAGS:], np.empty(steps)])
    for step in range(steps):
        path[step + LAGS] = constant + path[step : step + LAGS] @ weights
    return path[LAGS:]


def evenly_spaced(series: Series) -> Floats:
    """The values, with gaps bridged by straight lines.

    A gap adds at most LAGS points: the model looks no further back, and more would outweigh the real ones.
    """
    last_at_its_time = np.diff(series.times, append=np.inf) > 0
    values, gaps = series.values[last_at_its_time], np.diff(series.times[last_at_its_time])
    if not len(gaps):
        raise ValueError("all points have the same time")
    step = np.sort(gaps)[(len(gaps) - 1) // 2]
    positions = np.append(0, np.rint(gaps / step).clip(1, LAGS + 1).cumsum())
    return np.interp(np.arange(positions[-1] + 1), positions, values)


def sigmoid(x: float) -> float:
    small = math.exp(-abs(x))
    return 1 / (1 + small) if x >= 0 else small / (1 + small)
