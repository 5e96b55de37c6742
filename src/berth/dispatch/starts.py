"""The place in line and the start of every waiting Workload, from the hub's queues and Workloads alone."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from berth.api.kueue import JobKey, Workload
from berth.api.meta import Object
from berth.dispatch.cache import DispatchCache
from berth.dispatch.queue.estimates import Estimate, Estimator
from berth.dispatch.queue.verdicts import Inadmissible
from berth.dispatch.settings import DispatchSettings
from berth.usage.runs import Run


def starts(
    queues: Iterable[Object],
    workloads: Iterable[Workload],
    now: datetime,
    reasons: Mapping[str, Inadmissible | None] | None = None,
    history: Iterable[Run] = (),
) -> dict[JobKey, Estimate]:
    """`reasons`, by a Workload's key, stand in place of those that are written on it."""
    cache = DispatchCache(DispatchSettings(by_quota_alone=True, reports=False))
    for item in queues:
        cache.put(item)
    cache.advance(now)
    in_order = sorted(workloads, key=lambda each: each.status.since("Finished") or now)
    cache.queue.durations.recall(history, {each.metadata.uid for each in in_order})
    for workload in in_order:
        cache.put(workload)
    waiting = [state for state in cache.workloads.values() if _waits(state.workload)]
    for state in waiting:
        cache.queue.add(state, {})
        state.reason = reasons.get(state.key) if reasons else None
    estimator = Estimator(cache.queue)
    return {state.job: found for state in waiting if (found := estimator.of(state))}


def _waits(workload: Workload) -> bool:
    return workload.spec.active and not (
        workload.finished or workload.cluster or workload.status.holds("Admitted")
    )
