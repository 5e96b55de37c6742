"""How long a Job that fits nowhere waits for nodes to come free, before a cluster grows for it."""

import math
from collections.abc import Mapping

from berth.dispatch.clusters.choice import Choice
from berth.dispatch.due import DueKeys
from berth.dispatch.queue.estimates import Estimator
from berth.dispatch.queue.manager import QueueManager
from berth.dispatch.state import WorkloadState

_LOOK_AGAIN_SECONDS = 30.0
"""At the soonest."""


class Patience:
    """An estimate can be wrong, so a Job waits at most as long as new nodes would have taken."""

    def __init__(self, queue: QueueManager, workloads: Mapping[str, WorkloadState]) -> None:
        self._queue, self._workloads, self._estimator = queue, workloads, Estimator(queue)
        queue.likely_wait = self._likely_wait
        self._due = DueKeys[tuple[str]]()

    @property
    def next_time(self) -> float:
        return self._due.next_time

    def _likely_wait(self, state: WorkloadState) -> float:
        """Infinite if nothing tells, or if it has waited long enough."""
        return math.inf if self._queue.now >= state.grows_at else self._estimator.wait_for_nodes(state)

    def note(self, state: WorkloadState, choice: Choice) -> None:
        """It waits, although these clusters could grow."""
        now = self._queue.now
        state.grows_at = min(state.grows_at, now + min(each.seconds for each in choice.scale_ups))
        self._due.add_at((state.key,), min(now + choice.wait + _LOOK_AGAIN_SECONDS, state.grows_at))

    def advance(self) -> None:
        self._due.advance(self._queue.now)
        while self._due:
            self._due.done(key := self._due.pop())
            if (state := self._workloads.get(*key)) and state.line:
                self._queue.pending.examine_again(state)
