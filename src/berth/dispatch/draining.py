"""What an owner asks for before maintenance. It is written on the cluster's object, and the hub does it."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from berth.api.kueue import MultiKueueCluster, Workload
from berth.dispatch.lifecycle.external import cluster_of_copy
from berth.dispatch.lifecycle.maintenance import CORDON_ANNOTATION, DRAIN_ANNOTATION, drain_time
from berth.errors import BerthError, InputError
from berth.kube import installer
from berth.kube.client import Client, NotFound, Unreachable
from berth.text import some_of

POLL_SECONDS = 1.0
_SLOW_SECONDS = 90.0
_NAMES_SHOWN = 3


async def get_cluster(hub: Client, name: str) -> MultiKueueCluster:
    await installer.require_served(hub, [MultiKueueCluster.resource], "berth install --standalone")
    try:
        return await hub.get(MultiKueueCluster, name)
    except NotFound:
        raise InputError(
            f"the hub has no cluster {name}; `kubectl get multikueueclusters` lists them"
        ) from None


async def workloads_on(hub: Client, cluster: str) -> list[Workload]:
    return [
        each async for each in hub.scan(Workload) if not each.finished and cluster_of_copy(each) == cluster
    ]


async def cordon(hub: Client, cluster: str, drain_at: datetime | None = None) -> None:
    """Without a time, a drain that is under way goes on."""
    deadline = {DRAIN_ANNOTATION: drain_at.strftime("%Y-%m-%dT%H:%M:%SZ")} if drain_at else {}
    await _annotate(hub, cluster, {CORDON_ANNOTATION: "true", **deadline})


async def uncordon(hub: Client, cluster: str) -> None:
    await _annotate(hub, cluster, {CORDON_ANNOTATION: None, DRAIN_ANNOTATION: None})


async def until_empty(hub: Client, cluster: str) -> AsyncIterator[str]:
    """Says how far it is, whenever that changes. Raises BerthError if the drain is called off."""
    said, was_empty = "", False
    while True:
        started = time.monotonic()
        try:
            if not (deadline := drain_time(await get_cluster(hub, cluster))):
                raise BerthError(f"the drain of {cluster} was called off")
            there = await workloads_on(hub, cluster)
            if was_empty and not there:  # Twice, since a job may have been on its way.
                return
            was_empty, news = not there, _progress(there, (datetime.now(UTC) - deadline).total_seconds())
        except Unreachable as error:
            news = f"{error} Trying again."
        if news and news != said:
            yield (said := news)
        await asyncio.sleep(max(POLL_SECONDS, 4 * (time.monotonic() - started)))


def _progress(there: list[Workload], overdue: float) -> str:
    if not there:
        return ""
    left = f"Left: {some_of(sorted(str(each.job_key) for each in there), _NAMES_SHOWN)}."
    if outage := next(filter(None, (each.outage for each in there)), ""):
        return f"{left} {outage}"
    if overdue < _SLOW_SECONDS:
        return left
    if not all(each.status.holds("Evicted") for each in there):
        return f"{left} The hub has not moved them; check that it runs."
    return f"{left} They are slow to stop; `berth jobs -A` says why."


async def _annotate(hub: Client, cluster: str, annotations: dict[str, str | None]) -> None:
    await hub.patch(MultiKueueCluster.resource, cluster, {"metadata": {"annotations": annotations}})
