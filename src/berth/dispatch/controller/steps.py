"""Taking the steps of dispatch without holding up the event loop."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import structlog

from berth.dispatch.actions import Task
from berth.dispatch.cache import DispatchCache
from berth.dispatch.step import step
from berth.runtime.guard import Guard
from berth.runtime.pacing import SLICE_SECONDS

_TASKS_AT_ONCE = 32

log = structlog.get_logger()


class Steps(NamedTuple):
    tasks: list[Task]
    """Those that have requests."""
    pause: float | None
    """The seconds until there is more to do. None until a task has ended."""


async def take_steps(cache: DispatchCache, guard: Guard) -> Steps:
    """For one slice of time. While a step may take much longer, they are taken in a thread."""
    return await guard.in_thread(partial(_one_slice, cache)) if cache.slow else _one_slice(cache)


def _one_slice(cache: DispatchCache) -> Steps:
    tasks, deadline = list[Task](), time.monotonic() + SLICE_SECONDS
    while len(cache.due.busy) < _TASKS_AT_ONCE:
        try:
            if (task := step(cache, datetime.now(UTC))) is None:
                return Steps(tasks, min(cache.next_time - time.time(), 3600.0))
            if task.requests:
                tasks.append(task)
        except Exception:  # A bug that one object brings out must not stop the others.
            log.exception("a step of dispatch failed")
            return Steps(tasks, 0.1)
        if time.monotonic() > deadline:
            return Steps(tasks, 0.0)
    return Steps(tasks, None)
