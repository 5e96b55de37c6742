"""Taking a Workload off its cluster, and removing copies. None of this needs the job."""

import math
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from berth.api.kueue import UNREACHABLE, WORKLOAD_FINALIZER, MultiKueueCluster, Workload, WorkloadStatus
from berth.api.meta import MetaWithFinalizers
from berth.api.multikueue import COPY_FINALIZER
from berth.dispatch.actions import Actions, Delete, Event, Get, RecordOutcome, StepAgain, Update, UpdateStatus
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.lifecycle import failover, transitions
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.transitions import left
from berth.dispatch.lifecycle.view import View

_SLOW_STOP_SECONDS = 60.0
_MAX_ABANDONED = 1500
"""What a MultiKueueCluster's annotations hold. A further copy that outlives its job is unknown."""


def remove_copy(view: View, copy: Copy, job_uid: str, stays: float = 0.0) -> Actions:
    """One that has ended is first recorded under `job_uid`, and then `stays` for its logs."""
    if job_uid and copy in view.unrecorded:
        yield RecordOutcome(copy.cluster, job_uid)
        return
    if copy.is_held:
        others = tuple(each for each in copy.job.metadata.finalizers if each != COPY_FINALIZER)
        yield Update(copy.job.item, copy.cluster, finalizers=others)
    if copy.is_deleted:
        return
    if copy.outcome and stays > 0:
        yield StepAgain(stays)
    else:  # In the foreground, so that any hub can see to wait for its pods.
        yield Delete(copy.job.item, copy.cluster, foreground=copy.is_live)


