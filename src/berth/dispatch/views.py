"""From the cache to what the lifecycle sees of one job."""

from berth.api.kueue import JobKey, MultiKueueCluster, Workload
from berth.dispatch.cache import DispatchCache
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.lifecycle import transitions
from berth.dispatch.lifecycle.copies import WORKLOAD_ANNOTATION, Copy
from berth.dispatch.lifecycle.failover import ABANDONED_PREFIX
from berth.dispatch.lifecycle.updates import is_outdated
from berth.dispatch.lifecycle.view import AssignedCluster, Notes, Preemption, Resize, View
from berth.dispatch.queue.preemption import CAUSES
from berth.dispatch.resizing import resize_of
from berth.dispatch.state import WorkloadState

_NO_CLUSTER = AssignedCluster()
_RECORD_AGAIN_SECONDS = 600.0


def view_of(cache: DispatchCache, key: JobKey, job: GenericJob | None, state: WorkloadState | None) -> View:
    """`job` is None for the Workload of an earlier job under this key."""
    workload, nomination = (state.workload, state.nomination) if state else (None, None)
    cluster = workload.cluster if workload else ""
    view = View(
        cache.settings,
        cache.configuration,
        key,
        job,
        workload,
        state.info if state else None,
        state.notes if state else Notes(),
        assigned_cluster(
            cache, key, nomination.choice.cluster if nomination and nomination.choice else cluster
        ),
        cache.adapters[key.kind].model,
        nomination=nomination,
        has_read_all=cache.has_read_all,
    )
    if key in cache.copies_of:
        _add_copies(cache, view, cluster)
    if job and not job.outcome and not (view.copy and view.copy.is_live):
        view.recorded = _recorded(cache, job)
    if state and workload:
        view.displaced_by, state.displaced_by = state.displaced_by, ""
        view.held_nodes = state.held_nodes
        if cache.queue.holds.by_key and (preemptor := cache.queue.holds.preemptor_of(state.key)):
            view.preemption = _preemption(cache, preemptor, state)
        if job and job.is_serving and view.copy and workload.status.cluster_name:
            view.resize = _resize(cache, job, workload, view.copy)
        if not cluster:
            earlier = (each.workload for each in cache.workloads_of[key] if each is not state)
            view.predecessor = next((each for each in earlier if each.cluster and not each.finished), None)
        elif (admission := workload.status.admission) and transitions.is_unstarted(workload):
            # A write of an earlier hub's can land after this one has given the quota to another.
            view.is_overdrawn = cache.usage.is_overdrawn(admission)
    return view


def _resize(cache: DispatchCache, job: GenericJob, workload: Workload, copy: Copy) -> Resize | str:
    if not (workload.status.admission and copy.is_live and is_outdated(job, workload, copy)):
        return ""
    fit = (
        None if assigned_cluster(cache, job.key, copy.cluster).is_elastic else cache.remotes[copy.cluster].fit
    )
    return resize_of(cache.queue.context, job, workload, cache.info_of, fit)


def _preemption(cache: DispatchCache, preemptor: WorkloadState, victim: WorkloadState) -> Preemption:
    hold, workload = cache.queue.holds.by_key[preemptor.key], preemptor.workload
    reason = hold.reasons[victim.key]
    message = (
        f"Preempted to accommodate a workload (UID: {workload.metadata.uid}, JobUID: {workload.job_uid}) "
        f"due to {CAUSES[reason]}; "
        f"preemptor path: {hold.node}; preemptee path: {hold.awaited[victim.key].node}"
    )
    if workload.namespace == victim.workload.namespace:  # No job learns of another namespace's.
        message += f"; preemptor: {preemptor.job}"
    return Preemption(workload, reason, message)


def assigned_cluster(cache: DispatchCache, job: JobKey, cluster: str) -> AssignedCluster:
    if not cluster:
        return _NO_CLUSTER
    is_elastic = cluster in cache.configuration.routes.elastic
    if not (remote := cache.remotes.get(cluster)):
        return AssignedCluster(cache.no_remote, is_elastic=is_elastic)
    if outage := remote.outage(job):
        return AssignedCluster(outage, is_elastic=is_elastic)
    fit = remote.fit
    boot_seconds = max([each.offer.ready_seconds for each in fit.offers]) if fit.offers else 0
    return AssignedCluster(
        None,
        fit.pods.of(job),
        is_elastic or bool(fit.offers),
        fit.berth_schedules,
        boot_seconds,
        fit.dependencies,
    )


def _add_copies(cache: DispatchCache, view: View, assigned: str) -> None:
    key, accesses = view.key, cache.configuration.all(MultiKueueCluster)
    others, namesakes, unknown, unrecorded = [], [], [], []
    for cluster in sorted(cache.copies_of[key]):
        if (remote := cache.remotes[cluster]).outage(key):
            continue
        job, access = remote.copies[key], accesses.get(cluster)
        mark = ABANDONED_PREFIX + job.metadata.annotations.get(WORKLOAD_ANNOTATION, "")
        copy = Copy(
            cluster, job, remote.fit.pods.of(key), bool(access and mark in access.metadata.annotations)
        )
        is_unknown = False
        if not copy.belongs_to(view.job, view.workload):
            namesakes.append(copy)
            is_unknown = not copy.belongs_to(cache.jobs.get(key), None) and not any(
                copy.belongs_to(None, each.workload) for each in cache.workloads_of.get(key, ())
            )
            unknown += [copy] * is_unknown
        elif cluster == assigned:
            view.copy = copy
        else:
            others.append(copy)
        if (is_unknown and copy.is_live and not copy.is_abandoned) != (key in remote.unknown):
            remote.unknown ^= {key}
            cache.report(MultiKueueCluster, cluster, 1.0)
        if (
            job.outcome
            and copy.outcome
            and transitions.left(remote.refused_record_at, _RECORD_AGAIN_SECONDS, cache.now) <= 0
        ):
            uid = copy.job_uid or (view.workload.job_uid if view.workload and copy not in namesakes else "")
            unrecorded += [copy] * bool(uid and uid not in remote.ended[key.namespace].entries)
    view.others, view.namesakes, view.unknown, view.unrecorded = others, namesakes, unknown, unrecorded


def _recorded(cache: DispatchCache, job: GenericJob) -> Copy | None:
    for cluster, remote in cache.remotes.items():
        if (ended := remote.ended.get(job.key.namespace)) and (found := ended.recorded(job, cluster)):
            return Copy(cluster, found)
    return None
