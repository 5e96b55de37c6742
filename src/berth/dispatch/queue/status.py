"""The status of each queue: its condition, its Workloads counted, and the quota that they hold."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from berth.api import conditions
from berth.api.kueue import (
    ClusterQueue,
    FairSharingStatus,
    FlavorUsage,
    LocalQueue,
    QueueStatus,
    ResourceUsage,
    Workload,
)
from berth.api.quantity import spell
from berth.dispatch.queue.queues import Queue, Queues
from berth.dispatch.queue.quota import Usage, add_usage


@dataclass(slots=True)
class _Counts:
    pending: int = 0
    reserving: int = 0
    admitted: int = 0
    reserved: Usage = field(default_factory=lambda: defaultdict(int))
    used: Usage = field(default_factory=lambda: defaultdict(int))


class QueueCounts:
    def __init__(self) -> None:
        self._by_key = defaultdict[str, _Counts](_Counts)
        """Only a LocalQueue's key has a slash."""

    def add(self, workload: Workload, sign: int) -> None:
        if workload.finished:
            return
        if not (admission := workload.status.held):
            self._by_key[workload.local_queue].pending += sign * workload.spec.active
        for key in (workload.local_queue, admission.cluster_queue) if admission else ():
            assert admission
            counts = self._by_key[key]
            counts.reserving += sign
            add_usage(counts.reserved, admission.pod_set_assignments, sign)
            if workload.status.holds("Admitted"):
                counts.admitted += sign
                add_usage(counts.used, admission.pod_set_assignments, sign)
        local = self._by_key[workload.local_queue]
        if not (local.pending or local.reserving):
            del self._by_key[workload.local_queue]

    def status(
        self,
        subject: ClusterQueue | LocalQueue,
        queues: Queues,
        now: datetime,
        sharing: FairSharingStatus | None = None,
    ) -> QueueStatus:
        counts, is_local = self._of(subject.key), isinstance(subject, LocalQueue)
        queue = queues.behind(subject.key) if is_local else queues.by_name[subject.name]
        activity = queues.local_activity(subject.key) if is_local or not queue else queue.activity
        active = conditions.condition("Active", *activity, subject.metadata.generation)
        waiting = [subject.key] if is_local else [key for key in queues.local if queues.behind(key) is queue]
        return QueueStatus(
            conditions.merged(subject.status.conditions, [active], now),
            sum(self._of(key).pending for key in waiting),
            counts.reserving,
            counts.admitted,
            _by_flavor(counts.reserved, queue, with_borrowed=not is_local),
            _by_flavor(counts.used, queue, with_borrowed=not is_local),
            sharing,
        )

    def _of(self, key: str) -> _Counts:
        return self._by_key.get(key) or _Counts()


def _by_flavor(usage: Usage, queue: Queue | None, *, with_borrowed: bool) -> tuple[FlavorUsage, ...]:
    flavors: dict[str, list[ResourceUsage]] = {}
    for (flavor, resource), limits in queue.limits.items() if queue else ():
        total = usage[flavor, resource]
        borrowed = spell(max(total - limits.nominal, 0)) if with_borrowed else None
        flavors.setdefault(flavor, []).append(ResourceUsage(resource, spell(total), borrowed))
    return tuple(FlavorUsage(name, tuple(resources)) for name, resources in flavors.items())
