"""An API server in memory, with versions, preconditions, finalizers and watches."""

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec.structs import replace

from berth.api.meta import Object
from berth.dispatch import actions
from berth.dispatch.actions import CONFLICT, NOT_FOUND, Failure, Request
from berth.simulate.clock import Clock

FOREGROUND = "foregroundDeletion"
"""The finalizer that keeps an object until its dependents are gone."""

_OF_EVENTS = actions.Event, actions.ListEvents

Watcher: TypeAlias = Callable[[Any, bool], object]
"""Is given an object, and whether it still exists."""


class RequestError(Exception):
    def __init__(self, message: str, status: int) -> None:
        self.failure = Failure(message, status)


class Store:
    """`name` is empty for the hub."""

    def __init__(self, clock: Clock, name: str = "") -> None:
        self.name = name
        self.objects: dict[tuple[type[Object], str], Any] = {}
        self.watchers: list[Watcher] = []
        self._clock, self._versions = clock, itertools.count(1)

    def create(self, item: Object) -> Any:
        if (type(item), item.key) in self.objects:
            raise RequestError(f"{item.resource.kind} {item.key} already exists", CONFLICT)
        uid, created = f"{self.name or 'hub'}-{next(self._versions)}", self._clock.date.replace(microsecond=0)
        return self.put(item, uid=uid, generation=1, creation_timestamp=created)

    def put(self, item: Any, **metadata: object) -> Any:
        """As its next version. One that is deleted goes with its last finalizer."""
        item = replace(
            item, metadata=replace(item.metadata, resource_version=str(next(self._versions)), **metadata)
        )
        if item.metadata.deletion_timestamp and not getattr(item.metadata, "finalizers", True):
            self.remove(item)
        else:
            self.objects[type(item), item.key] = item
            for watcher in self.watchers:
                watcher(item, True)
        return item

    def delete(self, item: Any, *, foreground: bool = False) -> None:
        finalizers = (*getattr(item.metadata, "finalizers", ()), *[FOREGROUND] * foreground)
        if not finalizers:
            self.remove(item)
        elif not item.metadata.deletion_timestamp:
            self.put(item, finalizers=finalizers, deletion_timestamp=self._clock.date.replace(microsecond=0))

    def remove(self, item: Object) -> None:
        """Whatever its finalizers."""
        del self.objects[type(item), item.key]
        for watcher in self.watchers:
            watcher(item, False)

    def perform(self, request: Request, latest: Object) -> Any:
        """`latest` is the version of its object that is the precondition. Raises RequestError."""
        item = request.item
        if isinstance(request, actions.Create):
            return self.create(item)
        if isinstance(request, _OF_EVENTS):
            return []
        stored, version = self.objects.get((type(item), item.key)), latest.metadata.resource_version
        if isinstance(request, actions.Get):
            return stored
        if isinstance(request, actions.Apply) and not (stored and version):
            return self.put(item, uid=stored.metadata.uid) if stored else self.create(item)
        if not stored:
            raise RequestError(f"{item.resource.kind} {item.key} not found", NOT_FOUND)
        if stored.metadata.resource_version != version and not (
            isinstance(request, actions.Update)
            and request.any_version
            and stored.metadata.uid == latest.metadata.uid
        ):
            raise RequestError(f"{item.resource.kind} {item.key} has changed", CONFLICT)
        match request:
            case actions.UpdateStatus():
                return self.put(replace(stored, status=request.status))
            case actions.Update():
                return self.put(request.applied_to(stored))
            case actions.Apply():
                return self.put(item, uid=stored.metadata.uid)
            case actions.Delete():
                self.delete(stored, foreground=request.foreground)
                return None
        raise TypeError(f"only a hub beside Kueue asks for {request}")
