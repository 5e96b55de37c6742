"""The keys that need a step: a work queue without a clock. Times are Unix seconds."""

import heapq
import math
from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K", bound=tuple[str, ...])


class DueKeys(Generic[K]):
    """A key is handed out once, however often it was added, and not again until it is `done`."""

    def __init__(self) -> None:
        self.busy: dict[K, bool] = {}
        """For each key that is handed out, whether it has been added since."""
        self._ready = OrderedDict[K, None]()
        self._timers: list[tuple[float, K]] = []
        self._earliest: dict[K, float] = {}

    def __bool__(self) -> bool:
        return bool(self._ready)

    @property
    def next_time(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def add(self, key: K) -> None:
        if key in self.busy:
            self.busy[key] = True
        else:
            self._ready[key] = None

    def add_at(self, key: K, time: float) -> None:
        if time < self._earliest.get(key, math.inf):
            self._earliest[key] = time
            heapq.heappush(self._timers, (time, key))

    def advance(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            time, key = heapq.heappop(self._timers)
            if self._earliest.get(key) == time:
                del self._earliest[key]
                self.add(key)

    def pop(self) -> K:
        key, _ = self._ready.popitem(last=False)
        self.busy[key] = False
        return key

    def take(self, key: K) -> bool:
        """Hands out this key, unless it is busy."""
        if key in self.busy:
            self.busy[key] = True
            return False
        self._ready.pop(key, None)
        self.busy[key] = False
        return True

    def done(self, key: K, *, again: bool = True) -> None:
        if self.busy.pop(key) and again:
            self._ready[key] = None
