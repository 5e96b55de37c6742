"""All that the views show of one moment. It is worked out by dispatch's own cache, and reads no clock."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import starmap
from typing import NamedTuple

from berth.api.codec import FieldError
from berth.api.dependencies import DEPENDENCY_KINDS
from berth.api.job_kinds import RUNTIME_KINDS
from berth.api.kueue import JobKey, MultiKueueCluster, Workload
from berth.api.meta import Namespace, Object
from berth.api.multikueue import NAMED_KINDS
from berth.api.pod import Pod
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle.states import (
    JobSummary,
    summaries_of,
)
from berth.dispatch.lookup import is_part_of_another
from berth.dispatch.queue.durations import RECALLED_SECONDS
from berth.dispatch.settings import DispatchSettings
from berth.dispatch.starts import put_workloads, starts_in
from berth.explain import overview
from berth.usage.runs import Run, each_once, run_of
from berth.web.dashboard.members import Reading

_NOT_READ: tuple[type[Object], ...] = (Namespace, *NAMED_KINDS, *RUNTIME_KINDS)
_UNCHECKED = {*DEPENDENCY_KINDS, *(each.resource.kind for each in _NOT_READ)}


class Inputs(NamedTuple):
    now: datetime
    kueue_namespace: str
    configuration: Sequence[Object]
    jobs: Sequence[Object]
    job_kinds: set[str]
    """Those that could be listed."""
    workloads: Sequence[Workload]
    stored_runs: Sequence[Run]
    readings: Mapping[str, Reading]


class JobRow(NamedTuple):
    summary: JobSummary
    job: GenericJob | None
    workload: Workload | None
    gpus: float | None = None


@dataclass(frozen=True, eq=False)
class Figures:
    inputs: Inputs
    jobs: dict[JobKey, JobRow]
    """The newest first."""
    teams: list[overview.Team]
    queue_of: dict[str, str]
    """The ClusterQueue of each LocalQueue."""
    nodes: dict[str, list[overview.NodeGpus]]
    """Of the clusters that were read."""
    runs: list[Run]
    placing_on: set[str]
    """The clusters where room is kept for some job."""


def figures_of(inputs: Inputs) -> Figures:
    now, seconds = inputs.now, int(inputs.now.timestamp())
    accesses = {each.name: each for each in inputs.configuration if isinstance(each, MultiKueueCluster)}
    rows = sorted(_rows(inputs, accesses), key=lambda each: each.summary.created or now, reverse=True)
    recent = [each for each in inputs.stored_runs if each.end >= seconds - RECALLED_SECONDS]
    cache = _cache(inputs, rows, each_once(recent))
    teams, holds = overview.teams(cache), overview.node_holds(cache)
    nodes = {
        name: overview.node_gpus(cache, name, inputs.readings[name].objects, holds) for name in cache.remotes
    }

    jobs, estimates = {}, starts_in(cache)
    for summary, job, workload, _ in rows:
        info = cache.workloads[workload.key].info if workload else None
        estimate = estimates.get(summary.key) if summary.state == "Waiting" else None
        gpus = info.devices if isinstance(info, WorkloadInfo) else None
        jobs[summary.key] = JobRow(
            summary._replace(estimate=estimate) if estimate else summary, job, workload, gpus
        )

    local = cache.configuration.queues
    queue_of = {key: queue.name for key in local.local if (queue := local.behind(key))}
    runs = each_once(
        [*filter(None, (run_of(each, seconds) for each in inputs.workloads)), *inputs.stored_runs]
    )
    starting = {each.summary.cluster for each in rows if each.summary.state in ("Sending", "Starting")}
    return Figures(inputs, jobs, teams, queue_of, nodes, runs, starting | {each.cluster for each in holds})


def _rows(inputs: Inputs, accesses: Mapping[str, MultiKueueCluster]) -> Iterator[JobRow]:
    jobs = (adapted(each) for each in inputs.jobs if not is_part_of_another(each))
    return starmap(JobRow, summaries_of(jobs, inputs.workloads, accesses, inputs.job_kinds))


def _cache(inputs: Inputs, rows: Sequence[JobRow], recent: Sequence[Run]) -> DispatchCache:
    cache = DispatchCache(DispatchSettings(kueue_namespace=inputs.kueue_namespace, reports=False))
    for item in inputs.configuration:
        cache.put(item)
    cache.advance(inputs.now)
    for name, reading in inputs.readings.items():
        if not reading.failure:
            cache.add_cluster(name, _fit_checker(reading.objects))
            cache.set_unavailable(name, None)
    for _, job, workload, _ in rows:  # A job tells how many of its pods are still to come.
        if job and workload and workload.cluster and not workload.finished:
            cache.put(job.item)
    put_workloads(cache, inputs.workloads, recent)
    return cache


def _fit_checker(objects: Sequence[Object]) -> FitChecker:
    fit = FitChecker(unchecked=_UNCHECKED, berth_schedules=True)
    for item in objects:
        with suppress(FieldError):
            if isinstance(item, Pod):
                fit.put_pod(item)
            else:
                fit.put(item)
    return fit
