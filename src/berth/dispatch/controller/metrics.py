"""The metrics of dispatch. Only a standalone hub has those of queues, under Kueue's names and labels."""

import collections
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from cachetools import LRUCache
from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from berth.api.kueue import ClusterQueue, Workload
from berth.api.quantity import parse_quantity
from berth.dispatch.cache import DispatchCache
from berth.dispatch.queue.queues import Queue

WAITING = Gauge("berth_dispatch_waiting_workloads", "Unfinished Workloads that have no cluster.")
SENT = Counter("berth_dispatch_sent", "Workloads sent to a cluster.", ["cluster"])
WITHDRAWN = Counter("berth_dispatch_withdrawn", "Workloads taken back from a cluster.", ["reason"])

_ROLE = "leader"
_BY_CLASS = ("cluster_queue", "priority_class", "replica_role")
_BUCKETS = (1, *(2.5 * 2**power for power in range(15)))
_RESERVED = Counter("kueue_quota_reserved_workloads", "Workloads that got quota.", _BY_CLASS)
_ADMITTED = Counter("kueue_admitted_workloads", "Workloads that were admitted.", _BY_CLASS)
_FINISHED = Counter("kueue_finished_workloads", "Workloads that ended.", _BY_CLASS)
_RESERVED_WAIT, _ADMITTED_WAIT = (
    Histogram(name, f"From a Workload's creation or requeue to its {end}.", _BY_CLASS, buckets=_BUCKETS)
    for name, end in (
        ("kueue_quota_reserved_wait_time_seconds", "quota"),
        ("kueue_admission_wait_time_seconds", "admission"),
    )
)
_EVICTED = Counter("kueue_evicted_workloads", "Evictions.", (*_BY_CLASS, "reason", "underlying_cause"))
_PREEMPTED = Counter(
    "kueue_preempted_workloads", "Preemptions.", ("preempting_cluster_queue", "reason", "replica_role")
)
_REQUEUED = LRUCache[str, datetime | None](10_000)
"""By uid. A Workload stops saying when, as soon as it gets quota again."""

_BY_RESOURCE = ("cohort", "flavor", "resource")
_GAUGES = {
    "kueue_pending_workloads": ("Workloads that wait for quota.", ("status",)),
    "kueue_reserving_active_workloads": ("Unfinished Workloads that hold quota.", ()),
    "kueue_admitted_active_workloads": ("Unfinished Workloads that are admitted.", ()),
    "kueue_cluster_queue_status": ("1 for the status that the queue has.", ("status",)),
    "kueue_cluster_queue_weighted_share": ("Under fair sharing, what it borrows by its weight.", ("cohort",)),
    "kueue_cluster_queue_nominal_quota": ("Its own quota.", _BY_RESOURCE),
    "kueue_cluster_queue_borrowing_limit": ("The most that it may borrow.", _BY_RESOURCE),
    "kueue_cluster_queue_lending_limit": ("The most that it lends.", _BY_RESOURCE),
    "kueue_cluster_queue_resource_reservation": ("The quota that its Workloads hold.", _BY_RESOURCE),
    "kueue_cluster_queue_resource_usage": ("The quota that its admitted Workloads hold.", _BY_RESOURCE),
}


def count_changes(cache: DispatchCache, before: Workload, workload: Workload) -> None:
    status, reference = workload.status, workload.spec.priority_class_ref
    if not status.admission:
        return
    if not before.status.admission and before.status.holds("Requeued"):
        _REQUEUED[workload.metadata.uid] = before.status.since("QuotaReserved")
    labels = status.admission.cluster_queue, reference.name if reference else "", _ROLE
    held = {each.type for each in before.status.conditions if each.status == "True"}
    for news in (each for each in status.conditions if each.status == "True" and each.type not in held):
        if news.type in ("QuotaReserved", "Admitted"):
            count, wait = (
                (_ADMITTED, _ADMITTED_WAIT) if news.type == "Admitted" else (_RESERVED, _RESERVED_WAIT)
            )
            count.labels(*labels).inc()
            since = _REQUEUED.get(workload.metadata.uid) or workload.metadata.creation_timestamp
            if since and (time := news.last_transition_time):
                wait.labels(*labels).observe(max((time - since).total_seconds(), 0))
        elif news.type == "Finished":
            _FINISHED.labels(*labels).inc()
        elif news.type == "Evicted":
            _EVICTED.labels(*labels, news.reason, "").inc()
        elif news.type == "Preempted":
            preemptor = cache.queue.holds.preemptor_of(workload.key)
            queue = preemptor and cache.configuration.queues.behind(preemptor.workload.local_queue)
            _PREEMPTED.labels(queue.name if queue else "", news.reason, _ROLE).inc()


class _Queues(Collector):
    """The gauges are worked out at each scrape, so those of a queue that is deleted go with it."""

    _cache: DispatchCache | None = None

    @contextmanager
    def reading(self, cache: DispatchCache) -> Iterator[None]:
        self._cache = cache
        try:
            yield
        finally:
            self._cache = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if not (cache := self._cache):
            return
        families = {
            name: GaugeMetricFamily(name, text, labels=("cluster_queue", "replica_role", *labels))
            for name, (text, labels) in _GAUGES.items()
        }
        queues, pending = cache.configuration.queues, collections.Counter[tuple[str, bool]]()
        for state in cache.workloads.values():
            workload = state.workload
            waits = workload.spec.active and not (workload.status.admission or workload.finished)
            if waits and (queue := queues.behind(workload.local_queue)):
                pending[queue.name, state.reason is not None] += 1
        for name, stored in cache.configuration.all(ClusterQueue).items():
            if queue := queues.by_name.get(name):
                for metric, labels, value in _samples(queue, stored, pending):
                    families[f"kueue_{metric}"].add_metric((name, _ROLE, *labels), value)
        yield from families.values()


def _samples(
    queue: Queue, stored: ClusterQueue, pending: collections.Counter[tuple[str, bool]]
) -> Iterator[tuple[str, tuple[str, ...], float]]:
    status, cohort = stored.status, queue.spec.cohort_name
    yield "pending_workloads", ("active",), pending[queue.name, False]
    yield "pending_workloads", ("inadmissible",), pending[queue.name, True]
    yield "reserving_active_workloads", (), status.reserving_workloads or 0
    yield "admitted_active_workloads", (), status.admitted_workloads or 0
    yield "cluster_queue_status", ("active",), queue.activity.active
    yield "cluster_queue_status", ("pending",), not queue.activity.active
    if status.fair_sharing:
        yield "cluster_queue_weighted_share", (cohort,), status.fair_sharing.weighted_share
    for slot, limits in queue.limits.items():
        for metric, amount in zip(("nominal_quota", "borrowing_limit", "lending_limit"), limits, strict=True):
            if amount is not None:
                yield f"cluster_queue_{metric}", (cohort, *slot), amount / 1000
    for metric, flavors in ("reservation", status.flavors_reservation), ("usage", status.flavors_usage):
        for flavor in flavors:
            for each in flavor.resources:
                total = float(parse_quantity(str(each.total or 0)))
                yield f"cluster_queue_resource_{metric}", (cohort, flavor.name, each.name), total


QUEUES = _Queues()
REGISTRY.register(QUEUES)
