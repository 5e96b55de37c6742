"""How long a job should run: its declared limit, or else the mean of the last that were like it."""

import math
from collections import deque
from typing import TypeAlias

from cachetools import LRUCache

from berth.api.kueue import Workload
from berth.dispatch.jobs.workload_info import WorkloadInfo

_REMEMBERED, _KINDS = 30, 10_000
_ENOUGH = 3

_Kind: TypeAlias = tuple[str, float]


class Durations:
    """Jobs are alike if they have the same LocalQueue and as many devices."""

    def __init__(self) -> None:
        self._seconds = LRUCache[_Kind, deque[float]](_KINDS)

    def learn(self, workload: Workload, info: WorkloadInfo) -> None:
        """From one that has finished."""
        start, end = workload.status.since("Admitted"), workload.status.since("Finished")
        if start and end and end >= start:
            kind = workload.local_queue, info.devices
            self._seconds.setdefault(kind, deque(maxlen=_REMEMBERED)).append((end - start).total_seconds())

    def expected(self, workload: Workload, info: WorkloadInfo) -> float:
        """Infinite if nothing tells."""
        if limit := workload.spec.maximum_execution_time_seconds:
            return limit
        seen = self._seconds.get((workload.local_queue, info.devices), ())
        return sum(seen) / len(seen) if len(seen) >= _ENOUGH else math.inf
