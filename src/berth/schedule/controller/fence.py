"""Shutting out a former leader, whose Bindings may still be on their way.

Each Binding names the pod version that was decided, so any write to a pending pod voids those sent before.
Once the watch has shown every pending pod written to, bound or gone, the cache holds all that will ever land.
The same goes for allocations, which name the version of their ResourceClaim.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

import structlog

from berth.api.meta import Object
from berth.api.pod import Pod
from berth.kube.client import ApiError, Client, Conflict, NotFound, Unauthorized, Unreachable
from berth.runtime.workqueue import WorkQueue

EPOCH_ANNOTATION = "berth.dev/scheduler-epoch"
WRITERS = 32
PROGRESS_SECONDS = 5

log = structlog.get_logger()


class Fence:
    def __init__(self, client: Client, epoch: str) -> None:
        self._client = client
        self._epoch = epoch
        self._open: dict[str, type[Object]] = {}
        """By kind and key, with a space between."""
        self._closed = asyncio.Event()

    def notice(self, kind: type[Object], key: str) -> None:
        """The watch shows that this object has changed or gone."""
        if self._open:
            self._open.pop(f"{kind.resource.kind} {key}", None)
            if not self._open:
                self._closed.set()

    async def close(self, pending: Mapping[type[Object], Iterable[str]]) -> None:
        """`pending` must be from a list made after the Lease was taken."""
        self._open = {f"{kind.resource.kind} {key}": kind for kind, keys in pending.items() for key in keys}
        queue = WorkQueue("fence", longest_retry=2)
        for key in self._open:
            queue.add(key)
        async with asyncio.TaskGroup() as group:
            writers = group.create_task(queue.run(self._mark, WRITERS))
            while self._open:
                log.info("fencing off the previous leader", pods_left=len(self._open))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), PROGRESS_SECONDS)
            writers.cancel()

    async def _mark(self, subject: str) -> None:
        if not (kind := self._open.get(subject)):
            return
        key = subject.partition(" ")[2]
        namespace, _, name = key.partition("/")
        patch = {"metadata": {"annotations": {EPOCH_ANNOTATION: self._epoch}}}
        try:
            # Through /status, which needs no right to change a pod's spec. A claim's drops metadata.
            subresource = "status" if kind is Pod else ""
            await self._client.patch(kind.resource, name, patch, namespace, subresource=subresource)
        except NotFound:
            pass
        except ApiError as error:
            if error.busy or isinstance(error, Unreachable | Unauthorized | Conflict):
                raise
            noun = "pod" if kind is Pod else "claim"
            log.warning(f"cannot fence this {noun}; going on without", **{noun: key}, error=str(error))
            self.notice(kind, key)
