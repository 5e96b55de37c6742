"""The verbs of the Kubernetes API, for one cluster.

Reads return models, or plain dicts. Writes return the reply as it came, since most callers have no use
for it: `berth.api.codec.decode(reply, Model)` reads it. Every failure is an ApiError.
"""

import asyncio
import builtins
import itertools
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self, TypeVar

import msgspec
import structlog

from berth.api.codec import FieldError, convert, decode, encode
from berth.api.meta import Model, Object, Resource, object_key
from berth.backoff import backoff
from berth.errors import InputError
from berth.kube.connection import Connection
from berth.kube.errors import (
    ApiError,
    Conflict,
    Expired,
    Forbidden,
    NotFound,
    TooLarge,
    Unauthorized,
    Unreachable,
)
from berth.kube.paths import api_root, path_of, selectors
from berth.kube.transport import JSON, SIZE_LIMIT, TIMEOUT_SECONDS, Query, Transport

__all__ = ["ApiError", "Client", "Conflict", "Forbidden", "NotFound", "Unauthorized", "Unreachable"]

PAGE_SIZE = 500
SERVED_SECONDS = 120.0
"""How long a busy API server may take to act on a new CRD or policy."""
_LIST_ATTEMPTS = 3
_METADATA = f"{JSON};g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
_NOT_PLAIN_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")

T = TypeVar("T")
ObjectT = TypeVar("ObjectT", bound=Object)
Document = dict[str, Any]

log = structlog.get_logger()


