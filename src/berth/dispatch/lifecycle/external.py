"""The step of a Workload that Kueue keeps, and for which berth is the external dispatcher.

It rests on what MultiKueue does:
- It looks only at the clusters of the MultiKueueConfig, and clears a Workload's cluster as an eviction
  begins. So berth records the cluster in a condition of its own until the copy there is gone.
- It deletes a copy that is not nominated only without quota, or while every other check is Ready.
- It starts the Job of any copy that is admitted, nominated or not.
- It frees the quota of an evicted Job only when the hub's Job has no active pod, and can delete the copy
  before it has read that.
"""

import math
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.api.kueue import MULTIKUEUE, UNREACHABLE, AdmissionCheckState, Workload, WorkloadStatus
from berth.api.meta import MetaWithFinalizers
from berth.api.multikueue import ORIGIN_LABEL
from berth.dispatch.actions import (
    Actions,
    ClearActivePods,
    Enqueue,
    Event,
    Failure,
    Get,
    ReleaseCluster,
    SetCheck,
    StepAgain,
    UpdateStatus,
)
from berth.dispatch.clusters.choice import Choice
from berth.dispatch.clusters.fit import NAME_THE_SCHEDULER
from berth.dispatch.clusters.pods import JobPods
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.kinds import ADAPTERS, WHOLE_IN_KUEUE
from berth.dispatch.jobs.workload_info import DEFAULT_SCHEDULER
from berth.dispatch.lifecycle import failover, transitions
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.pods_ready import problem_of
from berth.dispatch.lifecycle.transitions import NOT_ADMITTED, PODS_READY_TIMEOUT, Change, left
from berth.dispatch.queue.verdicts import INADMISSIBLE
from berth.dispatch.settings import Timeouts

COPY_EXISTS = "berth.dev/CopyExists"
"""A Workload's condition. Its message is the name of the cluster that may have a copy."""
PODS_PENDING = "berth.dev/PodsPending"
"""A Workload's condition, from which the time-out of its pods is counted."""
ARRIVAL_SECONDS = 30.0
"""After this, the pods of a kind that berth cannot recognise are taken to be on their nodes."""
_RAN = "PodsRan"
_COUNTED = frozenset(WHOLE_IN_KUEUE.values())
_SETTLE_SECONDS = 2.0
"""For pods to get their nodes, or for Kueue to copy a status."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_MAX_AVOIDED = 5
"""Kueue's CRD allows a Workload 16 conditions."""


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
    job: GenericJob | None = None
    pods: JobPods = JobPods()
    boot_seconds: int = 0


class View(NamedTuple):
    workload: Workload
    check: AdmissionCheckState | None
    """The Placement's."""
    cluster: ClusterView
    timeouts: Timeouts
    fetched: dict[str, Any]
    """The cluster's answers since the last step, by kind. A step uses them up."""
    multikueue_check: AdmissionCheckState | None = None
    others_are_ready: bool = True
    names_no_scheduler: bool = False
    is_deleted: bool = False
    choice: Choice | None = None
    """One that is not yet written."""
    is_listed: bool = True
    """Whether the MultiKueueConfig has the chosen cluster."""
    obstacle: str = ""
    """Why it never will."""


def recorded_cluster(workload: Workload) -> str:
    return workload.status.message_if(COPY_EXISTS, "True")


def cluster_of_copy(workload: Workload) -> str:
    """A finished Workload names its cluster for ever, though the copy goes."""
    return ("" if workload.finished else workload.cluster) or recorded_cluster(workload)


def given_up(workload: Workload, cluster: str, now: datetime) -> WorkloadStatus:
    """The status that lets it start elsewhere, though its copy was not seen to go."""
    return transitions.with_conditions(workload, now, (COPY_EXISTS, True, failover.LOST, cluster))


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


def awaits_pods(workload: Workload, now: datetime) -> bool:
    if workload.job_key.kind in _COUNTED or not workload.status.holds("Admitted"):
        return True
    return left(workload.status.since("Admitted"), ARRIVAL_SECONDS, now) > 0


