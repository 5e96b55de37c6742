"""A fit and a forecast of 12 steps from 40 origins in the last 30% of a series, against the last value."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.forecast.baselines import profile_ridge, seasonal_naive
from berth.forecast.history import History
from berth.forecast.model import fit, pinball
from berth.forecast.table import TableOptions, read_table

HORIZON, QUANTILE, WINDOW, ORIGINS = 12, 0.9, 4032, 40


class Accuracy(NamedTuple):
    error: float
    """The mean absolute error, over the last value's."""
    pinball: float
    coverage: float
    cpu_seconds: float
    against_simple: float
    """The mean absolute error, over that of the better of seasonal naive and the profile ridge."""


def read_folder(folder: Path) -> dict[str, History]:
    files = sorted(folder.glob("*.csv"))
    return {file.stem: read_table(file.read_bytes(), TableOptions()).histories()["value"] for file in files}


def measure(history: History) -> Accuracy:
    first, rows, cpu = 7 * len(history) // 10, [], 0.0
    for index in range(ORIGINS):
        origin = first + index * (len(history) - HORIZON - first) // (ORIGINS - 1)
        past = history[max(origin - WINDOW, 0) : origin]
        began = time.process_time()
        forecast = fit(past, HORIZON).forecast(past, QUANTILE)
        cpu += time.process_time() - began
        seen = past.values
        last = np.full(HORIZON, seen[-1])
        margins = [np.quantile(seen[lead:] - seen[:-lead], QUANTILE) for lead in range(1, HORIZON + 1)]
        simple = seasonal_naive(past, HORIZON), profile_ridge(past, HORIZON)
        actual = history.values[origin : origin + HORIZON]
        rows.append((actual, forecast.value, forecast.upper, last, last + margins, *simple))
    actual, value, upper, last, last_upper, *simple = np.array(rows).transpose(1, 0, 2)
    return Accuracy(
        np.abs(actual - value).mean() / np.abs(actual - last).mean(),
        pinball(actual, upper, QUANTILE) / pinball(actual, last_upper, QUANTILE),
        (actual <= upper).mean(),
        cpu / ORIGINS,
        np.abs(actual - value).mean() / min(np.abs(actual - each).mean() for each in simple),
    )


def overall(results: list[Accuracy]) -> Accuracy:
    errors, pinballs, coverages, cpu, ratios = zip(*results, strict=True)
    means = statistics.geometric_mean(errors), statistics.geometric_mean(pinballs)
    return Accuracy(
        *means, statistics.mean(coverages), statistics.mean(cpu), statistics.geometric_mean(ratios)
    )
