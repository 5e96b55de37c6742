"""Feeds the scheduling loop from the watches, and performs its actions."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import structlog

from berth.api.meta import Object
from berth.api.pod import Pod
from berth.api.resource import ResourceClaim
from berth.kube.client import Client
from berth.runtime.events import EventRecorder
from berth.runtime.guard import Guard
from berth.runtime.leader_election import Leadership
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.controller import metrics
from berth.schedule.controller.binder import BINDS_DECIDED, BINDS_IN_FLIGHT, Binder
from berth.schedule.controller.evictor import Evictor
from berth.schedule.controller.fence import Fence
from berth.schedule.controller.reporter import Reporter
from berth.schedule.core.loop import UNSCHEDULABLE, Action, Bind, Deallocate, Evict, SchedulingLoop
from berth.schedule.core.scheduler import Scheduler

SLICE_SECONDS = 0.02
"""The longest run of decisions before the watch and the Lease are served."""
NAP_SECONDS = 0.03

log = structlog.get_logger()


class Committer:
    """A coordinator extends its public methods, to ask its workers between the queue and the decision."""

    def __init__(
        self, client: Client, settings: SchedulerSettings, leadership: Leadership, events: EventRecorder
    ) -> None:
        self.loop = SchedulingLoop(settings.profiles, time.time_ns(), settings.backoff, knows_jobs=False)
        self.queue = self.loop.queue
        self.guard = Guard()
        self.news = asyncio.Event()
        self.reporter = Reporter(client, events, self.queue.get)
        self.fence = Fence(client, leadership.epoch)
        self.evictor = Evictor(client, leadership, events, self._eviction_failed)
        self.needs_jobs = asyncio.Event()
        """Set when the first gang is due. Gangs wait from then until `jobs_listed` is called."""
        self.knows_jobs = asyncio.Event()
        self._leadership = leadership
        self._binder = Binder(client, leadership, events, self.loop, self.guard, self.perform)

    @property
    def binding(self) -> bool:
        return bool(self._binder.binds)

    @property
    def in_doubt(self) -> bool:
        return self._binder.in_doubt

    @property
    def has_gangs(self) -> bool:
        return bool(self.loop.cluster.gangs.by_key)

    async def close_fence(self) -> None:
        await self.fence.close(
            {Pod: self.queue, ResourceClaim: self.loop.cluster.devices.claims_in_play(self.queue.pods())}
        )

    def jobs_listed(self) -> None:
        self.knows_jobs.set()
        self.guard.call("jobs", self.loop.jobs_listed)
        self.news.set()

    def on_update(self, item: Object) -> None:
        self.guard.call((type(item), item.key), partial(self.observe, type(item), item.key, item))

    def on_delete(self, kind: type[Object], key: str) -> None:
        self.guard.call((kind, key), partial(self.observe, kind, key, None))

    def observe(self, kind: type[Object], key: str, item: Object | None) -> None:
        if self.loop.delete(kind, key) if item is None else self.loop.put(item):
            self.news.set()
        if kind is Pod:
            self.fence.notice(kind, key)
            self._binder.notice(key, item if isinstance(item, Pod) else None)
            if self.queue.get(key) is None:
                self.reporter.withdraw(key)
        else:
            self.fence.notice(kind, key)
            self._binder.pre_binder.changes.notice(key)

    async def run(self, fresh: Callable[[], bool]) -> None:
        """Decide and bind until cancelled. Nothing is decided while the cache is not `fresh`."""
        self.loop.retry_gangs()
        try:
            while True:
                self.news.clear()
                pause = await self._decide_some() if fresh() and self._leadership.held else 0.1
                if pause and len(self._binder.binds) > BINDS_IN_FLIGHT:
                    # The server is the bottleneck. Taking its answers in batches costs both sides less
                    # than waking for each, and only blocking keeps the loop from waking.
                    time.sleep(NAP_SECONDS)  # noqa: ASYNC251
                    pause = min(pause, NAP_SECONDS / 3)
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if pause == math.inf else pause):
                        await self.news.wait()
                await asyncio.sleep(0)
        finally:
            await self._binder.settle()

    def next_pod(self, now: float) -> Pod | None:
        return self.queue.pop(now)

    def due(self) -> float:
        return self.loop.due()

    async def decide(self, pod: Pod, scheduler: Scheduler | None = None) -> None:
        if self.loop.may_take_long(pod):
            await self.guard.in_thread(partial(self.loop.schedule, pod, scheduler), self.perform)
        else:
            self.perform(self.loop.schedule(pod, scheduler))
        if self.loop.needs_jobs:
            self.needs_jobs.set()

    def perform(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if isinstance(action, Bind):
                for pod, _ in action.pods:
                    self.reporter.withdraw(pod.key)
                self._binder.bind(action)
            elif isinstance(action, Evict):
                self.evictor.evict(action)
            elif isinstance(action, Deallocate):
                self._binder.pre_binder.devices.deallocate(action.claim)
            else:
                (metrics.UNSCHEDULABLE if action.reason == UNSCHEDULABLE else metrics.FAILED).inc()
                if action.error:
                    log.error("cannot decide a pod", pod=action.key, exc_info=action.error)
                self.reporter.report(action.key, action.reason, action.message, action.nominated_node)
        self.news.set()

    async def _decide_some(self) -> float:
        """Gives the seconds until there is more to do, unless news comes first."""
        now = started = time.monotonic()
        while len(self._binder.binds) < BINDS_DECIDED:
            if now - started > SLICE_SECONDS:
                return 0
            self.loop.set_time(now, time.time())
            if (pod := self.next_pod(now)) is None:
                self.news.clear()
                return max(self.due() - now, 0)
            await self.decide(pod)
            before, now = now, time.monotonic()
            self.queue.took(pod.key, now - before)
            metrics.DECISION_SECONDS.observe(now - before)
        self.news.clear()
        return math.inf

    def _eviction_failed(self, eviction: Evict, problem: str) -> None:
        log.warning("cannot preempt a pod", pod=eviction.key, preemptor=eviction.preemptor.key, error=problem)
        self.guard.call(
            (Evict, eviction.key),
            lambda: self.perform(self.loop.eviction_failed(eviction, problem, time.monotonic())),
        )
