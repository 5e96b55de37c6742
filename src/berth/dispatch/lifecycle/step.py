"""One step of a hub Job: what the hub knows of it and the time go in, and actions come out.

Three rules keep work from being lost or repeated.

1. The cluster is written on the Workload before a copy is created there, and stays written until that copy
   and its pods are gone, or the owner has given the cluster up.
2. A copy that has not ended is deleted only for a cause that is written on the hub: an eviction, the end of
   its Job, or another copy that has started. Any other is adopted or left alone.
3. A finalizer keeps a copy until its outcome is on the hub and in the cluster's record. If a copy goes
   without that, the Job waits for its owner.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from berth.api.codec import convert
from berth.api.kueue import (
    GENERATION_ANNOTATION,
    PAUSED_ANNOTATION,
    PRIORITY_LABEL,
    WORKLOAD_FINALIZER,
    Workload,
)
from berth.dispatch.actions import (
    AbandonCopy,
    Action,
    BackOffCluster,
    CreateCopy,
    CreateWorkload,
    DelayAdmission,
    Event,
    Notes,
    PatchCopy,
    PatchWorkload,
    PatchWorkloadStatus,
    ReleaseCopy,
    Remember,
    RemoveWorkload,
    SetJobStatus,
    SetSuspend,
    StepAgain,
)
from berth.dispatch.jobs import batch_job
from berth.dispatch.jobs.batch_job import Job, JobStatus
from berth.dispatch.lifecycle import failover, pods_ready, transitions
from berth.dispatch.lifecycle.adoption import admission_of
from berth.dispatch.lifecycle.copies import Copy, copy_of
from berth.dispatch.lifecycle.pods_ready import left
from berth.dispatch.lifecycle.view import Outage, Policy, View
from berth.dispatch.queue.quota import flavors_of
from berth.errors import InputError

REFUSED = "Refused"
MIRROR_SECONDS = 1.0
"""A Job's pods start in several small steps, and one write to the hub can carry them all."""
_REFUSAL_SECONDS = 60.0
_SLOW_STOP_SECONDS = 60.0

Actions: TypeAlias = Iterator[Action]


def step(view: View, now: datetime) -> Actions:
    job, workload, keep = view.job, view.workload, view.policy.timeouts.keep_finished
    if job and workload:
        yield from _Step(view, workload, now, job).take()
    elif workload:
        yield from _Eviction(view, workload, now).remove_workload()
    elif job and not job.status.outcome:
        yield from _create_workload(job, view.policy, now)
    elif job:
        for copy in view.copies:
            yield from _tidy(copy, job.metadata.uid, left(copy.job.status.ended_at, keep, now))

    needs_the_name = job and not job.status.outcome
    for copy in view.unknown_copies:
        if copy.is_abandoned or not (copy.is_live or copy is _succeeded_namesake(view)):
            stays = 0 if copy.is_abandoned or needs_the_name else left(copy.job.status.ended_at, keep, now)
            yield from _tidy(copy, copy.job_uid, stays)


def _tidy(copy: Copy, job_uid: str, stays: float = 0.0) -> Actions:
    """Removes a copy. One that has ended is recorded under `job_uid`, and `stays` for its logs."""
    stays = stays if copy.outcome and not copy.is_deleted else 0.0
    delete = stays <= 0 and not copy.is_deleted
    if copy.is_held or delete:
        yield ReleaseCopy(copy, job_uid, delete)
    if stays > 0:
        yield StepAgain(stays)


def _succeeded_namesake(view: View) -> Copy | None:
    """It may have done the work of a Job that waits: a restore object by object gives each Job a new uid."""
    job, workload = view.job, view.workload
    if not job or job.status.outcome or (workload and (workload.cluster or not workload.spec.active)):
        return None
    unread = (each for each in view.unknown_copies if each.is_held and not each.is_abandoned)
    return next((each for each in unread if each.outcome and each.outcome["type"] == "Complete"), None)


