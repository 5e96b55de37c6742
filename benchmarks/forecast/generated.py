"""Two weeks of made-up demand at a step of five minutes, in the shapes that clusters show."""

import numpy as np

from berth.forecast.history import Floats, History

DAY, HOUR, ROWS = 288, 12, 4032


def generated(seed: int) -> dict[str, History]:
    random, rows = np.random.default_rng(seed), np.arange(ROWS)
    day = rows // DAY

    def noise(size: float, memory: float = 0) -> Floats:
        shocks = np.convolve(random.standard_normal(ROWS), memory ** np.arange(600.0))[:ROWS]
        return size * np.sqrt(1 - memory**2) * shocks

    def peaks(count: int, width: float, late: int = 0) -> Floats:
        """The same every day, or up to `late` steps later."""
        at, heights = random.integers(0, DAY, (count, 1)), random.uniform(0.3, 1, (count, 1))
        away = (rows - random.integers(0, late + 1, day[-1] + 1)[day] - at + DAY // 2) % DAY - DAY // 2
        return np.asarray((heights * np.exp(-((away / width) ** 2))).sum(axis=0))

    def bursts(a_day: float, length: int) -> Floats:
        starts = (random.random(ROWS) < a_day / DAY) * random.uniform(0.5, 1.5, ROWS)
        return np.convolve(starts, np.ones(length))[:ROWS].astype(float)

    def wave() -> Floats:
        angle = 2 * np.pi * (rows / DAY + random.random())
        return np.asarray(1 + 0.7 * np.sin(angle) + 0.2 * np.sin(2 * angle + random.uniform(0, 6)))

    workday, later = (day + random.integers(7)) % 7 < 5, rows > random.integers(2300, 3300)
    office = (rows % DAY >= 9 * HOUR) & (rows % DAY < 18 * HOUR)
    shape = random.gamma(1, 1, DAY)[rows % DAY]
    shapes = {
        "smooth day": 50 * wave() + noise(2, 0.9) + noise(1),
        "sharp peaks": 10 + 200 * peaks(6, 1.5) + noise(1),
        "tall rare peak": (10 + 900 * peaks(1, 1)) * np.exp(noise(0.05)),
        "peaks, noisy": (10 + 100 * peaks(10, 2)) * np.exp(noise(0.15)),
        "peaks, late": 10 + 100 * peaks(5, 3, late=2) + noise(1),
        "peaks, growing": (10 + 100 * peaks(8, 1)) * (1 + rows / ROWS) + noise(0.5),
        "peaks that move": 10 + 100 * np.where(later, peaks(8, 1.5), peaks(8, 1.5)) + noise(1),
        "peaks that wander": 10 + 60 * shape * np.exp(_walk(random, day[-1] + 1, 0.15)) + noise(0.5),
        "exact day": 20 + 30 * shape + noise(0.2),
        "on the hour": 20 * wave() + 80 * (rows % HOUR == 3) * np.exp(noise(0.1)) + noise(1),
        "hourly by day": 5 + 60 * wave() * (rows % HOUR < 2) + noise(1),
        "office hours": 20 + 60 * office * np.exp(noise(0.05)) + noise(1),
        "weekends": 50 * wave() * np.where(workday, 1, 0.4) + noise(2, 0.8),
        "weekday peaks": 10 + 100 * peaks(6, 2) * workday + noise(1),
        "drift": 30 * wave() + rows / 40 + noise(10, 0.995) + noise(1.5),
        "shift": 30 * wave() + 40 * peaks(4, 2) + 60 * later + noise(2),
        "calmer": 50 * wave() + noise(5) * np.where(later, 0.3, 1),
        "wilder": 50 * wave() + noise(2) * np.where(later, 3, 1),
        "bursts": 10 + 80 * bursts(3, 6) + noise(1),
        "peaks and bursts": 10 + 100 * peaks(8, 1.5) + 100 * bursts(2, 2) + noise(1),
        "counts": random.poisson(3 * wave() + 30 * peaks(3, 1)).astype(float),
        "random walk": 200 + noise(20, 0.995),
    }
    return {name: History(0, 300, values.clip(0)) for name, values in shapes.items()}


def _walk(random: np.random.Generator, days: int, size: float) -> Floats:
    """For each time of day, a random walk from one day to the next."""
    return (size * random.standard_normal((days, DAY))).cumsum(axis=0).ravel()[:ROWS]
