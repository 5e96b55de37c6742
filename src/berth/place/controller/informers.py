"""A Fleet that follows a hub."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from berth.api.meta import Object
from berth.api.placement import Placement
from berth.kube.client import Client
from berth.place.core.cache import KINDS, ClusterCache
from berth.runtime.informer import Reflector
from berth.runtime.permissions import Permission

PERMISSIONS = tuple(Permission(model.resource, ("list", "watch")) for model in (*KINDS, Placement))


class ClusterInformers:
    """`namespace` limits the Placements alone: Balance counts the decisions of every namespace.

    `on_change` is called after each change, and `on_object` with the object before and after it.
    Neither may block.
    """

    def __init__(
        self,
        client: Client,
        on_change: Callable[[], object],
        namespace: str = "",
        *,
        kinds: Sequence[type[Object]] = KINDS,
        on_object: Callable[[Object | None, Object | None], object] = lambda _old, _new: None,
    ) -> None:
        self.fleet = ClusterCache()
        self._on_change = on_change
        self._on_object = on_object
        self._objects: dict[type[Object], dict[str, Any]] = {model: {} for model in kinds} | {Placement: {}}
        self.placements: Mapping[str, Placement] = self._objects[Placement]
        self._reflectors = [
            Reflector(
                client,
                model,
                self._update,
                partial(self._delete, model),
                namespace if model is Placement else "",
            )
            for model in self._objects
        ]

    @property
    def connected(self) -> bool:
        return all(reflector.connected for reflector in self._reflectors)

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as group:
            for reflector in self._reflectors:
                group.create_task(reflector.run())

    async def synced(self) -> None:
        """Returns once every kind has been listed."""
        for reflector in self._reflectors:
            await reflector.synced.wait()

    def take(self, placement: Placement) -> None:
        """The hub's answer to a write, which the watch will only repeat."""
        known = self.placements.get(placement.key)
        if known and known.metadata.uid == placement.metadata.uid:
            self._update(placement)

    def _update(self, item: Object) -> None:
        old = self._objects[type(item)].get(item.key)
        if isinstance(item, Placement) and not is_newer(item, old):
            return
        self._objects[type(item)][item.key] = item
        self.fleet.apply(item)
        self._on_object(old, item)
        self._on_change()

    def _delete(self, model: type[Object], key: str) -> None:
        self.fleet.remove(old := self._objects[model].pop(key))
        self._on_object(old, None)
        self._on_change()


def is_newer(item: Object, known: Object | None) -> bool:
    """The versions of a custom resource are etcd's revisions, which only grow."""
    return known is None or int(item.metadata.resource_version) > int(known.metadata.resource_version)
