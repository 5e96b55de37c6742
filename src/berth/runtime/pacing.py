"""Long work on the event loop, in slices, so that Leases are renewed and probes are answered meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Generator, Iterable
from typing import TypeVar, cast

SLICE_SECONDS = 0.01

T = TypeVar("T")


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other tasks run between two items whenever a slice is used up. They must not change `items`."""
    due = time.monotonic() + SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() >= due:
            await asyncio.sleep(0)
            due = time.monotonic() + SLICE_SECONDS


class SharedSlice:
    """For tasks that are often ready together. Each is short, but one turn of the loop would run them all."""

    def __init__(self) -> None:
        self._ends: float | None = None

    async def wait(self) -> None:
        """Returns at once unless the tasks have used up a slice in this turn of the loop."""
        while self._ends is not None and time.monotonic() >= self._ends:  # noqa: ASYNC110
            await asyncio.sleep(0)
        if self._ends is None:
            self._ends = time.monotonic() + SLICE_SECONDS
            asyncio.get_running_loop().call_soon(self._end)

    def _end(self) -> None:
        self._ends = None


async def finish(steps: Generator[None, None, T]) -> T:
    """Gives a generator's result. Other tasks run at its yields, whenever a slice is used up."""
    due = time.monotonic() + SLICE_SECONDS
    try:
        while True:
            next(steps)
            if time.monotonic() >= due:
                await asyncio.sleep(0)
                due = time.monotonic() + SLICE_SECONDS
    except StopIteration as end:
        return cast("T", end.value)
