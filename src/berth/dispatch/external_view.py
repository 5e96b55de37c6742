"""From the cache to what the lifecycle beside Kueue sees of one Workload."""

from msgspec.structs import astuple

from berth.api.kueue import (
    MAX_CONFIG_CLUSTERS,
    MULTIKUEUE,
    PLACEMENT_CONTROLLER,
    AdmissionCheckState,
    MultiKueueCluster,
    MultiKueueConfig,
    Workload,
)
from berth.dispatch.cache import DispatchCache
from berth.dispatch.jobs.workload_info import DEFAULT_SCHEDULER, WorkloadInfo
from berth.dispatch.lifecycle.external import ClusterView, View
from berth.dispatch.state import WorkloadState
from berth.dispatch.statuses import wanted_clusters
from berth.dispatch.views import assigned_cluster


def external_view(cache: DispatchCache, state: WorkloadState) -> View:
    workload, queues = state.workload, cache.configuration.queues
    check, multikueue = _check(cache, workload, PLACEMENT_CONTROLLER), _check(cache, workload, MULTIKUEUE)
    pod_sets = state.info.pod_sets if isinstance(state.info, WorkloadInfo) else ()
    view = View(
        workload,
        check,
        _cluster(cache, state),
        cache.settings.timeouts,
        state.notes.fetched,
        multikueue,
        others_are_ready=all(
            each.state == "Ready" or (queues.is_own(each.name) and each.state == "Pending")
            for each in workload.status.admission_checks
        ),
        names_no_scheduler=any(each.spec.scheduler_name == DEFAULT_SCHEDULER for each in pod_sets),
        is_deleted=state.is_deleted,
    )
    if not (state.nomination and check and multikueue):
        return view
    config, placement = (queues.checks[each.name].spec.parameters.name for each in (multikueue, check))
    listing = cache.configuration.all(MultiKueueConfig).get(config)
    view = view._replace(choice=state.nomination.choice)
    if listing and state.cluster in listing.spec.clusters:
        return view
    obstacle = ""
    if config != placement:
        obstacle = f"it is not in MultiKueueConfig {config}; name that after the Placement, {placement}"
    elif state.cluster not in wanted_clusters(cache, config):
        obstacle = f"MultiKueueConfig {config} is full: {MAX_CONFIG_CLUSTERS} clusters have its Jobs"
    return view._replace(is_listed=False, obstacle=obstacle)


def _cluster(cache: DispatchCache, state: WorkloadState) -> ClusterView:
    name, remote = state.cluster, cache.remotes.get(state.cluster)
    outage, pods, is_elastic, berth_schedules, boot_seconds, _ = astuple(
        assigned_cluster(cache, state.job, name)
    )
    return ClusterView(
        name,
        outage.reason if outage else "",
        bool(outage and outage.loading),
        cache.kueue_outage(name),
        name in cache.configuration.all(MultiKueueCluster),
        is_elastic,
        berth_schedules,
        job=remote.copies.get(state.job) if remote and not outage else None,
        pods=pods,
        boot_seconds=boot_seconds,
    )


def _check(cache: DispatchCache, workload: Workload, controller: str) -> AdmissionCheckState | None:
    checks = cache.configuration.queues.checks
    for state in workload.status.admission_checks:
        if state.name in checks and checks[state.name].spec.controller_name == controller:
            return state
    return None
