"""What `berth hub` and `berth agent` are made of: runnables that run side by side, and fail alone."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import structlog
from prometheus_client import Counter

from berth.api.manifest_work import AGENT_NAMESPACE
from berth.backoff import backoff
from berth.errors import BerthError
from berth.kube.client import Client
from berth.runtime.cancellation import keeping_cancellation
from berth.runtime.events import EventRecorder
from berth.runtime.permissions import Permission

_LONGEST_PAUSE_SECONDS = 5.0
_RECOVERED_SECONDS = 60.0

_FAILURES = Counter("berth_part_failures", "Times that a part of the hub or agent failed.", ["part"])

log = structlog.get_logger()


@dataclass(frozen=True)
class Controller:
    """`run` lasts until cancelled, and starts anew in each term and after a failure."""

    run: Callable[[Client, EventRecorder], Awaitable[None]]
    permissions: tuple[Permission, ...]
    """Checked at start-up, as is that their kinds are served."""


@dataclass(frozen=True)
class AgentContext:
    hub: Client
    local: Client
    cluster: str
    """Its name on the hub, which is also its namespace there."""
    namespace: str = AGENT_NAMESPACE
    """The agent's own, in the local cluster."""


@dataclass(frozen=True)
class AgentRunnable:
    """`run` lasts until cancelled, and is called anew after a failure, as when the hub is away."""

    run: Callable[[AgentContext], Awaitable[None]]
    permissions: Callable[[AgentContext], Iterable[Permission]]
    """In the local cluster. Checked at start-up."""


async def keep_running(name: str, run: Callable[[], Awaitable[None]]) -> None:
    """Calls `run` again after each failure, until it returns. A failure that repeats is logged once."""
    failures, last_problem = 0, ""
    while True:
        started = time.monotonic()
        try:
            return await keeping_cancellation(run())
        except Exception as error:
            if time.monotonic() - started > _RECOVERED_SECONDS:
                failures, last_problem = 0, ""
            cause = _first_cause(error)
            if repr(cause) != last_problem:
                bug = None if isinstance(cause, BerthError) else error
                log.warning("a part failed; trying it again", part=name, error=str(cause), exc_info=bug)
            failures, last_problem = failures + 1, repr(cause)
            _FAILURES.labels(name).inc()
        await asyncio.sleep(backoff(failures, 0.25, _LONGEST_PAUSE_SECONDS))


def _first_cause(error: Exception) -> Exception:
    return _first_cause(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