def _create_workload(job: Job, policy: Policy, now: datetime) -> Actions:
    try:
        manifest = batch_job.workload_for(job, policy.workload_classes, policy.pod_classes)
    except InputError as error:
        yield Event("Inadmissible", str(error))
        yield from _suspend(job, now)  # or kubectl shows it as Running
        return
    if ignored := job.unhonoured():
        yield Event("NotHonoured", f"berth does not honour {', '.join(ignored)}")
    yield CreateWorkload(manifest)


def _suspend(job: Job, now: datetime) -> Actions:
    if not job.suspended:
        yield SetSuspend(True)
    if (status := batch_job.suspended_status(job, now)) != job.status:
        yield SetJobStatus(status)


@dataclass
class _Eviction:
    """The steps that take a Workload off its cluster. They need no Job."""

    view: View
    workload: Workload
    now: datetime

    def remove_workload(self) -> Actions:
        """It was deleted, or its Job was. It stays until its copy is gone, as the record of that cause."""
        view, workload = self.view, self.workload
        has_to_stop = not workload.finished and (
            workload.cluster or any(each.is_live for each in view.copies)
        )
        if has_to_stop and not workload.status.holds("Evicted"):
            what = "Workload" if view.job else "Job"
            yield from transitions.evict(workload, f"{what}Deleted", f"The {what} was deleted", self.now)
        elif has_to_stop and not self._has_stopped():
            yield from self._stop()
        else:
            if workload.cluster and view.assigned.outage:
                yield AbandonCopy(workload.cluster)
            if not (view.job and view.job.status.outcome):
                for copy in view.copies:
                    yield from _tidy(copy, workload.job_uid)
            yield RemoveWorkload()

    def _has_stopped(self) -> bool:
        view, evicted = self.view, self.workload.status.condition("Evicted")
        if not self.workload.cluster or (evicted and evicted.reason == failover.LOST):
            return True
        if view.assigned.outage or (view.copy and not view.copy.outcome):
            return False
        # Pods under the name of a Job that was refused are those of someone else's.
        return not view.assigned.pods.bound or bool(evicted and evicted.reason == REFUSED)

    def _stop(self) -> Actions:
        view, workload, now = self.view, self.workload, self.now
        if outage := view.assigned.outage:
            yield from self._wait_for_cluster(outage)
            return
        if view.copy:
            yield from _tidy(view.copy, workload.job_uid)
        since, (timeout, _) = workload.status.since("Evicted"), self._lost_timeout()
        if left(since, timeout, now) <= 0 and not (view.copy and view.copy.is_live):
            message = f"Its pods on {workload.cluster} did not end in {timeout:g} s"
            yield from transitions.evict(workload, failover.LOST, message, now)
        elif (early := left(since, _SLOW_STOP_SECONDS, now)) > 0:
            yield StepAgain(min(early, timeout))
        else:
            message = f"pods on {workload.cluster} have not ended. If their Node is gone, delete it there"
            if workload.pods_problem != message:
                yield PatchWorkloadStatus(
                    transitions.pods_not_ready(workload, transitions.TERMINATING, message, now)
                )
            yield StepAgain(min(left(since, timeout, now), _SLOW_STOP_SECONDS))

    def _wait_for_cluster(self, outage: Outage) -> Actions:
        """Silence is not death: the copy may be running."""
        workload, cluster = self.workload, self.workload.cluster
        timeout, _ = self._lost_timeout()
        if outage.is_loading:
            return
        if self.view.notes.nothing_sent or outage.seconds >= timeout:
            cause = "before the Job was sent" if self.view.notes.nothing_sent else f"for {timeout:g} s"
            yield from transitions.evict(
                workload, failover.LOST, f"{cluster} could not be reached {cause}", self.now
            )
            return
        message = f"{cluster}: {outage.reason.rstrip('.')}. {failover.advice(cluster, timeout)}"
        if workload.outage != message:
            yield PatchWorkloadStatus(transitions.unreachable(workload, message, self.now))
            yield Event("ClusterUnreachable", message)
        if timeout < math.inf:
            yield StepAgain(timeout - outage.seconds)

    def _lost_timeout(self) -> tuple[float, str]:
        return failover.lost_timeout(self.view.job, self.workload, self.view.policy)


