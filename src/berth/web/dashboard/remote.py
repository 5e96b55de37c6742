"""The data of the views that look into clusters, with the hub's credentials. No name means the hub itself."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from cachetools import LRUCache, TTLCache

from berth.api.kueue import MultiKueueCluster
from berth.api.meta import Object
from berth.api.node import Node
from berth.api.pod import UNFINISHED, Pod
from berth.api.sizing import SizingPolicy
from berth.dispatch.clusters.routes import elastic_clusters
from berth.dispatch.queries import client_for
from berth.errors import BerthError, InputError
from berth.kube.client import Client, NotFound
from berth.schedule.core.cluster import Cluster
from berth.web.context import Context
from berth.web.dashboard.watches import Watches

SAMPLE_SECONDS = 5
_SAMPLES = 720
_MAX_SIZED_CLUSTERS = 20
_MAX_POLICIES = 100


class Remote:
    def __init__(self, context: Context, watches: Watches) -> None:
        self._context, self._watches = context, watches
        self._gpus: TTLCache[str, list[dict[str, object]]] = TTLCache(32, SAMPLE_SECONDS)
        self._reading: LRUCache[str, asyncio.Lock] = LRUCache(1024)
        self._histories: LRUCache[tuple[str, str], deque[dict[str, object]]] = LRUCache(_MAX_POLICIES)
        self._policies: dict[tuple[str, str], SizingPolicy] = {}
        self._failures: list[str] = []

    async def gpus(self, cluster: str) -> dict[str, object]:
        """No name means the first cluster, if there is any."""
        names = sorted(self._watches.all(MultiKueueCluster))
        if cluster and cluster not in names:
            raise InputError(f"cluster {cluster} has no MultiKueueCluster")
        cluster = cluster or next(iter(names), "")
        async with self._reading.setdefault(cluster, asyncio.Lock()):
            if (rows := self._gpus.get(cluster)) is None:
                rows = self._gpus[cluster] = await self._read_gpus(cluster)
        return {"rows": rows, "cluster": cluster, "clusters": names}

    def sizing(self) -> dict[str, object]:
        rows = [
            {
                "cluster": cluster,
                "name": name,
                "mode": policy.spec.mode,
                "units": {each.name: each.unit for each in policy.status.resources},
                "messages": [
                    f"{each.name} should have {each.desired}: {each.message}" for each in policy.status.groups
                ],
                "samples": list(self._histories.get((cluster, name), ())),
            }
            for (cluster, name), policy in sorted(self._policies.items())[:_MAX_POLICIES]
        ]
        return {"rows": rows, "failures": self._failures}

    async def run(self) -> None:
        """Samples the sizers of the hub and of its clusters, until cancelled. Annotated ones come first."""
        while True:
            elastic = elastic_clusters(self._watches.fleet)
            joined = sorted(
                self._watches.all(MultiKueueCluster), key=lambda name: (name not in elastic, name)
            )
            names = ["", *joined[:_MAX_SIZED_CLUSTERS]]
            found = await asyncio.gather(*map(self._read_policies, names))
            said = (each for name, each in zip(names, found, strict=True) if not name or name in elastic)
            self._failures = [each for each in said if isinstance(each, str)]
            self._policies = {
                (name, policy.name): policy
                for name, policies in zip(names, found, strict=True)
                if not isinstance(policies, str)
                for policy in policies
            }
            for key, policy in self._policies.items():
                if policy.status.groups:
                    self._histories.setdefault(key, deque(maxlen=_SAMPLES)).append(_sample(policy))
            await asyncio.sleep(SAMPLE_SECONDS)

    async def _read_policies(self, cluster: str) -> list[SizingPolicy] | str:
        try:
            async with self._client(cluster) as client:
                with suppress(NotFound):
                    return await client.list(SizingPolicy)
        except BerthError as error:
            return f"{cluster or 'The hub'}: {error}"
        return []

    async def _read_gpus(self, cluster: str) -> list[dict[str, object]]:
        async with self._client(cluster) as client:
            objects = [*await client.list(Node), *await client.list(Pod, field_selector=UNFINISHED)]
        return await asyncio.to_thread(gpu_rows, objects)

    @asynccontextmanager
    async def _client(self, cluster: str) -> AsyncIterator[Client]:
        hub = self._context.client
        if cluster:
            async with await client_for(hub, cluster, self._context.kueue_namespace) as client:
                yield client
        else:
            yield hub


def gpu_rows(objects: Iterable[Object]) -> list[dict[str, object]]:
    """A GPU that holds a share is used, as it is for the scheduler."""
    cluster = Cluster(objects)
    total, free = cluster.gpus.total_of_any_vendor().tolist(), cluster.gpus.spare_of_any_vendor().tolist()
    return [
        {
            "name": name,
            "total": total[row],
            "used": total[row] - free[row],
            "cordoned": bool(cluster.nodes.unschedulable[row]),
        }
        for name, row in sorted(cluster.nodes.row_of.items())
        if total[row]
    ]


def _sample(policy: SizingPolicy) -> dict[str, object]:
    status = policy.status
    resources = {
        each.name: {"demand": each.current, "forecast": each.forecast, "ready": each.ready}
        for each in status.resources
    }
    nodes = {"ready": sum(each.ready for each in status.groups), "desired": status.desired}
    return {"time": round(time.time()), "nodes": nodes, "resources": resources}
