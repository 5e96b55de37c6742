"""What dispatch knows of the hub, apart from Workloads and Jobs."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from berth.api.config import Secret
from berth.api.kueue import (
    AdmissionCheck,
    ClusterQueue,
    LocalQueue,
    MultiKueueCluster,
    MultiKueueConfig,
    ResourceFlavor,
)
from berth.api.meta import Namespace
from berth.dispatch.clusters.choice import elastic_clusters
from berth.dispatch.clusters.routes import Routes
from berth.dispatch.queue.queues import Queues
from berth.kube.client import Client, ObjectT
from berth.place.controller.informers import ClusterInformers
from berth.runtime.informer import Informer, Reflector


class HubCache:
    """`on_change` follows a change to a queue or a route, and `on_access` one to a credential."""

    def __init__(
        self, client: Client, namespace: str, on_change: Callable[[], object], on_access: Callable[[], object]
    ) -> None:
        self.client, self.namespace = client, namespace
        self.reflectors: list[Reflector[Any]] = []
        self._on_change = on_change
        self._routes: Routes | None = None
        self._queues: Queues | None = None
        self._elastic: set[str] | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self.fleet = ClusterInformers(client, lambda *_: self._outdate(), namespace)
        self.cluster_queues = self.follow(ClusterQueue, self._outdate)
        self.local_queues = self.follow(LocalQueue, self._outdate)
        self.flavors = self.follow(ResourceFlavor, self._outdate)
        self.checks = self.follow(AdmissionCheck, self._outdate)
        self.configs = self.follow(MultiKueueConfig, self._outdate)
        self.clusters = self.follow(MultiKueueCluster, on_access)
        self.secrets = self.follow(Secret, on_access, namespace)
        self.namespaces = self.follow(Namespace, on_change)

    def follow(
        self, model: type[ObjectT], on_change: Callable[[], object], namespace: str = ""
    ) -> Mapping[str, ObjectT]:
        informer = Informer(self.client, model, lambda _: on_change(), lambda _: on_change(), namespace)
        self.reflectors.append(informer)
        return informer.store

    async def start(self, group: asyncio.TaskGroup) -> None:
        """Returns once everything has been listed."""
        group.create_task(self.fleet.run())
        for reflector in self.reflectors:
            group.create_task(reflector.run())
        await self.fleet.until(lambda: self.fleet.synced)
        for reflector in self.reflectors:
            await reflector.synced.wait()

    @property
    def routes(self) -> Routes:
        if self._routes is None:
            now, fleet = datetime.now(UTC), self.fleet
            self._routes = Routes(
                self.checks, self.configs, fleet.placements, fleet.fleet, self.namespace, now
            )
            if until := self._routes.valid_until:
                self._expiry = asyncio.get_running_loop().call_later(
                    (until - now).total_seconds(), self._outdate
                )
        return self._routes

    @property
    def queues(self) -> Queues:
        if self._queues is None:
            self._queues = Queues(
                self.cluster_queues, self.local_queues, self.flavors, self.checks, self.routes.activity
            )
        return self._queues

    @property
    def elastic(self) -> set[str]:
        if self._elastic is None:
            self._elastic = elastic_clusters(self.fleet.fleet)
        return self._elastic

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        found = self.namespaces.get(name)
        return found.metadata.labels if found else {"kubernetes.io/metadata.name": name}

    def _outdate(self) -> None:
        self._routes = self._queues = self._elastic = None
        if self._expiry:
            self._expiry.cancel()
        self._on_change()
