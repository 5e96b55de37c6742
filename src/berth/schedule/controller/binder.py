"""From a decision to a bound pod.

The API server accepts a Binding to a full node, so these rules are all that prevents one:

1. A pod is decided and reserved with no `await` between.
2. Its Binding names the uid and version that were decided, and is sent only while the Lease is held.
3. A reservation lasts until the watch shows another version of the pod (bound, changed or gone), after
   which that Binding cannot land; or until it is certain that none will. A time-out is not certain.
4. The Bindings of a gang are sent only after all were rehearsed. If one fails even so, its room is kept.
"""

import asyncio
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from berth.api.pod import Pod
from berth.errors import BerthError
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership
from berth.schedule.controller import metrics
from berth.schedule.controller.binding import post_binding
from berth.schedule.controller.claims import ClaimBinder
from berth.schedule.controller.dry_run import GangDryRun
from berth.schedule.controller.pending import PendingPods
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision
from berth.schedule.core.schedule_one import PodDecision
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.transaction import Transaction
from berth.schedule.plugins.volume_binding import VolumeBinding

BINDS_IN_FLIGHT = 128
"""etcd commits those that arrive together in one batch. More than this gains nothing."""
BINDS_DECIDED = 512
"""In flight or next in line. Deciding in long runs is cheaper, and the server never waits for a decision."""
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


