"""Lets a long decision run in a thread, so that the Lease is renewed and requests are made meanwhile."""

import asyncio
from collections.abc import Callable, Hashable
from typing import TypeVar

T = TypeVar("T")

_CHANGES_AT_ONCE = 2000


class Guard:
    """While that thread has the cache, all else that would change it waits."""

    def __init__(self) -> None:
        self._free = asyncio.Event()
        self._free.set()
        self._deferred: dict[Hashable, Callable[[], object]] = {}

    @property
    def busy(self) -> bool:
        return not self._free.is_set()

    def call(self, subject: Hashable, change: Callable[[], object]) -> None:
        """Now, or after the decision. Only the last change to each subject is kept, which bounds them."""
        if self.busy:
            self._deferred.pop(subject, None)
            self._deferred[subject] = change
        else:
            change()

    async def wait(self) -> None:
        """The caller has the cache until its next `await`."""
        while self.busy:
            await self._free.wait()

    async def in_thread(self, decide: Callable[[], T], perform: Callable[[T], object] = bool) -> T:
        """If this is cancelled the thread runs on, so the cache stays shut for good."""
        self._free.clear()
        perform(answer := await asyncio.to_thread(decide))
        while self._deferred:
            for subject in list(self._deferred)[:_CHANGES_AT_ONCE]:
                self._deferred.pop(subject)()
            if self._deferred:
                await asyncio.sleep(0)
        self._free.set()
        return answer
