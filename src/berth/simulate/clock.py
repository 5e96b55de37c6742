"""Simulated time, in Unix seconds."""

import heapq
import itertools
import math
from collections.abc import Callable
from datetime import UTC, datetime


class Clock:
    def __init__(self, now: float) -> None:
        self.now = now
        self.date = datetime.fromtimestamp(now, UTC)
        self._events: list[tuple[float, int, int, Callable[[], object]]] = []
        self._serials = itertools.count()

    @property
    def next_time(self) -> float:
        return self._events[0][0] if self._events else math.inf

    def at(self, time: float, callback: Callable[[], object], rank: int = 0) -> None:
        """Events of one time come by rank, and then in the order in which they were added."""
        heapq.heappush(self._events, (max(time, self.now), rank, next(self._serials), callback))

    def run_next(self) -> None:
        time, _, _, callback = heapq.heappop(self._events)
        if time != self.now:
            self.now, self.date = time, datetime.fromtimestamp(time, UTC)
        callback()


class Timer:
    """It calls back at the earliest of the times that it was set to since the last call."""

    def __init__(self, clock: Clock, callback: Callable[[], object], rank: int) -> None:
        self._clock, self._callback, self._rank = clock, callback, rank
        self._times: list[float] = []
        """Those that the clock has, latest first."""

    def set(self, time: float) -> None:
        if time < (self._times[-1] if self._times else math.inf):
            self._times.append(time)
            self._clock.at(time, self._fire, self._rank)

    def _fire(self) -> None:
        self._times.pop()
        self._callback()
