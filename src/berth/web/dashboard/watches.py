"""The hub's objects, kept current for the views. A kind that cannot be read is said, and tried again."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cachetools import LRUCache

from berth.api.batch import Job
from berth.api.kueue import QUEUE_LABEL, ClusterQueue, MultiKueueCluster, Workload
from berth.api.lease import Lease
from berth.api.managed_clusters import ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from berth.api.meta import Object
from berth.api.multikueue import KUEUE_NAMESPACE_ANNOTATION
from berth.api.placement import Placement, PlacementDecision
from berth.dispatch.lookup import Watched
from berth.errors import BerthError
from berth.kube.client import Client, Forbidden, NotFound, ObjectT
from berth.place.core.cache import ClusterCache
from berth.registration.core.liveness import AVAILABLE
from berth.registration.kueue_namespace import DEFAULT_KUEUE_NAMESPACE, HUB_LEASE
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
_PROBE_SECONDS, _SILENT_SECONDS = 2.0, 8.0
_LEASE_NAMESPACE = "kube-system"
_NO_HUB = "No berth hub is running, so no Job is sent and no state changes. Run berth doctor."


class State(NamedTuple):
    """What a view must admit."""

    stale: bool
    loading: bool
    problems: list[str]
    updated: float


class Watches:
    def __init__(self, client: Client, kueue_namespace: str) -> None:
        self.answered_at = 0.0
        """When the hub's API server last answered, in Unix seconds. A watch of a frozen one looks alive."""
        self._client, self._given_namespace = client, kueue_namespace
        self._has_probed, self._lacks_hub, self._lease_marks = False, False, dict[str, str]()
        self.fleet = ClusterCache()
        self.trends: LRUCache[tuple[str, str], deque[int]] = LRUCache(_MAX_TRENDS)
        """The last values, by cluster and score."""
        self._objects: dict[type[Object], dict[str, Any]] = {kind: {} for kind in PLACEMENT_KINDS + JOB_KINDS}
        self._informers = InformerSet(client, restart=True)
        self._reflectors = {kind: self._follow(kind) for kind in self._objects}

    def all(self, kind: type[ObjectT]) -> Mapping[str, ObjectT]:
        return self._objects[kind]

    def queued(self) -> Watched | None:
        """None unless the watches are current."""
        if self._is_silent or not all(self._reflectors[kind].connected for kind in (Job, Workload)):
            return None
        return Watched(list(self.all(Job).values()), list(self.all(Workload).values()))

    @property
    def kueue_namespace(self) -> str:
        marks = (
            self._lease_marks,
            *(each.metadata.annotations for each in self.all(MultiKueueCluster).values()),
        )
        announced = next(filter(None, (each.get(KUEUE_NAMESPACE_ANNOTATION) for each in marks)), "")
        return self._given_namespace or announced or DEFAULT_KUEUE_NAMESPACE

    @property
    def is_loading(self) -> bool:
        listed = all(each.synced.is_set() or each.failure for each in self._reflectors.values())
        return not (self._has_probed and (listed or self._is_silent))

    @property
    def _is_silent(self) -> bool:
        return time.time() - self.answered_at > _SILENT_SECONDS

    def state(self, kinds: Iterable[type[Object]]) -> State:
        behind = [each for kind in kinds if not (each := self._reflectors[kind]).connected]
        unread = [each for each in behind if not each.synced.is_set()]
        problems = [
            f"This hub has no {each.kind} kind." if isinstance(each.failure, NotFound) else str(each.failure)
            for each in unread
            if each.failure
        ]
        return State(
            len(behind) > len(unread) or (self._has_probed and self._is_silent),
            any(not each.failure for each in unread),
            list(dict.fromkeys(problems)) + [_NO_HUB] * self._lacks_hub,
            self.answered_at,
        )

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informers.run())
            while True:
                with suppress(BerthError, TimeoutError):
                    async with asyncio.timeout(_SILENT_SECONDS):
                        await self._probe()
                self._has_probed = True
                await asyncio.sleep(_PROBE_SECONDS)

    async def _probe(self) -> None:
        """A hub may keep its Lease elsewhere. Without one, it is missed only if no cluster was judged."""
        try:
            lease = await self._client.get(Lease, HUB_LEASE, _LEASE_NAMESPACE)
            self._lacks_hub = not lease.seems_held(datetime.now(UTC))
            self._lease_marks = dict(lease.metadata.annotations)
        except NotFound:
            said = (
                each.type for item in self.all(ManagedCluster).values() for each in item.status.conditions
            )
            self._lacks_hub = AVAILABLE not in said
        except Forbidden:
            self._lacks_hub = False
        self.answered_at = time.time()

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
