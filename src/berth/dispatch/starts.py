"""The place in line and the start of every waiting Workload, from the hub's queues and Workloads alone."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime

from berth.api.kueue import JobKey, Workload
from berth.api.meta import Object
from berth.dispatch.cache import DispatchCache
from berth.dispatch.queue.estimates import Estimate, Estimator, needs_a_change
from berth.dispatch.queue.verdicts import Inadmissible
from berth.dispatch.settings import DispatchSettings
from berth.usage.runs import Run


def starts(
    queues: Iterable[Object],
    workloads: Iterable[Workload],
    now: datetime,
    reasons: Mapping[str, Inadmissible | None] | None = None,
    history: Iterable[Run] = (),
    wanted: Container[JobKey] | None = None,
) -> dict[JobKey, Estimate]:
    """`reasons`, by a Workload's key, stand in place of those that are written on it."""
    cache = DispatchCache(DispatchSettings(by_quota_alone=True, reports=False))
    for item in queues:
        cache.put(item)
    cache.advance(now)
    put_workloads(cache, workloads, history)
    return starts_in(cache, reasons, wanted)


def put_workloads(cache: DispatchCache, workloads: Iterable[Workload], history: Iterable[Run]) -> None:
    """So that durations are learnt in the order in which the jobs ended."""
    in_order = sorted(workloads, key=lambda each: each.status.since("Finished") or cache.now)
    cache.queue.durations.recall(history, {each.metadata.uid for each in in_order})
    for workload in in_order:
        cache.put(workload)


def starts_in(
    cache: DispatchCache,
    reasons: Mapping[str, Inadmissible | None] | None = None,
    wanted: Container[JobKey] | None = None,
) -> dict[JobKey, Estimate]:
    """For a cache that has taken no step. This puts its Workloads in line."""
    waiting = [state for state in cache.workloads.values() if waits(state.workload)]
    for state in waiting:
        cache.queue.add(state, {})
        state.reason = reasons.get(state.key) if reasons else None
    estimator = Estimator(cache.queue, filter(needs_a_change, waiting))
    asked = (each for each in waiting if wanted is None or each.job in wanted)
    return {state.job: found for state in asked if (found := estimator.of(state))}


def waits(workload: Workload) -> bool:
    return workload.spec.active and not (
        workload.finished or workload.cluster or workload.status.holds("Admitted")
    )
