"""How long to wait before trying again."""

import random


def backoff(failures: int, first: float, longest: float) -> float:
    """Doubles with each failure. Jitter spreads out those who failed together."""
    return min(first * 2.0 ** min(failures - 1, 64), longest) * random.uniform(0.75, 1.0)
