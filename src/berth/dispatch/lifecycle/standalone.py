"""One step of a hub job, with berth in Kueue's place: its view and the time go in, and actions come out.

Four rules keep work from being lost or repeated.

1. A copy is created suspended, and is resumed only once its cluster is written on the Workload as admitted.
   Neither happens before this hub has tried to read every cluster.
2. The cluster stays written until that copy and its pods are gone, or the owner has given the cluster up.
3. A started copy that has not ended is deleted only for a cause that is written on the hub: an eviction, the
   end of its job, or another copy that has started. Any other is adopted or left alone.
4. A finalizer keeps a copy until its outcome is on the hub and in the cluster's record. If a copy goes
   without that, the job waits for its owner.
"""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import TypeGuard

from msgspec.structs import astuple, replace

from berth.api.kueue import (
    PAUSED_ANNOTATION,
    UNREACHABLE,
    WORKLOAD_FINALIZER,
    MultiKueueCluster,
    Workload,
    WorkloadPriorityClass,
)
from berth.api.meta import Namespace
from berth.api.pod_policies import PriorityClass
from berth.dispatch.actions import (
    Actions,
    Create,
    Enqueue,
    Event,
    Failure,
    Request,
    StepAgain,
    Update,
    UpdateStatus,
)
from berth.dispatch.jobs import workloads
from berth.dispatch.jobs.custom import CustomJob
from berth.dispatch.jobs.dependencies import Names
from berth.dispatch.jobs.generic import COMPLETE, GenericJob
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.jobs.priorities import why_forbidden
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle import dependencies, maintenance, pods_ready, transitions, updates
from berth.dispatch.lifecycle.adoption import admission_of
from berth.dispatch.lifecycle.copies import Copy, copy_of
from berth.dispatch.lifecycle.removal import Removal, remove_copy
from berth.dispatch.lifecycle.reporting import Reporting
from berth.dispatch.lifecycle.transitions import PREEMPTED, left
from berth.dispatch.lifecycle.view import Preemption, View
from berth.dispatch.other_namespaces import by_uid
from berth.dispatch.queue.verdicts import INADMISSIBLE, LACKS_QUOTA
from berth.errors import InputError

_TRY_AGAIN = (0, 401, 429)
_READ_AGAIN_SECONDS = 1.0


def reconcile(view: View, now: datetime) -> Actions:
    job, workload, keep = view.job, view.workload, view.settings.timeouts.keep_finished
    if job and workload:
        yield from _Step(view, workload, now, job).take()
    elif workload:
        yield from Removal(view, workload, now).remove_workload()
    elif job and not job.outcome:
        yield from _create_workload(job, view, now)
    elif job:
        for copy in view.copies:
            yield from remove_copy(view, copy, job.metadata.uid, left(copy.ended_at, keep, now))

    needs_the_name = job and not job.outcome
    for copy in view.unknown:
        if copy.is_abandoned or not (copy.is_live or copy is _succeeded_namesake(view)):
            stays = 0 if copy.is_abandoned or needs_the_name else left(copy.ended_at, keep, now)
            yield from remove_copy(view, copy, copy.job_uid, stays)


def _succeeded_namesake(view: View) -> Copy | None:
    """It may have done the work of a job that waits: a restore object by object gives each job a new uid."""
    job, workload = view.job, view.workload
    if (
        not (view.unknown and job)
        or job.outcome
        or (workload and (workload.cluster or not workload.spec.active))
    ):
        return None
    unread = (each for each in view.unknown if each.is_held and not each.is_abandoned)
    return next((each for each in unread if each.outcome and each.outcome.type == COMPLETE), None)


def _workload_for(job: GenericJob, view: View) -> Workload:
    classes = view.configuration.all(WorkloadPriorityClass), view.configuration.all(PriorityClass)
    return workloads.workload_for(job, *classes)


def _create_workload(job: GenericJob, view: View, now: datetime) -> Actions:
    try:
        workload = _workload_for(job, view)
    except InputError as error:
        yield Event(job.item, INADMISSIBLE, str(error))
        yield from _suspend(job, now)  # or kubectl shows it as Running
        return
    if ignored := job.unhonoured(workload.spec.pod_sets):
        yield Event(job.item, "NotHonoured", f"berth does not honour {', '.join(ignored)}")
    yield Create(workload)