class Identity(Model):
    """What the server itself guarantees of any object, however wrong the rest of it is."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


class Identified(Model):
    metadata: Identity = Identity()


class _ListMeta(Model):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Served(Model):
    name: str
    kind: str
    namespaced: bool = False
    verbs: tuple[str, ...] = ()


class _Discovery(Model):
    resources: tuple[Served, ...] = ()


class _GroupVersion(Model):
    group_version: str


class _Group(Model):
    versions: tuple[_GroupVersion, ...] = ()


class _Groups(Model):
    groups: tuple[_Group, ...] = ()


class Client:
    """Use it as an async context manager. `timeout` is the deadline of each request, in seconds."""

    def __init__(
        self, connection: Connection, *, timeout: float = TIMEOUT_SECONDS, size_limit: int = SIZE_LIMIT
    ) -> None:
        self.connection = connection
        self._timeout = timeout
        self._size_limit = size_limit
        self._discovered: dict[tuple[str, str], Resource] = {}

    async def __aenter__(self) -> Self:
        self._transport = Transport(self.connection, self._size_limit)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> bytes:
        """`path` is already quoted, as by `path_of`. `body` is bytes, or a value to send as JSON."""
        data = body if body is None or isinstance(body, bytes) else encode(body)
        return await self._transport.request(method, path, query, data, content_type, self._timeout, accept)

    async def get(self, model: type[ObjectT], name: str, namespace: str = "") -> ObjectT:
        """Raises InputError if the object does not fit the model."""
        document = await self.get_dict(model.resource, name, namespace)
        try:
            return convert(document, model)
        except FieldError as error:
            raise InputError(f"{model.resource.kind} {object_key(namespace, name)}: {error}") from None

    async def get_dict(self, resource: Resource, name: str, namespace: str = "") -> Document:
        return self.read(await self.request("GET", self._object_path(resource, name, namespace)), Document)

    async def list(
        self, model: type[ObjectT], namespace: str = "", label_selector: str = "", field_selector: str = ""
    ) -> list[ObjectT]:
        return [item async for item in self.scan(model, namespace, label_selector, field_selector)]

    async def list_dicts(
        self, resource: Resource, namespace: str = "", label_selector: str = "", field_selector: str = ""
    ) -> builtins.list[Document]:
        return [item async for item in self.scan_dicts(resource, namespace, label_selector, field_selector)]

    async def scan(
        self,
        model: type[ObjectT],
        namespace: str = "",
        label_selector: str = "",
        field_selector: str = "",
        *,
        resource: Resource | None = None,
        strict: bool = False,
    ) -> AsyncIterator[ObjectT]:
        """A list, of which one page is held at a time. No namespace means all.

        An object that does not fit the model is logged and left out, or with `strict` is an ApiError.
        """
        resource = resource or model.resource
        async for item in self._items(resource, namespace, selectors(label_selector, field_selector)):
            try:
                yield decode(item, model)
            except FieldError as error:
                if strict:
                    raise ApiError(f"cannot read {resource.kind} {self._key_of(item)}: {error}") from None
                log_invalid(resource, self._key_of(item), error)

    async def scan_dicts(
        self,
        resource: Resource,
        namespace: str = "",
        label_selector: str = "",
        field_selector: str = "",
        *,
        metadata_only: bool = False,
    ) -> AsyncIterator[Document]:
        """Each has its `apiVersion` and `kind`, which the server leaves out of most lists."""
        header = {"apiVersion": resource.api_version, "kind": resource.kind}
        query = selectors(label_selector, field_selector)
        async for item in self._items(resource, namespace, query, metadata_only):
            yield header | self.read(item, Document) | header

    async def pages(
        self, resource: Resource, namespace: str, query: Query, metadata_only: bool = False
    ) -> AsyncGenerator[Page]:
        """One consistent list. Raises Expired if the server drops its snapshot before the last page."""
        path = path_of(resource, namespace)
        accept = f"{_METADATA}List" if metadata_only else JSON
        size, position = PAGE_SIZE, dict[str, str]()
        while True:
            try:
                reply = await self.request(
                    "GET", path, query={**query, "limit": size, **position}, accept=accept
                )
            except TooLarge:
                if size == 1:
                    raise
                size = max(size // 5, 1)
                continue
            page = self.read(reply, Page)
            yield page
            if not page.metadata.next_page:
                return
            position = {"continue": page.metadata.next_page}

    def watch(
        self, resource: Resource, namespace: str, query: Query, silence: float, metadata_only: bool = False
    ) -> AsyncGenerator[builtins.list[bytes]]:
        """Batches of undecoded events; the first is empty. `informer.Reflector` is the way to use it."""
        accept = _METADATA if metadata_only else JSON
        return self._transport.lines(
            path_of(resource, namespace), {**query, "watch": "true"}, silence, accept
        )

    def lines(
        self, path: str, query: Query, silence: float, *, with_rest: bool = False
    ) -> AsyncGenerator[builtins.list[bytes]]:
        """Any answer that keeps coming, such as a log. `with_rest` adds a last line that has no end."""
        return self._transport.lines(path, query, silence, with_rest=with_rest)

    async def create(
        self,
        resource: Resource,
        body: Mapping[str, Any] | bytes,
        namespace: str = "",
        *,
        name: str = "",
        subresource: str = "",
    ) -> bytes:
        """`name` goes with `subresource`, as for a pod's `binding`."""
        path = path_of(resource, namespace or self.connection.namespace, name, subresource)
        return await self.request("POST", path, body=body)

    async def apply(
        self,
        resource: Resource,
        body: Mapping[str, Any],
        namespace: str = "",
        *,
        subresource: str = "",
        field_manager: str = "berth",
        force: bool = True,
        dry_run: bool = False,
    ) -> bytes:
        """Server-side apply. `body` holds every field that `field_manager` owns, and its `metadata.name`."""
        metadata = body.get("metadata") or {}
        namespace = metadata.get("namespace") or namespace
        query = {"fieldManager": field_manager, "force": str(force).lower()}
        return await self.request(
            "PATCH",
            self._object_path(resource, metadata.get("name", ""), namespace, subresource),
            query=query | {"dryRun": "All"} if dry_run else query,
            body=_yaml_safe({"apiVersion": resource.api_version, "kind": resource.kind, **body}),
            content_type="application/apply-patch+yaml",
        )

    async def apply_manifest(
        self, manifest: Mapping[str, Any], namespace: str = "", *, subresource: str = ""
    ) -> bytes:
        """Applies an object of any kind. For a CRD, returns once objects of its kind can follow."""
        resource = await self.discover(manifest["apiVersion"], manifest["kind"])
        reply = await self.apply(resource, manifest, namespace, subresource=subresource)
        if resource.kind == "CustomResourceDefinition":
            await self._until_served(manifest["spec"])
        return reply

    async def patch(
        self,
        resource: Resource,
        name: str,
        body: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        namespace: str = "",
        *,
        subresource: str = "",
        strategy: Literal["merge", "strategic", "json"] = "merge",
        field_manager: str = "",
    ) -> bytes:
        """With a `metadata.resourceVersion` in the body, raises Conflict if the object has changed."""
        path = self._object_path(resource, name, namespace, subresource)
        query = {"fieldManager": field_manager} if field_manager else None
        return await self.request("PATCH", path, query=query, body=body, content_type=_PATCH_TYPES[strategy])

    async def update(
        self,
        item: ObjectT,
        patch: Mapping[str, Any],
        *,
        subresource: str = "",
        field_manager: str = "",
    ) -> ObjectT:
        """A merge patch of `item` as it was read: raises Conflict if it has changed. Gives it as written."""
        reply = await self.patch(
            item.resource,
            item.name,
            unless_changed(item, patch),
            item.namespace,
            subresource=subresource,
            field_manager=field_manager,
        )
        return self.read(reply, type(item))

    async def delete(
        self,
        resource: Resource,
        name: str,
        namespace: str = "",
        *,
        uid: str = "",
        grace_seconds: int | None = None,
    ) -> bytes:
        """Dependents go too, as with kubectl. With `uid`, a successor of the same name is a Conflict."""
        options = {
            "propagationPolicy": "Background",
            "gracePeriodSeconds": grace_seconds,
            "preconditions": {"uid": uid} if uid else None,
        }
        return await self.request("DELETE", self._object_path(resource, name, namespace), body=options)

    async def served(self, api_version: str) -> tuple[Served, ...]:
        """The resources of one API version, with their subresources."""
        return self.read(await self.request("GET", api_root(api_version)), _Discovery).resources

    async def api_versions(self) -> set[str]:
        """Of all groups but the core one."""
        groups = self.read(await self.request("GET", "/apis"), _Groups).groups
        return {version.group_version for group in groups for version in group.versions}

    async def discover(self, api_version: str, kind: str) -> Resource:
        """Where the server keeps a kind. Raises NotFound if it has no such kind."""
        if (api_version, kind) not in self._discovered:
            with suppress(NotFound):
                for served in await self.served(api_version):
                    if "/" not in served.name:
                        resource = Resource(api_version, served.kind, served.name, served.namespaced)
                        self._discovered[api_version, served.kind] = resource
        if (api_version, kind) not in self._discovered:
            fix = "Check the spelling, and that its CRD is installed."
            raise NotFound(f"{self.connection.server} has no kind {kind} in {api_version}. {fix}", 404)
        return self._discovered[api_version, kind]

    def read(self, reply: bytes | msgspec.Raw, shape: type[T]) -> T:
        """For what any API server gets right, so that a failure means that something else answered."""
        try:
            return decode(reply, shape)
        except (FieldError, msgspec.DecodeError, UnicodeDecodeError):
            message = f"{self.connection.server} does not answer as an API server does. Check its address."
            raise ApiError(message, outcome_unknown=True) from None

    async def _items(
        self, resource: Resource, namespace: str, query: Query, metadata_only: bool = False
    ) -> AsyncIterator[msgspec.Raw]:
        """Pages come in order of key. So if the server drops its snapshot, a new list gives the rest."""
        last = None
        for attempts_left in reversed(range(_LIST_ATTEMPTS)):
            given = "" if last is None else self._key_of(last)
            try:
                async for page in self.pages(resource, namespace, query, metadata_only):
                    for item in page.items or ():
                        if not given or self._key_of(item) > given:
                            yield (last := item)
                return
            except Expired:
                if not attempts_left:
                    raise

    def _key_of(self, item: msgspec.Raw) -> str:
        return self.read(item, Identified).metadata.key

    async def _until_served(self, definition: Mapping[str, Any]) -> None:
        """The server lists a kind some time after it stores the CRD. Asking often only slows it further."""
        deadline, kind = time.monotonic() + SERVED_SECONDS, definition["names"]["kind"]
        for version in (each["name"] for each in definition["versions"] if each["served"]):
            for attempt in itertools.count(1):
                if await self._lists(f"{definition['group']}/{version}", kind):
                    break
                if time.monotonic() > deadline:
                    crd = f"{definition['names']['plural']}.{definition['group']}"
                    raise ApiError(
                        f"{self.connection.server} has stored the CRD {crd}, and does not serve it after "
                        f"{SERVED_SECONDS:g} s. Read `kubectl describe crd {crd}`, or try again."
                    )
                await asyncio.sleep(backoff(attempt, 0.05, 2))

    async def _lists(self, api_version: str, kind: str) -> bool:
        try:
            await self.discover(api_version, kind)
        except ApiError as error:
            if error.busy or isinstance(error, NotFound | Unreachable):
                return False
            raise
        return True

    def _object_path(self, resource: Resource, name: str, namespace: str, subresource: str = "") -> str:
        if not name:  # The path would be the whole collection's, and a delete would empty it.
            raise InputError(f"{resource.kind}: metadata.name is empty; give it a name")
        return path_of(resource, namespace or self.connection.namespace, name, subresource)


def unless_changed(item: Object, patch: Mapping[str, Any]) -> Document:
    """`patch`, with the precondition that `item` is the latest version."""
    metadata = {**patch.get("metadata", {}), "resourceVersion": item.metadata.resource_version}
    return {**patch, "metadata": metadata}


def log_invalid(resource: Resource, key: str, error: InputError) -> None:
    log.warning("passing over an object that cannot be read", kind=resource.kind, key=key, error=str(error))


def _yaml_safe(body: Document) -> bytes:
    """The server reads an apply as YAML, which refuses or folds a few characters that JSON leaves bare."""
    return _NOT_PLAIN_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", encode(body).decode()).encode()
