"""In Kueue's place: berth keeps the queues, makes a Workload for each Job, and runs the Job on a cluster."""

import asyncio
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from berth.api.kueue import Admission, Workload, WorkloadPriorityClass
from berth.api.pod_policies import PriorityClass
from berth.dispatch.clusters.choice import Unavailable, awaits_growth
from berth.dispatch.controller.copies import Copies
from berth.dispatch.controller.dispatcher import Dispatcher, Memory
from berth.dispatch.controller.executor import Executor
from berth.dispatch.controller.status import Reports
from berth.dispatch.jobs.batch_job import Job, why_not_queued
from berth.dispatch.lifecycle import failover, step, transitions
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.pods_ready import left
from berth.dispatch.lifecycle.view import AssignedCluster, Outage, Policy, View
from berth.dispatch.queue.cycle import Inadmissible, steered
from berth.dispatch.timeouts import Timeouts
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.runtime.events import EventRecorder
from berth.runtime.store import Store
from berth.schedule.core.counts import discard


class Standalone(Dispatcher):
    """`hub` tells this hub's copies from another's."""

    def __init__(
        self, client: Client, events: EventRecorder, namespace: str, timeouts: Timeouts, hub: str
    ) -> None:
        super().__init__(client, events, namespace, timeouts)
        self._hub = hub
        self._jobs = Store(client, Job, self._job_changed)
        self.board.reflectors.append(self._jobs.reflector)
        self._workload_classes = self.board.follow(WorkloadPriorityClass, self._classes_changed)
        self._pod_classes = self.board.follow(PriorityClass, lambda: None)
        self._copies = Copies(self.sites, self.board.clusters, hub)
        self._workloads_of: dict[str, set[str]] = {}
        """By the key of their Job. A Job that is made again under its name has had several."""
        self._growing: dict[str, None] = {}
        """The Workloads that were sent to make a cluster grow."""
        self._inherited: set[str] = set()
        """The Jobs from before this process. Until all clusters have been read, any may have a copy."""
        self._reports = Reports(
            self.board, self.sites, self.workloads.objects, self._copies, self._is_known, events
        )

    def start_more(self, group: asyncio.TaskGroup) -> None:
        group.create_task(self._reports.run())
        self._inherited = set(self._jobs.objects)

    # The round

    def applicants(self) -> Iterator[Workload]:
        queues = self.board.queues
        self._drain()
        if self._inherited and not self.sites.any_loading():
            self._inherited = set()
        for workload in map(self.workloads.objects.__getitem__, self.unplaced):
            if self.memory(workload).grant or workload.job_key in self._inherited:
                continue
            status, job = workload.status, self._job(workload.job_key)
            if not workload.job_key:
                self.defer(
                    workload,
                    Inadmissible(
                        "Inadmissible", "berth admits only the Workloads that it makes for batch Jobs"
                    ),
                )
            elif (
                not job
                or job.workload_key != workload.key
                or job.status.outcome
                or workload.metadata.deletion_timestamp
            ):
                continue
            elif status.admission:
                others = (each for each in status.admission_checks if not queues.is_own(each.name))
                if not self._is_leaving(workload) and all(each.state == "Ready" for each in others):
                    yield workload
            elif hindrance := why_not_queued(job, workload):
                self.defer(workload, Inadmissible("Inadmissible", hindrance))
            elif hindrance := next(self._earlier_copies(job, workload), ""):
                self.defer(workload, Inadmissible("Pending", hindrance))
            else:
                yield workload

    def speculative(self) -> Mapping[str, Admission]:
        found = {}
        for workload in map(self.workloads.objects.__getitem__, self._growing):
            site, admission = (
                self.sites.current(workload.cluster, workload.namespace),
                workload.status.admission,
            )
            if (
                site
                and admission
                and not site.room.pods.of(workload.job_key).bound
                and (demand := self.demand(workload))
            ):
                misfit = site.room.misfit(steered(demand, admission, self.board.queues))
                if misfit and misfit.needs_unknown_nodes:
                    found[workload.key] = admission
        return found

    async def explain(self, workload: Workload, wait: Inadmissible, now: datetime) -> None:
        if status := transitions.waiting(workload, wait, self.board.queues.is_own, now):
            await self.workloads.patch(workload, {"status": status}, "status")
            if wait.reason != "Pending":  # Waiting one's turn is no news.
                subject = self._job(workload.job_key) or workload
                self.events.record(subject, wait.reason, "Dispatching", wait.message, warning=True)

    def _earlier_copies(self, job: Job, workload: Workload) -> Iterator[str]:
        """Why it may not start yet, for each copy under its name that may still run."""
        for earlier in self._workloads_for(job.key):
            if earlier is not workload and earlier.cluster and not earlier.finished:
                removal = f"an earlier Job of this name is yet to be removed from {earlier.cluster}"
                yield f"{removal}. {earlier.outage}" if earlier.outage else removal
        for copy in self._copies.of(job.key):
            if copy.is_live and not (copy.is_abandoned or self._is_known(copy)):
                fix = "delete it there, or let it end"
                yield f"a Job of this name that the hub does not know runs on {copy.cluster}; {fix}"
                continue
            timeout, _ = failover.lost_timeout(job, workload, self._policy)
            deleted = copy.job.metadata.deletion_timestamp
            if (waits := left(deleted, timeout, datetime.now(UTC)) if deleted else math.inf) > 0:
                self.rounds.request_after(waits)
                yield f"an earlier copy is on {copy.cluster}"

    def _drain(self) -> None:
        if self.board.queues.any_stopped:
            for flight in self._flights.values():
                self._is_leaving(self.workloads.objects[flight.workload])

    def _is_leaving(self, workload: Workload) -> bool:
        """A change to a queue touches no Workload, so this also starts the eviction that one calls for."""
        if workload.status.holds("Evicted"):
            return True
        if cause := transitions.cause_to_evict(workload, self.board.queues):
            self.due.add(self.subject(workload))
        return bool(cause)

    # The lifecycle

    async def reconcile(self, subject: str) -> float | None:
        """Takes a step for each earlier Job under this name, and then for the one that has it now."""
        job = self._job(subject)
        delays = []
        try:
            for earlier in self._workloads_for(subject):
                if not (job and job.workload_key == earlier.key):
                    delays.append(await self._step(subject, None, earlier, with_unknown=False))
            job = self._job(subject)
            delays.append(
                await self._step(subject, job, self.workloads.objects.get(job.workload_key) if job else None)
            )
        except ApiError as error:
            if job and not isinstance(error, Conflict | NotFound):
                self.events.record(job, "RequestFailed", "Dispatching", str(error), warning=True)
            raise
        return min((each for each in delays if each is not None), default=None)

    async def _step(
        self, key: str, job: Job | None, workload: Workload | None, *, with_unknown: bool = True
    ) -> float | None:
        memory = self.memory(workload) if workload else Memory()
        if workload and not job and await self._may_still_have_its_job(workload):
            return 1.0
        found = list(self._copies.of(key))
        assigned = self._assigned_cluster(workload)
        if workload and self._may_have_an_unseen_copy(workload, memory, assigned, found):
            if (young := left(memory.notes.mirrored_at, step.MIRROR_SECONDS, datetime.now(UTC))) > 0:
                return young
            site = self.sites.get(workload.cluster)
            if site and (fetched := await self._copies.fetch(workload.cluster, site, key)):
                found.append(fetched)
        own = [each for each in found if each.belongs_to(job, workload)]
        is_open = job and not job.status.outcome and not any(each.is_live for each in own)
        view = View(
            self._policy,
            job,
            workload,
            own,
            [each for each in found if with_unknown and not self._is_known(each)],
            assigned,
            self._copies.recorded(job) if job and is_open else None,
            memory.grant,
            self.displaced.get(workload.key, "") if workload else "",
            memory.notes,
        )
        executor = Executor(self, self._jobs, self._copies, memory, job, workload)
        return await executor.perform(step.step(view, datetime.now(UTC)))

    async def _may_still_have_its_job(self, workload: Workload) -> bool:
        """The cache can lack a Job that it cannot decode, or whose watch is behind, so this asks the hub."""
        if not workload.cluster or workload.finished or workload.status.holds("Evicted"):
            return False
        named = f"metadata.name={workload.job_key.partition('/')[2]}"
        found = await self.client.list_dicts(Job.resource, workload.namespace, field_selector=named)
        return any(
            each["metadata"]["uid"] == workload.job_uid and "deletionTimestamp" not in each["metadata"]
            for each in found
        )

    def _may_have_an_unseen_copy(
        self, workload: Workload, memory: Memory, assigned: AssignedCluster, found: list[Copy]
    ) -> bool:
        if not workload.cluster or workload.finished or assigned.outage or memory.notes.nothing_sent:
            return False
        return all(each.cluster != workload.cluster for each in found)

    def _assigned_cluster(self, workload: Workload | None) -> AssignedCluster:
        if not (workload and (cluster := workload.cluster)):
            return AssignedCluster()
        if site := self.sites.current(cluster, workload.namespace):
            pods = site.room.pods.of(workload.job_key)
            return AssignedCluster(None, pods, cluster in self.board.elastic, site.berth_schedules)
        state = self.sites.look_up(cluster)
        if not isinstance(state, Unavailable):
            state = Unavailable(f"its owner has closed namespace {workload.namespace} to the hub")
        seconds = self.sites.unknown_seconds(cluster, workload.namespace)
        return AssignedCluster(Outage(state.reason, seconds, state.loading))

    @property
    def _policy(self) -> Policy:
        board = self.board
        return Policy(
            self._hub,
            self.timeouts,
            board.queues,
            board.cluster_queues,
            self._workload_classes,
            self._pod_classes,
        )

    def _job(self, key: str) -> Job | None:
        job = self._jobs.objects.get(key)
        return job if job and job.is_dispatched and not job.metadata.deletion_timestamp else None

    def _workloads_for(self, job: str) -> list[Workload]:
        return [self.workloads.objects[key] for key in sorted(self._workloads_of.get(job, ()))]

    def _is_known(self, copy: Copy) -> bool:
        key = copy.job.key
        return copy.belongs_to(self._job(key), None) or any(
            copy.belongs_to(None, each) for each in self._workloads_for(key)
        )

    # Events of the caches

    def _job_changed(self, before: Job | None, after: Job | None) -> None:
        job = after or before
        if job and job.is_dispatched:
            self.due.add(job.key)
            if not (before and after):
                self._reports.sweep.request()

    def _classes_changed(self) -> None:
        for key in self._jobs.objects.keys() - self._workloads_of.keys():
            self.due.add(key)

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        if before and before.job_key:
            discard(self._workloads_of, before.job_key, before.key)
            self._growing.pop(before.key, None)
        if after and after.job_key:
            self._workloads_of.setdefault(after.job_key, set()).add(after.key)
            if after.cluster and not after.finished and awaits_growth(after):
                self._growing[after.key] = None
        super()._workload_changed(before, after)
        self._reports.sweep.request()

    def _board_changed(self) -> None:
        super()._board_changed()
        self._reports.sweep.request()
        for key, flight in self._flights.items():  # A queue's lost time-out may have changed.
            if self.workloads.objects[flight.workload].outage:
                self.due.add(key)

    def _site_changed(self, cluster: str) -> None:
        super()._site_changed(cluster)
        self._reports.sweep.request()
        site = self.sites.get(cluster)
        for key in site.copies if site else ():
            self.due.add(key)
        for workload in self.workloads.objects.values() if site else ():
            if workload.finished:
                has_news = workload.cluster == cluster and bool(workload.metadata.finalizers)
            else:
                has_news = site is not None and workload.job_uid in site.ended.of(workload.namespace)
            if has_news:
                self.due.add(self.subject(workload))

    def _remote_changed(self, cluster: str, subject: str) -> None:
        super()._remote_changed(cluster, subject)
        if self._copies.note(cluster, subject):
            self.due.add(subject)
            self.rounds.request()
            self._reports.sweep.request()
