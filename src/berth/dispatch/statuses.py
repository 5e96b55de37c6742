"""The steps for what is not a job: the statuses of queues, checks and clusters, and the MultiKueueConfigs."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from berth.api import conditions
from berth.api.config import ConfigMap
from berth.api.kueue import (
    MAX_CONFIG_CLUSTERS,
    PLACEMENT_CONTROLLER,
    UNKNOWN_JOBS,
    AdmissionCheck,
    ClusterQueue,
    FairSharingStatus,
    JobKey,
    LocalQueue,
    MultiKueueCluster,
    MultiKueueConfig,
    MultiKueueConfigSpec,
)
from berth.api.managed_clusters import ObservedCondition
from berth.api.meta import Labels, ObjectMeta
from berth.api.multikueue import KUEUE_NAMESPACE_ANNOTATION
from berth.dispatch.actions import Actions, Apply, Delete, Event, Update, UpdateStatus
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.choice import Route
from berth.dispatch.clusters.remote import RemoteCluster
from berth.dispatch.lifecycle.copies import WORKLOAD_ANNOTATION
from berth.dispatch.lifecycle.failover import ABANDONED_PREFIX
from berth.dispatch.queue.queues import ActiveCondition
from berth.dispatch.sending import UNUSED
from berth.text import some_of

_KEPT_LABEL = "berth.dev/follows-placement"
_NAMES_SHOWN = _DELETED_AT_ONCE = 100


def _queue(cache: DispatchCache, key: JobKey, now: datetime) -> Actions:
    queue: ClusterQueue | LocalQueue | None
    queue = cache.configuration.all(LocalQueue).get(str(key)) or cache.configuration.all(ClusterQueue).get(
        str(key)
    )
    if queue and cache.settings.standalone:
        queues, sharing = cache.configuration.queues, None
        if cache.settings.fair_sharing and isinstance(queue, ClusterQueue):
            sharing = FairSharingStatus(cache.usage.weighted_share(queues.nodes[queue.name]))
        elif consumed := cache.queue.local_usage.status(queue.key):
            sharing = FairSharingStatus(0, consumed)
        status = cache.counts.status(queue, queues, now, sharing)
        yield from [UpdateStatus(queue, status)] * (status != queue.status)


def _check(cache: DispatchCache, key: JobKey, now: datetime) -> Actions:
    check, activity = (
        cache.configuration.all(AdmissionCheck).get(key.name),
        cache.configuration.routes.activity,
    )
    if (
        check
        and key.name in activity
        and (cache.settings.standalone or check.spec.controller_name == PLACEMENT_CONTROLLER)
    ):
        yield from _set_active(check, activity[key.name], now)


def _cluster(cache: DispatchCache, key: JobKey, now: datetime) -> Actions:
    if not (access := cache.configuration.all(MultiKueueCluster).get(key.name)):
        return
    remote, annotations = cache.remotes.get(key.name), dict[str, str | None]()
    if access.metadata.annotations.get(KUEUE_NAMESPACE_ANNOTATION) != cache.settings.kueue_namespace:
        annotations[KUEUE_NAMESPACE_ANNOTATION] = cache.settings.kueue_namespace
    if remote and cache.settings.standalone:
        if not remote.unavailable:
            yield from _report_connected(access, remote, now)
            annotations |= dict.fromkeys(_abandoned_and_gone(access, remote))
        elif not remote.unavailable.loading:
            yield from _set_active(
                access, ActiveCondition(False, "ClientConnectionFailed", remote.unavailable.reason), now
            )
    if annotations:
        yield Update(access, annotations=annotations)


def _report_connected(access: MultiKueueCluster, remote: RemoteCluster, now: datetime) -> Actions:
    said, news, unknown = access.status.message_if(UNKNOWN_JOBS, "True"), [], sorted(remote.unknown)
    if unknown:
        names = some_of(list(map(str, unknown)), _NAMES_SHOWN)
        message = f"Jobs that this hub sent, but no longer has, are left running on {access.name}: {names}"
        news.append(conditions.condition(UNKNOWN_JOBS, True, "LeftRunning", message))
        note = f"The hub no longer has this Job. It runs on {access.name}, outside any quota"
        for key in unknown[:_NAMES_SHOWN] if message != said else ():
            yield Event(remote.copies[key].item, "UnknownJob", note)
    elif said:
        news.append(
            conditions.condition(UNKNOWN_JOBS, False, "None", "The hub has every Job that it sent there")
        )
    yield from _set_active(access, ActiveCondition(True, "Active", "Connected"), now, *news)


def _abandoned_and_gone(access: MultiKueueCluster, remote: RemoteCluster) -> Iterator[str]:
    for mark, job in access.metadata.annotations.items():
        namespace, _, name = job.partition("/")
        if mark.startswith(ABANDONED_PREFIX) and remote.is_current(namespace):
            copies = (each for key, each in remote.copies.items() if key[1:] == (namespace, name))
            if remote.has_read_all_kinds and all(
                ABANDONED_PREFIX + each.metadata.annotations.get(WORKLOAD_ANNOTATION, "") != mark
                for each in copies
            ):
                yield mark


def _config(cache: DispatchCache, key: JobKey, _: datetime) -> Actions:
    config, clusters = (
        cache.configuration.all(MultiKueueConfig).get(key.name),
        wanted_clusters(cache, key.name),
    )
    if clusters and (not config or set(config.spec.clusters) != set(clusters)):
        metadata = ObjectMeta(key.name, labels=Labels({_KEPT_LABEL: "true"}))
        yield Apply(MultiKueueConfig(metadata, MultiKueueConfigSpec(tuple(clusters))))
    elif config and not clusters and (_KEPT_LABEL in config.metadata.labels or _checks_of(cache, key.name)):
        yield Delete(config)


def wanted_clusters(cache: DispatchCache, placement: str) -> list[str]:
    """For its MultiKueueConfig. Those in use are first: Kueue loses sight of a cluster that leaves."""
    checks, config = _checks_of(cache, placement), cache.configuration.all(MultiKueueConfig).get(placement)
    busy = sorted({cluster for check, cluster in cache.in_use if check in checks})
    kept = [each for each in busy if config and each in config.spec.clusters]
    offered = [
        each for check in checks[:1] for each in _offered(cache, cache.configuration.routes.by_check[check])
    ]
    return list(dict.fromkeys([*kept, *busy, *offered]))[:MAX_CONFIG_CLUSTERS]


def _checks_of(cache: DispatchCache, placement: str) -> list[str]:
    specs = ((name, each.spec) for name, each in cache.configuration.all(AdmissionCheck).items())
    return [
        name
        for name, spec in specs
        if (spec.controller_name, spec.parameters.name) == (PLACEMENT_CONTROLLER, placement)
    ]


def _offered(cache: DispatchCache, route: Route) -> Iterator[str]:
    """With a stand-in for each that is out of reach: Kueue stops a queue that has no active cluster."""
    vacancies, accesses = 0, cache.configuration.all(MultiKueueCluster)
    for each in route.candidates:
        if not (each.selected or route.overflow):
            if not vacancies:
                return
            vacancies -= 1
        yield each.name
        vacancies += each.name not in accesses or bool(cache.kueue_outage(each.name))


def _record(cache: DispatchCache, key: JobKey, _: datetime) -> Actions:
    """The name in its key is the cluster's."""
    remote = cache.remotes.get(key.name)
    if remote and remote.is_current(key.namespace) and (ended := remote.ended[key.namespace]).unwritten:
        yield Apply(ended.config_map(key.namespace), key.name)  # RBAC can limit an apply to one name.


