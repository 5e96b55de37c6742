"""The step of a Workload that Kueue keeps, and for which berth is the external dispatcher.

It rests on what MultiKueue does:
- It looks only at the clusters of the MultiKueueConfig, and clears a Workload's cluster as an eviction
  begins. So berth records the cluster in a condition of its own until the copy there is gone.
- It deletes a copy that is not nominated only without quota, or while every other check is Ready.
- It starts the Job of any copy that is admitted, nominated or not.
- It frees the quota of an evicted Job only when the hub's Job has no active pod, and can delete the copy
  before it has read that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeAlias

from berth.api import conditions
from berth.api.kueue import UNREACHABLE, AdmissionCheckState, Document, Workload
from berth.dispatch.actions import BackOffCluster, Event, PatchWorkloadStatus, StepAgain
from berth.dispatch.clusters.choice import Choice
from berth.dispatch.clusters.pods import JobPods
from berth.dispatch.jobs.batch_job import Job
from berth.dispatch.jobs.workload_info import DEFAULT_SCHEDULER, SCHEDULER_NAME, WorkloadInfo
from berth.dispatch.lifecycle import failover, transitions
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.pods_ready import BACK_OFF_SECONDS, left, problem_of
from berth.dispatch.timeouts import Timeouts

COPY_EXISTS = "berth.dev/CopyExists"
"""A Workload's condition. Its message is the name of the cluster that may have a copy."""
PODS_PENDING = "berth.dev/PodsPending"
"""A Workload's condition, from which the time-out of its pods is counted."""
ARRIVAL_SECONDS = 30.0
"""After this, the pods of a kind that berth cannot recognise are taken to be on their nodes."""
_SETTLE_SECONDS = 2.0
"""For pods to get their nodes, or for Kueue to copy a status."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_NAME_THE_SCHEDULER = f"write `schedulerName: {SCHEDULER_NAME}` in the Job, since Kueue cannot add it"


class ClusterView(NamedTuple):
    """The cluster that has, may have or is to get the Workload's copy."""

    name: str
    outage: str = ""
    """Why berth cannot read it."""
    is_loading: bool = False
    kueue_outage: str = ""
    """Why Kueue cannot reach it."""
    is_joined: bool = True
    is_elastic: bool = False
    berth_schedules: bool = False
    workload: Workload | None = None
    """The copy. It need not be read while `is_running` holds."""
    job: Job | None = None
    pods: JobPods = JobPods()


class PendingChoice(NamedTuple):
    """A choice that is not yet written."""

    choice: Choice
    demand: WorkloadInfo
    is_listed: bool = True
    """Whether the MultiKueueConfig has the cluster."""
    obstacle: str = ""
    """Why it never will."""


class View(NamedTuple):
    workload: Workload
    check: AdmissionCheckState | None
    """The Placement's."""
    cluster: ClusterView
    timeouts: Timeouts = Timeouts()
    pending: PendingChoice | None = None
    is_deleted: bool = False


@dataclass(frozen=True)
class SetCheck:
    """The Placement's check, and with it the nomination. A new nomination restarts the check's time."""

    state: str
    message: str
    nominated: str = ""


@dataclass(frozen=True)
class ClearActivePods:
    """In the status of the hub's Job."""


@dataclass(frozen=True)
class ReleaseCluster:
    """It may leave the MultiKueueConfig, and the Workload may be given another."""


@dataclass(frozen=True)
class RevokeChoice: ...


@dataclass(frozen=True)
class Withdrawn:
    """For the Event and the metric."""

    cause: str
    message: str


Action: TypeAlias = (
    SetCheck
    | ClearActivePods
    | ReleaseCluster
    | RevokeChoice
    | Withdrawn
    | PatchWorkloadStatus
    | BackOffCluster
    | Event
    | StepAgain
)


def recorded_cluster(workload: Workload) -> str:
    return workload.status.message_if(COPY_EXISTS, "True")


def cluster_of_copy(workload: Workload) -> str:
    """A finished Workload names its cluster for ever, though the copy goes."""
    return ("" if workload.finished else workload.cluster) or recorded_cluster(workload)


def given_up(workload: Workload, cluster: str, now: datetime) -> Document:
    """The status that lets it start elsewhere, though its copy was not seen to go."""
    return _with(workload, now, (COPY_EXISTS, True, failover.LOST, cluster))


def is_reserved(workload: Workload) -> bool:
    """A copy that is admitted while Evicted still holds is deactivated, so that must have passed."""
    status = workload.status
    return bool(
        status.admission
        and workload.spec.active
        and status.holds("QuotaReserved")
        and not (status.holds("Evicted") or workload.finished)
    )


def is_running(workload: Workload) -> bool:
    return is_reserved(workload) and bool(workload.status.cluster_name)


def scheduler_objection(demand: WorkloadInfo, *, berth_schedules: bool) -> str:
    """Why no scheduler of a cluster would place the pods. Kueue copies a Job's template as it is."""
    for part in demand.parts:
        if part.spec.scheduler_name == SCHEDULER_NAME and not berth_schedules:
            return "the pods name berth's scheduler, which does not run there"
        if part.spec.scheduler_name == DEFAULT_SCHEDULER and part.needs_berth:
            return f"a share of a GPU needs berth's scheduler; {_NAME_THE_SCHEDULER}"
    return ""


