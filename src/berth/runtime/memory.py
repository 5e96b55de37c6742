"""Giving memory back in a process that runs for long.

Python collects cycles by the count of new objects, so a quiet process keeps them for hours. A closed TLS
connection is a few objects and a large buffer, and an outage leaves hundreds.
"""

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

SHORTEST_PAUSE_SECONDS = 10.0
_SHARE_OF_TIME = 0.005


async def release_regularly() -> None:
    """Runs until cancelled. A large heap takes longer to walk, and is walked less often."""
    took = 0.0
    while True:
        await asyncio.sleep(max(SHORTEST_PAUSE_SECONDS, took / _SHARE_OF_TIME))
        started = time.thread_time()
        gc.collect()
        _trim()
        took = time.thread_time() - started


@contextmanager
def collected_afterwards() -> Iterator[None]:
    """For work that builds much and keeps little, whose garbage would wait for a walk of the whole heap."""
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        gc.enable()


def _trim() -> None:
    """glibc keeps freed memory until it is asked. Other C libraries have no such call."""
    import ctypes

    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)
