"""The hub's queues, checks, Placements and clusters, and what they come to."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from berth.api import kueue
from berth.api.meta import Namespace, Object
from berth.api.placement import Placement
from berth.api.pod_policies import PriorityClass
from berth.dispatch.clusters.routes import Routes
from berth.dispatch.queue.queues import Queues
from berth.dispatch.settings import DispatchSettings
from berth.place.core import cache as placement_cache

T = TypeVar("T", bound=Object)

QUEUE_KINDS = (kueue.ClusterQueue, kueue.LocalQueue, kueue.ResourceFlavor, kueue.AdmissionCheck, kueue.Cohort)
PRIORITY_KINDS = (kueue.WorkloadPriorityClass, PriorityClass)
KINDS: tuple[type[Object], ...] = (
    *placement_cache.KINDS,
    *QUEUE_KINDS[:-1],
    kueue.MultiKueueConfig,
    kueue.MultiKueueCluster,
    Namespace,
)
"""Apart from Placements and Secrets, which are read in one namespace, and those of a standalone hub."""
STANDALONE_KINDS: tuple[type[Object], ...] = (*PRIORITY_KINDS, kueue.Cohort)
_ROUTED_BY = {
    kueue.MultiKueueCluster,
    *placement_cache.KINDS,
    Placement,
    kueue.AdmissionCheck,
    kueue.MultiKueueConfig,
}


class Configuration:
    """`routes` and `queues` are as of the last `refresh`."""

    def __init__(self, settings: DispatchSettings) -> None:
        self.namespace, self._settings = settings.kueue_namespace, settings
        self.clusters = placement_cache.ClusterCache()
        self._objects = defaultdict[type[Object], dict[str, Any]](dict)
        self._routes_are_outdated = self._queues_are_outdated = False
        self.routes = self._routes(datetime.min.replace(tzinfo=UTC))
        self.queues = self._queues()

    @property
    def is_current(self) -> bool:
        """Apart from the passing of time."""
        return not (self._routes_are_outdated or self._queues_are_outdated)

    def all(self, model: type[T]) -> Mapping[str, T]:
        return self._objects[model]

    def put(self, item: Object) -> Object | None:
        """Gives the object as it was."""
        model = type(item)
        before, self._objects[model][item.key] = self._objects[model].get(item.key), item
        self.clusters.apply(item)
        self._routes_are_outdated |= model in _ROUTED_BY
        if model in QUEUE_KINDS and not (before and _stated(before) == _stated(item)):
            self._queues_are_outdated = True
        return before

    def delete(self, model: type[Object], key: str) -> None:
        if before := self._objects[model].pop(key, None):
            self.clusters.remove(before)
            self._routes_are_outdated |= model in _ROUTED_BY
            self._queues_are_outdated |= model in QUEUE_KINDS

    def refresh(self, now: datetime) -> bool:
        """True if either may have changed."""
        until = self.routes.valid_until
        if self._routes_are_outdated or (until and until <= now):
            before, self.routes = self.routes, self._routes(now)
            # Another controller's check tells by its status whether it is active.
            self._queues_are_outdated |= (
                before.activity != self.routes.activity
                or self.queues.checks != self.all(kueue.AdmissionCheck)
            )
        elif not self._queues_are_outdated:
            return False
        if self._queues_are_outdated:
            self.queues = self._queues()
        self._routes_are_outdated = self._queues_are_outdated = False
        return True

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        found = self._objects[Namespace].get(name)
        return {**(found.metadata.labels if found else {}), "kubernetes.io/metadata.name": name}

    def _routes(self, now: datetime) -> Routes:
        checks, configs = self.all(kueue.AdmissionCheck), self.all(kueue.MultiKueueConfig)
        return Routes(
            checks,
            configs,
            self.all(Placement),
            self.clusters,
            self.namespace,
            now,
            self.all(kueue.MultiKueueCluster),
        )

    def _queues(self) -> Queues:
        return Queues(
            self.all(kueue.ClusterQueue),
            self.all(kueue.LocalQueue),
            self.all(kueue.ResourceFlavor),
            self.all(kueue.AdmissionCheck),
            self.routes.activity,
            self.all(kueue.Cohort),
            needs_checks=not self._settings.standalone,
            ignores_checks=self._settings.by_quota_alone,
        )


def _stated(item: Any) -> object:
    return item.spec, item.metadata.annotations
