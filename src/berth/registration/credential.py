"""A cluster's identity on the hub: what it may do there, and the Secret in which the cluster keeps it."""

import base64
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, NamedTuple, Protocol, Self

from msgspec import Meta
from yarl import URL

from berth.api.codec import convert
from berth.api.config import Secret
from berth.api.lease import Lease
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.api.manifest_work import ManifestWork
from berth.api.meta import Model, Resource
from berth.api.registration import HEARTBEAT_LEASE, JOINED
from berth.errors import InputError
from berth.http.addresses import http_url, proxy_from_environment
from berth.kube.client import ApiError, Client, Conflict, Document, NotFound, Unauthorized
from berth.kube.connection import Connection
from berth.kube.credentials import FILE_LIMIT, Credential, Stored
from berth.kube.kubeconfig_file import read_text
from berth.manifests.files import naming, read_file
from berth.manifests.yaml import dump, load_documents
from berth.registration.accounts import Account
from berth.runtime.events import EVENTS
from berth.runtime.permissions import Permission

ACCOUNT = "berth-agent"
KUBECONFIG_KEY = "kubeconfig"
HEADER = b"# A cluster's credential for its hub, written by `berth join`. Keep it secret.\n"


class _Section(Model, rename="kebab"):
    """Of a kubeconfig's cluster, user or context: only what `kubeconfig` writes."""

    server: str = ""
    certificate_authority_data: bytes = b""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    token: str = ""
    namespace: str = "default"


class _Entry(Model):
    cluster: _Section = _Section()
    user: _Section = _Section()
    context: _Section = _Section()


class _Kubeconfig(Model):
    clusters: Annotated[tuple[_Entry, ...], Meta(min_length=1)]
    users: Annotated[tuple[_Entry, ...], Meta(min_length=1)]
    contexts: Annotated[tuple[_Entry, ...], Meta(min_length=1)]


def secret_name(addon: str) -> str:
    return f"{addon}-hub-kubeconfig"


def permissions(cluster: str) -> list[Permission]:
    """The whole of what the cluster's credential may do on the hub."""
    read = "get", "list", "watch"
    write = "create", "update", "patch", "delete"
    return [
        Permission(ManagedCluster.resource, read, name=cluster),
        Permission(ManagedCluster.resource, ("patch",), "status", name=cluster),
        Permission(ManifestWork.resource, read, namespace=cluster),
        Permission(ManifestWork.resource, ("patch",), "status", cluster),
        Permission(AddOnPlacementScore.resource, (*read, *write), namespace=cluster),
        Permission(AddOnPlacementScore.resource, ("update", "patch"), "status", cluster),
        Permission(EVENTS, ("create", "patch"), namespace=cluster),
        Permission(Lease.resource, ("create", "patch"), namespace=cluster, name=HEARTBEAT_LEASE),
        account(cluster).renewal,
    ]


def account(cluster: str) -> Account:
    return Account(cluster, ACCOUNT, JOINED)


def grants(cluster: str) -> Iterator[tuple[Resource, Document]]:
    """The roles that hold those permissions, each followed by its binding."""
    yield from account(cluster).grant(f"berth:cluster:{cluster}", "", permissions(cluster))
    yield from account(cluster).grant(ACCOUNT, cluster, permissions(cluster))


def kubeconfig(hub: Connection, cluster: str, token: str) -> bytes:
    """Its namespace is the cluster's name, so an agent needs to be told nothing else."""
    return HEADER + kubeconfig_for(hub, "hub", account(cluster), token)


def kubeconfig_for(route: Connection, name: str, user: Account, token: str) -> bytes:
    server = {
        "server": route.server,
        "certificate-authority-data": base64.b64encode(route.certificate_authority).decode(),
        "tls-server-name": route.tls_server_name,
        "insecure-skip-tls-verify": route.insecure_skip_tls_verify,
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [
            {"name": name, "context": {"cluster": name, "user": user.name, "namespace": user.namespace}}
        ],
        "clusters": [{"name": name, "cluster": {key: value for key, value in server.items() if value}}],
        "users": [{"name": user.name, "user": {"token": token}}],
    }
    return dump(config).encode()


def connection_in(secret: Secret) -> Connection:
    return Saved.of(secret).connection()


def https_address(text: str, need: str = "the agent needs the hub's", flag: str = "--hub-server") -> str:
    """A token must not travel in the clear. The message leaves the address out, as it may hold a password."""
    with suppress(InputError):
        if (url := http_url("", text, "")).scheme == "https":
            return str(url).rstrip("/")
    raise InputError(f"{need} address as https://HOST:PORT; give it with {flag}")


