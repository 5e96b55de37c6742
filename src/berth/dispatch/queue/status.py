"""The status of each queue: its condition, its Workloads counted, and the quota that they hold."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from berth.api import conditions
from berth.api.kueue import ClusterQueue, FlavorUsage, LocalQueue, QueueStatus, ResourceUsage, Workload
from berth.api.quantity import spell
from berth.dispatch.queue.queues import Queue, Queues
from berth.dispatch.queue.quota import Usage, usage_of


@dataclass
class _Tally:
    pending: int = 0
    reserving: int = 0
    admitted: int = 0
    reserved: Usage = field(default_factory=Counter)
    used: Usage = field(default_factory=Counter)

    def add(self, workload: Workload) -> None:
        if not (admission := workload.status.admission):
            self.pending += workload.spec.active
            return
        self.reserving += 1
        self.reserved.update(usage := usage_of(admission))
        if workload.status.holds("Admitted"):
            self.admitted += 1
            self.used.update(usage)


def statuses(
    subjects: Iterable[ClusterQueue | LocalQueue],
    queues: Queues,
    workloads: Iterable[Workload],
    now: datetime,
) -> Iterator[tuple[ClusterQueue | LocalQueue, QueueStatus]]:
    tallies = defaultdict[str, _Tally](_Tally)  # Only a LocalQueue's key has a slash.
    for workload in workloads:
        if not workload.finished:
            tallies[workload.local_queue].add(workload)
            if workload.status.admission:
                tallies[workload.status.admission.cluster_queue].add(workload)
            elif queue := queues.behind(workload.local_queue):
                tallies[queue.name].add(workload)
    for subject in subjects:
        tally, is_local = tallies[subject.key], isinstance(subject, LocalQueue)
        queue = queues.behind(subject.key) if is_local else queues.by_name[subject.name]
        activity = queues.local_activity(subject.key) if is_local or not queue else queue.activity
        active = conditions.condition("Active", *activity, subject.metadata.generation)
        yield (
            subject,
            QueueStatus(
                conditions.merged(subject.status.conditions, [active], now),
                tally.pending,
                tally.reserving,
                tally.admitted,
                _by_flavor(tally.reserved, queue, with_borrowed=not is_local),
                _by_flavor(tally.used, queue, with_borrowed=not is_local),
            ),
        )


def _by_flavor(usage: Usage, queue: Queue | None, *, with_borrowed: bool) -> tuple[FlavorUsage, ...]:
    flavors: dict[str, list[ResourceUsage]] = {}
    for (flavor, resource), limits in queue.limits.items() if queue else ():
        total = usage[flavor, resource]
        borrowed = spell(max(total - limits.nominal, 0)) if with_borrowed else None
        flavors.setdefault(flavor, []).append(ResourceUsage(resource, spell(total), borrowed))
    return tuple(FlavorUsage(name, tuple(resources)) for name, resources in flavors.items())