class Binder:
    def __init__(
        self,
        client: Client,
        leadership: Leadership,
        events: EventRecorder,
        cluster: Cluster,
        schedulers: dict[str, Scheduler],
        backlog: PendingPods,
    ) -> None:
        self.claims = ClaimBinder(client, cluster.storage)
        self.reservations: dict[str, _Reservation] = {}
        self.rehearsing: dict[str, list[_Reservation]] = {}
        """By gang. Its members share one `waiting` task."""
        self.binds: set[asyncio.Task[None]] = set()
        self._client = client
        self._leadership = leadership
        self._events = events
        self._cluster = cluster
        self._schedulers = schedulers
        self._backlog = backlog
        self._dry_run = GangDryRun(client, self.claims)
        self._in_flight = asyncio.Semaphore(BINDS_IN_FLIGHT)

    def bind(self, placed: list[PodDecision], gang: str) -> None:
        """The pods of one turn, which the cluster already counts."""
        members = [_Reservation(pod, decision.node or "", decision) for pod, decision in placed]
        for member in members:
            self.reservations[member.pod.key] = member
        if len(members) > 1:
            self.rehearsing[gang] = members
            task = asyncio.create_task(self._bind_gang(gang, members))
            for member in members:
                member.gang, member.waiting = gang, task
        elif members[0].decision.claims:
            members[0].waiting = asyncio.create_task(self._bind_claims(members[0]))
        else:
            self._start_bind(members[0])

    def notice(self, key: str, pod: Pod | None) -> bool:
        """The watch shows another version of the pod, or that it is gone. True if that ends a reservation."""
        if not (reservation := self._end_reservation(key)):
            return False
        if reservation in self.rehearsing.get(reservation.gang, ()):
            self._call_off(reservation.gang)
        if pod and pod.spec.node_name == reservation.node:
            metrics.SCHEDULED.inc()
            self._events.record(
                pod, "Scheduled", "Binding", f"Successfully assigned {key} to {reservation.node}"
            )
        elif pod and pod.awaits_node and reservation.gang:
            self._cluster.nominate(pod, reservation.node)
        return True

    async def settle(self) -> None:
        """Let the binds in flight be answered, so that the next leader has nothing to fence."""
        try:
            if self.binds and self._leadership.held:
                await asyncio.wait(self.binds, timeout=SETTLE_SECONDS)
        finally:
            for task in (*self.binds, *(reservation.waiting for reservation in self.reservations.values())):
                if task:
                    task.cancel()

    async def _bind_gang(self, gang: str, members: list[_Reservation]) -> None:
        problem = ""
        try:
            await self._dry_run.run(
                (PodDecision(each.pod, each.decision), self._claim_seconds(each.pod)) for each in members
            )
        except BerthError as error:
            problem = str(error)
        if (
            not problem
            and any(each.decision.claims for each in members)
            and not all(map(self._still_fits, members))
        ):
            problem = f"gang {gang} no longer fits its nodes now that its claims are bound"
        del self.rehearsing[gang]
        for member in members:
            member.waiting = None
        if problem:
            self._give_up(members, problem)
            return
        for member in members:
            self._start_bind(member)
        self._backlog.retry_gang(gang)

    def _call_off(self, gang: str) -> None:
        """One member has changed before any was bound. The others keep their nodes in view."""
        for member in self.rehearsing.pop(gang):
            if self._end_reservation(member.pod.key):
                self._cluster.remove(member.pod.key)
                self._cluster.nominate(member.pod, member.node)
                self._backlog.retry(member.pod.key)
        self._backlog.wake(Change.POD_LEFT | Change.GANG)

    def _claim_seconds(self, pod: Pod) -> int:
        seconds: int = (
            self._schedulers[pod.spec.scheduler_name].profile.args_of(VolumeBinding).bind_timeout_seconds
        )
        return seconds

    async def _bind_claims(self, reservation: _Reservation) -> None:
        try:
            await self.claims.bind(reservation.decision.claims, self._claim_seconds(reservation.pod))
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
        try:
            with Transaction(scheduler) as trial:
                trial.evict(placed.key)
                recheck = scheduler.decide(placed)
        except Exception:  # A user's plugin. The pod's next turn tells it the error.
            log.exception("cannot check a pod again", pod=placed.key)
            return False
        return recheck.node is not None and not recheck.claims

    def _start_bind(self, reservation: _Reservation) -> None:
        task = asyncio.create_task(self._bind(reservation))
        self.binds.add(task)
        task.add_done_callback(self._bind_ended)

    def _bind_ended(self, task: asyncio.Task[None]) -> None:
        self.binds.remove(task)
        if len(self.binds) <= BINDS_DECIDED // 2:
            self._backlog.news.set()

    async def _bind(self, reservation: _Reservation) -> None:
        async with self._in_flight:
            await self._send(reservation)

    async def _send(self, reservation: _Reservation) -> None:
        if self.reservations.get(reservation.pod.key) is not reservation or not self._leadership.held:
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
            elif self.reservations.get(reservation.pod.key) is reservation:
                reservation.waiting = asyncio.create_task(self._bind_again(reservation, error))
        else:
            reservation.in_doubt = False

    async def _bind_again(self, reservation: _Reservation, error: ApiError) -> None:
        """The same Binding, to the same node, after a pause in which it holds up no other pod."""
        pod = reservation.pod
        reservation.attempts += 1
        await asyncio.sleep(self._backlog.backoff(reservation.attempts))
        if reservation.attempts > 1:
            log.warning("a Binding has not landed yet", pod=pod.key, error=str(error))
            self._events.record(pod, "FailedScheduling", "Binding", str(error), warning=True)
        if self._still_fits(reservation):
            self._start_bind(reservation)
        else:
            # Only a write to the pod voids what was sent. With the version in it, this is never a repeat.
            version = pod.metadata.resource_version
            problem = f"node {reservation.node} no longer fits, so the Binding of version {version} is void"
            self._backlog.report(pod.key, "SchedulerError", f"{problem}: {error}")

    def _give_up(self, reservations: list[_Reservation], problem: str) -> None:
        cluster = self._cluster
        current = [each for each in reservations if self.reservations.get(each.pod.key) is each]
        for reservation in current:
            self._end_reservation(reservation.pod.key)
            self._backlog.wake(cluster.remove(reservation.pod.key))
        for reservation in current:
            pod = reservation.pod
            if (gang := cluster.gangs.of(pod)) and cluster.gangs.is_partial(gang):
                cluster.nominate(pod, reservation.node)
            log.warning("cannot bind a pod; it will be tried again", pod=pod.key, error=problem)
            self._backlog.fail(pod.key, problem)

    def _end_reservation(self, key: str) -> _Reservation | None:
        if reservation := self.reservations.pop(key, None):
            if reservation.waiting:
                reservation.waiting.cancel()
            for binding in reservation.decision.claims:
                self._cluster.storage.release(binding)
                self._backlog.wake(Change.STORAGE)
        return reservation
