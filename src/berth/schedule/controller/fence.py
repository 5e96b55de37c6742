"""Shutting out a former leader, whose Bindings may still be on their way.

Each Binding names the pod version that was decided, so any write to a pending pod voids those sent before.
Once the watch has shown every pending pod written to, bound or gone, the cache holds all that will ever land.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import structlog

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
        self._open: set[str] = set()
        self._closed = asyncio.Event()

    def notice(self, key: str) -> None:
        """The watch shows that this pod has changed or gone."""
        if key in self._open:
            self._open.remove(key)
            if not self._open:
                self._closed.set()

    async def close(self, pending: Iterable[str]) -> None:
        """`pending` must be from a list made after the Lease was taken."""
        self._open = set(pending)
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

    async def _mark(self, key: str) -> None:
        if key not in self._open:
            return
        namespace, _, name = key.partition("/")
        patch = {"metadata": {"annotations": {EPOCH_ANNOTATION: self._epoch}}}
        try:
            # Through /status, which needs no right to change a pod's spec.
            await self._client.patch(Pod.resource, name, patch, namespace, subresource="status")
        except NotFound:
            pass
        except ApiError as error:
            if error.busy or isinstance(error, Unreachable | Unauthorized | Conflict):
                raise
            log.warning("cannot fence this pod; going on without", pod=key, error=str(error))
            self.notice(key)
