"""One step of dispatch: the cache and the time go in, and the requests for one object come out.

The hub performs them, the simulator applies them to its own objects, and `plan` leaves them undone.
"""

import re
from collections.abc import Iterable
from datetime import datetime

from berth.api.config import ConfigMap
from berth.api.kueue import JobKey, Workload
from berth.dispatch import other_namespaces, statuses
from berth.dispatch.actions import (
    Action,
    Enqueue,
    Event,
    Get,
    ListEvents,
    Recharge,
    RecordOutcome,
    ReleaseCluster,
    Request,
    StepAgain,
    Task,
    UpdateStatus,
)
from berth.dispatch.cache import DispatchCache
from berth.dispatch.external_view import external_view
from berth.dispatch.finish import LONGEST_RETRY_SECONDS, WATCH_SECONDS
from berth.dispatch.lifecycle import external, standalone, transitions
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.queue.verdicts import INADMISSIBLE, LACKS_QUOTA, Inadmissible, Nomination
from berth.dispatch.state import WorkloadState
from berth.dispatch.views import view_of

_EXPLANATIONS_AT_ONCE = 4
_NOT_OURS = "berth admits only the Workloads that it makes for the kinds of job that it knows"
_READS = Get, ListEvents
_NOTHING = Task(JobKey("", "", ""), [])
_COUNTS = re.compile(r"\b\d+/\d+ nodes|(?<=[:,] )\d+ |only \d+")


def step(cache: DispatchCache, now: datetime) -> Task | None:
    """None if there is nothing to do until an event, the end of a task or `cache.next_time`."""
    cache.advance(now)
    # Changes to jobs come first: each may free quota, or put a Workload in line.
    if cache.due:
        return _reconcile(cache, cache.due.pop(), now)

    cache.wake_pending()
    # The verdict is `evaluate`'s: flavors with quota to spare and the best cluster that fits, or victims.
    if cache.has_read_all and (examined := cache.queue.examine_next()):
        state, verdict = examined
        task = Task(state.job, [])
        if isinstance(verdict, Nomination):
            cache.assume(state, verdict)
            if cache.due.take(state.job):  # Nominate it, create the copy, admit it, and start the copy.
                task = _reconcile(cache, state.job, now)
        elif verdict:
            _displace(cache, state, verdict)
            if verdict.choice and verdict.choice.scale_ups:
                cache.patience.note(state, verdict.choice)
        return Task(task.key, task.requests, task.state, state if verdict else None)

    if cache.queue.unexplained and len(cache.due.busy) < _EXPLANATIONS_AT_ONCE:
        return _explain_next(cache, now)
    return None


def _reconcile(cache: DispatchCache, key: JobKey, now: datetime) -> Task:
    try:
        if reconcile := statuses.STEPS.get(key.kind):
            return _task(cache, key, None, reconcile(cache, key, now))
        return _reconcile_job(cache, key, now)
    except Exception:
        cache.due.done(key, again=False)
        cache.step_in(key, LONGEST_RETRY_SECONDS)
        raise


def _reconcile_job(cache: DispatchCache, key: JobKey, now: datetime) -> Task:
    """The Workloads of earlier jobs under this name come first, each until it has nothing to ask."""
    if key.kind in cache.unread_kinds:
        return _task(cache, key, None, ())
    job, current = cache.jobs.get(key), None
    for state in list(cache.workloads_of.get(key, ())):
        if not cache.settings.standalone:
            cache.account(state)
            actions: Iterable[Action] = external.reconcile(external_view(cache, state), now)
        elif key.kind not in cache.adapters:
            is_decided = cache.settings.decides_workloads and key.kind == Workload.resource.kind
            waits = state.workload.spec.active and not (
                state.workload.status.admission or state.workload.finished
            )
            actions = [Enqueue(None if is_decided else (INADMISSIBLE, _NOT_OURS))] * waits
        elif job and state.key == job.workload_key:
            current = state
            continue
        else:
            view = view_of(cache, key, None, state)
            view.unknown = ()
            actions = standalone.reconcile(view, now)
        if requests := _apply(cache, key, state, actions):
            if cache.settings.standalone:  # for the other Workloads
                cache.step_in(key, WATCH_SECONDS)
            return Task(key, requests, state)
    if not (cache.settings.standalone and key.kind in cache.adapters and (job or key in cache.copies_of)):
        return _task(cache, key, None, ())
    return _task(cache, key, current, standalone.reconcile(view_of(cache, key, job, current), now))