class Saved(NamedTuple):
    """A kubeconfig that `berth join` wrote."""

    content: bytes
    source: str
    version: str = ""

    @classmethod
    def of(cls, secret: Secret) -> Self:
        content = secret.data.get(KUBECONFIG_KEY, b"")
        return cls(content, f"Secret {secret.key}: {KUBECONFIG_KEY}", secret.metadata.resource_version)

    def connection(self) -> Connection:
        """Not read as other kubeconfigs are: whoever can edit a Secret must not get to run a plugin here."""
        try:
            config = convert(next(load_documents(self.content), {}), _Kubeconfig)
            hub, token = config.clusters[0].cluster, config.users[0].user.token
            if not token:
                raise InputError("it has no token")
            return Connection(
                https_address(hub.server),
                config.contexts[0].context.namespace,
                Stored(token.encode()),
                hub.certificate_authority_data,
                hub.tls_server_name,
                hub.insecure_skip_tls_verify,
                proxy_from_environment(URL(hub.server)),
            )
        except InputError as error:
            fix = "Run `berth join` again or, if OCM made the Secret, mount it and give --hub-kubeconfig."
            raise InputError(f"{self.source}: {error}. {fix}") from None

    def __repr__(self) -> str:
        return self.source


class Store(Protocol):
    async def read(self) -> Saved: ...

    async def replace(self, former: Saved, content: bytes) -> None:
        """Raises Conflict if it no longer holds `former`."""


@dataclass(frozen=True)
class InSecret:
    client: Client
    namespace: str
    name: str

    async def read(self) -> Saved:
        return Saved.of(await self.client.get(Secret, self.name, self.namespace))

    async def replace(self, former: Saved, content: bytes) -> None:
        change = {"metadata": {"resourceVersion": former.version}, "data": {KUBECONFIG_KEY: content}}
        await self.client.patch(Secret.resource, self.name, change, self.namespace)


@dataclass(frozen=True)
class InFile:
    path: Path

    async def read(self) -> Saved:
        with naming(self.path):
            return Saved(read_file(self.path, FILE_LIMIT), str(self.path))

    async def replace(self, former: Saved, content: bytes) -> None:
        if await self.read() != former:
            raise Conflict(f"{self.path} has changed", 409)
        try:
            _write(self.path, content)
        except OSError as error:
            fix = "Let the agent write that folder, or join with --token-lifetime unlimited"
            raise InputError(f"cannot write {self.path}: {error.strerror}. {fix}") from None


async def stored_connection(local: Client, namespace: str, addon: str) -> Connection:
    """The way to the hub that `berth join` left in the cluster. It follows a token that is replaced."""
    name = secret_name(addon)
    try:
        return await following(InSecret(local, namespace, name))
    except NotFound:
        raise InputError(
            f"{local.connection.server} has not joined a hub: it has no Secret {namespace}/{name}. "
            "Run `berth join`, or give --hub-kubeconfig."
        ) from None


async def following(store: Store, connection: Connection | None = None) -> Connection:
    """The store is read again whenever the server refuses the token. `connection` is what it holds now."""
    first = connection or (await store.read()).connection()
    return replace(first, credentials=_Following(store, first, was_just_read=bool(connection)))


@dataclass
class _Following:
    store: Store
    first: Connection
    was_just_read: bool

    async def fetch(self) -> Credential:
        if self.was_just_read:
            self.was_just_read = False
            return await self.first.credentials.fetch()
        try:
            latest = (await self.store.read()).connection()
        except (ApiError, InputError) as error:
            raise Unauthorized(f"cannot read the credential: {error}") from None
        if (latest.server, latest.namespace) != (self.first.server, self.first.namespace):
            raise Unauthorized("the cluster has joined again, at another address or name; restart berth")
        return await latest.credentials.fetch()


def check_may_overwrite(path: Path) -> None:
    """The likeliest slip is to name one's own kubeconfig."""
    if os.path.lexists(path) and not (
        path.is_file() and (read_text(path).encode() or HEADER).startswith(HEADER)
    ):
        raise InputError(
            f"--write-credential: {path} exists, and `berth join` did not write it; name a new file"
        )


def save_credential(path: Path, content: bytes) -> None:
    try:
        _write(path, content)
    except OSError as error:
        fix = "The cluster has joined; run the command again with another path."
        raise InputError(f"--write-credential: cannot write {path}: {error.strerror}. {fix}") from None


def _write(path: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as temporary:  # for its owner alone
        temporary.write(content)
    Path(temporary.name).replace(path)
