"""Waiting for the cache to show a write."""

import asyncio

from berth.schedule.core.counts import discard


class Changes:
    def __init__(self) -> None:
        self._watchers: dict[str, set[asyncio.Event]] = {}

    def notice(self, key: str) -> None:
        """An object with this key has changed."""
        for watcher in self._watchers.get(key, ()):
            watcher.set()

    async def until_changed(self, keys: set[str]) -> None:
        changed = asyncio.Event()
        for key in keys:
            self._watchers.setdefault(key, set()).add(changed)
        try:
            await changed.wait()
        finally:
            for key in keys:
                discard(self._watchers, key, changed)
