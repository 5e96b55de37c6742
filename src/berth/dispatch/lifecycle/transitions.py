"""The statuses that a Workload goes through.

waiting ─▶ nominated ─▶ admitted ─▶ finished
   ▲           └────────────┴─▶ evicted ─┐
   └────────────── requeued ◀────────────┘
"""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import TypeAlias

from msgspec.structs import replace

from berth.api.conditions import condition, merged
from berth.api.kueue import (
    PAUSED_ANNOTATION,
    UNREACHABLE,
    Admission,
    AdmissionCheckState,
    RequeueState,
    Workload,
    WorkloadStatus,
)
from berth.api.managed_clusters import ObservedCondition
from berth.api.meta import Condition
from berth.dispatch.jobs.generic import COMPLETE
from berth.dispatch.queue.queues import Queues
from berth.dispatch.queue.quota import flavors_of
from berth.dispatch.queue.verdicts import Inadmissible, Nomination

WAIT_FOR_START, WAIT_FOR_RECOVERY, TERMINATING = "WaitForStart", "WaitForRecovery", "PodsTerminating"
"""Reasons of PodsReady."""
PREEMPTED = "Preempted"
CHANGE_WAITS = "berth.dev/ChangeWaits"
"""A condition: why a serving workload is yet to be scaled or updated."""
NOMINATED = "Nominated"
"""A reason of Admitted. While it stands, no copy of the job has been started."""
REFUSED, PODS_READY_TIMEOUT, NOT_ADMITTED = "Refused", "PodsReadyTimeout", "NotAdmitted"
AVOID_PREFIX = "avoid.berth.dev/"
"""With a cluster's name, a condition: that cluster has failed the Workload."""
_AVOID_SECONDS = {PODS_READY_TIMEOUT: 600.0, NOT_ADMITTED: 600.0}
_AVOID_BRIEFLY_SECONDS = 60.0

Change: TypeAlias = tuple[str, bool, str, str]
"""Of a condition: its type, whether it holds, its reason and its message."""


def with_conditions(workload: Workload, now: datetime, *changes: Change) -> WorkloadStatus:
    """A condition's time moves only when its status does."""
    return replace(workload.status, conditions=_conditions(workload, now, changes))


def without(workload: Workload, kind: str) -> WorkloadStatus:
    return replace(
        workload.status, conditions=tuple(each for each in workload.status.conditions if each.type != kind)
    )


def waiting(workload: Workload, verdict: Inadmissible, queues: Queues, now: datetime) -> WorkloadStatus:
    if not (status := workload.status).admission:
        return with_conditions(workload, now, ("QuotaReserved", False, verdict.reason, verdict.message))
    checks = (
        with_state(each, "Pending", verdict.message, now) if queues.is_own(each.name) else each
        for each in status.admission_checks
    )
    return replace(status, admission_checks=tuple(checks))


def nominated(workload: Workload, nomination: Nomination, queues: Queues, now: datetime) -> WorkloadStatus:
    """Or only reserved, if the nomination has no cluster yet."""
    status, (admission, names, choice, _) = workload.status, nomination
    summary = choice.summary() if choice else "Waiting for the other checks."
    checks = []
    for name in names:
        state = status.check(name)
        if queues.is_own(name) or not state:
            message = summary if queues.is_own(name) else "Not checked yet"
            state = with_state(state or AdmissionCheckState(name), "Pending", message, now)
        checks.append(state)
    changes = [_reserved(admission)]
    for kind in filter(status.holds, ("Evicted", PREEMPTED)):
        changes.append((kind, False, "QuotaReserved", f"Previously: {status.message_if(kind, 'True')}"))
    if choice:
        message = (
            f"The Job is being created on {choice.cluster}" if any(map(queues.is_own, names)) else summary
        )
        changes.append(("Admitted", False, NOMINATED, message))
    return WorkloadStatus(
        _conditions(workload, now, changes, without=("Admitted",)),
        admission,
        tuple(checks),
        (choice.cluster,) if choice else (),
    )


def is_unstarted(workload: Workload) -> bool:
    return (admitted := workload.status.condition("Admitted")) is not None and admitted.reason == NOMINATED


def admitted(workload: Workload, queues: Queues, now: datetime) -> WorkloadStatus:
    status, cluster = workload.status, workload.cluster
    checks = [
        with_state(each, "Ready", each.message, now) if queues.is_own(each.name) else each
        for each in status.admission_checks
    ]
    has_check = any(queues.is_own(each.name) for each in checks)
    message = f"The Job was created on {cluster}" if has_check else status.message_if("Admitted", "False")
    conditions = _conditions(workload, now, [("Admitted", True, "Admitted", message)])
    return WorkloadStatus(conditions, status.admission, tuple(checks), (), cluster)


def adopted(
    workload: Workload, admission: Admission, cluster: str, queues: Queues, now: datetime
) -> WorkloadStatus:
    """Straight to admitted, from any state, for a copy that exists already."""
    message, queue = (
        f"Found on {cluster}, where it had been sent earlier.",
        queues.by_name.get(admission.cluster_queue),
    )
    changes = [_reserved(admission), ("Admitted", True, "Admitted", message)]
    changes += [
        (kind, False, "Adopted", message)
        for kind in ("Evicted", PREEMPTED, UNREACHABLE)
        if workload.status.holds(kind)
    ]
    names = queue.checks_for(flavors_of(admission)) if queue else []
    checks = tuple(with_state(AdmissionCheckState(name), "Ready", message, now) for name in names)
    return WorkloadStatus(
        _conditions(workload, now, changes, without=("PodsReady",)), admission, checks, (), cluster
    )


