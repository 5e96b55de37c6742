"""The steps that a hub would take now, with none of their requests made."""

from collections.abc import Iterator
from datetime import datetime

from berth.api.kueue import Workload
from berth.dispatch.actions import Update
from berth.dispatch.cache import DispatchCache
from berth.dispatch.finish import finish
from berth.dispatch.state import WorkloadState
from berth.dispatch.step import step


def dry_run(cache: DispatchCache, now: datetime) -> Iterator[WorkloadState]:
    """Gives each Workload as it gets its verdict. Those that are nominated keep their quota and room."""
    while (task := step(cache, now)) is not None:
        updates = (
            each for each in task.requests if isinstance(each, Update) and isinstance(each.item, Workload)
        )
        if (update := next(updates, None)) and not task.state.workload.cluster:
            cache.put(update.applied_to(update.item))  # It is brought up to date before it joins the queue.
            finish(cache, task, now)
        elif task.examined:
            yield task.examined


def why_not_in_line(state: WorkloadState) -> str:
    """For one that got no verdict, and has no cluster."""
    status = state.workload.status
    if cause := status.message_if("Evicted", "True") if status.admission else "":
        return f"It is giving up its quota: {cause}"
    if unready := [each.name for each in status.admission_checks if each.state != "Ready"]:
        return f"It has quota, and waits for the checks of other controllers: {', '.join(unready)}."
    return "It is not in line yet; `berth jobs` says why."
