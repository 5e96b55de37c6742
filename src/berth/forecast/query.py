"""A history from Prometheus."""

import numpy as np

from berth.errors import InputError
from berth.forecast.history import History
from berth.prometheus.client import Prometheus

MAX_STEPS = 1_000_000
_STEPS_A_CALL = 10_000
"""Prometheus refuses more than 11,000."""


async def query_history(prometheus: Prometheus, query: str, start: float, end: float, step: float) -> History:
    """The query must give one series at a time. Raises CallError or InputError."""
    if (steps := int((end - start) // step)) > MAX_STEPS:
        raise InputError(f"the range has over {MAX_STEPS:,} steps; shorten it, or use a longer step")
    points: list[tuple[float, float]] = []
    for back in range(steps, -1, -_STEPS_A_CALL):
        until = end - max(back - _STEPS_A_CALL + 1, 0) * step
        series = await prometheus.range(query, end - back * step, until, step)
        found = [point for each in series for point in each.points]
        if len({time for time, _ in found}) < len(found):
            raise InputError(f"the query gives {len(series):,} series; make them one, as with sum(...)")
        points += found
    times, values = np.array(points).reshape(-1, 2).T
    if not np.isfinite(values).any():
        raise InputError("the query gives no value in that range; check its names and labels")
    return History.of(times, values, step)