@dataclass(slots=True)
class Removal:
    """`workload` follows the writes that are asked for."""

    view: View
    workload: Workload
    now: datetime

    def remove_workload(self) -> Actions:
        """It was deleted, or its job was. It stays until its copy is gone, as the record of that cause."""
        view, workload = self.view, self.workload
        has_to_stop = not workload.finished and (
            workload.cluster or any(each.is_live for each in view.copies)
        )
        if has_to_stop and not workload.status.holds("Evicted"):
            # The cache can lack a job whose watch is behind.
            if view.job or view.notes.job_absent_at == workload.metadata.resource_version:
                what = "Workload" if view.job else "Job"
                yield from self._evict(f"{what}Deleted", f"The {what} was deleted")
            else:
                yield self._get("")
        elif has_to_stop and not self._has_stopped():
            yield from self._stop()
        else:
            yield from self._abandon()
            removals = [] if view.job and view.job.outcome else view.copies
            for copy in removals:
                yield from remove_copy(view, copy, workload.job_uid)
            if not any(each in view.unrecorded for each in removals):
                yield from self._drop_finalizer()
                if not workload.metadata.deletion_timestamp:
                    yield Delete(workload)

    def _set_status(self, status: WorkloadStatus) -> UpdateStatus:
        action, self.workload = UpdateStatus(self.workload, status), replace(self.workload, status=status)
        return action

    def _set(self, kind: str, holds: bool, reason: str, message: str) -> UpdateStatus:
        return self._set_status(
            transitions.with_conditions(self.workload, self.now, (kind, holds, reason, message))
        )

    def _event(self, reason: str, message: str, *, warning: bool = True, eviction: str = "") -> Event:
        return Event(
            self.view.job.item if self.view.job else self.workload, reason, message, warning, eviction
        )

    def _evict(self, reason: str, message: str, avoid: str = "") -> Actions:
        workload = self.workload
        if workload.spec.active and any(
            each.state == "Rejected" for each in workload.status.admission_checks
        ):
            yield Update(workload, spec=replace(workload.spec, active=False))
        yield self._set_status(transitions.evicted(workload, reason, message, self.now, avoid))
        if self.view.job:
            yield self._event("Evicted", message, eviction=reason)

    def _has_stopped(self) -> bool:
        view, workload = self.view, self.workload
        evicted = workload.status.condition("Evicted")
        if not workload.cluster or (evicted and evicted.reason == failover.LOST):
            return True
        if transitions.is_unstarted(workload) and not (view.copy and view.copy.is_live):
            return True
        if view.assigned.outage or (not view.copy.outcome if view.copy else not self._is_copy_absent()):
            return False
        # Pods under the name of a job that was refused are those of someone else's.
        return not view.assigned.pods.bound or bool(evicted and evicted.reason == transitions.REFUSED)

    def _stop(self) -> Actions:
        view, workload, now = self.view, self.workload, self.now
        if outage := view.assigned.outage:
            yield from self._wait_for_cluster(outage)
            return
        if view.copy:
            yield from remove_copy(view, view.copy, workload.job_uid)
        elif not self._is_copy_absent():
            yield self._get(workload.cluster)
            return
        since, (timeout, _) = workload.status.since("Evicted"), self._lost_timeout()
        if left(since, timeout, now) <= 0 and not (view.copy and view.copy.is_live):
            yield from self._evict(
                failover.LOST, f"Its pods on {workload.cluster} did not end in {timeout:g} s"
            )
        elif (early := left(since, _SLOW_STOP_SECONDS, now)) > 0:
            yield StepAgain(min(early, timeout))
        else:
            message = f"pods on {workload.cluster} have not ended. If their Node is gone, delete it there"
            if workload.pods_problem != message:
                yield self._set("PodsReady", False, transitions.TERMINATING, message)
            yield StepAgain(left(since, timeout, now))

    def _wait_for_cluster(self, outage: Unavailable) -> Actions:
        """Silence is not death: the copy may be running."""
        if outage.loading:
            return
        cluster, (timeout, _) = self.workload.cluster, self._lost_timeout()
        if transitions.is_unstarted(self.workload):
            yield from self._evict(
                failover.LOST, f"{cluster} could not be reached before the Job was started"
            )
            return
        if outage == failover.TOKEN_EXPIRED:
            timeout = math.inf
        elif failover.TOKEN_EXPIRED.reason in self.workload.outage:  # The time-out starts only now.
            yield self._set(UNREACHABLE, False, "TokenReplaced", "")
        message = f"{cluster}: {outage.reason.rstrip('.')}. {failover.advice(cluster, timeout)}"
        if self.workload.outage != message:
            yield self._set(UNREACHABLE, True, "NoAnswer", message)
            yield self._event(UNREACHABLE, message)
        if (early := left(self.workload.status.since(UNREACHABLE), timeout, self.now)) <= 0:
            yield from self._evict(failover.LOST, f"{cluster} could not be reached for {timeout:g} s")
        elif early < math.inf:
            yield StepAgain(early)

    def _abandon(self) -> Actions:
        """So that a copy is known when its cluster returns, even if the job has been deleted by then."""
        workload = self.workload
        if not self.view.assigned.outage or transitions.is_unstarted(workload):
            return
        cluster = self.view.configuration.all(MultiKueueCluster).get(workload.cluster)
        if cluster and len(cluster.metadata.annotations) < _MAX_ABANDONED:
            mark = {failover.ABANDONED_PREFIX + workload.metadata.uid: str(self.view.key)}
            yield Update(cluster, annotations=mark, any_version=True)

    def _drop_finalizer(self) -> Actions:
        if WORKLOAD_FINALIZER in (finalizers := self.workload.metadata.finalizers):
            yield Update(
                self.workload, finalizers=tuple(each for each in finalizers if each != WORKLOAD_FINALIZER)
            )

    def _is_copy_absent(self) -> bool:
        """By the cluster's own word, since its watch may not have shown a new copy yet."""
        return self.view.notes.copy_absent_at == self.workload.metadata.resource_version

    def _get(self, cluster: str) -> Get:
        _, namespace, name = self.view.key
        return Get(
            self.view.model(MetaWithFinalizers(name, namespace=namespace)),
            cluster,
            self.workload.metadata.resource_version,
        )

    def _lost_timeout(self) -> tuple[float, str]:
        view = self.view
        return failover.lost_timeout(view.job, self.workload, view.configuration, view.settings.timeouts.lost)
