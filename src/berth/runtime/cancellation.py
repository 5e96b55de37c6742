"""A TaskGroup that is cancelled just as a task of its fails raises that failure, and not the cancellation."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def keeping_cancellation(work: Awaitable[T]) -> T:
    """For a caller that tries again after a failure, and would otherwise never stop."""
    caller = asyncio.current_task()
    assert caller
    before = caller.cancelling()
    try:
        return await asyncio.ensure_future(work)  # In a task of its own, since TaskGroups cancel theirs too.
    except Exception as error:
        if caller.cancelling() > before:
            raise asyncio.CancelledError from error
        raise
