"""Writing on the hub how a copy that has started fares."""

from dataclasses import dataclass

from msgspec.structs import replace

from berth.api.kueue import (
    GENERATION_ANNOTATION,
    PODS_STARTING,
    PRIORITY_LABEL,
    ReclaimablePods,
)
from berth.dispatch.actions import (
    Actions,
    StepAgain,
    UpdateStatus,
)
from berth.dispatch.jobs import workloads
from berth.dispatch.jobs.custom import CustomJob
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.lifecycle import pods_ready, transitions
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.removal import Removal
from berth.dispatch.lifecycle.transitions import left

MIRROR_SECONDS = 1.0
"""A job's pods start in several small steps, and one write to the hub can carry them all."""
_MIRROR_UNREADY_SECONDS = 5.0
"""A job without a ready pod is mostly about to start or to end."""
_REPORT_AGAIN_SECONDS = 5.0


@dataclass(slots=True)
class Reporting(Removal):
    job: GenericJob

    def _reclaim_pods(self, copy: Copy) -> Actions:
        """Gives back the quota of pods that have succeeded and will have no successors."""
        status, due = self.workload.status, copy.job.pods_due()
        if not (status.admission and 0 < sum(due.values()) >= copy.pods.existing):
            return
        spare = (
            (each.name, (each.count or 0) - due.get(each.name, each.count or 0))
            for each in status.admission.pod_set_assignments
        )
        if (
            pods := tuple(ReclaimablePods(*each) for each in spare if each[1] > 0)
        ) != status.reclaimable_pods:
            yield self._set_status(replace(status, reclaimable_pods=pods))

    def _mirror(self, copy: Copy) -> Actions:
        notes, status = self.view.notes, self.job.mirrored_status(copy.job, copy.earlier_failures)
        if status == self.job.status:
            notes.unmirrored_since = None
            return
        since = notes.unmirrored_since = notes.unmirrored_since or self.now
        seconds = MIRROR_SECONDS if copy.job.has_ready_pods else _MIRROR_UNREADY_SECONDS
        if (early := left(since, seconds, self.now)) > 0:
            yield StepAgain(early)
        else:
            notes.unmirrored_since = None
            yield UpdateStatus(self.job.item, status)

    def _follow_pods(self, copy: Copy) -> Actions:
        """Says what holds them up, and withdraws a copy that cannot start."""
        notes, workload, now = self.view.notes, self.workload, self.now
        if not (problem := pods_ready.problem_of(copy, notes.create_failure)):
            notes.troubled_since = None
            if isinstance(copy.job, CustomJob):
                yield from self._tell_readiness(*copy.job.readiness)
            elif workload.pods_problem:
                yield self._set("PodsReady", True, "Recovered", "Nothing holds up its pods")
            return
        written = workload.status.since("PodsReady") if workload.pods_problem else None
        since = notes.troubled_since = notes.troubled_since or written or now
        if not copy.has_work:
            timeout = self.view.start_timeout
            if (early := left(since, timeout, now)) <= 0:
                reason = f"no pod started there in {timeout:g} s: {problem}"
                yield from self._evict(
                    transitions.PODS_READY_TIMEOUT, f"Withdrawn from {copy.cluster}: {reason}", reason
                )
                return
            yield StepAgain(early)
        message = f"{copy.pods.running} of {pods_ready.pods_due(copy)} pods run on {copy.cluster}; {problem}"
        if message != workload.pods_problem:
            early = max(
                left(since, pods_ready.seconds_until_news(copy, notes.create_failure), now),
                left(notes.reported_at, _REPORT_AGAIN_SECONDS, now),
            )
            if early > 0:
                yield StepAgain(early)
                return
            notes.reported_at = now
            reason = transitions.WAIT_FOR_RECOVERY if copy.has_work else transitions.WAIT_FOR_START
            yield self._set("PodsReady", False, reason, message)
            yield self._event("PodsNotReady", message)

    def _tell_readiness(self, is_ready: bool, message: str) -> Actions:
        notes, said = self.view.notes, self.workload.status.condition("PodsReady")
        reason = "Ready" if is_ready else PODS_STARTING
        if said and (said.reason, said.message) == (reason, message):
            return
        if (
            said
            and said.reason == reason
            and (early := left(notes.reported_at, MIRROR_SECONDS, self.now)) > 0
        ):
            yield StepAgain(early)
        else:
            notes.reported_at = self.now
            yield self._set("PodsReady", is_ready, reason, message)

    def _name_ignored_changes(self) -> Actions:
        job, spec, notes = self.job, self.workload.spec, self.view.notes
        queued_as = self.workload.metadata.annotations.get(GENERATION_ANNOTATION, "")
        # The hub's own resume is one change since then.
        is_edited = queued_as.isdecimal() and job.metadata.generation >= int(queued_as) + 2
        if job.suspended and is_edited:
            yield self._event("SuspendIgnored", workloads.suspend_warning(job.key))
        messages = set(filter(None, [self._lost_timeout()[1]]))
        priority, of_workload = job.metadata.labels.get(PRIORITY_LABEL), spec.priority_class_ref
        if priority and priority != (of_workload and of_workload.name):
            messages.add(workloads.change_warning(PRIORITY_LABEL, job.key))
        if is_edited and [each.count for each in job.pod_sets()] != [each.count for each in spec.pod_sets]:
            messages.add(workloads.change_warning("spec.parallelism", job.key))
        if isinstance(job, CustomJob) and not job.is_serving and queued_as != job.version:
            messages.add(workloads.change_warning("spec", job.key))
        yield from (self._event("NotHonoured", message) for message in sorted(messages - notes.warned))
        notes.warned = frozenset(messages)
