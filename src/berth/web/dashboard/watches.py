"""The hub's objects, kept current for the views. A kind that cannot be read is said, and tried again."""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from cachetools import LRUCache

from berth.api.kueue import QUEUE_LABEL, ClusterQueue, MultiKueueCluster, Workload
from berth.api.managed_clusters import ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from berth.api.meta import Object
from berth.api.placement import Placement, PlacementDecision
from berth.dispatch.jobs.batch_job import Job
from berth.errors import BerthError
from berth.kube.client import Client, NotFound, ObjectT
from berth.place.core.cache import ClusterCache
from berth.runtime.informer import Reflector
from berth.score.hub.listing import WrittenScore

Kinds = tuple[type[Object], ...]

CLUSTER_KINDS: Kinds = (ManagedCluster, WrittenScore)
PLACEMENT_KINDS: Kinds = (
    *CLUSTER_KINDS,
    ManagedClusterSet,
    ManagedClusterSetBinding,
    PlacementDecision,
    Placement,
)
JOB_KINDS: Kinds = (Job, Workload, ClusterQueue, MultiKueueCluster)

TREND_POINTS = 20
_MAX_TRENDS = 50_000
_RETRY_SECONDS = 5.0


class Watches:
    def __init__(self, client: Client) -> None:
        self.fleet = ClusterCache()
        self.trends: LRUCache[tuple[str, str], deque[int]] = LRUCache(_MAX_TRENDS)
        """The last values, by cluster and score."""
        self._objects: dict[type[Object], dict[str, Any]] = {kind: {} for kind in PLACEMENT_KINDS + JOB_KINDS}
        self._reflectors = {kind: self._follow(client, kind) for kind in self._objects}
        self._problems: dict[type[Object], str] = {}

    def all(self, kind: type[ObjectT]) -> Mapping[str, ObjectT]:
        return self._objects[kind]

    def state(self, kinds: Iterable[type[Object]]) -> dict[str, object]:
        """What a view of these kinds must admit."""
        behind = [kind for kind in kinds if not self._reflectors[kind].connected]
        unread = [kind for kind in behind if not self._reflectors[kind].synced.is_set()]
        return {
            "stale": len(behind) > len(unread),
            "loading": any(kind not in self._problems for kind in unread),
            "problems": [self._problems[kind] for kind in unread if kind in self._problems],
        }

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as group:
            for kind in self._reflectors:
                group.create_task(self._keep_up(kind))

    async def _keep_up(self, kind: type[Object]) -> None:
        while True:
            try:
                await self._reflectors[kind].run()
            except NotFound:
                self._problems[kind] = f"This hub has no {kind.resource.kind} kind."
            except BerthError as error:
                self._problems[kind] = str(error)
            await asyncio.sleep(_RETRY_SECONDS)

    def _follow(self, client: Client, kind: type[Object]) -> Reflector[Object]:
        objects = self._objects[kind]

        def update(item: Object) -> None:
            objects[item.key] = item
            self.fleet.apply(item)
            if isinstance(item, WrittenScore):
                self._note_trends(item)

        def delete(key: str) -> None:
            self.fleet.remove(objects.pop(key))

        return Reflector(client, kind, update, delete, label_selector=QUEUE_LABEL if kind is Job else "")

    def _note_trends(self, published: WrittenScore) -> None:
        for score in published.status.scores:
            trend = self.trends.setdefault(
                (published.namespace, f"{published.name}/{score.name}"), deque(maxlen=TREND_POINTS)
            )
            if not trend or trend[-1] != score.value:
                trend.append(score.value)
