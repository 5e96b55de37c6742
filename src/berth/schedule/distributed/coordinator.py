"""The committer, with workers to ask. It trusts none of them, and needs none of them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from berth.api.foreign_groups import why_not_alone
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.controller.committer import Committer
from berth.schedule.controller.service import SchedulerService
from berth.schedule.core.decision import Ranked
from berth.schedule.core.loop import Action, Bind, Report
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.distributed import metrics
from berth.schedule.distributed.broker import Broker
from berth.schedule.distributed.messages import Proposals
from berth.schedule.distributed.publisher import ANSWER_SECONDS, BATCH_PODS, Publisher
from berth.schedule.distributed.queues import SHORT_JOBS, for_short_jobs
from berth.schedule.distributed.window import Slot, Window

SMALLEST_WINDOW, LARGEST_WINDOW = 256, 2048
"""A wider one keeps more workers busy, and makes their view older."""

_ACCEPTED, _REJECTED, _EMPTY, _LATE, _UNASKED = map(
    metrics.DECISIONS.labels, ("accepted", "rejected", "empty", "late", "unasked")
)
_WITHOUT_CANDIDATES = {"answered": _EMPTY, "late": _LATE, "unasked": _UNASKED}


class Coordinator(Committer):
    def __init__(
        self,
        client: Client,
        settings: SchedulerSettings,
        leadership: Leadership,
        events: EventRecorder,
        broker: Broker,
    ) -> None:
        super().__init__(client, settings, leadership, events)
        self._queues = broker.queues
        self._short_job_schedulers = {
            name: Scheduler(self.loop.cluster, for_short_jobs(profile), seed=time.time_ns())
            for name, profile in settings.profiles.items()
        }
        self._window = Window()
        self._slot: Slot
        """That of the pod that is being decided."""
        self._failed: set[str] = set()
        self._publisher = Publisher(
            broker, self._window.awaits, self._receive, self._try_again, self._stop_waiting
        )

    def backlog(self, queue: str) -> int:
        """The pods that more workers could help with."""
        pods = (self.queue.get(key) for key in self.queue if key not in self.loop.assumed)
        return sum(self._queues.of(pod) == queue and self._is_for_workers(pod) for pod in pods if pod)

    async def run(self, fresh: Callable[[], bool]) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._publisher.run())
            await self._publisher.first_contact()
            await super().run(fresh)

    def observe(self, kind: type[Object], key: str, item: Object | None) -> None:
        super().observe(kind, key, item)
        if kind is Pod and self.queue.get(key) is None:
            self._window.discard(key)
            self._failed.discard(key)
            self._publisher.retries.forget(key)

    def next_pod(self, now: float) -> Pod | None:
        width = min(max(2 * BATCH_PODS * self._publisher.all_workers, SMALLEST_WINDOW), LARGEST_WINDOW)
        while len(self._window) < width and (pod := self.queue.pop(now)):
            asked = self._is_for_workers(pod) and self._publisher.ask(self._queues.of(pod), pod.key)
            self._window.add(
                pod.key, self.loop.cluster.gangs.urgency(pod), now + ANSWER_SECONDS if asked else None
            )
        if (slot := self._window.pop(now)) is None:
            return None
        self._slot = slot
        self.queue.take(slot.key)  # It may have been queued again meanwhile, and must be decided only once.
        return self.queue.get(slot.key)

    def due(self) -> float:
        # The queue's due time may have passed, with no room in the window. Only an answer makes room.
        return self._window.due() if self._window else self.queue.due()

    async def decide(self, pod: Pod, scheduler: Scheduler | None = None) -> None:
        if self._queues.of(pod) == SHORT_JOBS:
            scheduler = self._short_job_schedulers[pod.spec.scheduler_name]
        if self._slot.candidates and not self._is_grouped(pod):
            proposed = [Ranked(each.node, each.scores) for each in self._slot.candidates]
            if bind := self.loop.accept(pod, proposed, scheduler):
                _ACCEPTED.inc()
                self.perform([bind])
                return
            _REJECTED.inc()
        else:
            _WITHOUT_CANDIDATES[self._slot.source].inc()
        await super().decide(pod, scheduler)

    def perform(self, actions: Sequence[Action]) -> None:
        super().perform(actions)
        for action in actions:  # The members of a gang leave the window with the first.
            if isinstance(action, Bind):
                for pod, _ in action.pods:
                    self._window.discard(pod.key)
            elif isinstance(action, Report):
                self._window.discard(action.key)
                self._on_failure(action.key, action.message)

    def _is_for_workers(self, pod: Pod) -> bool:
        """A pod that failed will most likely fail again, and then there is nothing to score."""
        return not (pod.key in self._failed or pod.spec.scheduling_gates or self._is_grouped(pod))

    def _is_grouped(self, pod: Pod) -> bool:
        return bool(self.loop.cluster.gangs.of(pod) or why_not_alone(pod))

    async def _receive(self, proposals: Proposals) -> None:
        """Returns when each pod that it speaks of is decided."""
        await self.guard.wait()
        decided, expected = asyncio.Semaphore(0), 0
        for key, candidates in proposals.pods.items():
            self._try_again(key)
            if slot := self._window.answer(key, candidates):
                slot.when_done.append(decided.release)
                expected += 1
        self.news.set()
        for _ in range(expected):
            await decided.acquire()

    def _try_again(self, key: str) -> None:
        """Only a pod that failed needs this: any other is still to be decided, or is assumed."""
        self.guard.call(key, partial(self._add_if_idle, key))

    def _add_if_idle(self, key: str) -> None:
        idle = key in self._failed and key not in self._window and key not in self.loop.assumed
        if idle and (pod := self.queue.get(key)):
            self._window.add(key, self.loop.cluster.gangs.urgency(pod))
            self.news.set()

    def _stop_waiting(self) -> None:
        self._window.give_up()
        self.news.set()

    def _on_failure(self, key: str, problem: str) -> None:
        if pod := self.queue.get(key):
            self._failed.add(key)
            if not self.loop.cluster.gangs.of(pod):  # Each member's retry would try the whole gang.
                self._publisher.retry(key, self._queues.of(pod), problem)


class CoordinatorService(SchedulerService):
    def __init__(
        self, client: Client, name: str, lease_namespace: str, settings: SchedulerSettings, broker: Broker
    ) -> None:
        super().__init__(client, name, lease_namespace, settings)
        self._broker = broker
        for queue in broker.queues.work:
            metrics.BACKLOG.labels(queue).set_function(partial(self._backlog, queue))

    def _backlog(self, queue: str) -> int:
        return self._committer.backlog(queue) if isinstance(self._committer, Coordinator) else 0

    def _new_committer(self, leadership: Leadership, events: EventRecorder) -> Committer:
        return Coordinator(self._client, self._settings, leadership, events, self._broker)
