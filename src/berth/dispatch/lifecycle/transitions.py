"""The steps of a Workload, each as a merge patch of its status.

waiting ─▶ nominated ─▶ admitted ─▶ finished
   ▲           └────────────┴─▶ evicted ─┐
   └────────────── requeued ◀────────────┘
"""

from collections.abc import Callable, Iterator
from datetime import datetime

from msgspec.structs import replace

from berth.api import conditions
from berth.api.conditions import condition
from berth.api.kueue import PAUSED_ANNOTATION, UNREACHABLE, Admission, AdmissionCheckState, Document, Workload
from berth.dispatch.actions import Action, Evict, PatchWorkload
from berth.dispatch.queue.cycle import Inadmissible, Nomination
from berth.dispatch.queue.queues import Queues
from berth.dispatch.queue.quota import flavors_of

WAIT_FOR_START, WAIT_FOR_RECOVERY, TERMINATING = "WaitForStart", "WaitForRecovery", "PodsTerminating"
"""Reasons of PodsReady."""

_Change = tuple[str, bool, str, str]


def waiting(
    workload: Workload, wait: Inadmissible, is_own: Callable[[str], bool], now: datetime
) -> Document | None:
    """None if the Workload says so already."""
    if workload.status.admission:
        checks = [
            with_state(each, "Pending", wait.message, now) if is_own(each.name) else each
            for each in workload.status.admission_checks
        ]
        return None if tuple(checks) == workload.status.admission_checks else {"admissionChecks": checks}
    said = workload.status.condition("QuotaReserved")
    if said and (said.reason, said.message) == (wait.reason, wait.message):
        return None
    return _with(workload, now, ("QuotaReserved", False, wait.reason, wait.message))


def nominated(
    workload: Workload, grant: Nomination, is_own: Callable[[str], bool], now: datetime
) -> Document:
    """Or only reserved, if the grant has no cluster yet."""
    summary = grant.choice.summary() if grant.choice else "Waiting for the other checks."
    checks = []
    for name in grant.checks:
        state = workload.status.check(name) or with_state(
            AdmissionCheckState(name), "Pending", "Not checked yet", now
        )
        checks.append(with_state(state, "Pending", summary, now) if is_own(name) else state)
    reserved = f"Quota reserved in ClusterQueue {grant.admission.cluster_queue}"
    changes = [("QuotaReserved", True, "QuotaReserved", reserved)]
    if (evicted := workload.status.condition("Evicted")) and evicted.status == "True":
        changes.append(("Evicted", False, "QuotaReserved", f"Previously: {evicted.message}"))
    return _with(workload, now, *changes) | {
        "admission": grant.admission,
        "admissionChecks": checks,
        "nominatedClusterNames": [grant.choice.cluster] if grant.choice else None,
    }


def admitted(workload: Workload, is_own: Callable[[str], bool], now: datetime) -> Document:
    checks = workload.status.admission_checks
    return _with(
        workload, now, ("Admitted", True, "Admitted", f"The Job was created on {workload.cluster}")
    ) | {
        "admissionChecks": [
            with_state(each, "Ready", each.message, now) if is_own(each.name) else each for each in checks
        ],
        "nominatedClusterNames": None,
        "clusterName": workload.cluster,
    }


def adopted(
    workload: Workload, admission: Admission, cluster: str, queues: Queues, now: datetime
) -> Document:
    """Straight to admitted, from any state, for a copy that exists already."""
    message, queue = (
        f"Found on {cluster}, where it had been sent earlier.",
        queues.by_name.get(admission.cluster_queue),
    )
    names = queue.checks_for(set(flavors_of(admission))) if queue else []
    changes = [
        ("QuotaReserved", True, "QuotaReserved", f"Quota reserved in ClusterQueue {admission.cluster_queue}"),
        ("Admitted", True, "Admitted", message),
        *(
            (kind, False, "Adopted", message)
            for kind in ("Evicted", UNREACHABLE)
            if workload.status.holds(kind)
        ),
    ]
    return _with(workload, now, *changes) | {
        "admission": admission,
        "admissionChecks": [with_state(AdmissionCheckState(name), "Ready", message, now) for name in names],
        "nominatedClusterNames": None,
        "clusterName": cluster,
    }


def pods_ready(workload: Workload, now: datetime) -> Document:
    return _with(workload, now, ("PodsReady", True, "Recovered", "Nothing holds up its pods"))


def pods_not_ready(workload: Workload, reason: str, message: str, now: datetime) -> Document:
    return _with(workload, now, ("PodsReady", False, reason, message))


def unreachable(workload: Workload, message: str, now: datetime) -> Document:
    return _with(workload, now, (UNREACHABLE, True, "NoAnswer", message))


def reachable(workload: Workload, now: datetime) -> Document:
    return _with(workload, now, (UNREACHABLE, False, "Connected", f"{workload.cluster} answers again"))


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
    checks = {each.name for each in workload.status.admission_checks}
    if queue and not workload.cluster and checks != set(queue.checks_for(set(flavors_of(admission)))):
        return "AdmissionCheck", f"The admission checks of ClusterQueue {queue.name} have changed"
    return None


def evict(workload: Workload, reason: str, message: str, now: datetime) -> Iterator[Action]:
    if workload.spec.active and any(each.state == "Rejected" for each in workload.status.admission_checks):
        yield PatchWorkload({"spec": {"active": False}})
    yield Evict(reason, message, evicted(workload, reason, message, now))


def evicted(workload: Workload, reason: str, message: str, now: datetime) -> Document:
    return _with(workload, now, ("Evicted", True, reason, message))


def requeued(workload: Workload, now: datetime) -> Document:
    cause = workload.status.condition("Evicted")
    reason, message = (cause.reason, cause.message) if cause else ("Pending", "")
    changes = [("QuotaReserved", False, "Pending", message), ("Requeued", True, reason, message)]
    if workload.status.holds("Admitted"):
        changes.append(("Admitted", False, "NoReservation", "The Workload has no reservation"))
    kept = _with(workload, now, *changes)["conditions"]
    emptied = dict.fromkeys(("admission", "admissionChecks", "nominatedClusterNames", "clusterName"))
    return {"conditions": [each for each in kept if each["type"] not in ("PodsReady", UNREACHABLE)]} | emptied


def finished(workload: Workload, outcome: Document, now: datetime) -> Document:
    """`outcome` is the Job's last condition."""
    reason = "Succeeded" if outcome.get("type") == "Complete" else "Failed"
    return _with(
        workload, now, ("Finished", True, reason, outcome.get("message") or f"The Job {reason.lower()}")
    )


def with_state(check: AdmissionCheckState, state: str, message: str, now: datetime) -> AdmissionCheckState:
    since = check.last_transition_time if check.state == state else None
    return replace(
        check, state=state, message=message, last_transition_time=since or now.replace(microsecond=0)
    )


def _with(workload: Workload, now: datetime, *changes: _Change) -> Document:
    news = (condition(*change, workload.metadata.generation) for change in changes)
    return {"conditions": conditions.to_json(conditions.merged(workload.status.conditions, news, now))}
