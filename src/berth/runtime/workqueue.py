"""The loop of a level-triggered controller: keys go in, and `reconcile(key)` reads the current state."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable

import structlog

from berth.backoff import backoff
from berth.errors import BerthError, InputError
from berth.runtime.pacing import SharedSlice

Reconcile = Callable[[str], Awaitable[float | None]]
"""Ends in one of four ways:

- returns None: done;
- returns seconds: due again after that long;
- raises InputError: failed for good, until the key is added again;
- raises anything else: failed, and tried again after a back-off.
"""

log = structlog.get_logger()


class WorkQueue:
    """A key waits at most once, and is never worked on twice at once."""

    def __init__(
        self, name: str, *, limit: int = 1_000_000, first_retry: float = 0.05, longest_retry: float = 300.0
    ) -> None:
        self._name = name
        self._limit = limit
        self._retry_range = first_retry, longest_retry
        self._ready: OrderedDict[str, None] = OrderedDict()
        self._active: dict[str, bool] = {}  # key -> whether it was added again meanwhile
        self._delayed: dict[str, tuple[float, asyncio.Handle]] = {}  # key -> when it is due, and its timer
        self._failures: dict[str, int] = {}
        self._tickets = asyncio.Semaphore(0)  # one for each ready key
        self._slice = SharedSlice()

    def __len__(self) -> int:
        """Keys that are ready, being worked on, or due later."""
        return len(self._ready) + len(self._active) + len(self._delayed)

    def add(self, key: str) -> None:
        if delayed := self._delayed.pop(key, None):
            delayed[1].cancel()
        if key in self._active:
            self._active[key] = True
        elif key not in self._ready:
            self._check_limit()
            self._ready[key] = None
            self._tickets.release()

    def add_after(self, key: str, seconds: float) -> None:
        """The earliest time asked for wins. A reconcile that starts sooner replaces the later one."""
        if key in self._ready:
            return
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds
        if delayed := self._delayed.get(key):
            if delayed[0] <= due:
                return
            delayed[1].cancel()
        elif key not in self._active:
            self._check_limit()
        self._delayed[key] = due, loop.call_at(due, self.add, key)

    async def run(self, reconcile: Reconcile, workers: int = 1) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(self._work(reconcile))

    async def _work(self, reconcile: Reconcile) -> None:
        while True:
            await self._tickets.acquire()
            await self._slice.wait()
            key, _ = self._ready.popitem(last=False)
            self._active[key] = False
            try:
                if (delay := await self._attempt(reconcile, key)) is not None:
                    self.add_after(key, delay)
            finally:
                if self._active.pop(key):
                    self.add(key)
            # A reconcile with nothing to write never waits, and would starve the loop.
            await asyncio.sleep(0)

    async def _attempt(self, reconcile: Reconcile, key: str) -> float | None:
        failures = self._failures.pop(key, 0) + 1
        try:
            return await reconcile(key)
        except InputError as error:
            log.error("cannot reconcile until it is changed", queue=self._name, key=key, error=str(error))
            return None
        except BerthError as error:
            log.warning("reconcile failed", queue=self._name, key=key, failures=failures, error=str(error))
        except Exception:  # A bug that one object brings out must not stop the others.
            log.exception("reconcile crashed", queue=self._name, key=key, failures=failures)
        self._failures[key] = failures
        return backoff(failures, *self._retry_range)

    def _check_limit(self) -> None:
        # Dropping a key would leave its object wrong for ever, and nobody would know.
        if len(self) >= self._limit:
            raise BerthError(f"the {self._name} queue has reached its limit of {self._limit:,} objects")
