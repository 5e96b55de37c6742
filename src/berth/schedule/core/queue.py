"""The pods that wait for a node, in the order in which they are tried.

A pod is ready, backing off after a failed write, or parked because nothing fitted. The queue holds
each pending pod of the cluster once, which is its bound.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from berth.api.foreign_groups import gang_of, why_not_alone
from berth.api.pod import Pod
from berth.schedule.core.change import Change
from berth.schedule.core.counts import discard
from berth.schedule.core.footprint import DeviceClaims, PodTopology

FIRST_BACKOFF = 1.0
MAX_BACKOFF = 10.0
PAUSE_PER_WOKEN_POD = 0.002
"""The least between two wakings. A few parked pods are retried at once, and thousands at leisure."""

_Ticket: TypeAlias = tuple[float, float, int, str]
"""What orders a heap, a serial number, and the pod's key."""


def urgency(pod: Pod) -> tuple[float, float]:
    """Sorts higher priorities first, then older pods."""
    created = pod.metadata.creation_timestamp
    return -(pod.spec.priority or 0), created.timestamp() if created else math.inf


def backoff(failures: int, first: float = FIRST_BACKOFF, longest: float = MAX_BACKOFF) -> float:
    return min(first * 2.0 ** min(failures - 1, 30), longest)


def _what_matters(pod: Pod) -> object:
    group = gang_of(pod.metadata) or why_not_alone(pod)
    return pod.spec, pod.metadata.labels, group, DeviceClaims.of(pod), PodTopology.of(pod)


@dataclass(slots=True)
class _Entry:
    pod: Pod
    failures: int = 0
    woken: bool = False
    ticket: _Ticket | None = None
    """Its place in a heap. Tickets that no entry names are void."""


class SchedulingQueue:
    def __init__(
        self, order: Callable[[Pod], tuple[float, float]] = urgency, pause: Callable[[int], float] = backoff
    ) -> None:
        self._order = order
        self.pause = pause
        self._entries: dict[str, _Entry] = {}
        self._ready: list[_Ticket] = []
        self._backing_off: list[_Ticket] = []
        self._parked: dict[Change, set[str]] = {}
        self._changes = Change.NOTHING
        self._next_waking = -math.inf
        self._serials = itertools.count()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    @property
    def parked(self) -> int:
        return sum(map(len, self._parked.values()))

    def pods(self) -> Iterator[Pod]:
        return (entry.pod for entry in self._entries.values())

    def get(self, key: str) -> Pod | None:
        entry = self._entries.get(key)
        return entry.pod if entry else None

    def put(self, pod: Pod) -> None:
        """Add a pod, or keep its newer version. Only a change that could matter gives it a new try."""
        key = pod.key
        entry = self._entries.setdefault(key, _Entry(pod))
        before, entry.pod = entry.pod, pod
        if before is pod or _what_matters(before) != _what_matters(pod):
            self.retry(key)

    def remove(self, key: str) -> None:
        self._entries.pop(key, None)
        self._unpark(key)

    def pop(self, now: float) -> Pod | None:
        """The next pod to try. It stays known, and comes again only after `retry`, `back_off` or `park`."""
        if self._changes and now >= self._next_waking:
            self._wake(now)
        while self._backing_off and self._backing_off[0][0] <= now:
            if entry := self._redeem(heapq.heappop(self._backing_off)):
                self.retry(entry.pod.key)
        while self._ready:
            if entry := self._redeem(heapq.heappop(self._ready)):
                return entry.pod
        return None

    def take(self, key: str) -> None:
        """Like `pop`, for a pod that was decided with another."""
        self._entries[key].ticket = None
        self._unpark(key)

    def due(self) -> float:
        """When `pop` could next give a pod without further news."""
        if self._ready:
            return -math.inf
        waking = self._next_waking if self._changes else math.inf
        return min(waking, self._backing_off[0][0] if self._backing_off else math.inf)

    def took(self, key: str, seconds: float) -> None:
        """How long a pod took to decide. Woken pods get half of the time at most, and so starve no others."""
        if (entry := self._entries.get(key)) and entry.woken:
            entry.woken = False
            self._next_waking += max(2 * seconds - PAUSE_PER_WOKEN_POD, 0)

    def retry(self, key: str) -> None:
        self._enter(self._ready, self._order(self._entries[key].pod), key)

    def back_off(self, key: str, now: float) -> None:
        entry = self._entries[key]
        entry.failures += 1
        self._enter(self._backing_off, (now + self.pause(entry.failures), 0), key)

    def park(self, key: str, until: Change) -> None:
        self._parked.setdefault(until, set()).add(key)

    def notice(self, change: Change) -> bool:
        """Whether any parked pod waits for this change."""
        awaited = bool(self._parked) and any(until & change for until in self._parked)
        if awaited:
            self._changes |= change
        return awaited

    def _wake(self, now: float) -> None:
        woken = [
            key for until in list(self._parked) if until & self._changes for key in self._parked.pop(until)
        ]
        for key in sorted(woken):
            self._entries[key].woken = True
            self.retry(key)
        self._changes = Change.NOTHING
        self._next_waking = now + PAUSE_PER_WOKEN_POD * len(woken)

    def _enter(self, heap: list[_Ticket], order: tuple[float, float], key: str) -> None:
        self._unpark(key)
        ticket = self._entries[key].ticket = (*order, next(self._serials), key)
        heapq.heappush(heap, ticket)
        if len(heap) > 2 * len(self._entries) + 64:
            heap[:] = sorted(ticket for ticket in heap if self._holder(ticket))

    def _holder(self, ticket: _Ticket) -> _Entry | None:
        entry = self._entries.get(ticket[-1])
        return entry if entry and entry.ticket is ticket else None

    def _redeem(self, ticket: _Ticket) -> _Entry | None:
        if entry := self._holder(ticket):
            entry.ticket = None
        return entry

    def _unpark(self, key: str) -> None:
        for until in list(self._parked):
            discard(self._parked, until, key)
