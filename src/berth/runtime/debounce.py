"""Work that looks at everything, done when something changed and no more often than is healthy."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import structlog

from berth.errors import BerthError

_RETRY_SECONDS = 1.0

log = structlog.get_logger()


class Debouncer:
    """Between two runs it rests for `pause` seconds, or for as long as the last one took."""

    def __init__(self, name: str, pause: float) -> None:
        self._name, self._pause = name, pause
        self._due = asyncio.Event()
        self._due.set()
        self._timers: set[int] = set()

    def request(self) -> None:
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

    async def run(self, work: Callable[[], Awaitable[None]]) -> None:
        """Runs until cancelled."""
        while await self._due.wait():
            self._due.clear()
            started = time.process_time()
            try:
                await work()
            except BerthError as error:
                log.warning("a sweep failed; trying it again", sweep=self._name, error=str(error))
                self._due.set()
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(max(self._pause, time.process_time() - started))
