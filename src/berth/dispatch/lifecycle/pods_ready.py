"""What holds up the pods of a copy."""

from datetime import datetime

from berth.api.events import CoreEvent
from berth.dispatch.actions import Actions, ListEvents, StepAgain
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.transitions import left
from berth.dispatch.lifecycle.view import Notes

_SETTLE_SECONDS = 2.0
"""Any pod lacks a node for a moment."""
_BACKLOG_SECONDS = 30.0
"""After a burst, the cluster's controller and scheduler need a while to get to every job."""
_LONGEST_EVENTS_PAUSE = 60.0


def problem_of(copy: Copy, create_failure: str = "") -> str:
    """Why fewer of its pods run than it wants. Empty if that is no trouble, as before a retry."""
    job, pods, due = copy.job, copy.pods, pods_due(copy)
    if pods.running >= due:
        return ""
    if job.suspended:
        return "it was suspended there"
    if pods.existing < due and create_failure:
        return create_failure
    return pods.problem if pods.existing or job.has_made_pods or copy.has_run else "no pod has been created"


def seconds_until_news(copy: Copy, create_failure: str) -> float:
    """How long a problem must last to be worth a write."""
    pods = copy.pods
    is_in_backlog = not (copy.job.suspended or create_failure) and pods.examined == pods.running
    return _BACKLOG_SECONDS if is_in_backlog else _SETTLE_SECONDS


def pods_due(copy: Copy) -> int:
    return sum(copy.job.pods_due().values())


def read_events(copy: Copy, notes: Notes, now: datetime) -> Actions:
    """Only they tell why a pod cannot be made. They are read less often as a shortage lasts."""
    if copy.pods.existing >= pods_due(copy) or not copy.job.may_lack_pods:
        notes.short_since, notes.events_read_at, notes.create_failure = None, None, ""
        return
    since = notes.short_since = notes.short_since or now
    last = notes.events_read_at or since
    pause = min(max(_SETTLE_SECONDS / 2, (last - since).total_seconds() / 2), _LONGEST_EVENTS_PAUSE)
    if (early := left(last, pause, now)) > 0:
        yield StepAgain(early)
    else:
        notes.events_read_at = now
        yield ListEvents(copy.job.item, copy.cluster)


def create_failure(events: list[CoreEvent]) -> str:
    """What the job's controller said, if its last try to make a pod failed."""
    tries = (each for each in events if each.reason in ("SuccessfulCreate", "FailedCreate"))
    last = max(tries, key=lambda each: int(each.metadata.resource_version), default=None)
    return last.message if last and last.reason == "FailedCreate" else ""
