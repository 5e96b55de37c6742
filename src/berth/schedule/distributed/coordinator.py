"""The committer, with workers to ask. It trusts none of them, and needs none of them."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from berth.api.foreign_groups import why_not_alone
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.controller.committer import Committer
from berth.schedule.controller.service import SchedulerService
from berth.schedule.core.decision import Ranked
from berth.schedule.core.schedule_one import PodDecision, schedule_one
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
            name: Scheduler(self._cluster, for_short_jobs(profile), seed=time.time_ns())
            for name, profile in settings.profiles.items()
        }
        self._window = Window()
        self._slot: Slot
        """That of the pod whose turn it is."""
        self._failed: set[str] = set()
        self._post = Publisher(
            broker, self._window.awaits, self._receive, self._try_again, self._stop_waiting
        )
        self._backlog.on_report = self._on_failure

    def backlog(self, queue: str) -> int:
        """The pods that more workers could help with."""
        pods = (self.queue.get(key) for key in self.queue if key not in self._binder.reservations)
        return sum(self._queues.of(pod) == queue and self._is_for_workers(pod) for pod in pods if pod)

    async def run(self, fresh: Callable[[], bool]) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._post.run())
            await self._post.first_contact()
            await super().run(fresh)

    def _on_pod(self, key: str, pod: Pod | None) -> None:
        super()._on_pod(key, pod)
        if self.queue.get(key) is None:
            self._window.discard(key)
            self._failed.discard(key)
            self._post.retries.forget(key)

    def _next(self, now: float) -> Pod | None:
        room = min(max(2 * BATCH_PODS * self._post.all_workers, SMALLEST_WINDOW), LARGEST_WINDOW)
        while len(self._window) < room and (pod := self.queue.pop(now)):
            asked = self._is_for_workers(pod) and self._post.ask(self._queues.of(pod), pod.key)
            self._window.add(
                pod.key, self._cluster.gangs.urgency(pod), now + ANSWER_SECONDS if asked else None
            )
        if (slot := self._window.pop(now)) is None:
            return None
        self._slot = slot
        self.queue.take(slot.key)  # It may have been queued again meanwhile, and must have one turn only.
        return self.queue.get(slot.key)

    def _due(self) -> float:
        # The queue's due time may have passed, with no room in the window. Only an answer makes room.
        return self._window.due() if self._window else self.queue.due()

    def _turn(self, pod: Pod) -> list[PodDecision]:
        short = self._queues.of(pod) == SHORT_JOBS
        scheduler = (self._short_job_schedulers if short else self._schedulers)[pod.spec.scheduler_name]
        if self._slot.candidates and not self._is_grouped(pod):
            proposed = [Ranked(each.node, each.scores) for each in self._slot.candidates]
            if decision := scheduler.accept(pod, proposed):
                _ACCEPTED.inc()
                return [PodDecision(pod, decision)]
            _REJECTED.inc()
        else:
            _WITHOUT_CANDIDATES[self._slot.source].inc()
        outcomes = schedule_one(scheduler, pod)
        for member, _ in outcomes:
            self._window.discard(member.key)
        return outcomes

    def _is_for_workers(self, pod: Pod) -> bool:
        """A pod that failed will most likely fail again, and then there is nothing to score."""
        return not (pod.key in self._failed or pod.spec.scheduling_gates or self._is_grouped(pod))

    def _is_grouped(self, pod: Pod) -> bool:
        return bool(self._cluster.gangs.of(pod) or why_not_alone(pod))

    async def _receive(self, proposals: Proposals) -> None:
        """Returns when each pod that it speaks of has had its turn."""
        turns, expected = asyncio.Semaphore(0), 0
        for key, candidates in proposals.pods.items():
            self._try_again(key)
            if slot := self._window.answer(key, candidates):
                slot.when_done.append(turns.release)
                expected += 1
        self._backlog.news.set()
        for _ in range(expected):
            await turns.acquire()

    def _try_again(self, key: str) -> None:
        """Only a pod that failed needs this: any other has its turn ahead, or has a node in view."""
        idle = key in self._failed and key not in self._window and key not in self._binder.reservations
        if idle and (pod := self.queue.get(key)):
            self._window.add(key, self._cluster.gangs.urgency(pod))
            self._backlog.news.set()

    def _stop_waiting(self) -> None:
        self._window.give_up()
        self._backlog.news.set()

    def _on_failure(self, key: str, problem: str) -> None:
        if pod := self.queue.get(key):
            self._failed.add(key)
            if not self._cluster.gangs.of(pod):  # Each member's retry would try the whole gang.
                self._post.retry(key, self._queues.of(pod), problem)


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
