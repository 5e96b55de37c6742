"""The one writer of the cluster's state: it takes the watch's news, decides pods and binds them.

The API server accepts a Binding to a full node, so these rules are all that prevents one:

1. A pod is decided and reserved with no `await` between.
2. Its Binding names the uid and version that were decided, and is sent only while the Lease is held.
3. A reservation lasts until the watch shows another version of the pod (bound, changed or gone), after
   which that Binding cannot land; or until it is certain that none will. A time-out is not certain.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from berth.errors import BerthError
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.events import EventRecorder
from berth.kube.lease import Leadership
from berth.objects.meta import Object
from berth.objects.pod import Pod
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision
from berth.schedule.core.queue import SchedulingQueue, backoff
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.live import metrics
from berth.schedule.live.binding import post_binding
from berth.schedule.live.claims import ClaimBinder
from berth.schedule.live.fence import Fence
from berth.schedule.live.reporter import Reporter
from berth.schedule.plugins.default import DEFAULT_PROFILE

BINDS_IN_FLIGHT = 48
BINDS_DECIDED = 256
"""In flight or next in line. Deciding in long runs is cheaper, and the server never waits for a decision."""
SLICE_SECONDS = 0.02
"""The longest run of decisions before the watch and the Lease get a turn."""
NAP_SECONDS = 0.015
SETTLE_SECONDS = 5.0

log = structlog.get_logger()


@dataclass(slots=True)
class _Reservation:
    pod: Pod
    node: str
    decision: Decision
    waiting: asyncio.Task[None] | None = None
    """For its claims, or to send the Binding again. Cancelled when the reservation ends."""
    attempts: int = 0
    in_doubt: bool = False
    """A Binding was sent that may yet land."""


class Committer:
    def __init__(self, client: Client, name: str, leadership: Leadership, events: EventRecorder) -> None:
        self.queue = SchedulingQueue()
        self.fence = Fence(client, leadership.epoch)
        self.reporter = Reporter(client, events, self.queue.get)
        self._client = client
        self._name = name
        self._leadership = leadership
        self._events = events
        self._cluster = Cluster()
        self._scheduler = Scheduler(self._cluster, DEFAULT_PROFILE, seed=time.time_ns())
        self._claims = ClaimBinder(client, self._cluster.storage)
        self._reservations: dict[str, _Reservation] = {}
        self._binds: set[asyncio.Task[None]] = set()
        self._in_flight = asyncio.Semaphore(BINDS_IN_FLIGHT)
        self._news = asyncio.Event()

    @property
    def binding(self) -> bool:
        return bool(self._binds)

    @property
    def in_doubt(self) -> bool:
        return any(reservation.in_doubt for reservation in self._reservations.values())

    def on_update(self, item: Object) -> None:
        change = self._cluster.put(item)
        if isinstance(item, Pod):
            self._on_pod(item.key, item)
        self._on_change(item.key, change)

    def on_delete(self, kind: type[Object], key: str) -> None:
        change = self._cluster.delete(kind, key)
        if kind is Pod:
            self._on_pod(key, None)
        self._on_change(key, change)

    async def run(self, fresh: Callable[[], bool]) -> None:
        """Decide and bind until cancelled. Nothing is decided while the cache is not `fresh`."""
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

    def _on_pod(self, key: str, pod: Pod | None) -> None:
        self.fence.notice(key)
        reservation = self._end_reservation(key)
        if pod and pod.awaits_node and pod.spec.scheduler_name == self._name:
            self.queue.put(pod)
            if reservation:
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
        key = pod.key
        try:
            decision = self._scheduler.schedule(pod)
        except Exception as error:  # A bug that one pod brings out must not stop the others.
            log.exception("cannot decide a pod", pod=key)
            self._fail(key, f"berth failed to decide this pod: {error!r}")
            return
        if decision.node is None:
            self.queue.park(key, decision.retry_on)
            if not pod.spec.scheduling_gates:  # The API server reports those.
                metrics.UNSCHEDULABLE.inc()
                self.reporter.report(key, "Unschedulable", decision.message)
            return
        self.reporter.withdraw(key)
        self.queue.notice(Change.POD_ARRIVED)
        reservation = self._reservations[key] = _Reservation(pod, decision.node, decision)
        if decision.claims:
            reservation.waiting = asyncio.create_task(self._bind_claims(reservation))
        else:
            self._start_bind(reservation)

    async def _bind_claims(self, reservation: _Reservation) -> None:
        try:
            await self._claims.bind(reservation.decision.claims)
        except BerthError as error:
            self._give_up(reservation, str(error))
            return
        if self._still_fits(reservation):
            self._start_bind(reservation)
        else:
            self._give_up(
                reservation, f"the pod no longer fits node {reservation.node} now that its claims are bound"
            )

    def _still_fits(self, reservation: _Reservation) -> bool:
        """For a Binding that has waited, perhaps for minutes. The reservation stays either way."""
        placed = replace(reservation.pod, spec=replace(reservation.pod.spec, node_name=reservation.node))
        self._cluster.remove(placed.key)
        try:
            recheck = self._scheduler.decide(placed)
        finally:
            self._cluster.put(placed)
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
                self._give_up(reservation, f"binding rejected: {error}")
            elif self._reservations.get(reservation.pod.key) is reservation:
                reservation.waiting = asyncio.create_task(self._bind_again(reservation, error))
        else:
            reservation.in_doubt = False

    async def _bind_again(self, reservation: _Reservation, error: ApiError) -> None:
        """The same Binding, to the same node, after a pause in which it holds up no other pod."""
        pod = reservation.pod
        reservation.attempts += 1
        await asyncio.sleep(backoff(reservation.attempts))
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

    def _give_up(self, reservation: _Reservation, problem: str) -> None:
        key = reservation.pod.key
        if self._reservations.get(key) is reservation:
            self._end_reservation(key)
            self._wake(self._cluster.remove(key))
            log.warning("cannot bind a pod; it will be tried again", pod=key, error=problem)
            self._fail(key, problem)

    def _fail(self, key: str, problem: str) -> None:
        metrics.FAILED.inc()
        self.reporter.report(key, "SchedulerError", problem)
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
