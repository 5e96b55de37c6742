"""Amounts over time, from the record of runs."""

from collections.abc import Sequence

import numpy as np


def edges(since: float, until: float, bins: int) -> list[float]:
    return [since + (until - since) * index / bins for index in range(bins + 1)]


def means(spans: Sequence[tuple[float, float, float]], bounds: Sequence[float]) -> list[float]:
    """The mean sum between each two bounds. A span is a start, an end, and an amount that lasts so long."""
    if not spans:
        return [0.0] * (len(bounds) - 1)
    starts, ends, amounts = np.array(spans, np.float64).T
    so_far = [float(amounts @ (np.clip(bound, starts, ends) - starts)) for bound in bounds]
    return [round(each, 3) for each in (np.diff(so_far) / np.diff(bounds)).tolist()]
