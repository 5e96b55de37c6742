"""Long work on the event loop, in slices, so that Leases are renewed and probes are answered meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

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