@dataclass
class _Step(_Eviction):
    """A Job with its Workload."""

    job: Job

    def take(self) -> Actions:
        view, workload = self.view, self.workload
        if not self.job.status.outcome and (ending := self._ending()):
            yield from self._end(*ending)
        elif workload.metadata.deletion_timestamp:
            yield from self.remove_workload()
        elif self.job.status.outcome:
            yield from self._finish()
        elif WORKLOAD_FINALIZER not in workload.metadata.finalizers:
            yield PatchWorkload(batch_job.with_finalizer(workload))
        elif workload.spec.active and PAUSED_ANNOTATION in workload.metadata.annotations:
            yield PatchWorkload(batch_job.activation(True))
        elif copy := self._adoptable():
            yield from self._adopt(copy)
        else:
            yield from self._continue()
            for other in filter(self._is_surplus, view.others):
                yield from _tidy(other, "")

    def _continue(self) -> Actions:
        view, workload, now = self.view, self.workload, self.now
        status, queues = workload.status, view.policy.queues
        if view.grant:
            yield PatchWorkloadStatus(transitions.nominated(workload, view.grant, queues.is_own, now))
            yield Remember(Notes(nothing_sent=True)._asdict())
        elif not status.admission:
            yield from self._wait()
        elif status.holds("Evicted"):
            yield from self._requeue() if self._has_stopped() else self._stop()
        elif cause := transitions.cause_to_evict(workload, queues):
            yield from transitions.evict(workload, *cause, now)
        elif not workload.cluster:
            return
        elif outage := view.assigned.outage:
            yield from self._wait_for_cluster(outage)
        elif workload.outage:
            yield PatchWorkloadStatus(transitions.reachable(workload, now))
        elif view.copy:
            yield from self._follow(view.copy)
        elif status.cluster_name:
            yield from self._pause(
                f"Its copy vanished from {workload.cluster} before berth could read how it ended"
            )
        else:
            yield from self._send()

    # Waiting, starting and running

    def _wait(self) -> Actions:
        """Keeps the Job suspended, and its Workload up to date with it."""
        job, workload, policy = self.job, self.workload, self.view.policy
        if namesake := _succeeded_namesake(self.view):
            yield from self._pause(
                f"A Job of this name that the hub does not know has succeeded on {namesake.cluster}"
            )
            return
        if workload.status.conditions or not job.suspended or job.status.start_time:
            yield from _suspend(job, self.now)
        try:
            manifest = batch_job.workload_for(job, policy.workload_classes, policy.pod_classes)
        except InputError as error:
            yield Event("Inadmissible", str(error))
            return
        spec, wanted = workload.spec, convert(manifest, Workload)
        if spec.priority_class_ref == wanted.spec.priority_class_ref:
            manifest["spec"]["priority"] = spec.priority  # It may have been set by hand.
            same = [each.metadata.annotations.get(GENERATION_ANNOTATION) for each in (wanted, workload)]
            if same[0] == same[1] and spec.queue_name == wanted.spec.queue_name:
                return
        annotations = manifest["metadata"]["annotations"]
        yield PatchWorkload({"metadata": {"annotations": annotations}, "spec": manifest["spec"]})

    def _send(self) -> Actions:
        view, workload, now, policy = self.view, self.workload, self.now, self.view.policy
        if failure := view.notes.send_failure:
            since = view.notes.troubled_since or now
            yield Remember({"troubled_since": since})
            if failure.is_final or left(since, view.start_timeout, now) <= 0:
                yield BackOffCluster(
                    workload.cluster, f"it refused the Job: {failure.message}", _REFUSAL_SECONDS
                )
                message = f"{workload.cluster} refused the Job: {failure.message}"
                yield from transitions.evict(workload, REFUSED, message, now)
                return
        assert workload.status.admission
        known = policy.queues.flavors
        flavors = [known[name] for name in flavors_of(workload.status.admission) if name in known]
        manifest = copy_of(
            self.job, workload, flavors, hub=policy.hub, berth_schedules=view.assigned.berth_schedules
        )
        yield CreateCopy(workload.cluster, manifest)
        yield from self._admit()

    def _admit(self) -> Actions:
        yield Remember(Notes(mirrored_at=self.now)._asdict())
        yield PatchWorkloadStatus(
            transitions.admitted(self.workload, self.view.policy.queues.is_own, self.now)
        )
        yield SetSuspend(False)

    def _follow(self, copy: Copy) -> Actions:
        view, job, workload, now = self.view, self.job, self.workload, self.now
        if copy.is_deleted:
            if copy.job.status.condition("Complete") or not copy.is_held:
                yield from self._pause(f"Its copy was deleted on {copy.cluster}, and may have ended first")
            else:
                yield from transitions.evict(
                    workload, "CopyDeleted", f"The Job was deleted on {copy.cluster}", now
                )
            return
        if not workload.status.cluster_name:
            yield from self._admit()
            return
        if not copy.has_work and (cause := self._cause_to_withdraw()):
            reason, message = cause
            yield from transitions.evict(workload, reason, f"Withdrawn from {copy.cluster}: {message}", now)
            return
        if metadata := copy.unclaimed(job, workload):
            yield PatchCopy(copy, metadata)
        yield from self._name_ignored_changes()
        if job.suspended:
            yield SetSuspend(False)
        if (status := batch_job.mirrored(job, copy.status)) != job.status:
            if (early := left(view.notes.mirrored_at, MIRROR_SECONDS, now)) > 0:
                yield StepAgain(early)
            else:
                yield SetJobStatus(status)
                yield Remember({"mirrored_at": now})
        yield from pods_ready.follow_pods(view, workload, copy, now)

    def _cause_to_withdraw(self) -> tuple[str, str] | None:
        """For a copy that has not started."""
        if earlier := next((each for each in self.view.others if each.is_live and each.has_work), None):
            return "Superseded", f"the Job still runs on {earlier.cluster}"
        if self.view.displaced_by:
            return (
                "Preempted",
                f"no node there would hold a pod, and {self.view.displaced_by} can use the quota now",
            )
        return None

    def _name_ignored_changes(self) -> Actions:
        job, spec, warned = self.job, self.workload.spec, self.view.notes.warned
        queued_as = self.workload.metadata.annotations.get(GENERATION_ANNOTATION, "")
        # The hub's own resume is one change since then, so a Job that is suspended again has had two.
        if job.suspended and queued_as.isdecimal() and job.metadata.generation >= int(queued_as) + 2:
            yield Event("SuspendIgnored", batch_job.suspend_warning(job.name, job.namespace))
        priority, of_workload = job.metadata.labels.get(PRIORITY_LABEL), spec.priority_class_ref
        changed = {
            PRIORITY_LABEL: priority and priority != (of_workload and of_workload.name),
            "spec.parallelism": job.pods != spec.pod_sets[0].count,
        }
        messages = {
            batch_job.change_warning(field, job.name, job.namespace) for field in changed if changed[field]
        }
        messages.update(filter(None, [self._lost_timeout()[1]]))
        yield from (Event("NotHonoured", message) for message in sorted(messages - warned))
        yield Remember({"warned": frozenset(messages)})

    # Stopping

    def _pause(self, cause: str) -> Actions:
        """For a Job that may have done its work. Only its owner can tell."""
        resume = batch_job.command("resume", self.job.name, self.job.namespace)
        message = f"{cause}, so it is paused. `{resume}` runs it again"
        yield PatchWorkload(batch_job.activation(False, message))
        yield Event("OutcomeUnknown", message)

    def _requeue(self) -> Actions:
        workload = self.workload
        if workload.cluster and self.view.assigned.outage and not self.view.notes.nothing_sent:
            yield AbandonCopy(workload.cluster)
        retries = (each for each in workload.status.admission_checks if each.state == "Retry")
        yield DelayAdmission(max((each.requeue_after_seconds or 1 for each in retries), default=0))
        yield from _suspend(self.job, self.now)
        yield PatchWorkloadStatus(transitions.requeued(workload, self.now))

    # Copies that the Workload does not name

    def _adoptable(self) -> Copy | None:
        view, workload = self.view, self.workload
        own, is_evicted = view.copy, workload.status.holds("Evicted")
        if own and own.is_live and is_evicted:
            # An eviction is taken back if its cause has passed while the copy worked on, as during an outage.
            cause_passed = own.has_work and not transitions.cause_to_evict(workload, view.policy.queues)
            return own if cause_passed or own.is_newer_than(workload) else None
        for other in (each for each in view.others if each.is_live):
            if other.is_newer_than(workload) and not (own and own.is_live):
                return other
            if self._is_wanted() and self._has_no_assigned_copy():
                return other
        return None

    def _is_wanted(self) -> bool:
        """A pause that berth made itself lasts only while nothing is known of the Job."""
        return self.workload.spec.active or PAUSED_ANNOTATION in self.workload.metadata.annotations

    def _has_no_assigned_copy(self) -> bool:
        view = self.view
        return not self.workload.cluster or view.notes.nothing_sent or not (view.copy or view.assigned.outage)

    def _adopt(self, copy: Copy) -> Actions:
        workload = self.workload
        if not workload.spec.active:
            yield PatchWorkload(batch_job.activation(True))
            return
        if workload.cluster and self.view.assigned.outage:
            yield AbandonCopy(workload.cluster)
        yield from self._assign(copy.cluster, copy.job)
        yield Event(
            "Adopted", f"The Job carries on with the copy that it has on {copy.cluster}", warning=False
        )

    def _assign(self, cluster: str, copy: Job) -> Actions:
        workload, queues = self.workload, self.view.policy.queues
        admission = workload.status.admission if cluster == workload.cluster else None
        admission = admission or admission_of(workload, copy, queues)
        yield Remember(Notes()._asdict())
        yield PatchWorkloadStatus(transitions.adopted(workload, admission, cluster, queues, self.now))
        if self.job.suspended:
            yield SetSuspend(False)

    def _is_surplus(self, other: Copy) -> bool:
        """Whether a copy elsewhere is to go. While the assigned one may not have started, it runs on."""
        own = self.view.copy
        return not other.is_live or bool(own and own.is_live and own.has_work) or not self._is_wanted()

    # Ending

    def _ending(self) -> tuple[str, Job, JobStatus] | None:
        """A success counts wherever it was. A failure does unless the Job may be running elsewhere."""
        view = self.view
        ended = [(each.cluster, each.job, each.status) for each in view.copies if each.outcome]
        ended += [(view.recorded[0], self.job, view.recorded[1])] if view.recorded else []
        for cluster, copy, status in sorted(ended, key=lambda each: not each[2].condition("Complete")):
            if (
                status.condition("Complete")
                or cluster == self.workload.cluster
                or self._has_no_assigned_copy()
            ):
                return cluster, copy, status
        return None

    def _end(self, cluster: str, copy: Job, status: JobStatus) -> Actions:
        workload = self.workload
        if workload.status.cluster_name != cluster:
            if workload.cluster not in ("", cluster) and self.view.assigned.outage:
                yield AbandonCopy(workload.cluster)
            yield from self._assign(cluster, copy)
        elif self.job.suspended:
            yield SetSuspend(False)
        yield SetJobStatus(batch_job.mirrored(self.job, status))

    def _finish(self) -> Actions:
        view, workload = self.view, self.workload
        if not workload.finished:
            yield PatchWorkloadStatus(transitions.finished(workload, self.job.status.outcome or {}, self.now))
            return
        for copy in view.copies:
            if copy is view.copy:
                stays = left(workload.status.since("Finished"), view.policy.timeouts.keep_finished, self.now)
                yield from _tidy(copy, self.job.metadata.uid, stays)
            else:
                yield from _tidy(copy, "")
        if not (view.copies or view.assigned.outage) and WORKLOAD_FINALIZER in workload.metadata.finalizers:
            yield PatchWorkload(batch_job.without_finalizer(workload))