def step(view: View, now: datetime) -> Iterator[Action]:
    """It writes the Workload at most once. That write brings on the next step."""
    workload, check, cluster = view.workload, view.check, view.cluster.name
    if view.is_deleted or workload.finished:
        yield from _await_removal(view, now)
    elif view.pending:
        yield from _nominate(view, view.pending)
    elif workload.cluster and not check:
        return  # Its queue is not berth's.
    elif check and recorded_cluster(workload) != cluster:
        yield PatchWorkloadStatus(_with(workload, now, (COPY_EXISTS, True, "Nominated", cluster)))
    elif not (check and workload.cluster and is_reserved(workload)):
        yield from _leave(view, now)
    elif check.state == "Pending":  # A nomination outlived the reset of the checks.
        yield SetCheck("Ready", f"Nominated {cluster}", cluster)
    elif check.state == "Ready":
        if _is_given_up(workload):
            yield from _withdraw(view, "Retry", failover.LOST, "it was declared gone")
        elif workload.status.cluster_name:
            yield from _follow_pods(view, now)
        else:
            yield from _await_admission(view, check, now)


def _nominate(view: View, pending: PendingChoice) -> Iterator[Action]:
    cluster, summary = view.cluster, pending.choice.summary()
    if pending.is_listed:
        names = {part.spec.scheduler_name for part in pending.demand.parts}
        if cluster.berth_schedules and DEFAULT_SCHEDULER in names:
            summary += f" Its pods wait for {DEFAULT_SCHEDULER}. To use berth's, {_NAME_THE_SCHEDULER}."
        yield SetCheck("Ready", summary, cluster.name)
    elif pending.obstacle:
        yield BackOffCluster(cluster.name, pending.obstacle, 30.0)
        yield RevokeChoice()
    else:
        yield StepAgain(0.05)


def _await_admission(view: View, check: AdmissionCheckState, now: datetime) -> Iterator[Action]:
    cluster, copy = view.cluster, view.cluster.workload
    if cluster.kueue_outage and not (copy or cluster.outage):
        yield SetCheck("Pending", f"Withdrawn from {cluster.name}: {cluster.kueue_outage}")
        return
    is_admitted = _is_admitted(copy)
    # Kueue is about to start a copy that was admitted at the last moment.
    if (early := left(check.last_transition_time, _timeout(view) * (1 + is_admitted), now)) > 0:
        yield StepAgain(early)
    elif cluster.is_loading:
        yield _again(view, now)
    elif is_admitted:
        reason = "the hub's Kueue did not create the Job there; read its log"
        yield from _withdraw(view, "Retry", "NotAdmitted", reason)
    else:
        said = copy.status.message_if("QuotaReserved", "False") if copy else ""
        refusal = "its own Kueue did not admit the Workload"
        reason = f"{refusal}: {said}" if said else f"{refusal}; look at the LocalQueue and checks there"
        if not copy:
            reason = cluster.outage or "the hub's Kueue did not copy the Workload there; read its log"
        yield from _withdraw(view, "Ready", "NotAdmitted", reason)


def _follow_pods(view: View, now: datetime) -> Iterator[Action]:
    """A cluster that is cut off is Kueue's to evict from."""
    workload, cluster, status = view.workload, view.cluster, view.workload.status
    if not workload.job_key:
        if (early := left(status.since("Admitted"), ARRIVAL_SECONDS, now)) > 0:
            yield StepAgain(early)
        return
    if cluster.outage:
        return
    copy = Copy(cluster.name, cluster.job, cluster.pods) if cluster.job else None
    if not (copy and not copy.has_work and (problem := problem_of(copy))):
        if status.holds(PODS_PENDING):
            yield PatchWorkloadStatus(_with(workload, now, (PODS_PENDING, False, "Started", "")))
        return
    scheduler = copy.job.spec["template"]["spec"].get("schedulerName")
    if cluster.berth_schedules and scheduler == DEFAULT_SCHEDULER and copy.pods.existing > copy.pods.examined:
        problem += f"; if berth's scheduler is the only one there, {_NAME_THE_SCHEDULER}"
    if status.holds(PODS_PENDING):
        if (early := left(status.since(PODS_PENDING), _timeout(view), now)) > 0:
            yield StepAgain(early)
        else:
            yield from _withdraw(view, "Retry", "PodsReadyTimeout", f"no pod started there: {problem}")
    elif (early := left(status.since("Admitted"), _SETTLE_SECONDS, now)) > 0:
        yield StepAgain(early)
    else:
        message = f"No pod runs on {cluster.name}; {problem}"
        yield PatchWorkloadStatus(_with(workload, now, (PODS_PENDING, True, "WaitForStart", message)))
        yield Event("PodsNotReady", message)


def _withdraw(view: View, state: str, cause: str, reason: str) -> Iterator[Action]:
    message = f"Withdrawn from {view.cluster.name}: {reason}"
    yield SetCheck(state, message)
    yield BackOffCluster(view.cluster.name, reason, BACK_OFF_SECONDS)
    yield Withdrawn(cause, message)


