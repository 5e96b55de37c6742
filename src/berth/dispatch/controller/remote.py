"""Watching one cluster through its MultiKueueCluster's credential, and telling whether that is current."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import structlog

from berth.api.batch import Job
from berth.api.config import ConfigMap, Secret
from berth.api.container_states import PodWithContainerStates
from berth.api.kueue import MultiKueueCluster
from berth.api.lease import Lease
from berth.api.meta import object_key
from berth.api.multikueue import (
    ENDED_JOBS,
    FIT_KINDS,
    NAMED_KINDS,
    OPTIONAL_FIT_KINDS,
    ORIGIN_LABEL,
    SCHEDULER_LEASE,
    NamedServiceAccount,
)
from berth.api.pod import UNFINISHED, Pod
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.controller.kinds import LOADING_SECONDS, KindWatches, is_catching_up
from berth.dispatch.controller.server import Server
from berth.dispatch.jobs.kinds import WHOLE_IN_KUEUE
from berth.dispatch.lifecycle.failover import TOKEN_EXPIRED
from berth.errors import InputError
from berth.kube.client import ApiError, Client
from berth.kube.credentials import REREAD_SECONDS, Credential, Stored
from berth.kube.kubeconfig import Connection, connection_from_secret
from berth.registration.tokens import claims_of
from berth.runtime.guard import Guard
from berth.runtime.informer_set import InformerSet

REQUEST_SECONDS = 10.0
_LOOK_AGAIN_SECONDS = 0.5

log = structlog.get_logger()


class Access(NamedTuple):
    kubeconfig: bytes
    namespaces: Sequence[str] | None
    takes_dependencies: bool


def access_to(cluster: MultiKueueCluster, secrets: Mapping[str, Secret], namespace: str) -> Access | str:
    """Or why there is none."""
    source = cluster.spec.cluster_source.kube_config
    if source is None or source.location_type != "Secret":
        return "berth reads a cluster only through spec.clusterSource.kubeConfig of locationType Secret"
    secret = secrets.get(key := object_key(namespace, source.location))
    if not (secret and secret.data.get("kubeconfig")):
        return f"Secret {key} with the key kubeconfig does not exist"
    return Access(secret.data["kubeconfig"], cluster.namespaces, cluster.takes_dependencies)


def _connection_of(access: Access) -> Connection:
    return connection_from_secret(access.kubeconfig, "its kubeconfig")


class _Replaceable:
    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.credentials, Stored)
        self.current = replace(connection.credentials.read(), good_for=REREAD_SECONDS)

    async def fetch(self) -> Credential:
        return self.current


class RemoteServer(Server):
    """Raises InputError if the credential cannot be read."""

    def __init__(
        self, name: str, access: Access, cache: DispatchCache, guard: Guard, on_event: Callable[[], object]
    ) -> None:
        connection = _connection_of(access)
        self._access, self._credentials = access, _Replaceable(connection)
        client = Client(replace(connection, credentials=self._credentials), timeout=REQUEST_SECONDS)
        super().__init__(
            client, InformerSet(client, restart=True, on_state=self._note_state), cache, guard, on_event, name
        )
        self._created, self._silence, self._logged = time.monotonic(), "", ""
        self._is_in_doubt, self._was_read = asyncio.Event(), False
        for kind in FIT_KINDS:
            if kind is Pod:
                self.watch(PodWithContainerStates, field_selector=UNFINISHED)
            else:
                self.watch(kind)
        namespaces = ("",) if access.namespaces is None else access.namespaces
        others = [each.model for each in cache.adapters.values() if each.model is not Job]
        if not cache.settings.standalone:
            others = [each for each in others if each.resource.kind in WHOLE_IN_KUEUE.values()]
        self._kinds = KindWatches(self, others, self._note_state, namespaces, ORIGIN_LABEL)
        for namespace in namespaces:
            self.watch(Job, namespace=namespace, label_selector=ORIGIN_LABEL)
            self.watch(ConfigMap, namespace=namespace, field_selector=f"metadata.name={ENDED_JOBS}")
            self.watch(NamedServiceAccount, namespace=namespace, metadata_only=True)
            if cache.settings.standalone:
                self.watch_dependencies(namespace)
            else:
                for kind in set(NAMED_KINDS) - {NamedServiceAccount}:
                    self.watch(kind, namespace=namespace, metadata_only=True)
        namespace, _, lease = SCHEDULER_LEASE.partition("/")
        self.watch(Lease, optional=True, namespace=namespace, field_selector=f"metadata.name={lease}")
        for kind in OPTIONAL_FIT_KINDS:
            self.watch(kind, optional=True)

    async def run(self) -> None:
        """Runs until cancelled."""
        async with self.client, asyncio.TaskGroup() as tasks:
            tasks.create_task(self.informers.run())
            tasks.create_task(self._kinds.run())
            self._is_in_doubt.set()
            while await self._is_in_doubt.wait():  # Time alone, or an answer, may end the doubt.
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
                if self._silence:
                    with suppress(ApiError):
                        await self.client.request("GET", "/version")
                        self._silence = ""
                self._note_state()

    def take_renewed(self, access: Access) -> bool:
        """Whether only its account's token is new. The watches then go on, and nothing is read anew."""
        try:
            new, old = _Replaceable(_connection_of(access)).current, self._credentials.current
        except InputError:
            return False
        as_before = access._replace(
            kubeconfig=access.kubeconfig.replace(new.token.encode(), old.token.encode())
        )
        was, now = claims_of(old.token), claims_of(new.token)
        is_same_account = was.account and (was.namespace, was.account) == (now.namespace, now.account)
        if not is_same_account or as_before != self._access or self._unavailable():
            return False
        self._access, self._credentials.current = access, new
        return True

    def note_silence(self, error: ApiError) -> None:
        """A watch can look alive for a minute after the network is cut."""
        self._silence = f"it is unreachable: {error}"
        self._note_state()

    def _note_state(self) -> None:
        self._guard.call(self, self._tell_state)

    def _tell_state(self) -> None:
        if self.is_closed:
            return
        state = self._unavailable()
        if state and claims_of(self._credentials.current.token).expires <= time.time():
            state = TOKEN_EXPIRED
        (self._is_in_doubt.set if self._silence or (state and state.loading) else self._is_in_doubt.clear)()
        self._cache.set_unread_kinds(self._kinds.unread("run `berth join` for it again"), self.name)
        self._cache.set_unavailable(self.name, state)
        self._on_event()
        if not (state and state.loading) and (said := state.reason if state else "current") != self._logged:
            self._logged = said
            log.info("a cluster's state changed", cluster=self.name, state=said)

    def _unavailable(self) -> Unavailable | None:
        informers, is_new = self.informers, time.monotonic() - self._created < LOADING_SECONDS
        if self._silence or informers.failure:
            return Unavailable(self._silence or f"it cannot be read: {informers.failure}")
        has_tried_all = informers.synced and not self._kinds.is_loading
        # A kind that is found later holds up only its own jobs.
        self._was_read |= has_tried_all or (
            not is_new and all(each.synced.is_set() for each in informers.required)
        )
        if not self._was_read:
            return Unavailable("its nodes and pods are being read", loading=is_new)
        if not (stale := [each for each in informers.required if not each.connected]):
            return None
        if all(map(is_catching_up, stale)):
            return Unavailable("its watches are being opened again", loading=True)
        return Unavailable("it is unreachable")
