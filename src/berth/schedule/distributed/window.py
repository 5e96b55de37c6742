"""The pods that have left the queue and are not decided yet, because workers are being asked about them.

Answers come in any order. A pod is never given out while one of higher priority awaits its answer, so that it
cannot take that pod's room. The window has no clock, and the coordinator bounds it.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from berth.schedule.core.counts import bump
from berth.schedule.distributed.messages import ProposedNode


@dataclass(slots=True, order=True)
class Slot:
    urgency: tuple[float, float]
    """The negated priority comes first."""
    serial: int
    key: str
    deadline: float
    candidates: Sequence[ProposedNode] = ()
    source: str = "unasked"
    """`unasked`, `late` or `answered`."""
    when_done: list[Callable[[], object]] = field(default_factory=list)


class Window:
    def __init__(self) -> None:
        self._slots: dict[str, Slot] = {}
        self._awaited: dict[str, Slot] = {}
        """In the order of their deadlines."""
        self._awaited_ranks: dict[float, int] = {}
        self._ready: list[Slot] = []
        self._serials = itertools.count()

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, key: str) -> bool:
        return key in self._slots

    def awaits(self, key: str) -> bool:
        return key in self._awaited

    def add(self, key: str, urgency: tuple[float, float], deadline: float | None = None) -> None:
        """Without a deadline, the pod needs no answer. Deadlines must not go backwards."""
        self.discard(key)
        slot = self._slots[key] = Slot(urgency, next(self._serials), key, deadline or 0)
        if deadline is None:
            heapq.heappush(self._ready, slot)
        else:
            self._awaited[key] = slot
            bump(self._awaited_ranks, urgency[0], 1)

    def answer(self, key: str, candidates: Sequence[ProposedNode]) -> Slot | None:
        """Gives the pod's slot, unless it has none or was answered before."""
        slot = self._slots.get(key)
        if slot is None or slot.source == "answered":
            return None
        slot.candidates, slot.source = candidates, "answered"
        if self._stop_awaiting(key):
            heapq.heappush(self._ready, slot)
        return slot

    def give_up(self, until: float = math.inf) -> None:
        """Await no answer that was due by then."""
        while self._awaited and (slot := next(iter(self._awaited.values()))).deadline <= until:
            self._stop_awaiting(slot.key)
            slot.source = "late"
            heapq.heappush(self._ready, slot)

    def pop(self, now: float) -> Slot | None:
        self.give_up(now)
        while self._ready and self._ready[0].urgency[0] <= min(self._awaited_ranks, default=math.inf):
            slot = heapq.heappop(self._ready)
            if self._slots.get(slot.key) is slot:
                self.discard(slot.key)
                return slot
        return None

    def due(self) -> float:
        """When `pop`, having given None, could next give a pod without an answer."""
        return next(iter(self._awaited.values())).deadline if self._awaited else math.inf

    def discard(self, key: str) -> None:
        if slot := self._slots.pop(key, None):
            self._stop_awaiting(key)
            for callback in slot.when_done:
                callback()

    def _stop_awaiting(self, key: str) -> bool:
        if slot := self._awaited.pop(key, None):
            bump(self._awaited_ranks, slot.urgency[0], -1)
        return slot is not None
