"""The coordinator's mail: batches and retries out, proposals and retries in. No decision waits for a send."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from berth.schedule.distributed import metrics, retries
from berth.schedule.distributed.broker import Broker, Session
from berth.schedule.distributed.messages import Batch, Proposals, Retry, read

BATCH_PODS = 64
ANSWER_SECONDS = 2.0
FIRST_CONTACT_SECONDS = 0.5
COUNT_WORKERS_SECONDS = 1.0
RETRY_LIFETIME_SECONDS = 600
PROPOSALS_PREFETCH = 256


class Publisher:
    def __init__(
        self,
        broker: Broker,
        awaited: Callable[[str], bool],
        on_proposals: Callable[[Proposals], Awaitable[None]],
        try_again: Callable[[str], None],
        on_lost: Callable[[], None],
    ) -> None:
        """`try_again` is for a pod whose wait is over, when no worker is there to take it."""
        self.retries = retries.Retries()
        self.all_workers = 0
        self._broker = broker
        self._queues = broker.queues
        self._awaited = awaited
        self._on_proposals = on_proposals
        self._try_again = try_again
        self._on_lost = on_lost
        self._workers: dict[str, int] = {}
        self._unsent: dict[str, list[str]] = {}
        self._counted, self._asked, self._failed = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def ask(self, queue: str, key: str) -> bool:
        """False if nobody would answer."""
        if not self._workers.get(queue):
            return False
        self._unsent.setdefault(queue, []).append(key)
        self._asked.set()
        return True

    def retry(self, key: str, queue: str, problem: str) -> None:
        self.retries.add(key, queue, problem, time.monotonic())
        self._failed.set()

    async def first_contact(self) -> None:
        """A moment in which to learn of the workers, before a backlog is decided without them."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._counted.wait(), FIRST_CONTACT_SECONDS)

    async def run(self) -> None:
        await self._broker.keep(self._serve)

    async def _serve(self, session: Session) -> None:
        # A former leader that is paused stays a consumer for a while. The newest goes first.
        consume = partial(session.consume, priority=int(time.time()))
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(consume(self._queues.proposals, self._receive, prefetch=PROPOSALS_PREFETCH))
                group.create_task(
                    consume(self._queues.retry, partial(self._relay, session), prefetch=retries.MAX_PODS)
                )
                for loop in (self._count_workers, self._send_batches, self._send_retries):
                    group.create_task(loop(session))
        finally:
            self._note_workers(dict.fromkeys(self._queues.work, 0))
            self._unsent.clear()
            self._on_lost()

    async def _count_workers(self, session: Session) -> None:
        while True:
            self._note_workers({queue: await session.declare(queue) for queue in self._queues.work})
            self._counted.set()
            await asyncio.sleep(COUNT_WORKERS_SECONDS)

    def _note_workers(self, workers: dict[str, int]) -> None:
        self._workers, self.all_workers = workers, sum(workers.values())
        for queue, count in workers.items():
            metrics.WORKERS.labels(queue).set(count)

    async def _send_batches(self, session: Session) -> None:
        while await self._asked.wait():
            self._asked.clear()
            unsent, self._unsent = self._unsent, {}
            async with asyncio.TaskGroup() as group:
                for queue, keys in unsent.items():
                    awaited = list(filter(self._awaited, keys))
                    for start in range(0, len(awaited), BATCH_PODS):
                        batch = Batch(1, "Batch", awaited[start : start + BATCH_PODS])
                        group.create_task(session.publish(queue, batch, lifetime=ANSWER_SECONDS))

    async def _send_retries(self, session: Session) -> None:
        while True:
            self._failed.clear()
            while retry := self.retries.take():
                await session.publish(self._queues.retry, retry, lifetime=RETRY_LIFETIME_SECONDS)
            await self._failed.wait()

    async def _receive(self, body: bytes) -> None:
        await self._on_proposals(read(body, Proposals))

    async def _relay(self, session: Session, body: bytes) -> None:
        """Epsilon's retry service, but the message stays the broker's until its successor is confirmed."""
        retry = read(body, Retry)
        queue, request = self._queues.named(retry.queue), retry.req
        await asyncio.sleep(request.wait)
        if self._workers.get(queue):
            successor = replace(request, next_back_off_time=request.next_wait)
            await session.publish(queue, successor, lifetime=RETRY_LIFETIME_SECONDS)
        else:
            self._try_again(request.key)