def reconcile(view: View, now: datetime) -> Actions:
    workload, cluster = view.workload, view.cluster
    if view.choice or not cluster.name:
        yield from _wait(view, now)
    elif workload.cluster and not (view.check or view.is_deleted or workload.finished):
        return  # Its queue is not berth's.
    elif cluster.outage or (is_running(workload) and not view.is_deleted):
        yield from step(view, now)
    elif isinstance(found := _with_copy(view), Get):
        yield found
    else:
        view.fetched.clear()
        yield from step(view._replace(cluster=found), now)


def step(view: View, now: datetime) -> Actions:
    """Of a Workload that may have a copy. Its write brings on the next step."""
    workload, check, cluster = view.workload, view.check, view.cluster.name
    if view.is_deleted or workload.finished:
        yield from _await_removal(view, now)
    elif check and recorded_cluster(workload) != cluster:
        yield _set(workload, now, (COPY_EXISTS, True, "Nominated", cluster))
    elif not (check and workload.cluster and is_reserved(workload)):
        yield from _leave(view, now)
    elif check.state == "Pending":  # A nomination outlived the reset of the checks.
        yield set_check(view, now, "Ready", f"Nominated {cluster}", cluster)
    elif check.state == "Ready":
        if _is_given_up(workload):
            yield from _withdraw(view, now, "Retry", failover.LOST, "it was declared gone")
        elif workload.status.cluster_name:
            yield from _follow_pods(view, now)
        else:
            yield from _await_admission(view, check, now)


def set_check(view: View, now: datetime, state: str, message: str, nominated: str = "") -> SetCheck:
    """A new nomination restarts the check's time."""
    assert view.check
    check = transitions.with_state(view.check, state, message, now)
    if not nominated or view.workload.status.cluster_name:
        return SetCheck(view.workload, check)
    check = replace(check, last_transition_time=now.replace(microsecond=0))
    return SetCheck(view.workload, check, nominated, is_first=bool(view.choice))


def _wait(view: View, now: datetime) -> Actions:
    workload, check, cluster = view.workload, view.check, view.cluster
    if not (check and check.state != "Retry" and is_reserved(workload)):
        return
    if not view.multikueue_check:
        yield Enqueue((INADMISSIBLE, f"its ClusterQueue has no AdmissionCheck of {MULTIKUEUE}; add one"))
    elif view.multikueue_check.state == "Pending" and view.others_are_ready:
        yield Enqueue()
        if view.choice and view.is_listed:
            summary = view.choice.summary()
            if cluster.berth_schedules and view.names_no_scheduler:
                summary += f" Its pods wait for {DEFAULT_SCHEDULER}. To use berth's, {NAME_THE_SCHEDULER}."
            yield set_check(view, now, "Ready", summary, cluster.name)
        elif view.choice:
            yield _avoid(view, now, "NotListed", view.obstacle) if view.obstacle else StepAgain(0.05)


def _with_copy(view: View) -> ClusterView | Get:
    """Or the request for what is yet to be read."""
    workload, cluster, job = view.workload, view.cluster, view.workload.job_key
    wanted = [(Workload, workload.name)]
    if cluster.pods.existing and not cluster.job and job.kind in ADAPTERS:
        wanted.append((ADAPTERS[job.kind].model, job.name))  # type: ignore[arg-type]
    for model, name in wanted:
        if model.resource.kind not in view.fetched:
            item = model(MetaWithFinalizers(name, namespace=workload.namespace))
            return Get(item, cluster.name, workload.metadata.resource_version)
        if isinstance(found := view.fetched[model.resource.kind], Failure):
            return cluster._replace(outage=found.message)
        is_copy = found and ORIGIN_LABEL in found.metadata.labels
        if model is Workload and is_copy:
            return cluster._replace(workload=found)
        if model is not Workload and found and not is_copy:  # The cluster's own, of the same name.
            return cluster._replace(pods=JobPods())
    return cluster


