"""Taking a hub Job as far as it can go now. Each step starts from what is written, so any may be cut off."""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec
import structlog

from berth.dispatch.api import Document, Workload
from berth.dispatch.core import jobs, progress
from berth.dispatch.core.jobs import GENERATION_ANNOTATION, Job, JobStatus
from berth.dispatch.core.quota import flavors_of
from berth.dispatch.live import metrics
from berth.dispatch.live.copies import Copy
from berth.dispatch.live.site import Site
from berth.errors import InputError
from berth.kube.client import ApiError, Conflict, Unauthorized, Unreachable
from berth.objects.codec import convert

if TYPE_CHECKING:
    from berth.dispatch.live.standalone import Standalone

LOST, REFUSED = "ClusterLost", "Refused"
_MIRROR_SECONDS = 1.0
"""A Job's pods start in several small steps, and one write to the hub can carry them all."""
_REFUSAL_SECONDS = 60.0
_STATUS_FIELDS = tuple(each.encode_name for each in msgspec.structs.fields(JobStatus))

log = structlog.get_logger()


class Lifecycle:
    job: Job
    workload: Workload

    def __init__(self, hub: "Standalone", key: str) -> None:
        self._hub, self._key, self._now = hub, key, datetime.now(UTC)

    async def advance(self) -> float | None:
        """Gives the seconds until time alone may call for another step."""
        hub = self._hub
        job = hub.job(self._key)
        workload = hub.workloads.objects.get(job.workload_key) if job else None
        copies = list(hub.copies.of(self._key))
        copy = next((each for each in copies if workload and each.serves(workload)), None)
        try:
            await self._remove_leftovers(
                workload, [each for each in copies if each is not copy and not each.is_leaving]
            )
        except ApiError:  # A cluster that will not part with a stale copy must not hold up the rightful one.
            if job and copy:
                await self._step(job, workload, copy)
            raise
        return await self._step(job, workload, copy) if job else None

    async def _step(self, job: Job, workload: Workload | None, copy: Copy | None) -> float | None:
        hub, self.job = self._hub, job
        if not workload:
            if not job.status.outcome:
                await self._queue()
            return None
        self.workload = workload
        if job.status.outcome or (copy and copy.job.status.outcome):
            return await self._finish(copy)
        if grant := hub.memory(workload).grant:
            await self._record(progress.nominated(workload, grant, hub.board.queues.is_own, self._now))
            hub.memory(workload).nothing_sent, hub.memory(workload).stopping_since = True, None
        if not self.workload.status.admission:
            await self._wait()
            return None
        if not self.workload.status.holds("Evicted") and (
            cause := progress.cause_to_evict(self.workload, hub.board.queues)
        ):
            await self._evict(*cause)
        if self.workload.status.holds("Evicted"):
            return await self._stop(copy)
        return await self._run(copy) if self.workload.cluster else None

    async def _remove_leftovers(self, workload: Workload | None, stale: list[Copy]) -> None:
        hub = self._hub
        for copy in stale:
            await copy.remove()
            log.info("removed a stale copy", job=self._key, cluster=copy.cluster)
        for other in [hub.workloads.objects[key] for key in hub.workloads_of.get(self._key, ())]:
            if not workload or other.key != workload.key:
                await hub.discard(other)

    async def _queue(self) -> None:
        if not (manifest := self._manifest()):
            await self._suspend()  # or kubectl shows it as Running
            return
        if ignored := self.job.unhonoured():
            self._warn("NotHonoured", f"berth does not honour {', '.join(ignored)}")
        with suppress(Conflict):
            await self._hub.client.create(Workload.resource, manifest, self.job.namespace)

    async def _wait(self) -> None:
        """Keeps the Job suspended, and its Workload up to date with it."""
        status, spec = self.workload.status, self.workload.spec
        if status.conditions or not self.job.suspended or self.job.status.start_time:
            await self._suspend()
        if not (manifest := self._manifest()):
            return
        wanted = convert(manifest, Workload)
        if spec.priority_class_ref == wanted.spec.priority_class_ref:
            manifest["spec"]["priority"] = spec.priority  # It may have been set by hand.
            same = [each.metadata.annotations.get(GENERATION_ANNOTATION) for each in (wanted, self.workload)]
            if same[0] == same[1] and spec.queue_name == wanted.spec.queue_name:
                return
        changes = {"metadata": {"annotations": manifest["metadata"]["annotations"]}, "spec": manifest["spec"]}
        await self._hub.workloads.patch(self.workload, changes)

    async def _run(self, copy: Copy | None) -> float | None:
        hub, cluster = self._hub, self.workload.cluster
        memory, site = hub.memory(self.workload), hub.sites.current(cluster, self.job.namespace)
        if not site or (not self.workload.status.cluster_name and not await site.answers()):
            if (closed := hub.sites.get(cluster)) and not closed.is_open(self.job.namespace):
                self._warn("NamespaceClosed", f"{cluster} has closed this namespace, so it counts as cut off")
            if (left := self._time_to_lose()) > 0:
                return left
            cause = "before the Job was sent" if memory.nothing_sent else f"for {hub.patience.lost:g} s"
            return await self._evict(LOST, f"{cluster} could not be reached {cause}")
        if not self.workload.status.cluster_name:
            if not copy and (setback := await self._send(site)) is not None:
                return setback
            await self._admit()
            return _MIRROR_SECONDS
        await self._resume()
        if not copy and (young := memory.mirrored_at + _MIRROR_SECONDS - time.monotonic()) > 0:
            return young
        if not (copy := copy or await hub.copies.fetch(site, self.job, self.workload)):
            return await self._evict("CopyDeleted", f"the Job was deleted on {cluster}")
        delays = (await self._mirror(copy), await self._watch_pods(copy))
        return min(filter(None, delays), default=None)

    async def _send(self, site: Site) -> float | None:
        """None once the copy exists. Otherwise, the seconds until the next step."""
        hub, workload = self._hub, self.workload
        memory, known = hub.memory(workload), hub.board.queues.flavors
        assert workload.status.admission
        flavors = [known[name] for name in flavors_of(workload.status.admission) if name in known]
        manifest = jobs.copy_of(
            self.job, workload, flavors, hub=hub.copies.hub, berth_schedules=site.berth_schedules
        )
        nothing_sent, memory.nothing_sent = memory.nothing_sent, False
        try:
            await site.client.create(Job.resource, manifest, self.job.namespace)
        except (Unreachable, Unauthorized) as error:
            memory.nothing_sent = nothing_sent and not error.outcome_unknown
            site.note_silence(error)
            # A cluster can answer all but this request, say because a webhook there hangs.
            return 0.0 if hub.time_left(workload) > 0 else await self._give_up(error)
        except ApiError as error:
            if await hub.copies.fetch(site, self.job, workload):
                return None
            if error.busy and hub.time_left(workload) > 0:
                raise
            return await self._give_up(error)
        metrics.SENT.labels(workload.cluster).inc()
        log.debug("sent a Job", job=self._key, cluster=workload.cluster)
        return None

    async def _give_up(self, error: ApiError) -> float:
        self._hub.shun(self.workload, f"it refused the Job: {error}", _REFUSAL_SECONDS)
        return await self._evict(REFUSED, f"{self.workload.cluster} refused the Job: {error}")

    async def _admit(self) -> None:
        memory = self._hub.memory(self.workload)
        memory.mirrored_at, memory.troubled_since, memory.nothing_sent = time.monotonic(), None, False
        if not self.workload.status.cluster_name:
            await self._record(progress.admitted(self.workload, self._hub.board.queues.is_own, self._now))
        await self._resume()

    async def _mirror(self, copy: Copy) -> float | None:
        memory, status = self._hub.memory(self.workload), jobs.mirrored(self.job, copy.job)
        if status != self.job.status:
            if (early := memory.mirrored_at + _MIRROR_SECONDS - time.monotonic()) > 0:
                return early
            await self._set_status(status)
            memory.mirrored_at = time.monotonic()
        return None

    async def _watch_pods(self, copy: Copy) -> float | None:
        hub, room, had_all = self._hub, copy.site.room, self.workload.status.holds("PodsReady")
        if not room.is_stuck(copy.job, had_all_pods=had_all):
            hub.memory(self.workload).troubled_since = None
            if not had_all and 1 < copy.job.pods_due <= room.bound_pods(self._key):
                await self._record(progress.pods_ready(self.workload, self._now))
            return None
        if (left := hub.time_left(self.workload)) > 0:
            return left
        cause = "got no nodes" if copy.job.status.active else "were never created"
        reason = f"its pods {cause} there in {hub.allowance(copy.cluster):g} s"
        hub.shun(self.workload, reason)
        return await self._evict("PodsReadyTimeout", f"Withdrawn from {copy.cluster}: {reason}")

    async def _evict(self, reason: str, message: str) -> float:
        """Gives the seconds until the next step, which is `_stop`."""
        hub, checks = self._hub, self.workload.status.admission_checks
        if self.workload.spec.active and any(each.state == "Rejected" for each in checks):
            self.workload = await hub.workloads.patch(self.workload, {"spec": {"active": False}})
        await self._record(progress.evicted(self.workload, reason, message, self._now))
        self._warn("Evicted", message)
        log.info("evicted a Job", job=self._key, reason=reason, message=message)
        metrics.WITHDRAWN.labels(reason).inc()
        return 0.0

    async def _stop(self, copy: Copy | None) -> float | None:
        """The Job is queued again only when its pods are gone, or its cluster is given up."""
        hub, workload = self._hub, self.workload
        memory, evicted = hub.memory(workload), workload.status.condition("Evicted")
        cause = evicted.reason if evicted else ""
        if site := hub.sites.current(workload.cluster, workload.namespace):
            if copy := copy or await hub.copies.fetch(site, self.job, workload):
                await copy.remove()
            if copy or cause != REFUSED:  # Otherwise pods under its name are those of a stranger's Job.
                memory.stopping_since = memory.stopping_since or time.monotonic()
            left = (memory.stopping_since or -math.inf) + hub.patience.lost - time.monotonic()
            if left > 0 and (copy or site.room.bound_pods(self._key)):
                return min(left, 1.0)
        elif workload.cluster and cause != LOST and (left := self._time_to_lose()) > 0:
            return left
        retries = [
            each.requeue_after_seconds or 1
            for each in workload.status.admission_checks
            if each.state == "Retry"
        ]
        memory.not_before = time.monotonic() + max(retries, default=0)
        hub.rounds.request_after(max(retries, default=0))
        await self._suspend()
        await self._record(progress.requeued(workload, self._now))
        return None

    async def _finish(self, copy: Copy | None) -> float | None:
        if copy and not self.job.status.outcome:
            await self._admit()
            await self._set_status(jobs.mirrored(self.job, copy.job))
        if not self.workload.finished:
            await self._record(progress.finished(self.workload, self.job.status.outcome or {}, self._now))
        ended = self.workload.status.condition("Finished")
        if copy and ended:
            age = (self._now - (ended.last_transition_time or self._now)).total_seconds()
            if copy.job.status.outcome and age < self._hub.patience.keep_finished:
                return self._hub.patience.keep_finished - age
            await copy.remove()
        return None

    def _time_to_lose(self) -> float:
        hub = self._hub
        if hub.memory(self.workload).nothing_sent:
            return 0.0
        return hub.patience.lost - hub.sites.unknown_seconds(self.workload.cluster, self.job.namespace)

    def _manifest(self) -> Document | None:
        try:
            return jobs.workload_for(self.job, self._hub.workload_classes, self._hub.pod_classes)
        except InputError as error:
            self._warn("Inadmissible", str(error))
            return None

    async def _resume(self) -> None:
        if self.job.suspended:
            self.job = await self._hub.jobs.patch(self.job, {"spec": {"suspend": False}})

    async def _suspend(self) -> None:
        if not self.job.suspended:
            self.job = await self._hub.jobs.patch(self.job, {"spec": {"suspend": True}})
        await self._set_status(jobs.suspended_status(self.job, self._now))

    async def _set_status(self, status: JobStatus) -> None:
        if status != self.job.status:
            whole = dict.fromkeys(_STATUS_FIELDS) | msgspec.to_builtins(status)
            self.job = await self._hub.jobs.patch(self.job, {"status": whole}, "status")

    async def _record(self, status: Document) -> None:
        self.workload = await self._hub.workloads.patch(self.workload, {"status": status}, "status")

    def _warn(self, reason: str, message: str) -> None:
        self._hub.events.record(self.job, reason, "Dispatching", message, warning=True)
