"""Work that looks at everything, done when something changed and no more often than is healthy."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from berth.backoff import backoff
from berth.errors import BerthError

_RETRY_SECONDS = 0.5, 5.0
_LONGEST_PAUSE_SECONDS = 10.0

log = structlog.get_logger()


class Debouncer:
    """Between two runs it rests for `pause` seconds, or for as long as the last one took.

    The first run is due at once. Any other waits `gather` seconds for changes that belong together.
    """

    def __init__(self, name: str, pause: float, *, gather: float = 0.0) -> None:
        self._name, self._pause, self._gather = name, pause, gather
        self._due = asyncio.Event()
        self._timers: set[int] = set()

    def request(self, *_: object) -> None:
        """It ignores its arguments, so that it can be an informer's handler."""
        self._due.set()

    def request_after(self, seconds: float) -> None:
        """Within a tenth of a second after that, so that requests for one moment share a timer."""
        if (
            seconds < math.inf
            and (tenths := math.ceil((time.monotonic() + seconds) * 10)) not in self._timers
        ):
            self._timers.add(tenths)
            asyncio.get_running_loop().call_later(tenths / 10 - time.monotonic(), self._expire, tenths)

    def _expire(self, tenths: int) -> None:
        self._timers.remove(tenths)
        self._due.set()

    async def run(self, work: Callable[[], Awaitable[float | None]]) -> None:
        """Runs until cancelled. `work` may return the seconds after which it is due if nothing happens."""
        failures, logged = 0, ""
        while True:
            self._due.clear()
            started = time.process_time()
            try:
                seconds = await work()
                failures, logged = 0, ""
            except BerthError as error:
                if str(error) != logged:
                    log.warning("a loop failed; trying it again", loop=self._name, error=str(error))
                seconds, failures, logged = 0, failures + 1, str(error)
                await asyncio.sleep(backoff(failures, *_RETRY_SECONDS))
            deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
            took = min(time.process_time() - started, _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(max(self._pause, took))
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self._due.wait()
            if self._gather:
                await asyncio.sleep(self._gather)
