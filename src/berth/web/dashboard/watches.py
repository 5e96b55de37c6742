"""The hub's objects, kept current for the views. A kind that cannot be read is said, and tried again."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from cachetools import LRUCache

from berth.api.batch import Job
from berth.api.kueue import QUEUE_LABEL, ClusterQueue, MultiKueueCluster, Workload
from berth.api.managed_clusters import ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from berth.api.meta import Object
from berth.api.placement import Placement, PlacementDecision
from berth.kube.client import Client, NotFound, ObjectT
from berth.place.core.cache import ClusterCache
from berth.runtime.informer import Reflector
from berth.runtime.informer_set import InformerSet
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


class Watches:
    def __init__(self, client: Client) -> None:
        self.fleet = ClusterCache()
        self.trends: LRUCache[tuple[str, str], deque[int]] = LRUCache(_MAX_TRENDS)
        """The last values, by cluster and score."""
        self._objects: dict[type[Object], dict[str, Any]] = {kind: {} for kind in PLACEMENT_KINDS + JOB_KINDS}
        self._informers = InformerSet(client, restart=True)
        self._reflectors = {kind: self._follow(kind) for kind in self._objects}

    def all(self, kind: type[ObjectT]) -> Mapping[str, ObjectT]:
        return self._objects[kind]

    def state(self, kinds: Iterable[type[Object]]) -> dict[str, object]:
        """What a view of these kinds must admit."""
        behind = [each for kind in kinds if not (each := self._reflectors[kind]).connected]
        unread = [each for each in behind if not each.synced.is_set()]
        return {
            "stale": len(behind) > len(unread),
            "loading": any(not each.failure for each in unread),
            "problems": [
                f"This hub has no {each.kind} kind."
                if isinstance(each.failure, NotFound)
                else str(each.failure)
                for each in unread
                if each.failure
            ],
        }

    async def run(self) -> None:
        """Runs until cancelled."""
        await self._informers.run()

    def _follow(self, kind: type[Object]) -> Reflector[Object]:
        objects = self._objects[kind]

        def update(item: Object) -> None:
            objects[item.key] = item
            self.fleet.apply(item)
            if isinstance(item, WrittenScore):
                self._note_trends(item)

        def delete(key: str) -> None:
            self.fleet.remove(objects.pop(key))

        labels = QUEUE_LABEL if kind is Job else ""
        return self._informers.add(kind, update, delete, label_selector=labels, optional=True)

    def _note_trends(self, published: WrittenScore) -> None:
        for score in published.status.scores:
            trend = self.trends.setdefault(
                (published.namespace, f"{published.name}/{score.name}"), deque(maxlen=TREND_POINTS)
            )
            if not trend or trend[-1] != score.value:
                trend.append(score.value)