def _await_admission(view: View, check: AdmissionCheckState, now: datetime) -> Actions:
    cluster, copy = view.cluster, view.cluster.workload
    if cluster.kueue_outage and not (copy or cluster.outage):
        yield set_check(view, now, "Pending", f"Withdrawn from {cluster.name}: {cluster.kueue_outage}")
        return
    is_admitted = _is_admitted(copy)
    # Kueue is about to start a copy that was admitted at the last moment.
    if (early := left(check.last_transition_time, _timeout(view) * (1 + is_admitted), now)) > 0:
        yield StepAgain(early)
    elif cluster.is_loading:
        yield _again(view, now)
    elif is_admitted:
        reason = "the hub's Kueue did not create the Job there; read its log"
        yield from _withdraw(view, now, "Retry", NOT_ADMITTED, reason)
    else:
        said = copy.status.message_if("QuotaReserved", "False") if copy else ""
        refusal = "its own Kueue did not admit the Workload"
        reason = f"{refusal}: {said}" if said else f"{refusal}; look at the LocalQueue and checks there"
        if not copy:
            reason = cluster.outage or "the hub's Kueue did not copy the Workload there; read its log"
        yield from _withdraw(view, now, "Ready", NOT_ADMITTED, reason)


def _follow_pods(view: View, now: datetime) -> Actions:
    """A cluster that is cut off is Kueue's to evict from."""
    workload, cluster, status = view.workload, view.cluster, view.workload.status
    if workload.job_key.kind not in _COUNTED:
        if (early := left(status.since("Admitted"), ARRIVAL_SECONDS, now)) > 0:
            yield StepAgain(early)
        return
    if cluster.outage:
        return
    copy = Copy(cluster.name, cluster.job, cluster.pods) if cluster.job else None
    # Only a batch Job counts its pods that have ended, so berth notes when those of another kind have run.
    if cluster.pods.has_started and workload.job_key.kind != "Job" and not _has_run(workload):
        yield _set(workload, now, (PODS_PENDING, False, _RAN, ""))
        return
    if _has_run(workload) or not (copy and not copy.has_work and (problem := problem_of(copy))):
        if status.holds(PODS_PENDING):
            yield _set(workload, now, (PODS_PENDING, False, "Started", ""))
        return
    if cluster.berth_schedules and view.names_no_scheduler and copy.pods.existing > copy.pods.examined:
        problem += f"; if berth's scheduler is the only one there, {NAME_THE_SCHEDULER}"
    if status.holds(PODS_PENDING):
        if (early := left(status.since(PODS_PENDING), _timeout(view), now)) > 0:
            yield StepAgain(early)
        else:
            yield from _withdraw(view, now, "Retry", PODS_READY_TIMEOUT, f"no pod started there: {problem}")
    elif (early := left(status.since("Admitted"), _SETTLE_SECONDS, now)) > 0:
        yield StepAgain(early)
    else:
        message = f"No pod runs on {cluster.name}; {problem}"
        yield _set(workload, now, (PODS_PENDING, True, "WaitForStart", message))
        yield Event(workload, "PodsNotReady", message)


def _has_run(workload: Workload) -> bool:
    """Since its last admission."""
    mark = workload.status.condition(PODS_PENDING)
    return bool(mark and mark.reason == _RAN)


def _withdraw(view: View, now: datetime, state: str, cause: str, reason: str) -> Actions:
    message = f"Withdrawn from {view.cluster.name}: {reason}"
    yield _avoid(view, now, cause, reason)
    yield set_check(view, now, state, message)
    yield Event(view.workload, "Withdrawn", message, eviction=cause)


def _avoid(view: View, now: datetime, cause: str, reason: str) -> UpdateStatus:
    status = transitions.avoiding(view.workload, view.cluster.name, cause, reason, now, _MAX_AVOIDED)
    return UpdateStatus(view.workload, status)


def _leave(view: View, now: datetime) -> Actions:
    """It was withdrawn or evicted, and gets no other cluster until nothing of it is left on this one."""
    workload, check, cluster, status = view.workload, view.check, view.cluster, view.workload.status
    if is_lost := _is_given_up(workload):
        cluster = ClusterView(cluster.name)
    remains = cluster.workload or cluster.pods.existing
    if status.holds(PODS_PENDING) or _has_run(workload):
        yield _set(workload, now, (PODS_PENDING, False, "Withdrawn", ""))
    elif cluster.is_loading:
        yield _again(view, now)
    elif outage := cluster.outage or (cluster.kueue_outage if cluster.workload else ""):
        yield from _await_cluster(view, outage, now)
    elif workload.outage:
        change = UNREACHABLE, False, failover.LOST if is_lost else "Connected", ""
        yield _set(workload, now, change)
    elif status.admission and not is_reserved(workload):
        yield from _finish_eviction(view._replace(cluster=cluster), now)
    elif not check or check.state in ("Retry", "Rejected"):
        yield from [_again(view, now)] if remains or workload.cluster else _release(workload, now)
    elif status.nominated_cluster_names:
        yield set_check(view, now, "Pending", check.message)
    elif status.admission and _is_admitted(cluster.workload):
        yield set_check(view, now, "Ready", f"Sent to {cluster.name}, which admitted it late.", cluster.name)
    elif status.admission and cluster.workload and check.state == "Pending":
        yield set_check(view, now, "Ready", f"Kueue is removing its copy from {cluster.name}.")
    elif remains or workload.cluster:
        yield _again(view, now)
    elif check.state == "Ready":
        yield set_check(view, now, "Pending", check.message)
    else:
        yield from _release(workload, now)


