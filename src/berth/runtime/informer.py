"""Following one kind: list it, watch from the list's version, and list again if that version is lost.

Handlers see the same thing whether a change came by watch or was found by a later list. They see their
owner's writes at once, so that no step is taken twice while the watch catches up.
"""

import asyncio
import math
import random
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, Generic, TypeVar

import msgspec
import structlog

from berth.api.codec import FieldError, decode
from berth.api.meta import Model, object_key
from berth.backoff import backoff
from berth.errors import BerthError, InputError
from berth.kube.client import Client, Identified, Identity, ObjectT, log_invalid
from berth.kube.errors import ApiError, Expired, Forbidden, NotFound, Status, from_reply
from berth.kube.paths import selectors
from berth.runtime.pacing import paced
from berth.runtime.status import write_status

_LONGEST_PAUSE_SECONDS = 2.0
_CHANGES = frozenset({"ADDED", "MODIFIED"})

T = TypeVar("T")

log = structlog.get_logger()


class _Event(msgspec.Struct, Generic[T], gc=False):
    type: str
    object: T


class Reflector(Generic[ObjectT]):
    """Tells its handlers of every change, and keeps no objects. Handlers must not block.

    An object that stops fitting the model is reported to `on_invalid`; its last good state stands until
    it is repaired or deleted.

    With `metadata_only` the server sends nothing else of an object. Annotations are metadata, and
    `kubectl apply` copies a whole object into one: a model for Secrets should not declare them.
    """

    # A quiet watch and a dead one look alike. So the server is asked to end each watch after one to two
    # times `watch_seconds`, and one that stays silent for `grace_seconds` longer is dead.
    watch_seconds = 25
    grace_seconds = 10.0

    def __init__(
        self,
        client: Client,
        model: type[ObjectT],
        on_update: Callable[[ObjectT], object],
        on_delete: Callable[[str], object],
        namespace: str = "",
        label_selector: str = "",
        field_selector: str = "",
        *,
        on_invalid: Callable[[str, InputError], object] | None = None,
        metadata_only: bool = False,
    ) -> None:
        self.synced = asyncio.Event()
        """Set once the first list has been handed over."""
        self.failure: BerthError | None = None
        """Why `run` gave up, until it is connected again."""
        self.on_state: Callable[[], object] = lambda: None
        """Called when `connected`, `is_relisting` or `failure` has changed."""
        self.kind = model.resource.kind
        self._client = client
        self._model = model
        self._event: Any = _Event[model]  # type: ignore[valid-type]
        self._on_update = on_update
        self._on_delete = on_delete
        self._on_invalid = on_invalid
        self._namespace = namespace
        self._metadata_only = metadata_only
        self._selectors = selectors(label_selector, field_selector)
        self._known: dict[str, tuple[str, str]] = {}  # key -> uid, resourceVersion
        self._never_delivered: set[str] = set()
        self._ahead: dict[str, int] = {}  # key -> the version of a write that the watch has yet to bring
        self._version = ""  # where the next watch starts; without one, a list is due
        self._has_watched = self._has_expired = False
        self._stale_since: float | None = -math.inf
        self._warned = False

    @property
    def connected(self) -> bool:
        """Whether the handlers are up to date, as far as can be known."""
        return self._stale_since is None

    @property
    def stale_seconds(self) -> float:
        """Since the watch was found broken: 0 while connected, infinite before the first list."""
        return 0.0 if self._stale_since is None else time.monotonic() - self._stale_since

    @property
    def is_relisting(self) -> bool:
        """Whether it is not connected only because the server, which answers, has dropped its version."""
        return self._has_expired and not self.connected

    async def run(self) -> None:
        """Runs until cancelled. Raises ApiError only at the start, where it means a wrong set-up."""
        failures = 0
        try:
            while True:
                started = time.monotonic()
                try:
                    if not self._version:
                        await self._list()
                        started = time.monotonic()
                    await self._watch()
                except ApiError as error:
                    self._note_failure(error)
                # A watch that ends at once, however politely, must not be reopened in a tight loop.
                failures = 0 if time.monotonic() - started >= 0.5 else failures + 1
                if failures or not self.connected:
                    await asyncio.sleep(backoff(failures, 0.05, _LONGEST_PAUSE_SECONDS))
        except BerthError as error:
            self.failure = error
            raise
        finally:
            self._mark_stale()
            self.on_state()

    async def create(self, body: Mapping[str, Any], namespace: str = "") -> ObjectT:
        resource = self._model.resource
        header = {"apiVersion": resource.api_version, "kind": resource.kind}
        reply = await self._client.create(resource, {**header, **body}, namespace)
        return self.written(self._client.read(reply, self._model))

    async def update(self, item: ObjectT, patch: Mapping[str, Any], subresource: str = "") -> ObjectT:
        """A merge patch. Raises Conflict if `item` is not the latest version."""
        return self.written(await self._client.update(item, patch, subresource=subresource))

    async def write_status(self, item: ObjectT, status: Model) -> ObjectT:
        """Raises Conflict if `item` is not the latest version."""
        written = await write_status(self._client, item, status)
        return item if written is item else self.written(written)

    async def delete(self, item: ObjectT) -> None:
        """One that has finalizers stays until the watch shows that it has gone."""
        with suppress(NotFound):
            await self._client.delete(item.resource, item.name, item.namespace, uid=item.metadata.uid)
        is_current = self._known.get(item.key) == (item.metadata.uid, item.metadata.resource_version)
        if is_current and not getattr(item.metadata, "finalizers", ()):
            self._forget(item.key)

    def written(self, item: ObjectT) -> ObjectT:
        """Hands over the server's answer to a write, unless the watch is past it. Gives `item`.

        It must match the selectors, or have matched them before: the watch says nothing of other objects.
        """
        version, (_, known) = _number(item.metadata.resource_version), self._known.get(item.key, ("", ""))
        if version > max(_number(self._version), _number(known), self._ahead.get(item.key, 0)):
            self._ahead.pop(item.key, None)
            self._deliver(item)
            self._ahead[item.key] = version
        return item

    async def _list(self) -> None:
        self._ahead.clear()  # The list has those writes, or a restore from a backup has undone them.
        listed = set()
        pages = self._client.pages(
            self._model.resource, self._namespace, self._selectors, self._metadata_only
        )
        async for page in pages:
            async for item in paced(page.items or ()):
                listed.add(self._take(item))
            version = page.metadata.resource_version
        self._version = version
        self._ahead = {key: ahead for key, ahead in self._ahead.items() if ahead > _number(version)}
        try:
            async for key in paced(sorted(self._known.keys() - listed)):
                if key not in self._ahead:
                    self._forget(key)
        except BaseException:
            self._version = ""
            raise
        self.synced.set()
        self._mark_connected()

    async def _watch(self) -> None:
        seconds = random.randint(self.watch_seconds, 2 * self.watch_seconds)
        query = {
            **self._selectors,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        stream = self._client.watch(
            self._model.resource, self._namespace, query, seconds + self.grace_seconds, self._metadata_only
        )
        async with aclosing(stream):
            await anext(stream)
            self._note_watching()
            async for lines in stream:
                async for line in paced(lines):
                    try:
                        event = decode(line, self._event)
                    except (FieldError, msgspec.DecodeError, UnicodeDecodeError):
                        event = None
                    if event and event.type in _CHANGES:
                        self._deliver(event.object)
                        self._version = event.object.metadata.resource_version
                    elif event and event.type == "DELETED":
                        self._take_deletion(event.object.key, event.object.metadata.resource_version)
                        self._version = event.object.metadata.resource_version
                    elif line.strip():
                        self._take_unusual(line)

    def _take_unusual(self, line: bytes) -> None:
        """A bookmark, an error, or a change to an object that does not fit the model."""
        version, self._version = self._version, ""  # Whatever goes wrong here, only a list can repair.
        event = self._client.read(line, _Event[msgspec.Raw])
        if event.type == "ERROR":
            code = self._client.read(event.object, Status).code
            if code == 429:
                self._version = version
            raise from_reply(self._client.connection.server, "a watch", code, bytes(event.object))
        identity = self._client.read(event.object, Identified).metadata
        if event.type in _CHANGES:
            self._take(event.object)
        elif event.type == "DELETED":
            self._take_deletion(identity.key, identity.resource_version)
        self._version = identity.resource_version or version

    def _take(self, item: msgspec.Raw) -> str:
        try:
            obj = decode(item, self._model)
        except FieldError as error:
            identity = self._client.read(item, Identified).metadata
            self._pass_over(identity, error)
            return identity.key
        return self._deliver(obj)

    def _deliver(self, obj: ObjectT) -> str:
        metadata = obj.metadata
        key = object_key(metadata.namespace, metadata.name)
        if self._record(key, metadata.uid, metadata.resource_version):
            self._never_delivered.discard(key)
            self._on_update(obj)
        return key

    def _pass_over(self, identity: Identity, error: FieldError) -> None:
        key = identity.key
        is_new = key not in self._known or self._known[key][0] != identity.uid
        if self._record(key, identity.uid, identity.resource_version):
            if is_new:
                self._never_delivered.add(key)
            log_invalid(self._model.resource, key, error)
            if self._on_invalid:
                self._on_invalid(key, error)

    def _record(self, key: str, uid: str, version: str) -> bool:
        """Whether this is news. An object that was replaced under the same name is deleted first."""
        if key in self._ahead and self._is_overtaken(key, _number(version)):
            return False
        known = self._known.get(key)
        if known == (uid, version):
            return False
        if known and known[0] != uid:
            self._forget(key)
        self._known[key] = uid, version
        return True

    def _is_overtaken(self, key: str, version: int) -> bool:
        """Whether the handlers have seen this version or a later one, from a write of their owner's."""
        ahead = self._ahead[key]
        if version >= ahead:
            del self._ahead[key]
        return version <= ahead

    def _take_deletion(self, key: str, version: str) -> None:
        if _number(version) >= self._ahead.get(key, 0):
            self._ahead.pop(key, None)
            self._forget(key)

    def _forget(self, key: str) -> None:
        if self._known.pop(key, None) and key not in self._never_delivered:
            self._on_delete(key)
        self._never_delivered.discard(key)

    def _note_watching(self) -> None:
        self._has_watched = True
        self._mark_connected()
        if self._warned:
            self._warned = False
            log.info("watching again", kind=self.kind, server=self._client.connection.server)

    def _note_failure(self, error: ApiError) -> None:
        before = self.connected, self.is_relisting
        self._mark_stale()
        self._has_expired = isinstance(error, Expired)
        may_not_watch = isinstance(error, Forbidden) and not self._has_watched
        if may_not_watch or not (self.synced.is_set() or error.busy or self._has_expired):
            raise error
        if before != (self.connected, self.is_relisting):
            self.on_state()
        if self._has_expired:
            self._version = ""
            log.debug("the version has expired; listing again", kind=self.kind)
        elif not self._warned:
            self._warned = True
            log.warning("cannot watch; trying again", kind=self.kind, error=str(error))

    def _mark_connected(self) -> None:
        if not self.connected:
            self._stale_since = self.failure = None
            self.on_state()

    def _mark_stale(self) -> None:
        if self._stale_since is None:
            self._stale_since = time.monotonic()


def _number(version: str) -> int:
    """The versions of one kind grow with each write. 0 for one that is no number."""
    return int(version) if version.isdecimal() else 0


class Informer(Reflector[ObjectT]):
    """A Reflector that keeps the objects. `store` has changed by the time a handler is called."""

    def __init__(
        self,
        client: Client,
        model: type[ObjectT],
        on_update: Callable[[ObjectT], object] | None = None,
        on_delete: Callable[[str], object] | None = None,
        namespace: str = "",
        label_selector: str = "",
        field_selector: str = "",
        *,
        on_invalid: Callable[[str, InputError], object] | None = None,
        metadata_only: bool = False,
    ) -> None:
        objects: dict[str, ObjectT] = {}
        self.store: Mapping[str, ObjectT] = objects

        def update(obj: ObjectT) -> None:
            objects[obj.key] = obj
            if on_update:
                on_update(obj)

        def delete(key: str) -> None:
            del objects[key]
            if on_delete:
                on_delete(key)

        super().__init__(
            client,
            model,
            update,
            delete,
            namespace,
            label_selector,
            field_selector,
            on_invalid=on_invalid,
            metadata_only=metadata_only,
        )
