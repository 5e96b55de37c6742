"""The one writer of the cluster's state: it takes the watch's news, decides pods and binds them.

The API server accepts a Binding to a full node, so these rules are all that prevents one:

1. A pod is decided and reserved with no `await` between.
2. Its Binding names the uid and version that were decided, and is sent only while the Lease is held.
3. A reservation lasts until the watch shows another version of the pod (bound, changed or gone), after
   which that Binding cannot land; or until it is certain that none will. A time-out is not certain.
4. The Bindings of a gang are sent only after all were rehearsed. If one fails even so, its room is kept.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog
from msgspec.structs import replace

from berth.errors import BerthError
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.events import EventRecorder
from berth.kube.lease import Leadership
from berth.objects.meta import Object
from berth.objects.pod import Pod
from berth.schedule.config.settings import Settings
from berth.schedule.core.cluster import Change, Cluster, Nominee
from berth.schedule.core.decision import Decision
from berth.schedule.core.queue import SchedulingQueue, backoff
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.trial import Trial
from berth.schedule.core.turn import Outcome, take_turn
from berth.schedule.live import metrics
from berth.schedule.live.binding import post_binding
from berth.schedule.live.claims import ClaimBinder
from berth.schedule.live.evictor import Evictor
from berth.schedule.live.fence import Fence
from berth.schedule.live.rehearsal import Rehearsal
from berth.schedule.live.reporter import Reporter
from berth.schedule.plugins.volume_binding import VolumeBinding

BINDS_IN_FLIGHT = 48
BINDS_DECIDED = 256
"""In flight or next in line. Deciding in long runs is cheaper, and the server never waits for a decision."""
SLICE_SECONDS = 0.02
"""The longest run of decisions before the watch and the Lease get a turn."""
NAP_SECONDS = 0.015
SETTLE_SECONDS = 5.0

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Reservation:
    pod: Pod
    node: str
    decision: Decision
    waiting: asyncio.Task[None] | None = None
    """For its claims, or to send the Binding again. Cancelled when the reservation ends."""
    attempts: int = 0
    in_doubt: bool = False
    """A Binding was sent that may yet land."""
    gang: str = ""
    """Set if it is bound together with others."""


class Committer:
    def __init__(
        self, client: Client, settings: Settings, leadership: Leadership, events: EventRecorder
    ) -> None:
        self._cluster = cluster = Cluster()
        self._backoff = partial(backoff, first=settings.first_backoff, longest=settings.longest_backoff)
        self.queue = SchedulingQueue(cluster.gangs.urgency, self._backoff)
        self.fence = Fence(client, leadership.epoch)
        self.reporter = Reporter(client, events, self.queue.get)
        self.evictor = Evictor(client, leadership, events, self._eviction_failed)
        self._client = client
        self._leadership = leadership
        self._events = events
        self._schedulers = {
            name: Scheduler(cluster, profile, seed=time.time_ns())
            for name, profile in settings.profiles.items()
        }
        self._claims = ClaimBinder(client, cluster.storage)
        self._rehearsal = Rehearsal(client, self._claims)
        self._reservations: dict[str, _Reservation] = {}
        self._rehearsing: dict[str, list[_Reservation]] = {}
        """By gang. Its members share one `waiting` task."""
        self._binds: set[asyncio.Task[None]] = set()
        self._in_flight = asyncio.Semaphore(BINDS_IN_FLIGHT)
        self._news = asyncio.Event()

    @property
    def binding(self) -> bool:
        return bool(self._binds)

    @property
    def in_doubt(self) -> bool:
        return any(reservation.in_doubt for reservation in self._reservations.values())

    @property
    def has_gangs(self) -> bool:
        return bool(self._cluster.gangs.by_key)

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
            self._retry_members(gang)
        try:
            while True:
                self._news.clear()
                pause = self._decide_some() if fresh() and self._leadership.held else 0.1
                if pause and len(self._binds) > BINDS_IN_FLIGHT:
                    # The server is the bottleneck. Taking its answers in batches costs both sides less
                    # than waking for each, and only blocking keeps the loop from waking.
                    time.sleep(NAP_SECONDS)  # noqa: ASYNC251
                    pause = min(pause, NAP_SECONDS / 3)
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if pause == math.inf else pause):
                        await self._news.wait()
                await asyncio.sleep(0)
        finally:
            await self._settle()

    def _is_queued(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._schedulers and self.queue.get(pod.key) is not None

    def _on_pod(self, key: str, pod: Pod | None) -> None:
        self.fence.notice(key)
        reservation = self._end_reservation(key)
        if reservation and reservation in self._rehearsing.get(reservation.gang, ()):
            self._call_off(reservation.gang)
        if pod and pod.awaits_node and pod.spec.scheduler_name in self._schedulers:
            self.queue.put(pod)
            if reservation:
                if reservation.gang:
                    self._cluster.nominate(pod, reservation.node)
                self.queue.retry(key)
            self._news.set()
            return
        self.queue.remove(key)
        self.reporter.withdraw(key)
        if reservation and pod and pod.spec.node_name == reservation.node:
            metrics.SCHEDULED.inc()
            self._events.record(
                pod, "Scheduled", "Binding", f"Successfully assigned {key} to {reservation.node}"
            )

    def _on_change(self, key: str, change: Change) -> None:
        if change is Change.STORAGE:
            self._claims.notice(key)
        self._wake(change)

    def _wake(self, change: Change) -> None:
        if self.queue.notice(change):
            self._news.set()

    def _decide_some(self) -> float:
        """Gives the seconds until there is more to do, unless news comes first."""
        now = started = time.monotonic()
        while len(self._binds) < BINDS_DECIDED:
            if now - started > SLICE_SECONDS:
                return 0
            if (pod := self.queue.pop(now)) is None:
                return self.queue.due() - now
            self._decide(pod)
            before, now = now, time.monotonic()
            metrics.DECISION_SECONDS.observe(now - before)
        return math.inf

    def _decide(self, pod: Pod) -> None:
        cluster = self._cluster
        gang = cluster.gangs.of(pod)
        if gang and gang.key in self._rehearsing:  # Its reserved members may yet be called off.
            self.queue.park(pod.key, Change.GANG)
            return
        nominees = cluster.nominees.copy()
        try:
            outcomes = take_turn(self._schedulers[pod.spec.scheduler_name], pod)
        except Exception as error:  # A bug that one pod brings out must not stop the others.
            log.exception("cannot decide a pod", pod=pod.key)
            self._fail(pod.key, f"berth failed to decide this pod: {error!r}")
            return
        reserved = []
        for member, decision in outcomes:
            if member is not pod:
                self.queue.take(member.key)
            if decision.node is None:
                self._park(member, decision)
            else:
                reserved.append(self._reserve(member, decision.node, decision))
        if gang and len(reserved) > 1:
            self._rehearse(gang.key, reserved)
        elif reserved:
            self._commit(reserved[0])
            if gang and len(gang.unbound) > 1 and cluster.gangs.shortfall(gang) == 0:
                self._retry_members(gang.key)
        if nominees:
            self._notice_lapsed(nominees, outcomes)

    def _park(self, pod: Pod, decision: Decision) -> None:
        self.queue.park(pod.key, decision.retry_on)
        if pod.spec.scheduling_gates:  # The API server reports those.
            return
        metrics.UNSCHEDULABLE.inc()
        self._report(pod.key, "Unschedulable", decision.condition)
        for victim in decision.preemption.victims if decision.preemption else ():
            reservation, resident = self._reservations.get(victim.key), self._cluster.residents[victim.key]
            uid = reservation.pod.metadata.uid if reservation else resident.uid
            self.evictor.evict(victim.key, uid, victim.node, pod)

    def _report(self, key: str, reason: str, message: str) -> None:
        nominee = self._cluster.nominees.get(key)
        self.reporter.report(key, reason, message, nominee.node if nominee else "")

    def _notice_lapsed(self, before: dict[str, Nominee], outcomes: list[Outcome]) -> None:
        """A nomination that a turn ended frees room, and its pod must look again."""
        now, decided = self._cluster.nominees, {pod.key for pod, _ in outcomes}
        for key, nominee in before.items():
            if key not in now or now[key].node != nominee.node:
                self.queue.notice(Change.POD_LEFT)
                if key not in decided and self.queue.get(key):
                    self.queue.retry(key)

    def _eviction_failed(self, victim: str, preemptor: str, problem: str) -> None:
        self._cluster.doomed.discard(victim)
        log.warning("cannot preempt a pod", pod=victim, preemptor=preemptor, error=problem)
        if self.queue.get(preemptor) and preemptor not in self._reservations:
            self._fail(preemptor, problem)

    def _reserve(self, pod: Pod, node: str, decision: Decision) -> _Reservation:
        self.reporter.withdraw(pod.key)
        self.queue.notice(Change.POD_ARRIVED)
        reservation = self._reservations[pod.key] = _Reservation(pod, node, decision)
        return reservation

    def _commit(self, reservation: _Reservation) -> None:
        if reservation.decision.claims:
            reservation.waiting = asyncio.create_task(self._bind_claims(reservation))
        else:
            self._start_bind(reservation)

    def _rehearse(self, gang: str, members: list[_Reservation]) -> None:
        self._rehearsing[gang] = members
        task = asyncio.create_task(self._bind_gang(gang, members))
        for member in members:
            member.gang, member.waiting = gang, task

    async def _bind_gang(self, gang: str, members: list[_Reservation]) -> None:
        problem = ""
        try:
            await self._rehearsal.run(
                (Outcome(each.pod, each.decision), self._claim_seconds(each.pod)) for each in members
            )
        except BerthError as error:
            problem = str(error)
        if (
            not problem
            and any(each.decision.claims for each in members)
            and not all(map(self._still_fits, members))
        ):
            problem = f"gang {gang} no longer fits its nodes now that its claims are bound"
        del self._rehearsing[gang]
        for member in members:
            member.waiting = None
        if problem:
            self._give_up(members, problem)
            return
        for member in members:
            self._start_bind(member)
        self._retry_members(gang)

    def _call_off(self, gang: str) -> None:
        """One member has changed before any was bound. The others keep their nodes in view."""
        for member in self._rehearsing.pop(gang):
            if self._end_reservation(member.pod.key):
                self._cluster.remove(member.pod.key)
                self._cluster.nominate(member.pod, member.node)
                self.queue.retry(member.pod.key)
        self._wake(Change.POD_LEFT | Change.GANG)
        self._news.set()

    def _retry_members(self, key: str) -> None:
        gang = self._cluster.gangs.by_key.get(key)
        for pod in gang.pending if gang else ():
            if self._is_queued(pod):
                self.queue.retry(pod.key)
                self._news.set()

    def _claim_seconds(self, pod: Pod) -> int:
        seconds: int = (
            self._schedulers[pod.spec.scheduler_name].profile.args_of(VolumeBinding).bind_timeout_seconds
        )
        return seconds

    async def _bind_claims(self, reservation: _Reservation) -> None:
        try:
            await self._claims.bind(reservation.decision.claims, self._claim_seconds(reservation.pod))
        except BerthError as error:
            self._give_up([reservation], str(error))
            return
        if self._still_fits(reservation):
            self._start_bind(reservation)
        else:
            self._give_up(
                [reservation], f"the pod no longer fits node {reservation.node} now that its claims are bound"
            )

    def _still_fits(self, reservation: _Reservation) -> bool:
        """For a Binding that has waited, perhaps for minutes. The reservation stays either way."""
        placed = replace(reservation.pod, spec=replace(reservation.pod.spec, node_name=reservation.node))
        scheduler = self._schedulers[placed.spec.scheduler_name]
        with Trial(scheduler) as trial:
            trial.evict(placed.key)
            recheck = scheduler.decide(placed)
        return recheck.node is not None and not recheck.claims

    def _start_bind(self, reservation: _Reservation) -> None:
        task = asyncio.create_task(self._bind(reservation))
        self._binds.add(task)
        task.add_done_callback(self._bind_ended)

    def _bind_ended(self, task: asyncio.Task[None]) -> None:
        self._binds.remove(task)
        if len(self._binds) <= BINDS_DECIDED // 2:
            self._news.set()

    async def _bind(self, reservation: _Reservation) -> None:
        async with self._in_flight:
            await self._send(reservation)

    async def _send(self, reservation: _Reservation) -> None:
        if self._reservations.get(reservation.pod.key) is not reservation or not self._leadership.held:
            return
        was_in_doubt, reservation.in_doubt = reservation.in_doubt, True
        try:
            await post_binding(self._client, reservation.pod, reservation.decision)
        except ApiError as error:
            # A conflict means that the pod has moved on, perhaps to a node: the watch will say.
            overtaken = isinstance(error, Conflict | NotFound)
            reservation.in_doubt = was_in_doubt or error.outcome_unknown
            if not (reservation.in_doubt or overtaken):
                self._give_up([reservation], f"binding rejected: {error}")
            elif self._reservations.get(reservation.pod.key) is reservation:
                reservation.waiting = asyncio.create_task(self._bind_again(reservation, error))
        else:
            reservation.in_doubt = False

    async def _bind_again(self, reservation: _Reservation, error: ApiError) -> None:
        """The same Binding, to the same node, after a pause in which it holds up no other pod."""
        pod = reservation.pod
        reservation.attempts += 1
        await asyncio.sleep(self._backoff(reservation.attempts))
        if reservation.attempts > 1:
            log.warning("a Binding has not landed yet", pod=pod.key, error=str(error))
            self._events.record(pod, "FailedScheduling", "Binding", str(error), warning=True)
        if self._still_fits(reservation):
            self._start_bind(reservation)
        else:
            # Only a write to the pod voids what was sent. With the version in it, this is never a repeat.
            version = pod.metadata.resource_version
            problem = f"node {reservation.node} no longer fits, so the Binding of version {version} is void"
            self.reporter.report(pod.key, "SchedulerError", f"{problem}: {error}")

    def _give_up(self, reservations: list[_Reservation], problem: str) -> None:
        cluster = self._cluster
        current = [each for each in reservations if self._reservations.get(each.pod.key) is each]
        for reservation in current:
            self._end_reservation(reservation.pod.key)
            self._wake(cluster.remove(reservation.pod.key))
        for reservation in current:
            pod = reservation.pod
            if (gang := cluster.gangs.of(pod)) and cluster.gangs.is_partial(gang):
                cluster.nominate(pod, reservation.node)
            log.warning("cannot bind a pod; it will be tried again", pod=pod.key, error=problem)
            self._fail(pod.key, problem)

    def _fail(self, key: str, problem: str) -> None:
        metrics.FAILED.inc()
        self._report(key, "SchedulerError", problem)
        self.queue.back_off(key, time.monotonic())
        self._news.set()

    def _end_reservation(self, key: str) -> _Reservation | None:
        if reservation := self._reservations.pop(key, None):
            if reservation.waiting:
                reservation.waiting.cancel()
            for binding in reservation.decision.claims:
                self._cluster.storage.release(binding)
                self._wake(Change.STORAGE)
        return reservation

    async def _settle(self) -> None:
        """Let the binds in flight be answered, so that the next leader has nothing to fence."""
        try:
            if self._binds and self._leadership.held:
                await asyncio.wait(self._binds, timeout=SETTLE_SECONDS)
        finally:
            for task in (*self._binds, *(reservation.waiting for reservation in self._reservations.values())):
                if task:
                    task.cancel()