def _task(cache: DispatchCache, key: JobKey, state: WorkloadState | None, actions: Iterable[Action]) -> Task:
    if requests := _apply(cache, key, state, actions):
        return Task(key, requests, state)
    cache.due.done(key)
    return _NOTHING


def _apply(
    cache: DispatchCache, key: JobKey, state: WorkloadState | None, actions: Iterable[Action]
) -> list[Request]:
    """Does what changes only the cache, and gives the rest."""
    requests, enqueue, recharged = list[Request](), None, None
    for action in actions:
        if isinstance(action, Request):
            requests += [] if requests and isinstance(requests[-1], _READS) else [action]
        elif isinstance(action, StepAgain):
            cache.step_in(key, max(action.seconds, 0.001))
        elif isinstance(action, Enqueue):
            enqueue = action
        elif isinstance(action, Recharge):
            recharged = action.admission
        elif isinstance(action, RecordOutcome):
            remote = cache.remotes[action.cluster]
            remote.record_outcome(action.job_uid, Copy(action.cluster, remote.copies[key]))
            cache.due.add(JobKey(ConfigMap.resource.kind, key.namespace, action.cluster))
        elif isinstance(action, ReleaseCluster):
            assert state
            cache.use_cluster(state, "")
            cache.due.add(key)
    if state and state.recharged is not recharged:
        state.recharged = recharged
        cache.account(state)
    if state and state.nomination:
        if not enqueue or enqueue.hindrance:  # It has changed since it was put in line.
            cache.forget_nomination(state)
    elif state and enqueue and enqueue.hindrance:
        cache.queue.set_aside(state, Inadmissible(*enqueue.hindrance))
    elif state and enqueue and state.retry_at <= cache.queue.now:
        avoided = transitions.avoided(state.workload, cache.now)
        cache.queue.add(state, {cluster: reason for cluster, (reason, _) in avoided.items()})
        for _, seconds in avoided.values():
            cache.step_in(key, seconds + 0.001)
    elif state:
        cache.queue.remove(state)
    return requests


def _displace(cache: DispatchCache, state: WorkloadState, verdict: Inadmissible) -> None:
    for key in verdict.displaces:
        cache.workloads[key].displaced_by = _for_namespace(cache, str(state.job), cache.workloads[key])
        cache.due.add(cache.workloads[key].job)
    for victim in verdict.preemption.awaited.values() if verdict.preemption else ():
        cache.due.add(victim.job)


def _explain_next(cache: DispatchCache, now: datetime) -> Task:
    """Writes why a Workload waits, unless it says something of that kind already."""
    unexplained = cache.queue.unexplained
    unexplained.done(key := unexplained.pop())
    waiting = (
        each
        for each in cache.workloads_of.get(key, ())
        if each.reason and each.reason_kind != each.explained_kind
    )
    if not (state := next(waiting, None)) or not state.reason:
        return _NOTHING
    if not cache.due.take(key):
        unexplained.add_at(key, cache.queue.now + WATCH_SECONDS)
        return _NOTHING
    workload, actions = state.workload, list[Action]()
    reason = state.reason._replace(message=_for_namespace(cache, state.reason.message, state))
    if _COUNTS.sub("", reason.message) in (_COUNTS.sub("", each) for each in _reasons_on(workload)):
        state.explained_kind = state.reason_kind
    else:
        state.explained_at = cache.queue.now
        unexplained.add_at(key, cache.queue.now + WATCH_SECONDS)  # to see that it has landed
        job = cache.jobs.get(key)
        if cache.settings.standalone:
            actions.append(
                UpdateStatus(workload, transitions.waiting(workload, reason, cache.configuration.queues, now))
            )
        else:
            actions.append(external.set_check(external_view(cache, state), now, "Pending", reason.message))
        if reason.reason != LACKS_QUOTA:  # Waiting one's turn is no news.
            actions.append(Event(job.item if job else workload, reason.reason, reason.message))
    return _task(cache, key, None, actions)


def _for_namespace(cache: DispatchCache, text: str, reader: WorkloadState) -> str:
    def workload_of(namespace: str, name: str) -> Workload | None:
        keys = (JobKey(kind, namespace, name) for kind in cache.adapters)
        return next((each.workload for key in keys for each in cache.workloads_of.get(key, ())), None)

    return other_namespaces.unnamed(text, reader.job.namespace, workload_of)


def _reasons_on(workload: Workload) -> list[str]:
    if workload.status.admission:
        return [each.message for each in workload.status.admission_checks]
    return [workload.status.message_if("QuotaReserved", "False")]