def _suspend(job: GenericJob, now: datetime) -> Actions:
    if not job.is_mirrored:  # The webhook holds it on the hub for good.
        return
    if not job.suspended:
        yield Update(job.item, spec=job.spec_with_suspend(True))
    if (status := job.suspended_status(now)) != job.status:
        yield UpdateStatus(job.item, status)


@dataclass(slots=True)
class _Step(Reporting):
    """A job with its Workload."""

    def take(self) -> Actions:
        view, workload = self.view, self.workload
        if not self.job.outcome and (ending := self._ending()):
            yield from self._end(ending)
        elif workload.metadata.deletion_timestamp:
            yield from self.remove_workload()
        elif self.job.outcome:
            yield from self._finish()
        elif WORKLOAD_FINALIZER not in workload.metadata.finalizers:
            yield Update(workload, finalizers=(*workload.metadata.finalizers, WORKLOAD_FINALIZER))
        elif workload.spec.active and PAUSED_ANNOTATION in workload.metadata.annotations:
            yield self._activate(True)
        elif copy := self._adoptable():
            yield from self._adopt(copy)
        else:
            yield from self._continue()
            for other in filter(self._is_surplus, view.others):
                yield from remove_copy(view, other, "")

    def _continue(self) -> Actions:
        view, workload = self.view, self.workload
        status, queues = workload.status, view.configuration.queues
        if not status.admission:
            yield from self._wait()
        elif status.holds("Evicted"):
            yield from self._requeue() if self._has_stopped() else self._stop()
        elif cause := transitions.cause_to_evict(workload, queues):
            yield from self._evict(*cause)
        elif view.preemption:
            yield from self._be_preempted(view.preemption)
        elif not workload.cluster:
            if all(each.state == "Ready" or queues.is_own(each.name) for each in status.admission_checks):
                yield from self._enqueue()
        elif outage := view.assigned.outage:
            yield from self._wait_for_cluster(outage)
        elif workload.outage:
            yield self._set(UNREACHABLE, False, "Connected", f"{workload.cluster} answers again")
        elif not view.has_read_all and (not view.copy or view.copy.is_unstarted):
            yield StepAgain(_READ_AGAIN_SECONDS)
        elif view.is_overdrawn and not (view.copy and view.copy.is_live):
            yield from self._evict("Pending", "Its quota went to another Workload first")
        elif (seconds := self._until_drained()) <= 0:
            yield from self._evict(maintenance.DRAINED, f"{workload.cluster} is being drained")
        elif view.copy:
            yield from self._follow(view.copy)
            yield from [StepAgain(seconds)] if seconds < math.inf else ()
        elif transitions.is_unstarted(workload) and not view.notes.send_failure:
            yield from self._send()
        elif not self._is_copy_absent():
            yield self._get(workload.cluster)
        elif status.cluster_name:
            yield from self._pause(
                f"Its copy vanished from {workload.cluster} before berth could read how it ended"
            )
        else:
            yield from self._send()

    def _until_drained(self) -> float:
        cluster = self.view.configuration.all(MultiKueueCluster).get(self.workload.cluster)
        return maintenance.until_drained(cluster, self.now)

    # Waiting, starting and running

    def _wait(self) -> Actions:
        """Keeps the job suspended, and its Workload up to date with it."""
        job, workload = self.job, self.workload
        if namesake := _succeeded_namesake(self.view):
            yield from self._pause(
                f"A Job of this name that the hub does not know has succeeded on {namesake.cluster}"
            )
            return
        if not job.suspended or (workload.status.conditions and not self.view.nomination):
            yield from _suspend(job, self.now)
        if not workloads.is_made_from(workload, job):
            try:
                wanted = _workload_for(job, self.view)
            except InputError as error:
                yield self._event(INADMISSIBLE, str(error))
            else:
                # A priority may have been set by hand.
                source = (
                    workload if wanted.spec.priority_class_ref == workload.spec.priority_class_ref else wanted
                )
                spec = replace(wanted.spec, priority=source.spec.priority, active=workload.spec.active)
                yield Update(workload, spec=spec, annotations=wanted.metadata.annotations)
                return
        requeue = workload.status.requeue_state
        namespace = self.view.configuration.all(Namespace).get(workload.namespace)
        if hindrance := workloads.why_not_queued(job, workload) or why_forbidden(workload, namespace):
            yield Enqueue((INADMISSIBLE, hindrance))
        elif requeue and (early := left(requeue.requeue_at, 0, self.now)) > 0:
            yield StepAgain(early)
        else:
            yield from self._enqueue()

    def _enqueue(self) -> Actions:
        """Unless something under its name may still run. With a nomination, its turn has come."""
        view = self.view
        if earlier := view.predecessor:
            removal = f"an earlier Job of this name is yet to be removed from {earlier.cluster}"
            yield Enqueue((LACKS_QUOTA, f"{removal}. {earlier.outage}" if earlier.outage else removal))
            return
        for copy in (*view.others, *view.namesakes):
            if copy.is_live and copy in view.unknown and not copy.is_abandoned:
                problem = f"a Job of this name that the hub does not know runs on {copy.cluster}"
                yield Enqueue((LACKS_QUOTA, f"{problem}; delete it there, or let it end"))
                return
            deleted = copy.job.metadata.deletion_timestamp
            if (waits := left(deleted, self._lost_timeout()[0], self.now) if deleted else math.inf) > 0:
                yield Enqueue((LACKS_QUOTA, f"an earlier copy is on {copy.cluster}"))
                yield StepAgain(waits)
                return
        yield Enqueue()
        if nomination := view.nomination:
            yield self._set_status(
                transitions.nominated(self.workload, nomination, view.configuration.queues, self.now)
            )
            yield from self._send() if nomination.choice else ()

    def _send(self) -> Actions:
        """From a nominated Workload to a copy that runs."""
        view, workload = self.view, self.workload
        if self._is_final(view.notes.send_failure):
            yield from self._be_refused(f"the Job: {view.notes.send_failure.message}")
            return
        if not isinstance(view.info, WorkloadInfo):
            yield from self._evict(INADMISSIBLE, f"spec.podSets: {view.info}")
            return
        names, problem = self._names_there()
        if isinstance(self.job, CustomJob) and not workloads.is_made_from(workload, self.job):
            problem = "it was changed"
        if problem:
            yield from self._evict("Pending", f"Before it could be sent to {workload.cluster}, {problem}")
            return
        item = copy_of(
            self.job,
            workload,
            view.info,
            view.configuration.queues,
            hub=view.settings.hub,
            berth_schedules=view.assigned.berth_schedules,
            held_nodes=view.held_nodes,
            names=names,
        )
        yield Create(item, workload.cluster)
        yield from self._start(Copy(workload.cluster, adapted(item)))

    def _is_final(self, failure: Failure | None) -> TypeGuard[Failure]:
        """A cluster can answer all but this request, say because a webhook there hangs."""
        if not failure:
            return False
        may_pass = failure.status in _TRY_AGAIN or failure.status >= 500
        since = self.workload.status.since("Admitted")
        return not may_pass or left(since, self.view.start_timeout, self.now) <= 0

    def _be_refused(self, what: str) -> Actions:
        return self._evict(
            transitions.REFUSED, f"{self.workload.cluster} refused {what}", f"it refused {what}"
        )

    def _names_there(self) -> tuple[Names, str]:
        info, there = self.view.info, self.view.assigned.dependencies
        if not (isinstance(info, WorkloadInfo) and info.references):
            return {}, ""
        return there.names(info.namespace, info.references, may_rename=info.may_rename)

    def _without_dependencies(self, copy: Copy) -> Actions | None:
        """The eviction, if a copy cannot have those that it lists. Another job's may have taken a name."""
        if self._is_final(failure := self.view.notes.dependency_failure):
            return self._be_refused(f"what its pods name: {failure.message}")
        if not dependencies.names_of(copy.job.item).items() <= self._names_there()[0].items():
            return self._evict("Pending", "What its pods name changed while it was being sent")
        return None

    def _start(self, copy: Copy) -> Actions:
        view = self.view
        if not self.workload.status.cluster_name:
            if copy.is_unstarted and dependencies.USES_ANNOTATION in copy.job.metadata.annotations:
                if eviction := self._without_dependencies(copy):
                    yield from eviction
                    return
                yield from dependencies.provide(
                    copy.job.item, view.assigned.dependencies, copy.cluster, self.now
                )
            yield self._set_status(
                transitions.admitted(self.workload, self.view.configuration.queues, self.now)
            )
        if copy.is_unstarted:
            yield copy.start()
        yield from self._resume()

    def _resume(self) -> Actions:
        if self.job.suspended and self.job.is_mirrored:
            yield Update(self.job.item, spec=self.job.spec_with_suspend(False))

    def _follow(self, copy: Copy) -> Actions:
        view, job, workload, now = self.view, self.job, self.workload, self.now
        if copy.is_deleted:
            has_completed = copy.job.outcome and copy.job.outcome.type == COMPLETE
            if not copy.is_unstarted and (has_completed or not copy.is_held):
                yield from self._pause(f"Its copy was deleted on {copy.cluster}, and may have ended first")
            else:
                yield from self._evict("CopyDeleted", f"The Job was deleted on {copy.cluster}")
            return
        if copy.is_unstarted or not workload.status.cluster_name:
            yield from self._start(copy)
            return
        if not copy.has_work and (cause := self._cause_to_withdraw()):
            yield from self._evict(cause[0], f"Withdrawn from {copy.cluster}: {cause[1]}")
            return
        if claim := copy.claim(job, workload):
            yield claim
        yield from self._resume()
        if isinstance(job, CustomJob) and copy.pods.has_started and not copy.is_marked_as_run:
            yield copy.mark_as_run()  # It holds for any version, so nothing may rest on its answer.
            return
        if copy.job.failed and (spec := job.spec_with_retries_given_back(copy.job)):
            yield Update(copy.job.item, copy.cluster, spec, any_version=True)
            return
        if job.is_serving and (changes := list(updates.update(view, job, workload, copy, now))):
            yield from changes
            if any(isinstance(each, Request) for each in changes):
                return
        if view.settings.reports:
            yield from self._name_ignored_changes()
            yield from self._mirror(copy) if job.is_mirrored else ()
        if copy.job.succeeded:
            yield from self._reclaim_pods(copy)
        yield from self._follow_pods(copy)
        if dependencies.USES_ANNOTATION in copy.job.metadata.annotations:
            yield from dependencies.send_lacking(copy.job.item, view.assigned.dependencies, copy.cluster)
        yield from pods_ready.read_events(copy, view.notes, now)

    def _cause_to_withdraw(self) -> tuple[str, str] | None:
        """For a copy that has no work to lose."""
        if earlier := next((each for each in self.view.others if each.is_live and each.has_work), None):
            return "Superseded", f"the Job still runs on {earlier.cluster}"
        if other := self.view.displaced_by:
            return "Preempted", f"no node there would hold a pod, and {other} can use the quota now"
        return None

    # Stopping

    def _be_preempted(self, preemption: Preemption) -> Actions:
        workload, (preemptor, reason, message) = self.workload, astuple(preemption)
        changes = (PREEMPTED, True, reason, message), ("Evicted", True, PREEMPTED, message)
        yield self._set_status(transitions.with_conditions(workload, self.now, *changes))
        yield self._event(PREEMPTED, message, warning=False, eviction=PREEMPTED)
        is_own = workload.namespace == preemptor.namespace
        victim = f"workload {workload.key} (UID: {workload.metadata.uid})" if is_own else by_uid(workload)
        yield Event(preemptor, "PreemptedWorkload", f"Preempted {victim}", False)

    def _activate(self, active: bool, because: str | None = None) -> Update:
        spec = replace(self.workload.spec, active=active)
        return Update(self.workload, spec=spec, annotations={PAUSED_ANNOTATION: because})

    def _pause(self, cause: str) -> Actions:
        """For a job that may have done its work. Only its owner can tell."""
        message = f"{cause}, so it is paused. `{workloads.command('resume', self.job.key)}` runs it again"
        yield self._activate(False, message)
        yield self._event("OutcomeUnknown", message)

    def _requeue(self) -> Actions:
        yield from self._abandon()
        yield from _suspend(self.job, self.now)
        yield self._set_status(transitions.requeued(self.workload, self.now))

    # Copies that the Workload does not name

    def _adoptable(self) -> Copy | None:
        view, workload, own = self.view, self.workload, self.view.copy
        if own and own.is_live and workload.status.holds("Evicted"):
            # An eviction is taken back if its cause has passed while the copy worked on, as during an outage.
            has_cause = workload.status.holds(PREEMPTED) or transitions.cause_to_evict(
                workload, view.configuration.queues
            )
            cause_passed = own.has_work and not has_cause and self._until_drained() > 0
            return own if cause_passed or own.is_newer_than(workload) else None
        for other in (each for each in view.others if each.is_live):
            if other.is_newer_than(workload) and not (own and own.is_live):
                return other
            if self._is_wanted() and self._has_no_started_copy():
                return other
        return None

    def _is_wanted(self) -> bool:
        """A pause that berth made itself lasts only while nothing is known of the job."""
        return self.workload.spec.active or PAUSED_ANNOTATION in self.workload.metadata.annotations

    def _has_no_started_copy(self) -> bool:
        """On its assigned cluster."""
        view, workload = self.view, self.workload
        if view.copy:
            return view.copy.is_unstarted and not workload.status.cluster_name
        return not workload.cluster or transitions.is_unstarted(workload) or self._is_copy_absent()

    def _adopt(self, copy: Copy) -> Actions:
        if not self.workload.spec.active:
            yield self._activate(True)
            return
        yield from self._assign(copy)
        yield self._event(
            "Adopted", f"The Job carries on with the copy that it has on {copy.cluster}", warning=False
        )

    def _assign(self, copy: Copy) -> Actions:
        workload, queues = self.workload, self.view.configuration.queues
        is_same_cluster = copy.cluster == workload.cluster
        yield from () if is_same_cluster else self._abandon()
        admission = (workload.status.admission if is_same_cluster else None) or admission_of(
            workload, self.view.info, copy.job, queues
        )
        yield self._set_status(transitions.adopted(workload, admission, copy.cluster, queues, self.now))
        yield from self._resume()

    def _is_surplus(self, other: Copy) -> bool:
        """Whether a copy elsewhere is to go. While the assigned one may not have started, it runs on."""
        own = self.view.copy
        if other.outcome:  # It may yet be the job's end.
            return bool(own and own.is_live) or not self.workload.cluster
        return not other.is_live or bool(own and own.is_live and own.has_work) or not self._is_wanted()

    # Ending

    def _ending(self) -> Copy | None:
        """A success counts wherever it was. A failure does unless the job may be running elsewhere."""
        view, failure = self.view, None
        for copy in (*view.copies, view.recorded):
            if copy and (outcome := copy.outcome):
                if outcome.type == COMPLETE:
                    return copy
                if copy.cluster == self.workload.cluster or self._has_no_started_copy():
                    failure = failure or copy
        return failure

    def _end(self, copy: Copy) -> Actions:
        yield from self._resume() if self.workload.status.cluster_name == copy.cluster else self._assign(copy)
        if isinstance(job := self.job, CustomJob) and not job.is_mirrored and copy.job.outcome:
            yield Update(job.item, annotations=job.outcome_annotations(copy.job.outcome))
        else:
            yield UpdateStatus(job.item, job.mirrored_status(copy.job, copy.earlier_failures))
        if (outcome := copy.job.outcome) and not self.workload.finished:
            yield self._set_status(transitions.finished(self.workload, outcome, self.now))

    def _finish(self) -> Actions:
        view, workload = self.view, self.workload
        assert self.job.outcome
        if not workload.finished:
            yield self._set_status(transitions.finished(workload, self.job.outcome, self.now))
            return
        if view.copy:
            stays = left(workload.status.since("Finished"), view.settings.timeouts.keep_finished, self.now)
            yield from remove_copy(view, view.copy, self.job.metadata.uid, stays)
        for other in view.others:
            yield from remove_copy(view, other, "")
        if not (view.copies or view.assigned.outage):
            yield from self._drop_finalizer()
