"""Serving the webhooks from one replica, leader or not. A Secret holds what all replicas share."""

import asyncio
import base64
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import structlog
from yarl import URL

from berth.api.config import Secret
from berth.api.kueue import GROUP
from berth.api.kueue_conversion import OLD
from berth.api.meta import ObjectMeta, Resource
from berth.dispatch.controller.declarations import Declared, declared_kinds, run_for_each_change
from berth.dispatch.jobs.custom import CustomJob
from berth.dispatch.jobs.kinds import OTHER_KINDS
from berth.dispatch.webhook import registration
from berth.dispatch.webhook.endpoint import LOOPBACK, Endpoint
from berth.dispatch.webhook.queries import Answering
from berth.dispatch.webhook.reviews import application
from berth.errors import BerthError, InputError
from berth.http.addresses import is_loopback
from berth.http.certificates import Authority
from berth.http.server import listening
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.paths import path_of
from berth.runtime.permissions import Permission
from berth.runtime.runnables import keep_running

SECRET = "berth-webhook"
CHECK_SECONDS = 10.0
_REACH_SECONDS = 20.0
_ATTEMPTS = 5
_OLD_FLAVORS = Resource(f"{GROUP}/{OLD}", "ResourceFlavor", "resourceflavors", namespaced=False)
_OUTSIDE = "give --webhook-url, or --webhook-service for a pod"

log = structlog.get_logger()


class Webhooks:
    def __init__(
        self, client: Client, endpoint: Endpoint, namespace: str, answering: Answering | None = None
    ) -> None:
        self._client = client
        self._answering = answering
        self._endpoint = endpoint
        self._namespace = namespace
        self._authority = Authority(b"", b"", SECRET)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._listener = AsyncExitStack()
        self._port = 0
        self._adapters: tuple[type[CustomJob], ...] = OTHER_KINDS
        self.permissions = (
            *registration.PERMISSIONS,
            Permission(Secret.resource, ("create",), namespace=namespace),
            Permission(Secret.resource, ("get", "patch"), namespace=namespace, name=SECRET),
            Permission(_OLD_FLAVORS, ("create",)),
        )

    async def check(self) -> None:
        await registration.refuse_kueue(self._client)
        server = self._client.connection.server
        if self._endpoint.is_local and not is_loopback(URL(server)):
            raise InputError(
                f"--standalone: {server} cannot reach webhooks on this machine's loopback; {_OUTSIDE}"
            )

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """The registration outlasts the block, so that Jobs are refused while no hub runs."""
        async with self._listener:
            await self._refresh()
            if self._endpoint.is_local:  # A Service leads here only once this replica is ready.
                await self._until_reached()
            async with asyncio.TaskGroup() as group:
                upkeep = group.create_task(keep_running("webhooks", self._keep_up))
                yield
                upkeep.cancel()

    async def _keep_up(self) -> None:
        await run_for_each_change(self._client, self._keep_registered)

    async def _keep_registered(self, declared: Declared) -> None:
        reached = self._endpoint.is_local
        if self._adapters != (*OTHER_KINDS, *declared):
            await self._refresh()
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await self._refresh()
            if not reached:
                await self._until_reached()
                reached = True

    async def _refresh(self) -> None:
        """Renews the authority, follows what other replicas have agreed on, and repairs the registration."""
        for _ in range(_ATTEMPTS - 1):
            with suppress(Conflict):  # Another replica was quicker.
                await self._agree()
                break
        else:
            await self._agree()
        self._adapters = *OTHER_KINDS, *await declared_kinds(self._client)
        await registration.register(
            self._client, self._client_config, self._adapters, answers=bool(self._answering)
        )

    async def _agree(self) -> None:
        secret, now = Secret(ObjectMeta()), datetime.now(UTC)
        with suppress(NotFound):
            secret = await self._client.get(Secret, SECRET, self._namespace)
        stored = Authority(secret.data.get("ca.crt", b""), secret.data.get("ca.key", b""), SECRET)
        authority = (stored if stored.key else self._authority).current(now)
        data = {"ca.crt": authority.certificate, "ca.key": authority.key}
        if authority != self._authority:
            authority.serve(self._tls, [self._endpoint.server_name], now)
            self._authority = authority
        if self._endpoint.port:
            await self._listen(self._endpoint.port)
        else:
            await self._listen_on_shared_port(secret.data.get("port", b""))
            data["port"] = str(self._port).encode()
        if not data.items() <= secret.data.items():
            await self._store(secret, data)

    async def _listen_on_shared_port(self, agreed: bytes) -> None:
        if agreed.isdigit() and int(agreed[:6]):
            with suppress(BerthError):  # Another program has taken it since the last replica stopped.
                await self._listen(int(agreed[:6]))
        if not self._port:
            await self._listen(_unshared_port())

    async def _listen(self, port: int) -> None:
        if port != self._port:
            await self._listener.aclose()
            self._port = 0
            server = listening(
                application(self._answering, lambda: self._adapters),
                self._endpoint.host,
                port,
                tls=self._tls,
                shared=True,
            )
            self._port = await self._listener.enter_async_context(server)
            log.info("serving the webhooks", host=self._endpoint.host, port=port)

    async def _store(self, secret: Secret, data: dict[str, bytes]) -> None:
        if secret.name:
            await self._client.update(secret, {"data": data})
        else:
            body = {"metadata": {"name": SECRET}, "data": data}
            await self._client.create(Secret.resource, body, self._namespace)

    def _client_config(self, path: str) -> dict[str, Any]:
        bundle = base64.b64encode(self._authority.certificate).decode()
        return self._endpoint.client_config(path, self._port) | {"caBundle": bundle}

    async def _until_reached(self) -> None:
        """A dry run in the older version stores nothing, and succeeds only by way of the webhook."""
        deadline = time.monotonic() + _REACH_SECONDS
        flavor = {
            "apiVersion": _OLD_FLAVORS.api_version,
            "kind": _OLD_FLAVORS.kind,
            "metadata": {"generateName": "berth-"},
        }
        while True:
            try:
                await self._client.request(
                    "POST", path_of(_OLD_FLAVORS), query={"dryRun": "All"}, body=flavor
                )
                return
            except NotFound:  # Later CRDs of Kueue's have no older version.
                return
            except ApiError as error:
                if time.monotonic() > deadline:
                    raise BerthError(
                        f"the API server cannot reach the webhooks: {error}. Check its route, or {_OUTSIDE}."
                    ) from None
            await asyncio.sleep(0.1)


def _unshared_port() -> int:
    """Asked for without sharing, or the system might give the port of another hub's replicas."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
