"""A Site for each MultiKueueCluster, made anew when its credential changes."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import structlog
from cachetools import LRUCache

from berth.api.config import Secret
from berth.api.kueue import MultiKueueCluster
from berth.api.meta import object_key
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.controller.remote import RemoteClient
from berth.errors import InputError
from berth.kube.kubeconfig import connection_from_secret

_LOOK_SECONDS = 0.1
_REMEMBERED_CLUSTERS = 100_000
_NO_CREDENTIAL = Unavailable("it has no MultiKueueCluster; run `berth join --job-namespace` for it")

log = structlog.get_logger()


class _Access(NamedTuple):
    kubeconfig: bytes
    namespaces: tuple[str, ...] | None


class _Running(NamedTuple):
    access: _Access
    site: RemoteClient
    task: asyncio.Task[None]


class RemoteClients:
    """`on_state` gets the name of a cluster that became known or unknown.

    The other two are those of Site, and `on_job` gets the cluster's name first.
    """

    def __init__(
        self,
        clusters: Mapping[str, MultiKueueCluster],
        secrets: Mapping[str, Secret],
        namespace: str,
        *,
        on_state: Callable[[str], object],
        on_room: Callable[[], object],
        on_job: Callable[[str, str], object],
    ) -> None:
        self._clusters, self._secrets, self._namespace = clusters, secrets, namespace
        self._on_state, self._on_room, self._on_job = on_state, on_room, on_job
        self._running: dict[str, _Running] = {}
        self._unusable: dict[str, Unavailable] = {}
        self._states: dict[str, Unavailable | None] = {}
        self._doubted: set[str] = set()
        """Found unknown since the last look. Whoever found that waits for `on_state`."""
        self._started = time.monotonic()
        self._last_known: LRUCache[str, float] = LRUCache(_REMEMBERED_CLUSTERS)
        self._outdated = True

    def credentials_changed(self) -> None:
        self._outdated = True

    def get(self, name: str) -> RemoteClient | None:
        running = self._running.get(name)
        return running.site if running else None

    def all(self) -> Iterator[tuple[str, RemoteClient]]:
        return ((name, running.site) for name, running in self._running.items())

    def current(self, name: str, namespace: str) -> RemoteClient | None:
        """If what it holds of that namespace can be relied on."""
        site = self.get(name)
        return site if site and site.is_open(namespace) and not self._unknown(name, site) else None

    def look_up(self, name: str) -> FitChecker | Unavailable:
        if site := self.get(name):
            return self._unknown(name, site) or site.room
        if name in self._clusters:
            return self._unusable.get(name) or Unavailable("its credential is being read", loading=True)
        return _NO_CREDENTIAL

    def any_loading(self) -> bool:
        return any(
            isinstance(each, Unavailable) and each.loading for each in map(self.look_up, self._clusters)
        )

    def unknown_seconds(self, name: str, namespace: str) -> float:
        """Counted from this process's start at the earliest: a successor never knows better."""
        if (site := self.get(name)) and not site.is_open(namespace):
            return site.age
        return time.monotonic() - self._last_known.get(name, self._started)

    async def run(self) -> None:
        """Runs until cancelled. It asks no server anything: it only looks at the watches."""
        async with asyncio.TaskGroup() as group:
            while True:
                if self._outdated:
                    self._outdated = False
                    self._connect(group)
                self._note_states()
                await asyncio.sleep(_LOOK_SECONDS)

    def _unknown(self, name: str, site: RemoteClient) -> Unavailable | None:
        if unknown := site.unknown:
            self._doubted.add(name)
        return unknown

    def _connect(self, group: asyncio.TaskGroup) -> None:
        self._unusable = {}
        for name in self._clusters.keys() | self._running.keys():
            try:
                access = self._access(self._clusters[name]) if name in self._clusters else None
                if access and name in self._running and self._running[name].access == access:
                    continue
                self._disconnect(name)
                if access:
                    connection = connection_from_secret(access.kubeconfig, "its kubeconfig")
                    site = RemoteClient(
                        connection, access.namespaces, self._on_room, partial(self._on_job, name)
                    )
                    self._running[name] = _Running(access, site, group.create_task(site.run()))
            except InputError as error:
                self._disconnect(name)
                self._unusable[name] = Unavailable(str(error))

    def _disconnect(self, name: str) -> None:
        if running := self._running.pop(name, None):
            running.task.cancel()

    def _access(self, cluster: MultiKueueCluster) -> _Access:
        source = cluster.spec.cluster_source.kube_config
        if source is None or source.location_type != "Secret":
            raise InputError(
                "berth reads a cluster only through spec.clusterSource.kubeConfig of locationType Secret"
            )
        secret = self._secrets.get(key := object_key(self._namespace, source.location))
        if not (secret and secret.data.get("kubeconfig")):
            raise InputError(f"Secret {key} with the key kubeconfig does not exist")
        return _Access(secret.data["kubeconfig"], cluster.namespaces)

    def _note_states(self) -> None:
        before, self._states = self._states, {}
        for name in self._clusters:
            found = self.look_up(name)
            self._states[name] = found if isinstance(found, Unavailable) else None
            if self._states[name] is None:
                self._last_known[name] = time.monotonic()
        doubted, self._doubted = self._doubted, set()
        for name in before.keys() | self._states.keys():
            state = self._states.get(name, _NO_CREDENTIAL)
            if state != before.get(name, _NO_CREDENTIAL):
                if not (state and state.loading):
                    log.info(
                        "a cluster's state changed", cluster=name, state=state.reason if state else "current"
                    )
                self._on_state(name)
            elif not state and name in doubted:
                self._on_state(name)
