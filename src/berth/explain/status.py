"""The whole fleet in brief, from a running hub and its clusters. It only lists."""

import asyncio
from collections import Counter
from datetime import datetime

from msgspec import Struct

from berth.api.gpu import GPUS
from berth.api.kueue import MultiKueueCluster, Workload
from berth.api.managed_clusters import ManagedCluster
from berth.api.meta import Object
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.resource import ResourceClaim, ResourceSlice
from berth.dispatch.lifecycle.states import summaries_of
from berth.dispatch.lookup import list_queued
from berth.explain import overview
from berth.kube import installer
from berth.kube.client import Client
from berth.plan import collect
from berth.plan.jobs import Fleet
from berth.plan.live import add_clusters
from berth.plan.snapshot import Snapshot
from berth.registration.kueue_namespace import is_hub_running, kueue_namespace_of

MAX_CLUSTERS = 100
"""Of which the GPUs are counted."""
_WITH_GPUS: tuple[type[Object], ...] = Node, Pod, ResourceSlice, ResourceClaim
_ENDED = "Succeeded", "Failed"


class ClusterStatus(Struct):
    name: str
    state: overview.HealthState
    reason: str
    jobs: int
    """Those that have not ended."""
    gpus: dict[str, int] | None
    """Used, held, free and unusable. None if the cluster was not read."""


class TeamStatus(Struct):
    """A ClusterQueue, with its GPUs of all flavors."""

    name: str
    cohort: str
    guarantee: float
    used: float
    borrowed: float
    admitted: int
    waiting: int
    problem: str


class FleetStatus(Struct, rename="camel"):
    hub_runs: bool
    clusters: list[ClusterStatus]
    queues: list[TeamStatus]
    jobs: dict[str, int]
    """By state, with the paused ones apart from those that wait."""


async def fleet_status(hub: Client, kueue_namespace: str, lease_namespace: str, now: datetime) -> FleetStatus:
    await installer.require_served(hub, [Workload.resource], "berth install --standalone")
    queued, kueue_namespace = await list_queued(hub), await kueue_namespace_of(hub, kueue_namespace)
    fleet = Fleet(Snapshot(), "default", kueue_namespace)
    await collect.read_hub(hub, fleet)
    fleet.add_queued((*(each.item for each in queued.jobs), *queued.workloads), hub.connection.server)
    accesses = {each.name: each for each in await hub.list(MultiKueueCluster)}
    jobs = [each for each, _, _ in summaries_of(queued.jobs, queued.workloads, accesses, queued.kinds)]
    await add_clusters(hub, fleet, sorted(accesses)[:MAX_CLUSTERS], kueue_namespace)

    cache = await asyncio.to_thread(fleet.cache, now)
    managed = {each.name: each for each in fleet.hub.objects(ManagedCluster)}
    holds, running = (
        overview.node_holds(cache),
        Counter(each.cluster for each in jobs if each.state not in _ENDED),
    )
    clusters = []
    for name in sorted(managed.keys() | accesses.keys()):
        failure, gpus = fleet.unavailable.get(name), None
        if dump := fleet.dumps.get(name):
            objects = (each for model in _WITH_GPUS for each in dump.objects(model))
            gpus = overview.total(
                each.gpus for each in overview.node_gpus(cache, name, objects, holds)
            )._asdict()
        health = overview.health(managed.get(name), accesses.get(name), failure.reason if failure else "")
        clusters.append(ClusterStatus(name, *health, running[name], gpus))
    teams = list(map(_in_gpus, overview.teams(cache)))
    paused = {each.job for each in cache.workloads.values() if not each.workload.spec.active}
    states = dict(
        Counter[str](
            "Paused" if each.key in paused and each.state == "Waiting" else each.state for each in jobs
        ).most_common()
    )
    return FleetStatus(await is_hub_running(hub, lease_namespace), clusters, teams, states)


def _in_gpus(team: overview.Team) -> TeamStatus:
    quotas = [each for each in team.quotas if each.resource in GPUS]
    guarantee, used, borrowed = (
        sum(getattr(each, field) for each in quotas) / 1000 for field in ("guarantee", "used", "borrowed")
    )
    return TeamStatus(
        team.name, team.cohort, guarantee, used, borrowed, team.admitted, team.waiting, team.problem
    )