def evicted(workload: Workload, reason: str, message: str, now: datetime, avoid: str = "") -> WorkloadStatus:
    """`avoid` says why its cluster is to be passed over for a while."""
    if avoid:
        workload = replace(workload, status=avoiding(workload, workload.cluster, reason, avoid, now))
    return with_conditions(workload, now, ("Evicted", True, reason, message))


def avoiding(
    workload: Workload, cluster: str, reason: str, message: str, now: datetime, at_most: int = 20
) -> WorkloadStatus:
    """The marks that have expired go, and then the oldest."""
    marks = [each.type for each in workload.status.conditions if each.type.startswith(AVOID_PREFIX)]
    kept = [AVOID_PREFIX + each for each in avoided(workload, now) if each != cluster][1 - at_most :]
    change = AVOID_PREFIX + cluster, True, reason, message
    return replace(workload.status, conditions=_conditions(workload, now, [change], set(marks) - set(kept)))


def avoided(workload: Workload, now: datetime) -> dict[str, tuple[str, float]]:
    """By cluster: why it is passed over, and for how many more seconds."""
    found = {}
    for each in workload.status.conditions:
        if each.type.startswith(AVOID_PREFIX) and (seconds := _seconds_avoided(each, now)) > 0:
            found[each.type.removeprefix(AVOID_PREFIX)] = each.message, seconds
    return found


def requeued(workload: Workload, now: datetime) -> WorkloadStatus:
    status, cause = workload.status, workload.status.condition("Evicted")
    reason, message = (cause.reason, cause.message) if cause else ("Pending", "")
    changes = [("QuotaReserved", False, "Pending", message), ("Requeued", True, reason, message)]
    if status.condition("Admitted"):
        changes.append(("Admitted", False, "NoReservation", "The Workload has no reservation"))
    delay = max(
        (each.requeue_after_seconds or 1 for each in status.admission_checks if each.state == "Retry"),
        default=0,
    )
    return WorkloadStatus(
        _conditions(workload, now, changes, without=("PodsReady", UNREACHABLE, CHANGE_WAITS)),
        requeue_state=RequeueState(now.replace(microsecond=0) + timedelta(seconds=delay + 1))
        if delay
        else None,
    )


def finished(workload: Workload, outcome: Condition, now: datetime) -> WorkloadStatus:
    reason = "Succeeded" if outcome.type == COMPLETE else "Failed"
    return with_conditions(
        workload, now, ("Finished", True, reason, outcome.message or f"The Job {reason.lower()}")
    )


def cause_to_evict(workload: Workload, queues: Queues) -> tuple[str, str] | None:
    """The reason and the message, if a user or another controller wants a Workload to give up its quota."""
    if not (admission := workload.status.admission):
        return None
    if not workload.spec.active:
        return "Deactivated", workload.metadata.annotations.get(PAUSED_ANNOTATION, "The Job was paused")
    for state, reason in (("Rejected", "Deactivated"), ("Retry", "AdmissionCheck")):
        for check in workload.status.admission_checks:
            if check.state == state:
                return reason, f"AdmissionCheck {check.name} says {state}: {check.message}"
    stopping = ("HoldAndDrain",) if workload.cluster else ("HoldAndDrain", "Hold")
    if (queue := queues.by_name.get(admission.cluster_queue)) and queue.spec.stop_policy in stopping:
        return "ClusterQueueStopped", f"ClusterQueue {queue.name} is stopped"
    if (local := queues.local.get(workload.local_queue)) and local.spec.get("stopPolicy") in stopping:
        return "LocalQueueStopped", f"LocalQueue {local.key} is stopped"
    if queue and not workload.cluster:
        checks = {each.name for each in workload.status.admission_checks}
        if checks != set(queue.checks_for(flavors_of(admission))):
            return "AdmissionCheck", f"The admission checks of ClusterQueue {queue.name} have changed"
    return None


def with_state(check: AdmissionCheckState, state: str, message: str, now: datetime) -> AdmissionCheckState:
    since = check.last_transition_time if check.state == state else None
    return replace(
        check, state=state, message=message, last_transition_time=since or now.replace(microsecond=0)
    )


def left(start: datetime | None, seconds: float, now: datetime) -> float:
    """Of a wait of so many seconds. One that never began is over."""
    return seconds - (now - start).total_seconds() if start else 0.0


def _reserved(admission: Admission) -> Change:
    return "QuotaReserved", True, "QuotaReserved", f"Quota reserved in ClusterQueue {admission.cluster_queue}"


def _seconds_avoided(mark: Condition, now: datetime) -> float:
    return left(mark.last_transition_time, _AVOID_SECONDS.get(mark.reason, _AVOID_BRIEFLY_SECONDS), now)


def _conditions(
    workload: Workload, now: datetime, changes: Iterable[Change], without: Collection[str] = ()
) -> tuple[ObservedCondition, ...]:
    kept = [each for each in workload.status.conditions if each.type not in without]
    return merged(kept, [condition(*change, workload.metadata.generation) for change in changes], now)