def _finish_eviction(view: View, now: datetime) -> Actions:
    workload, cluster = view.workload, view.cluster
    is_overdue = (
        workload.status.holds("Evicted") and left(workload.status.since("Evicted"), _SETTLE_SECONDS, now) <= 0
    )
    if is_overdue and not (cluster.pods.existing or _is_admitted(cluster.workload)):
        if workload.job_key.kind == "Job":
            yield ClearActivePods(workload)
        elif view.check and not (cluster.workload or workload.cluster or _is_given_up(workload)):
            # Kueue deactivates the new copy before it starts, and then reads its status.
            yield set_check(
                view, now, "Ready", f"Nominated {cluster.name} to finish the eviction.", cluster.name
            )
    yield _again(view, now)


def _await_cluster(view: View, outage: str, now: datetime) -> Actions:
    workload, name, timeout = view.workload, view.cluster.name, view.timeouts.lost
    was_expired = failover.TOKEN_EXPIRED.reason in workload.outage
    if is_expired := outage == failover.TOKEN_EXPIRED.reason:
        timeout = math.inf
    if workload.outage and is_expired != was_expired:  # The time-out stops, or starts only now.
        yield _set(workload, now, (UNREACHABLE, False, "TokenChanged", ""))
    elif not workload.outage:
        message = f"{name} may still run it: {outage.rstrip('.')}. {failover.advice(name, timeout)}"
        yield _set(workload, now, (UNREACHABLE, True, "NoAnswer", message))
        yield Event(workload, UNREACHABLE, message)
    elif left(workload.status.since(UNREACHABLE), timeout, now) <= 0:
        yield UpdateStatus(workload, given_up(workload, name, now))
        yield Event(workload, failover.LOST, f"Gave up {name} after {timeout:g} s")
    else:
        yield _again(view, now)


def _await_removal(view: View, now: datetime) -> Actions:
    """Kueue collects the copy of a deleted Workload from any cluster in the end, but not a finished one's."""
    cluster = view.cluster
    is_unknown = cluster.outage and cluster.is_joined and not view.is_deleted
    if cluster.workload or is_unknown:
        yield _again(view, now)
    else:
        yield from [ReleaseCluster()] if view.is_deleted else _release(view.workload, now)


def _release(workload: Workload, now: datetime) -> Actions:
    if cluster := recorded_cluster(workload):
        yield _set(workload, now, (COPY_EXISTS, False, "Removed", cluster))
    yield ReleaseCluster()


def _is_given_up(workload: Workload) -> bool:
    record = workload.status.condition(COPY_EXISTS)
    return bool(record and (record.status, record.reason) == ("True", failover.LOST))


def _is_admitted(copy: Workload | None) -> bool:
    return bool(copy and is_reserved(copy) and copy.status.holds("Admitted"))


def _timeout(view: View) -> float:
    return view.timeouts.to_start(view.cluster.is_elastic, view.cluster.boot_seconds)


def _again(view: View, now: datetime) -> StepAgain:
    """A copy is not watched. It is read less often the longer nothing happens."""
    status = view.workload.status
    times = [each.last_transition_time for each in status.conditions]
    times += [each.last_transition_time for each in status.admission_checks]
    quiet = (now - max(filter(None, times), default=now)).total_seconds()
    return StepAgain(min(max(quiet / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def _set(workload: Workload, now: datetime, change: Change) -> UpdateStatus:
    return UpdateStatus(workload, transitions.with_conditions(workload, now, change))
