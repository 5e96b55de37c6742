"""Examining a running hub, and each cluster through the hub's credential. It changes nothing."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from berth.api.kueue import ClusterQueue, MultiKueueCluster, Workload
from berth.api.multikueue import ORIGIN_LABEL
from berth.api.pod import UNFINISHED, Pod
from berth.api.registration import JOINED_LABEL
from berth.dispatch.queries import NoCredentialError, client_for, job_summaries
from berth.dispatch.queue.queues import Queues
from berth.doctor import queue_labels, rules
from berth.doctor.rules import Mistake
from berth.errors import BerthError
from berth.explain.utilization import Utilization
from berth.kube.client import Client, Forbidden, NotFound
from berth.kube.installer import require_served
from berth.plan import collect
from berth.plan.jobs import Fleet
from berth.plan.snapshot import Snapshot
from berth.prometheus.settings import PrometheusSettings
from berth.registration import job_access
from berth.registration.kueue_namespace import (
    DEFAULT_KUEUE_NAMESPACE,
    HUB_LEASE,
    announced_kueue_namespace,
    is_hub_running,
)
from berth.runtime.permissions import missing

_CLUSTERS_AT_ONCE = 8
_RIGHTS_SHOWN = 12
_PROMETHEUS_SECONDS = 30


async def examine(
    client: Client,
    kueue_namespace: str,
    lease_namespace: str,
    progress: Callable[[str], object] = lambda _: None,
    prometheus: Mapping[str, PrometheusSettings] | None = None,
) -> AsyncIterator[Mistake]:
    try:
        await require_served(client, [each.resource for each in collect.PLACEMENT_KINDS])
    except NotFound as error:
        yield Mistake("The hub", str(error), "run `berth install`")
        return
    if not await is_hub_running(client, lease_namespace):
        problem = f"nobody holds the Lease {lease_namespace}/{HUB_LEASE}"
        yield Mistake("The hub", problem, "run `berth hub`, and read its log")

    announced = await announced_kueue_namespace(client, lease_namespace)
    if announced and kueue_namespace not in ("", announced):
        problem = f"the hub's Kueue namespace is {announced}, not {kueue_namespace}"
        yield Mistake("This command", problem, "remove --kueue-namespace, or unset KUEUE_NAMESPACE")
    kueue_namespace = announced or kueue_namespace or DEFAULT_KUEUE_NAMESPACE

    now, hub = datetime.now(UTC), Snapshot()
    fleet = Fleet(hub, "default", kueue_namespace)
    async for manifest in collect.of_kinds(client, collect.HUB_KINDS):
        fleet.add(manifest)
    standalone = await job_access.is_standalone(client)
    configuration = fleet.configuration(now, standalone=standalone)
    jobs, workloads, accesses = [], [], {}
    with suppress(NotFound):
        jobs = await job_summaries(client, "")
        workloads = await client.list(Workload)
        accesses = {each.name: each for each in await client.list(MultiKueueCluster)}
    of_dispatch = rules.of_dispatch(configuration, accesses, standalone=standalone)
    of_jobs = rules.of_jobs(jobs, configuration.queues, standalone=standalone)
    for mistake in (
        *rules.of_placements(hub, now),
        *of_dispatch,
        *(rules.of_closed_namespaces(configuration.queues, accesses.values()) if standalone else ()),
        *of_jobs,
        *rules.of_stuck_jobs(jobs, workloads, now),
    ):
        yield mistake
    for mistake in await queue_labels.examine(client) if standalone else ():
        yield mistake

    slots, utilization = (
        asyncio.Semaphore(_CLUSTERS_AT_ONCE),
        Utilization(prometheus or {}, _PROMETHEUS_SECONDS),
    )

    async def visit(access: MultiKueueCluster) -> list[Mistake]:
        async with slots:
            progress(access.name)
            return await _of_cluster(
                client, access, kueue_namespace, configuration.queues, utilization, standalone=standalone
            )

    for found in await asyncio.gather(*map(visit, accesses.values())):
        for mistake in found:
            yield mistake


async def _of_cluster(
    hub: Client,
    access: MultiKueueCluster,
    kueue_namespace: str,
    queues: Queues,
    utilization: Utilization,
    *,
    standalone: bool,
) -> list[Mistake]:
    found: list[Mistake] = []
    subject, namespaces = f"MultiKueueCluster {access.name}", access.namespaces
    namespaces = ("",) if namespaces is None else namespaces
    is_explained = True
    try:
        async with await client_for(hub, access.name, kueue_namespace) as remote:
            with suppress(NotFound, Forbidden):
                found += rules.of_copied_checks(access.name, await remote.list(ClusterQueue), queues)
            for namespace in () if standalone else namespaces:
                with suppress(NotFound, Forbidden):
                    found += await _of_copies(hub, remote, access.name, namespace)
            wanted = job_access.permissions(
                namespaces,
                beside_kueue=not standalone,
                declared=await job_access.declared_resources(hub),
                takes_dependencies=JOINED_LABEL in access.metadata.labels,
            )
            if lacking := await missing(remote, wanted):
                problem = f"its credential is forbidden to {'; '.join(map(str, lacking[:_RIGHTS_SHOWN]))}"
                problem += f"; and {len(lacking) - _RIGHTS_SHOWN} more" * (len(lacking) > _RIGHTS_SHOWN)
                found.append(Mistake(subject, problem, rules.credential_fix(access)))
            is_explained = bool(lacking)
            if utilization.has_source(access.name) and not lacking:
                pods = await remote.list(Pod, field_selector=UNFINISHED)
                found += rules.of_idle_gpus(
                    access.name, await utilization.of(access.name), pods, datetime.now(UTC)
                )
    except* NoCredentialError as lacks:
        fix = "let this user read the hub's Secret for it, or join it again if there is none"
        found.append(Mistake(subject, f"it was not examined: {lacks.exceptions[0]}", fix))
        is_explained = False
    except* BerthError as failures:
        found.append(Mistake(subject, str(failures.exceptions[0]), "restore the way to it, or join it again"))
    return [*rules.of_access(access, is_explained=is_explained), *found]


async def _of_copies(hub: Client, remote: Client, cluster: str, namespace: str) -> list[Mistake]:
    """The hub is read second, so that a Workload that has just been sent is not taken for a stray."""
    if not (copies := await remote.list(Workload, namespace, ORIGIN_LABEL)):
        return []
    workloads = {each.key: each for each in await hub.list(Workload, namespace)}
    return list(rules.of_stray_copies(cluster, copies, workloads))
