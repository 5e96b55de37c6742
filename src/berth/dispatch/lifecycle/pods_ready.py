"""Following the pods of a copy: saying what holds them up, and withdrawing one that cannot start."""

from collections.abc import Iterator
from datetime import datetime

from berth.api.kueue import Workload
from berth.dispatch.actions import (
    Action,
    BackOffCluster,
    Event,
    PatchWorkloadStatus,
    ReadEvents,
    Remember,
    StepAgain,
)
from berth.dispatch.lifecycle import transitions
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.view import View

BACK_OFF_SECONDS = 600.0
_SETTLE_SECONDS = 2.0
"""Any pod lacks a node, or is yet to be made, for a moment."""
_REPORT_AGAIN_SECONDS = 5.0
_LONGEST_EVENTS_PAUSE = 60.0


def problem_of(copy: Copy, create_failure: str = "") -> str:
    """Why fewer of its pods run than it wants. Empty if that is no trouble, as before a retry."""
    job, pods, status = copy.job, copy.pods, copy.job.status
    if pods.running >= job.pods_due:
        return ""
    if job.suspended:
        return "it was suspended there"
    if pods.existing < job.pods_due and create_failure:
        return create_failure
    if not (pods.existing or status.active or status.failed or status.succeeded):
        return "no pod has been created"
    return pods.problem


def follow_pods(view: View, workload: Workload, copy: Copy, now: datetime) -> Iterator[Action]:
    notes = view.notes
    yield from _read_events(view, copy, now)
    if not (problem := problem_of(copy, notes.create_failure)):
        yield Remember({"troubled_since": None})
        if workload.pods_problem:
            yield PatchWorkloadStatus(transitions.pods_ready(workload, now))
        return
    yield Remember({"troubled_since": (since := notes.troubled_since or now)})
    troubled, timeout = (now - since).total_seconds(), view.start_timeout
    if not copy.has_work:
        if troubled >= timeout:
            reason = f"no pod started there in {timeout:g} s: {problem}"
            yield BackOffCluster(copy.cluster, reason, BACK_OFF_SECONDS)
            yield from transitions.evict(
                workload, "PodsReadyTimeout", f"Withdrawn from {copy.cluster}: {reason}", now
            )
            return
        yield StepAgain(timeout - troubled)

    message = f"{copy.pods.running} of {copy.job.pods_due} pods run on {copy.cluster}; {problem}"
    if message != workload.pods_problem:
        if (
            early := max(_SETTLE_SECONDS - troubled, left(notes.reported_at, _REPORT_AGAIN_SECONDS, now))
        ) > 0:
            yield StepAgain(early)
            return
        reason = transitions.WAIT_FOR_RECOVERY if copy.has_work else transitions.WAIT_FOR_START
        yield PatchWorkloadStatus(transitions.pods_not_ready(workload, reason, message, now))
        yield Remember({"reported_at": now})
        yield Event("PodsNotReady", message)


def left(start: datetime | None, seconds: float, now: datetime) -> float:
    """Of a wait of so many seconds. One that never began is over."""
    return seconds - (now - start).total_seconds() if start else 0.0


def _read_events(view: View, copy: Copy, now: datetime) -> Iterator[Action]:
    """Only they tell why a pod cannot be made. They are read less often as a shortage lasts."""
    notes = view.notes
    if copy.pods.existing >= copy.job.pods_due:
        yield Remember({"short_since": None, "events_read_at": None, "create_failure": ""})
        return
    since = notes.short_since or now
    last = notes.events_read_at or since
    pause = min(max(_SETTLE_SECONDS / 2, (last - since).total_seconds() / 2), _LONGEST_EVENTS_PAUSE)
    if (early := left(last, pause, now)) > 0:
        yield Remember({"short_since": since})
        yield StepAgain(early)
    else:
        yield Remember({"events_read_at": now})
        yield ReadEvents(copy)
        yield StepAgain(0)
