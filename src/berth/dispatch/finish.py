"""What follows from the end of a task: answers are noted, and what has failed is tried again."""

from datetime import datetime

from berth.api.dependencies import Dependency
from berth.dispatch.actions import (
    CONFLICT,
    FORBIDDEN,
    NOT_FOUND,
    Apply,
    Create,
    Delete,
    Event,
    Failure,
    Get,
    ListEvents,
    Task,
)
from berth.dispatch.cache import DispatchCache
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.lifecycle import pods_ready
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.state import WorkloadState

WATCH_SECONDS = 1.0
"""After a conflict, the watch is about to bring the newer version."""
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.05, 10.0
_WATCH_IS_BEHIND = Failure("the watch is behind", CONFLICT)


def finish(cache: DispatchCache, task: Task, now: datetime, failure: Failure | None = None) -> Event | None:
    """`failure` is that of the task's last request. Gives the Event that tells of it, if one should."""
    cache.advance(now)
    key, request, state = task.key, task.last, task.state
    # The cache learns of a deletion only from its watch. A step before that would repeat it.
    cache.due.done(key, again=not isinstance(request, Delete))
    if isinstance(request, Delete):
        cache.step_in(key, FIRST_RETRY_SECONDS)
    elif state and isinstance(request, Get):
        failure = _take_answer(cache, state, request, task, failure)
    elif state and isinstance(request, ListEvents) and (not failure or failure.status == FORBIDDEN):
        state.notes.create_failure, failure = pods_ready.create_failure(task.reply or []), None
        cache.due.add(key)
    if failure:
        return _take_failure(cache, task, failure)
    cache.failures.pop(key, None)
    return None


def _take_failure(cache: DispatchCache, task: Task, failure: Failure) -> Event | None:
    key, request, state = task.key, task.last, task.state
    remote = cache.remotes.get(request.cluster) if request else None
    is_dependency = request is not None and isinstance(request.item, Dependency)
    if state and is_dependency and isinstance(request, Create) and failure.status != CONFLICT:
        state.notes.dependency_failure = failure
    if isinstance(request, Apply) and failure.status == FORBIDDEN and remote:
        remote.refused_record_at, unwritten = cache.now, remote.ended[key.namespace].unwritten
        while unwritten:
            _, (job, _) = unwritten.popitem()
            cache.due.add(job)
    elif state and isinstance(request, Create) and request.cluster and not is_dependency:
        cache.step_in(key, WATCH_SECONDS if state.notes.send_failure else 0)
        state.notes.send_failure, state.notes.copy_absent_at = failure, ""
    elif failure.status in (CONFLICT, NOT_FOUND):
        cache.step_in(key, WATCH_SECONDS)
    else:
        cache.failures[key] += 1
        pause = min(FIRST_RETRY_SECONDS * 2 ** min(cache.failures[key], 16), LONGEST_RETRY_SECONDS)
        cache.step_in(key, pause)
        if state and state.nomination and failure.status and not failure.outcome_unknown:
            state.retry_at = cache.queue.now + pause  # The hub refuses its writes, so it must not hold quota.
            cache.forget_nomination(state)
        if key in cache.jobs:
            return Event(cache.jobs[key].item, "RequestFailed", failure.message)
    return None


def _take_answer(
    cache: DispatchCache, state: WorkloadState, request: Get, task: Task, failure: Failure | None
) -> Failure | None:
    notes, workload, found = state.notes, state.workload, task.reply
    if failure and failure.status == NOT_FOUND:
        failure = found = None
    if not cache.settings.standalone:
        if request.version == workload.metadata.resource_version:
            notes.fetched[request.item.resource.kind] = failure or found
    elif failure:
        return failure
    elif request.cluster:
        is_own = found and cache.is_own(found, request.cluster)
        if is_own and Copy(request.cluster, adapted(found)).belongs_to(cache.jobs.get(state.job), workload):
            return _WATCH_IS_BEHIND
        notes.copy_absent_at = request.version
    elif found and found.metadata.uid == workload.job_uid and adapted(found).is_queued:
        return _WATCH_IS_BEHIND
    else:
        notes.job_absent_at = request.version
    cache.due.add(state.job)
    return None