def _leave(view: View, now: datetime) -> Iterator[Action]:
    """It was withdrawn or evicted, and gets no other cluster until nothing of it is left on this one."""
    workload, check, cluster, status = view.workload, view.check, view.cluster, view.workload.status
    if is_lost := _is_given_up(workload):
        cluster = ClusterView(cluster.name)
    remains = cluster.workload or cluster.pods.existing
    if status.holds(PODS_PENDING):
        yield PatchWorkloadStatus(_with(workload, now, (PODS_PENDING, False, "Withdrawn", "")))
    elif cluster.is_loading:
        yield _again(view, now)
    elif outage := cluster.outage or (cluster.kueue_outage if cluster.workload else ""):
        yield from _await_cluster(view, outage, now)
    elif workload.outage:
        change = UNREACHABLE, False, failover.LOST if is_lost else "Connected", ""
        yield PatchWorkloadStatus(_with(workload, now, change))
    elif status.admission and not is_reserved(workload):
        yield from _finish_eviction(view._replace(cluster=cluster), now)
    elif not check or check.state in ("Retry", "Rejected"):
        yield from [_again(view, now)] if remains or workload.cluster else _release(workload, now)
    elif status.nominated_cluster_names:
        yield SetCheck("Pending", check.message)
    elif status.admission and _is_admitted(cluster.workload):
        yield SetCheck("Ready", f"Sent to {cluster.name}, which admitted it late.", cluster.name)
    elif status.admission and cluster.workload and check.state == "Pending":
        yield SetCheck("Ready", f"Kueue is removing its copy from {cluster.name}.")
    elif remains or workload.cluster:
        yield _again(view, now)
    elif check.state == "Ready":
        yield SetCheck("Pending", check.message)
    else:
        yield from _release(workload, now)


def _finish_eviction(view: View, now: datetime) -> Iterator[Action]:
    workload, cluster = view.workload, view.cluster
    is_overdue = (
        workload.status.holds("Evicted") and left(workload.status.since("Evicted"), _SETTLE_SECONDS, now) <= 0
    )
    if is_overdue and not (cluster.pods.existing or _is_admitted(cluster.workload)):
        if workload.job_key:
            yield ClearActivePods()
        elif view.check and not (cluster.workload or workload.cluster or _is_given_up(workload)):
            # Kueue deactivates the new copy before it starts, and then reads its status.
            yield SetCheck("Ready", f"Nominated {cluster.name} to finish the eviction.", cluster.name)
    yield _again(view, now)


def _await_cluster(view: View, outage: str, now: datetime) -> Iterator[Action]:
    workload, name, timeout = view.workload, view.cluster.name, view.timeouts.lost
    if not workload.outage:
        message = f"{name} may still run it: {outage.rstrip('.')}. {failover.advice(name, timeout)}"
        yield PatchWorkloadStatus(transitions.unreachable(workload, message, now))
        yield Event(UNREACHABLE, message)
    elif left(workload.status.since(UNREACHABLE), timeout, now) <= 0:
        yield PatchWorkloadStatus(given_up(workload, name, now))
        yield Event(failover.LOST, f"Gave up {name} after {timeout:g} s")
    else:
        yield _again(view, now)


def _await_removal(view: View, now: datetime) -> Iterator[Action]:
    """Kueue collects the copy of a deleted Workload from any cluster in the end, but not a finished one's."""
    cluster = view.cluster
    is_unknown = cluster.outage and cluster.is_joined and not view.is_deleted
    if cluster.workload or is_unknown:
        yield _again(view, now)
    else:
        yield from [ReleaseCluster()] if view.is_deleted else _release(view.workload, now)


def _release(workload: Workload, now: datetime) -> Iterator[Action]:
    if cluster := recorded_cluster(workload):
        yield PatchWorkloadStatus(_with(workload, now, (COPY_EXISTS, False, "Removed", cluster)))
    yield ReleaseCluster()


def _is_given_up(workload: Workload) -> bool:
    record = workload.status.condition(COPY_EXISTS)
    return bool(record and (record.status, record.reason) == ("True", failover.LOST))


def _is_admitted(copy: Workload | None) -> bool:
    return bool(copy and is_reserved(copy) and copy.status.holds("Admitted"))


def _timeout(view: View) -> float:
    return view.timeouts.scale_up if view.cluster.is_elastic else view.timeouts.unschedulable


def _again(view: View, now: datetime) -> StepAgain:
    """A copy is not watched. It is read less often the longer nothing happens."""
    status = view.workload.status
    times = [each.last_transition_time for each in status.conditions]
    times += [each.last_transition_time for each in status.admission_checks]
    quiet = (now - max(filter(None, times), default=now)).total_seconds()
    return StepAgain(min(max(quiet / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def _with(workload: Workload, now: datetime, change: tuple[str, bool, str, str]) -> Document:
    merged = conditions.merged(workload.status.conditions, [conditions.condition(*change)], now)
    return {"conditions": conditions.to_json(merged)}