def _unused(cache: DispatchCache, key: JobKey, _: datetime) -> Actions:
    """The name in its key is the cluster's. A copy that cannot be read may use any."""
    remote = cache.remotes.get(key.name)
    if not remote or remote.unavailable or not remote.fit.dependencies.are_taken:
        return
    if remote.has_read_all_kinds:
        for item in islice(remote.fit.dependencies.unused.values(), _DELETED_AT_ONCE):
            yield Delete(item, key.name)


def _set_active(
    item: AdmissionCheck | MultiKueueCluster,
    activity: ActiveCondition,
    now: datetime,
    *more: ObservedCondition,
) -> Actions:
    active = conditions.condition("Active", *activity, item.metadata.generation)
    if (merged := conditions.merged(item.status.conditions, [active, *more], now)) != item.status.conditions:
        yield UpdateStatus(item, replace(item.status, conditions=merged))


STEPS: dict[str, Callable[[DispatchCache, JobKey, datetime], Actions]] = {
    ClusterQueue.resource.kind: _queue,
    LocalQueue.resource.kind: _queue,
    AdmissionCheck.resource.kind: _check,
    MultiKueueCluster.resource.kind: _cluster,
    MultiKueueConfig.resource.kind: _config,
    ConfigMap.resource.kind: _record,
    UNUSED: _unused,
}
"""By the kind in a key."""
