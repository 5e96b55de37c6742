"""The one writer of the cluster's state: it takes the watch's news, and gives each pending pod its turn."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from berth.api.meta import Object
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.controller import metrics
from berth.schedule.controller.binder import BINDS_DECIDED, BINDS_IN_FLIGHT, Binder
from berth.schedule.controller.evictor import Evictor
from berth.schedule.controller.fence import Fence
from berth.schedule.controller.pending import PendingPods
from berth.schedule.core.cluster import Change, Cluster, NominatedPod
from berth.schedule.core.decision import Decision
from berth.schedule.core.schedule_one import PodDecision, schedule_one
from berth.schedule.core.scheduler import Scheduler

SLICE_SECONDS = 0.02
"""The longest run of decisions before the watch and the Lease get a turn."""
NAP_SECONDS = 0.03

log = structlog.get_logger()


class Committer:
    def __init__(
        self, client: Client, settings: SchedulerSettings, leadership: Leadership, events: EventRecorder
    ) -> None:
        self._leadership = leadership
        self._cluster = cluster = Cluster()
        self._schedulers = {
            name: Scheduler(cluster, profile, seed=time.time_ns())
            for name, profile in settings.profiles.items()
        }
        self._backlog = PendingPods(cluster, settings, client, events)
        self._binder = Binder(client, leadership, events, cluster, self._schedulers, self._backlog)
        self.queue, self.reporter = self._backlog.queue, self._backlog.reporter
        self.fence = Fence(client, leadership.epoch)
        self.evictor = Evictor(client, leadership, events, self._eviction_failed)
        self.needs_jobs = asyncio.Event()
        """Set by the first turn of a gang. Gangs wait from then until `jobs_listed` is called."""
        self.knows_jobs = asyncio.Event()

    @property
    def binding(self) -> bool:
        return bool(self._binder.binds)

    @property
    def in_doubt(self) -> bool:
        return any(reservation.in_doubt for reservation in self._binder.reservations.values())

    @property
    def has_gangs(self) -> bool:
        return bool(self._cluster.gangs.by_key)

    def jobs_listed(self) -> None:
        self.knows_jobs.set()
        self._backlog.wake(Change.GANG)

    def on_update(self, item: Object) -> None:
        if isinstance(item, Pod):
            change = self._cluster.put_pod(item, keep_nomination=self._is_queued(item))
            self._on_pod(item.key, item)
        else:
            change = self._cluster.put(item)
        self._on_change(item.key, change)

    def on_delete(self, kind: type[Object], key: str) -> None:
        change = self._cluster.delete(kind, key)
        if kind is Pod:
            self._on_pod(key, None)
        self._on_change(key, change)

    async def run(self, fresh: Callable[[], bool]) -> None:
        """Decide and bind until cancelled. Nothing is decided while the cache is not `fresh`."""
        for gang in self._cluster.gangs.by_key:  # Only now is it known which were left half bound.
            self._backlog.retry_gang(gang)
        try:
            while True:
                self._backlog.news.clear()
                pause = self._decide_some() if fresh() and self._leadership.held else 0.1
                if pause and len(self._binder.binds) > BINDS_IN_FLIGHT:
                    # The server is the bottleneck. Taking its answers in batches costs both sides less
                    # than waking for each, and only blocking keeps the loop from waking.
                    time.sleep(NAP_SECONDS)  # noqa: ASYNC251
                    pause = min(pause, NAP_SECONDS / 3)
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if pause == math.inf else pause):
                        await self._backlog.news.wait()
                await asyncio.sleep(0)
        finally:
            await self._binder.settle()

    def _is_queued(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._schedulers and self.queue.get(pod.key) is not None

    def _on_pod(self, key: str, pod: Pod | None) -> None:
        self.fence.notice(key)
        was_reserved = self._binder.notice(key, pod)
        if pod and pod.awaits_node and pod.spec.scheduler_name in self._schedulers:
            self.queue.put(pod)
            if was_reserved:
                self.queue.retry(key)
            self._backlog.news.set()
        else:
            self.queue.remove(key)
            self.reporter.withdraw(key)

    def _on_change(self, key: str, change: Change) -> None:
        if change is Change.STORAGE:
            self._binder.claims.notice(key)
        self._backlog.wake(change)

    def _decide_some(self) -> float:
        """Gives the seconds until there is more to do, unless news comes first."""
        now = started = time.monotonic()
        while len(self._binder.binds) < BINDS_DECIDED:
            if now - started > SLICE_SECONDS:
                return 0
            if (pod := self._next(now)) is None:
                return self._due() - now
            self._decide(pod)
            before, now = now, time.monotonic()
            metrics.DECISION_SECONDS.observe(now - before)
        return math.inf

    def _next(self, now: float) -> Pod | None:
        """A coordinator replaces this and the next two, to ask its workers between the queue and the turn."""
        return self.queue.pop(now)

    def _due(self) -> float:
        return self.queue.due()

    def _turn(self, pod: Pod) -> list[PodDecision]:
        return schedule_one(self._schedulers[pod.spec.scheduler_name], pod)

    def _decide(self, pod: Pod) -> None:
        cluster = self._cluster
        gang = cluster.gangs.of(pod)
        # While it is rehearsed, its reserved members may yet be called off.
        if gang and (gang.key in self._binder.rehearsing or not self.knows_jobs.is_set()):
            self.needs_jobs.set()
            self.queue.park(pod.key, Change.GANG)
            return
        nominated_pods = cluster.nominated_pods.copy()
        try:
            outcomes = self._turn(pod)
        except Exception as error:  # A bug that one pod brings out must not stop the others.
            log.exception("cannot decide a pod", pod=pod.key)
            self._backlog.fail(pod.key, f"berth failed to decide this pod: {error!r}")
            return
        placed = []
        for outcome in outcomes:
            member, decision = outcome
            if member is not pod:
                self.queue.take(member.key)
            if decision.chosen:
                self.reporter.withdraw(member.key)
                placed.append(outcome)
            else:
                self._park(member, decision)
        if gang and not placed and cluster.quorum(pod).expires:
            self.queue.back_off(pod.key, time.monotonic())
        if placed:
            self.queue.notice(Change.POD_ARRIVED)
            self._binder.bind(placed, gang.key if gang else "")
            if gang and len(placed) == 1 and cluster.gangs.shortfall(gang) == 0:
                self._backlog.retry_gang(gang.key)
        if nominated_pods:
            self._notice_lapsed(nominated_pods, outcomes)

    def _park(self, pod: Pod, decision: Decision) -> None:
        self.queue.park(pod.key, decision.retry_on)
        if pod.spec.scheduling_gates:  # The API server reports those.
            return
        metrics.UNSCHEDULABLE.inc()
        self._backlog.report(pod.key, "Unschedulable", decision.condition)
        for victim in decision.preemption.victims if decision.preemption else ():
            reservation, placed_pod = (
                self._binder.reservations.get(victim.key),
                self._cluster.placed_pods[victim.key],
            )
            uid = reservation.pod.metadata.uid if reservation else placed_pod.uid
            self.evictor.evict(victim.key, uid, victim.node, pod)

    def _notice_lapsed(self, before: dict[str, NominatedPod], outcomes: list[PodDecision]) -> None:
        """A nomination that a turn ended frees room, and its pod must look again."""
        now, decided = self._cluster.nominated_pods, {pod.key for pod, _ in outcomes}
        for key, nominated_pod in before.items():
            if key not in now or now[key].node != nominated_pod.node:
                self.queue.notice(Change.POD_LEFT)
                if key not in decided:
                    self._backlog.retry(key)

    def _eviction_failed(self, victim: str, preemptor: str, problem: str) -> None:
        self._cluster.evicting.discard(victim)
        log.warning("cannot preempt a pod", pod=victim, preemptor=preemptor, error=problem)
        if self.queue.get(preemptor) and preemptor not in self._binder.reservations:
            self._backlog.fail(preemptor, problem)
