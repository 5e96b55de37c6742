"""In Kueue's place: berth keeps the queues, makes a Workload for each Job, and runs the Job on a cluster."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from berth.dispatch.api import Workload, WorkloadPriorityClass
from berth.dispatch.core import progress
from berth.dispatch.core.admit import Wait
from berth.dispatch.core.jobs import Job, is_orphan, why_not_queued
from berth.dispatch.live.copies import Copies
from berth.dispatch.live.dispatcher import Dispatcher
from berth.dispatch.live.lifecycle import Lifecycle
from berth.dispatch.live.reports import Reports
from berth.dispatch.live.store import Store
from berth.dispatch.settings import Patience
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.events import EventRecorder
from berth.objects.admission.policies import PriorityClass
from berth.schedule.core.counts import discard

_FIRST_LOOK_SECONDS = 10.0
"""How long a new hub waits to read all clusters, since any may have an earlier copy of a Job that waits."""


class Standalone(Dispatcher):
    """`hub` tells this hub's copies from another's."""

    def __init__(
        self, client: Client, events: EventRecorder, namespace: str, patience: Patience, hub: str
    ) -> None:
        super().__init__(client, events, namespace, patience)
        self.jobs = Store(client, Job, self._job_changed)
        self.board.reflectors.append(self.jobs.reflector)
        self.workload_classes = self.board.follow(WorkloadPriorityClass, self._classes_changed)
        self.pod_classes = self.board.follow(PriorityClass, lambda: None)
        self.copies = Copies(self.sites, hub)
        self.workloads_of: dict[str, set[str]] = {}
        """By the key of their Job. A Job that is made again under its name has had several."""
        self._reports = Reports(self.board, self.sites, self.workloads.objects)
        self._first_look_until = math.inf

    def start_more(self, group: asyncio.TaskGroup) -> None:
        group.create_task(self._reports.run())
        self._first_look_until = time.monotonic() + _FIRST_LOOK_SECONDS
        self.rounds.request_after(_FIRST_LOOK_SECONDS)

    def job(self, key: str) -> Job | None:
        job = self.jobs.objects.get(key)
        return job if job and job.is_dispatched and not job.metadata.deletion_timestamp else None

    def applicants(self) -> Iterator[Workload]:
        queues = self.board.queues
        self._drain()
        if time.monotonic() < self._first_look_until and self.sites.any_loading():
            return
        for workload in map(self.workloads.objects.__getitem__, self.unplaced):
            if self.memory(workload).grant:
                continue
            status, job = workload.status, self.job(workload.job_key)
            if not (workload.job_key or is_orphan(workload)):
                self.defer(
                    workload,
                    Wait("Inadmissible", "berth admits only the Workloads that it makes for batch Jobs"),
                )
            elif not job or job.workload_key != workload.key or job.status.outcome:
                continue
            elif status.admission:
                others = (each for each in status.admission_checks if not queues.is_own(each.name))
                if not self._is_leaving(workload) and all(each.state == "Ready" for each in others):
                    yield workload
            elif hindrance := why_not_queued(job, workload):
                self.defer(workload, Wait("Inadmissible", hindrance))
            elif cluster := self._earlier_copy(workload):
                self.defer(workload, Wait("Pending", f"an earlier copy is being removed from {cluster}"))
            else:
                yield workload

    async def explain(self, workload: Workload, wait: Wait, now: datetime) -> None:
        if status := progress.waiting(workload, wait, self.board.queues.is_own, now):
            await self.workloads.patch(workload, {"status": status}, "status")
            if wait.reason != "Pending":  # Waiting one's turn is no news.
                self.events.record(
                    self.job(workload.job_key) or workload,
                    wait.reason,
                    "Dispatching",
                    wait.message,
                    warning=True,
                )

    async def reconcile(self, subject: str) -> float | None:
        if (workload := self.workloads.objects.get(subject)) and is_orphan(workload):
            await self.discard(workload)
        try:
            return await Lifecycle(self, subject).advance()
        except ApiError as error:
            if not isinstance(error, Conflict | NotFound) and (job := self.job(subject)):
                self.events.record(job, "RequestFailed", "Dispatching", str(error), warning=True)
            raise

    async def discard(self, workload: Workload) -> None:
        with suppress(NotFound):
            await self.client.delete(
                workload.resource, workload.name, workload.namespace, uid=workload.metadata.uid
            )

    def _earlier_copy(self, workload: Workload) -> str:
        """Its cluster. Pods that never go, as on a dead node, are given up like a cluster that is cut off."""
        key, patience = workload.job_key, self.patience.lost
        copies = list(self.copies.of(key))
        if staying := [each.cluster for each in copies if not each.is_leaving]:
            return staying[0]
        if not (clusters := [*(each.cluster for each in copies), *self.copies.out_of_reach(key, patience)]):
            return ""
        memory, now = self.memory(workload), time.monotonic()
        if memory.stopping_since is None:
            memory.stopping_since = now
            self.rounds.request_after(patience)
        return clusters[0] if now - memory.stopping_since < patience else ""

    def _drain(self) -> None:
        if self.board.queues.any_stopped:
            for flight in self._flights.values():
                self._is_leaving(self.workloads.objects[flight.workload])

    def _is_leaving(self, workload: Workload) -> bool:
        """A change to a queue touches no Workload, so this also starts the eviction that one calls for."""
        if workload.status.holds("Evicted"):
            return True
        if cause := progress.cause_to_evict(workload, self.board.queues):
            self.due.add(self.subject(workload))
        return bool(cause)

    def _job_changed(self, before: Job | None, after: Job | None) -> None:
        job = after or before
        if job and job.is_dispatched:
            self.due.add(job.key)

    def _classes_changed(self) -> None:
        for key in self.jobs.objects.keys() - self.workloads_of.keys():
            self.due.add(key)

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        if before and before.job_key:
            discard(self.workloads_of, before.job_key, before.key)
        if after and after.job_key:
            self.workloads_of.setdefault(after.job_key, set()).add(after.key)
        super()._workload_changed(before, after)
        self._reports.sweep.request()

    def _board_changed(self) -> None:
        super()._board_changed()
        self._reports.sweep.request()

    def _site_changed(self, cluster: str) -> None:
        super()._site_changed(cluster)
        self._reports.sweep.request()
        site = self.sites.get(cluster)
        for key in site.copies if site else ():
            self.due.add(key)

    def _remote_changed(self, cluster: str, subject: str) -> None:
        super()._remote_changed(cluster, subject)
        if self.copies.note(cluster, subject):
            self.due.add(subject)
            self.rounds.request()
