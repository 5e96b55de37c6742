"""`dynamic_score` and the counters, under the names that the Dynamic Scoring Framework's dashboards use."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from berth.runtime.health import LARGE_REGISTRY
from berth.score.core.results import DIMENSIONS, Dimensions

_NAME = ["score_name"]
ROUNDS = Counter("dynamic_scoring_requests", "Rounds of scoring, by how they ended.", [*_NAME, "status"])
FETCH_SECONDS = Counter("dynamic_scoring_fetch_seconds", "Time spent querying Prometheus.", _NAME)
PERFORM_SECONDS = Counter("dynamic_scoring_perform_seconds", "Time spent calling the scorer.", _NAME)
SEND_SECONDS = Counter("dynamic_scoring_send_seconds", "Time spent writing to the hub.", _NAME)
CLAMPED = Counter("berth_scores_clamped", "Items that were beyond -100 or 100.", _NAME)


class _Gauges(Collector):
    """Each round replaces all the series of its score. They go when it is removed, or has expired."""

    def __init__(self) -> None:
        self._scores: dict[tuple[str, str], tuple[Mapping[Dimensions, float], float]] = {}

    def set(self, cluster: str, name: str, values: Mapping[Dimensions, float], seconds: float) -> None:
        self._scores[cluster, name] = values, time.monotonic() + seconds

    def remove(self, cluster: str, name: str) -> None:
        self._scores.pop((cluster, name), None)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = [f"ds_{name}" for name in ("cluster", "score_name", *DIMENSIONS)]
        family = GaugeMetricFamily("dynamic_score", "The latest scores, unrounded.", labels=labels)
        for key, (values, expiry) in self._scores.copy().items():
            if time.monotonic() < expiry:
                for dimensions, value in values.items():
                    family.add_metric((*key, *dimensions), value)
        yield family


GAUGES = _Gauges()
LARGE_REGISTRY.register(GAUGES)


@contextmanager
def timing(counter: Counter, name: str) -> Iterator[None]:
    started = time.monotonic()
    try:
        yield
    finally:
        counter.labels(name).inc(time.monotonic() - started)


def forget(cluster: str, name: str) -> None:
    GAUGES.remove(cluster, name)
    for counter in ROUNDS, FETCH_SECONDS, PERFORM_SECONDS, SEND_SECONDS, CLAMPED:
        counter.remove_by_labels({"score_name": name})
