"""Performing the actions of one step of a Job's lifecycle."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import structlog

from berth.api.kueue import WORKLOAD_FINALIZER, MultiKueueCluster, Workload
from berth.dispatch import actions
from berth.dispatch.actions import Action, SendFailure
from berth.dispatch.controller import metrics
from berth.dispatch.controller.copies import Copies
from berth.dispatch.controller.dispatcher import Dispatcher, Memory
from berth.dispatch.jobs import batch_job
from berth.dispatch.jobs.batch_job import Job, JobStatus
from berth.dispatch.lifecycle.failover import ABANDONED_PREFIX
from berth.kube.client import ApiError, Conflict, NotFound, Unauthorized, Unreachable
from berth.runtime.store import Store

_STATUS_FIELDS = tuple(each.encode_name for each in msgspec.structs.fields(JobStatus))
_SEND_AGAIN_SECONDS = 1.0
_INVALID = 422

log = structlog.get_logger()


@dataclass
class Executor:
    """`job` and `workload` follow its own writes, so that each write rests on the one before."""

    hub: Dispatcher
    jobs: Store[Job]
    copies: Copies
    memory: Memory
    job: Job | None
    workload: Workload | None

    async def perform(self, steps: Iterable[Action]) -> float | None:
        """Gives the seconds until time alone may call for another step."""
        delays = []
        for action in list(steps):
            if isinstance(action, actions.StepAgain):
                delays.append(action.seconds)
            elif isinstance(action, actions.CreateCopy):
                if failure := await self._create_copy(action):
                    self._remember(send_failure=failure)
                    return 0.0 if failure.is_final else _SEND_AGAIN_SECONDS
            else:
                await self._perform(action)
        return min(delays, default=None)

    async def _perform(self, action: Action) -> None:
        hub = self.hub
        match action:
            case actions.CreateWorkload(manifest):
                with suppress(Conflict):
                    await hub.client.create(Workload.resource, manifest, self._job.namespace)
            case actions.PatchWorkload(body):
                self.workload = await hub.workloads.patch(self._workload, body)
            case actions.PatchWorkloadStatus(status):
                self.workload = await hub.workloads.patch(self._workload, {"status": status}, "status")
            case actions.Evict(reason, message, status):
                await self._perform(actions.PatchWorkloadStatus(status))
                if self.job:
                    await self._perform(actions.Event("Evicted", message))
                    log.info("evicted a Job", job=self.job.key, reason=reason, message=message)
                    metrics.WITHDRAWN.labels(reason).inc()
            case actions.RemoveWorkload():
                await self._remove_workload()
            case actions.SetSuspend(value) if value != self._job.suspended:
                self.job = await self.jobs.patch(self._job, {"spec": {"suspend": value}})
            case actions.SetJobStatus(job_status):
                whole = dict.fromkeys(_STATUS_FIELDS) | msgspec.to_builtins(job_status)
                self.job = await self.jobs.patch(self._job, {"status": whole}, "status")
            case actions.PatchCopy(copy, metadata):
                with suppress(Conflict):  # The change that got there first brings another step.
                    await self.copies.patch(copy, metadata)
            case actions.ReleaseCopy(copy, job_uid, delete):
                await self.copies.release(copy, job_uid, delete=delete)
            case actions.ReadEvents(copy):
                self._remember(create_failure=await self.copies.create_failure(copy))
            case actions.AbandonCopy(cluster):
                await self._abandon(cluster)
            case actions.BackOffCluster(cluster, reason, seconds):
                hub.back_off(self._workload, cluster, reason, seconds)
            case actions.DelayAdmission(seconds):
                hub.delay(self._workload, seconds)
            case actions.Remember(changes):
                self._remember(**changes)
            case actions.Event(reason, message, warning):
                hub.events.record(self.job or self._workload, reason, "Dispatching", message, warning=warning)

    async def _create_copy(self, action: actions.CreateCopy) -> SendFailure | None:
        site = self.hub.sites.get(action.cluster)
        if not (site and await site.answers()):
            return SendFailure("it does not answer", is_final=False)
        nothing_sent = self.memory.notes.nothing_sent
        self._remember(nothing_sent=False)
        try:
            await site.client.create(Job.resource, action.manifest, self._job.namespace)
        except ApiError as error:
            self._remember(
                nothing_sent=nothing_sent and not (error.outcome_unknown or isinstance(error, Conflict))
            )
            if is_silent := isinstance(error, Unreachable | Unauthorized):
                site.note_silence(error)
            # A cluster can answer all but this request, say because a webhook there hangs.
            return SendFailure(str(error), is_final=not (is_silent or error.busy))
        metrics.SENT.labels(action.cluster).inc()
        log.debug("sent a Job", job=self._job.key, cluster=action.cluster)
        return None

    async def _remove_workload(self) -> None:
        workload, client = self._workload, self.hub.client
        with suppress(NotFound):
            if WORKLOAD_FINALIZER in workload.metadata.finalizers:
                await self.hub.workloads.patch(workload, batch_job.without_finalizer(workload))
            if not workload.metadata.deletion_timestamp:
                await client.delete(
                    workload.resource, workload.name, workload.namespace, uid=workload.metadata.uid
                )

    async def _abandon(self, cluster: str) -> None:
        marks = {ABANDONED_PREFIX + self._workload.metadata.uid: self._workload.job_key}
        try:
            await self.hub.client.patch(
                MultiKueueCluster.resource, cluster, {"metadata": {"annotations": marks}}
            )
        except ApiError as error:
            # Without the cluster, or room in its annotations, a copy that outlives its Job is unknown.
            if not isinstance(error, NotFound) and error.status != _INVALID:
                raise

    def _remember(self, **changes: object) -> None:
        self.memory.notes = self.memory.notes._replace(**changes)  # type: ignore[arg-type]

    @property
    def _job(self) -> Job:
        assert self.job
        return self.job

    @property
    def _workload(self) -> Workload:
        assert self.workload
        return self.workload
