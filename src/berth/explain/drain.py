"""What draining a cluster would cost, and where its jobs would go. It only reads."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from berth.api.kueue import MultiKueueCluster, Workload
from berth.dispatch.clusters import claims
from berth.dispatch.dry_run import dry_run
from berth.dispatch.lifecycle.maintenance import CORDON_ANNOTATION
from berth.dispatch.lookup import list_queued
from berth.explain.turns import as_if_submitted
from berth.kube.client import Client
from berth.plan import collect
from berth.plan.jobs import Fleet
from berth.plan.live import add_best_clusters
from berth.plan.snapshot import Snapshot
from berth.usage.runs import run_of


class DrainedJob(Struct, rename="camel"):
    kind: str
    namespace: str
    name: str
    gpus: float
    running_seconds: int
    ends_in_time: bool
    """By its declared time limit."""
    lost_gpu_hours: float
    """If it still runs at the deadline."""
    cluster: str = ""
    """Where it would go if it were moved now."""
    reason: str = ""
    """Why it would wait."""


def at_stake(workload: Workload, now: datetime, deadline: datetime) -> DrainedJob:
    if not (run := run_of(workload, int(now.timestamp()))):  # It is being sent.
        return DrainedJob(*workload.job_key, 0, 0, False, 0)
    by_then = deadline.timestamp() - run.start
    ends_in_time = 0 < run.limit <= by_then
    lost = 0 if ends_in_time else round(run.gpus * max(by_then, 0) / 3600, 3)
    return DrainedJob(*workload.job_key, run.gpus, run.end - run.start, ends_in_time, lost)


async def preview(
    hub: Client, cluster: str, there: list[Workload], kueue_namespace: str, now: datetime, deadline: datetime
) -> list[DrainedJob]:
    """Of these Workloads. The costliest come first."""
    jobs = {each.job_key: at_stake(each, now, deadline) for each in there}
    if moved := [each for each in there if not jobs[each.job_key].ends_in_time]:
        fleet = await _fleet_without(hub, cluster, moved, kueue_namespace)
        await add_best_clusters(
            hub, fleet, {each.local_queue for each in moved}, kueue_namespace, now, but=cluster
        )
        for state in dry_run(fleet.cache(now), now):
            if job := jobs.get(state.job):
                job.cluster = (
                    state.nomination.choice.cluster if state.nomination and state.nomination.choice else ""
                )
                job.reason = state.reason.message if state.reason and not state.nomination else ""
    return sorted(jobs.values(), key=lambda each: (-each.lost_gpu_hours, each.namespace, each.name))


async def _fleet_without(hub: Client, cluster: str, moved: list[Workload], kueue_namespace: str) -> Fleet:
    """The hub as it would be with that cluster cordoned, and these Workloads back in line."""
    fleet, (jobs, _, workloads) = Fleet(Snapshot(), "default", kueue_namespace), await list_queued(hub)
    await collect.read_hub(hub, fleet)
    async for manifest in collect.of_optional_kinds(hub, claims.HUB_KINDS):
        fleet.add(manifest)
    access = await hub.get(MultiKueueCluster, cluster)
    cordoned = replace(access.metadata, annotations=access.metadata.annotations | {CORDON_ANNOTATION: "true"})
    turns = as_if_submitted({each.job_key for each in moved}, jobs, workloads)
    fleet.add_queued([replace(access, metadata=cordoned), *turns], hub.connection.server)
    return fleet
