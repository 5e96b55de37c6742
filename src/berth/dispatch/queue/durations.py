"""How long a job should run: its declared limit, or else the mean of the last that were like it."""

import math
from collections import deque
from collections.abc import Container, Iterable
from statistics import fmean, geometric_mean
from typing import NamedTuple, TypeAlias

from cachetools import LRUCache

from berth.api.kueue import Workload
from berth.api.meta import object_key
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.usage.runs import Run

RECALLED_SECONDS = 7 * 86_400
_REMEMBERED, _KINDS = 30, 10_000
_ENOUGH = 3
_OVERALL = 300

_Kind: TypeAlias = tuple[str, float]


class Overall(NamedTuple):
    """Of the last jobs of any kind."""

    mean: float
    spread: float
    """From 0, if all ran as long, towards 1: what the geometric mean lacks of the mean."""


class Durations:
    """Jobs are alike if they have the same LocalQueue and as many devices."""

    def __init__(self) -> None:
        self._seconds = LRUCache[_Kind, deque[float]](_KINDS)
        self._latest = deque[float](maxlen=_OVERALL)
        self._overall: Overall | None = None

    def learn(self, workload: Workload, info: WorkloadInfo) -> None:
        """From one that has finished."""
        start, end = workload.status.since("Admitted"), workload.status.since("Finished")
        if start and end and end >= start:
            self._add(workload.local_queue, info.devices, (end - start).total_seconds())

    def recall(self, runs: Iterable[Run], known: Container[str]) -> None:
        """From the record of runs, but for the Workloads with these uids, which tell for themselves."""
        for run in sorted(runs, key=lambda each: each.end):
            if run.is_finished and run.uid not in known:
                self._add(object_key(run.namespace, run.local_queue), run.gpus, run.end - run.start)

    def _add(self, local_queue: str, devices: float, seconds: float) -> None:
        self._seconds.setdefault((local_queue, devices), deque(maxlen=_REMEMBERED)).append(seconds)
        self._latest.append(seconds + 1)
        self._overall = None

    def overall(self) -> Overall | None:
        if not self._overall and len(self._latest) >= _ENOUGH:
            mean = fmean(self._latest)
            self._overall = Overall(mean, max(1 - geometric_mean(self._latest) / mean, 0))
        return self._overall

    def expected(self, workload: Workload, info: WorkloadInfo) -> float:
        """Infinite if nothing tells."""
        if limit := workload.spec.maximum_execution_time_seconds:
            return limit
        seen = self._seconds.get((workload.local_queue, info.devices), ())
        return sum(seen) / len(seen) if len(seen) >= _ENOUGH else math.inf
