"""Who may see which view. A caller sees what they could have read with kubectl, or have asked the hub."""

import asyncio
from collections.abc import Iterable

from berth.api.batch import Job
from berth.api.config import ConfigMap, Secret
from berth.api.kueue import ClusterQueue, Cohort, MultiKueueCluster, ResourceFlavor, Workload
from berth.api.managed_clusters import ManagedCluster
from berth.api.meta import Object
from berth.api.sizing import SizingPolicy
from berth.runtime.permissions import Permission
from berth.web.context import Caller, Context, RefusedError, asking, listing
from berth.web.dashboard.views.jobs import Rights
from berth.web.dashboard.watches import CLUSTER_KINDS, PLACEMENT_KINDS, Watches

_KINDS: dict[str, tuple[type[Object], ...]] = {
    "clusters": (ManagedCluster, MultiKueueCluster, Workload),
    "teams": (ClusterQueue, Cohort, Workload),
    "jobs": (Job, Workload),
    "gpus": (*CLUSTER_KINDS, MultiKueueCluster, Job, Workload),
    "usage": (Workload, ResourceFlavor),
    "sizing": (SizingPolicy, MultiKueueCluster),
    "placements": PLACEMENT_KINDS,
}
_NAMESPACES_TRIED, _TRIED_AT_ONCE = 200, 10


class Access:
    def __init__(self, context: Context, watches: Watches) -> None:
        self._context, self._watches = context, watches

    async def check(self, caller: Caller, view: str) -> None:
        await self._context.check(caller, self._needed(view))

    async def to_jobs(self, caller: Caller, namespace: str) -> Rights:
        """No namespace means all. Raises RefusedError."""
        context = self._context
        if await context.allows(caller, self._needed("jobs")):
            return Rights(sees_all=True, sees_places=True)
        if not namespace:
            raise RefusedError(403, "This token may not list the Jobs of all namespaces. Name one.")
        if not await context.allows(caller, listing(_KINDS["jobs"], namespace)):
            raise RefusedError(
                403, f"This token may not list the Jobs and Workloads of namespace {namespace}."
            )
        return Rights(sees_all=False, sees_places=await context.allows(caller, asking(namespace)))

    async def to_logs(self, caller: Caller, namespace: str) -> None:
        await self.to_jobs(caller, namespace)
        credentials = Permission(Secret.resource, ("get",), namespace=self._watches.kueue_namespace)
        allows = self._context.allows
        if not (await allows(caller, asking(namespace)) or await allows(caller, [credentials])):
            raise RefusedError(403, f"Reading logs takes the role edit in namespace {namespace}.")

    async def session(self, caller: Caller, namespaces: Iterable[str]) -> dict[str, object]:
        """The views that the caller may open, and those of the `namespaces` whose Jobs they may see."""
        allows, found = self._context.allows, sorted(set(namespaces))
        views = [name for name in _KINDS if await allows(caller, self._needed(name))]
        if not (sees_all := "jobs" in views):
            slots = asyncio.Semaphore(_TRIED_AT_ONCE)

            async def own(namespace: str) -> str:
                async with slots:
                    return namespace if await allows(caller, listing(_KINDS["jobs"], namespace)) else ""

            found = list(filter(None, await asyncio.gather(*map(own, found[:_NAMESPACES_TRIED]))))
            views += ["jobs"] * bool(found)
        if not views:
            raise RefusedError(
                403, "This token may list no Jobs. It needs the role view in a namespace with a queue."
            )
        return {"views": views, "namespaces": found, "seesAll": sees_all}

    def _needed(self, view: str) -> list[Permission]:
        records = listing([ConfigMap], self._watches.kueue_namespace) if view == "usage" else []
        return listing(_KINDS[view]) + records
