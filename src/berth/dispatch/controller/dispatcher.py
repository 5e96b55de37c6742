"""What both modes share: the caches, the count of Jobs in flight, and the round that finds each a cluster."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from berth.api.codec import FieldError
from berth.api.kueue import Admission, Workload
from berth.dispatch.actions import Notes
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.controller import metrics
from berth.dispatch.controller.checks import Checks
from berth.dispatch.controller.hub_cache import HubCache
from berth.dispatch.controller.remotes import RemoteClients
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.cycle import Cycle, Inadmissible, Nomination, PendingWorkload, steered
from berth.dispatch.queue.quota import QuotaUsage
from berth.dispatch.timeouts import Timeouts
from berth.kube.client import Client, Conflict, NotFound
from berth.runtime.debounce import Debouncer
from berth.runtime.events import EventRecorder
from berth.runtime.store import Store
from berth.runtime.workqueue import WorkQueue

_WORKERS = 32
_EXPLAIN_AFTER_SECONDS = 0.25
_EXPLAIN_AGAIN_SECONDS = 5.0


@dataclass
class Memory:
    """Of one Workload. Losing it only ever makes berth wait longer, or try a cluster again."""

    demand: WorkloadInfo | None = None
    grant: Nomination | None = None
    """Decided, and not yet written."""
    wait: Inadmissible | None = None
    explained_at: float = -math.inf
    not_before: float = -math.inf
    shunned: dict[str, tuple[float, str]] = field(default_factory=dict)
    """Cluster to the time until which it is passed over, and why."""
    notes: Notes = field(default_factory=Notes)


class Flight(NamedTuple):
    workload: str
    cluster: str
    checks: tuple[str, ...]


class Dispatcher(ABC):
    def __init__(self, client: Client, events: EventRecorder, namespace: str, timeouts: Timeouts) -> None:
        self.client, self.events, self.timeouts = client, events, timeouts
        self.ledger = QuotaUsage()
        self.due = WorkQueue("dispatch", longest_retry=10)
        """By `subject`."""
        self.rounds = Debouncer("admission", 0.005)
        self.board = HubCache(client, namespace, self._board_changed, self._access_changed)
        self.sites = RemoteClients(
            self.board.clusters,
            self.board.secrets,
            namespace,
            on_state=self._site_changed,
            on_room=self.rounds.request,
            on_job=self._remote_changed,
        )
        self.workloads = Store(client, Workload, self._workload_changed)
        self.board.reflectors.append(self.workloads.reflector)
        self.unplaced: dict[str, None] = {}
        """Unfinished Workloads without a cluster, in the order of their arrival."""
        self.displaced: dict[str, str] = {}
        """For a speculative Workload, a Job that would start now with its quota."""
        self._memories = defaultdict[str, Memory](Memory)
        self._flights: dict[str, Flight] = {}
        self._in_use = Counter[tuple[str, str]]()
        self.checks = Checks(self.board, self._in_use)
        self._explanations = WorkQueue("explanations", longest_retry=30)
        metrics.WAITING.set_function(lambda: len(self.unplaced))

    @abstractmethod
    def applicants(self) -> Iterable[Workload]:
        """Those of `unplaced` that may be given a cluster now."""

    @abstractmethod
    async def reconcile(self, subject: str) -> float | None: ...

    @abstractmethod
    async def explain(self, workload: Workload, wait: Inadmissible, now: datetime) -> None:
        """Write why it waits, unless it says so already."""

    def subject(self, workload: Workload) -> str:
        """The key under which a Workload's pods are counted, and its work is queued."""
        return workload.job_key or workload.key

    def speculative(self) -> Mapping[str, Admission]:
        """The Workloads that hold quota for nodes that may never come."""
        return {}

    def look_up(self, cluster: str) -> FitChecker | Unavailable:
        return self.sites.look_up(cluster)

    def objections(self, demand: WorkloadInfo) -> dict[str, str]:
        """The clusters that would not run these pods whatever their room, each with the reason."""
        return {}

    def start_more(self, group: asyncio.TaskGroup) -> None:  # noqa: B027 - not every mode has more
        """Called once the hub has been listed."""

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as group:
            await self.board.start(group)
            group.create_task(self.sites.run())
            group.create_task(self.checks.run())
            group.create_task(self.rounds.run(self._round))
            group.create_task(self.due.run(self._reconcile, _WORKERS))
            group.create_task(self._explanations.run(self._explain, 2))
            self.start_more(group)

    def memory(self, workload: Workload) -> Memory:
        key = workload.key
        return self._memories[key] if key in self.workloads.objects else Memory()

    def defer(self, workload: Workload, wait: Inadmissible) -> None:
        memory = self.memory(workload)
        if not (wait.choice and wait.choice.premature) and (memory.wait or ())[:2] != wait[:2]:
            memory.wait = wait
            again = memory.explained_at + _EXPLAIN_AGAIN_SECONDS - time.monotonic()
            self._explanations.add_after(workload.key, max(again, _EXPLAIN_AFTER_SECONDS))

    def back_off(self, workload: Workload, cluster: str, reason: str, seconds: float) -> None:
        self.memory(workload).shunned[cluster] = time.monotonic() + seconds, reason
        self.rounds.request_after(seconds)

    def delay(self, workload: Workload, seconds: float) -> None:
        self.memory(workload).not_before = time.monotonic() + seconds
        self.rounds.request_after(seconds)

    def revoke(self, workload: Workload) -> None:
        """Take back a grant that cannot be written."""
        self.memory(workload).grant = None
        self.account(workload)
        self.rounds.request()

    def in_flight(self, subject: str) -> Workload | None:
        """The Workload of a subject that has, or is about to have, a cluster."""
        flight = self._flights.get(subject)
        return self.workloads.objects[flight.workload] if flight else None

    def needs_room(self, workload: Workload) -> bool:
        """Whether pods of it may still be on their way."""
        return not (workload.status.holds("Evicted") or workload.metadata.deletion_timestamp)

    async def _reconcile(self, subject: str) -> float | None:
        try:
            return await self.reconcile(subject)
        except (Conflict, NotFound):
            return 1.0  # The watch is about to bring the newer version or the deletion, and with it this key.

    async def _round(self) -> None:
        now, board = time.monotonic(), self.board
        applicants, self.displaced = [], {}
        for workload in self.applicants():
            memory = self.memory(workload)
            if not memory.grant and memory.not_before <= now and (demand := self.demand(workload)):
                shunned = {name: why for name, (until, why) in memory.shunned.items() if until > now}
                applicants.append(PendingWorkload(workload, demand, shunned | self.objections(demand)))
        if not applicants:
            return
        routes = board.routes.by_check
        turn = Cycle(
            board.queues,
            self.ledger,
            board.namespace_labels,
            lambda check: routes[check.name],
            self.look_up,
            self.speculative(),
        )
        for workload, verdict in turn.verdicts(applicants):
            if isinstance(verdict, Inadmissible):
                self.defer(workload, verdict)
                for key in verdict.displaces:
                    self.displaced[key] = workload.job_key
                    self.due.add(self.subject(self.workloads.objects[key]))
            else:
                memory = self.memory(workload)
                memory.grant, memory.wait = verdict, None
                self.account(workload)
                self.due.add(self.subject(workload))

    async def _explain(self, key: str) -> float | None:
        workload = self.workloads.objects.get(key)
        if workload and key in self.unplaced and (wait := (memory := self.memory(workload)).wait):
            try:
                await self.explain(workload, wait, datetime.now(UTC))
            except (Conflict, NotFound):
                return _EXPLAIN_AFTER_SECONDS
            memory.explained_at = time.monotonic()
        return None

    def demand(self, workload: Workload) -> WorkloadInfo | None:
        memory = self.memory(workload)
        try:
            memory.demand = memory.demand or WorkloadInfo.of(workload)
        except FieldError as error:
            self.defer(workload, Inadmissible("Inadmissible", f"spec.podSets: {error}"))
        return memory.demand

    def account(self, workload: Workload) -> None:
        """Make the ledger and the rooms agree with what a Workload holds now."""
        subject, status, grant = self.subject(workload), workload.status, self.memory(workload).grant
        admission: Admission | None = None
        flight = Flight(workload.key, workload.cluster, tuple(each.name for each in status.admission_checks))
        if grant:
            admission = grant.admission
            flight = Flight(workload.key, grant.choice.cluster if grant.choice else "", tuple(grant.checks))
        elif workload.key in self.workloads.objects and not workload.finished:
            admission = status.admission
        self.ledger.record(workload.key, admission)

        before = self._flights.get(subject)
        if not (admission and flight.cluster):
            if before and before.workload == workload.key:
                self._land(subject)
            return
        if before != flight:
            self._land(subject)
            self._flights[subject] = flight
            self._count(flight, 1)
        if site := self.sites.get(flight.cluster):
            if (grant or self.needs_room(workload)) and (demand := self.demand(workload)):
                copy = site.copies.get(subject)
                site.room.expect(
                    subject, steered(demand, admission, self.board.queues), copy.pods_due if copy else None
                )
            else:
                site.room.release(subject)

    def _land(self, subject: str) -> None:
        if flight := self._flights.pop(subject, None):
            self._count(flight, -1)
            if site := self.sites.get(flight.cluster):
                site.room.release(subject)

    def _count(self, flight: Flight, by: int) -> None:
        for slot in ((check, flight.cluster) for check in flight.checks):
            self._in_use[slot] += by
            if self._in_use[slot] == max(by, 0):
                self.checks.sweep.request()
            if not self._in_use[slot]:
                del self._in_use[slot]

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        workload = after or before
        assert workload
        memory = self.memory(workload)
        memory.grant = None  # It has been written, or else it rests on a version that is gone.
        if before and after and before.metadata.generation != after.metadata.generation:
            memory.demand = None
        if before and after and before.job_key != after.job_key:
            self._land(self.subject(before))
            self.due.add(self.subject(before))
        self.account(workload)
        if after and not (after.finished or after.cluster):
            self.unplaced[after.key] = None
        else:
            self.unplaced.pop(workload.key, None)
            memory.wait = None
        if not after or after.finished:
            self._memories.pop(workload.key, None)
        self.due.add(self.subject(workload))
        self.rounds.request()

    def _board_changed(self) -> None:
        self.rounds.request()
        self.checks.sweep.request()

    def _access_changed(self) -> None:
        self.sites.credentials_changed()
        self.checks.sweep.request()

    def _site_changed(self, cluster: str) -> None:
        for subject, flight in list(self._flights.items()):
            if flight.cluster == cluster:
                self._remote_changed(cluster, subject)
        self.rounds.request()

    def _remote_changed(self, cluster: str, subject: str) -> None:
        if (flight := self._flights.get(subject)) and flight.cluster == cluster:
            self.account(self.workloads.objects[flight.workload])
            self.due.add(subject)
