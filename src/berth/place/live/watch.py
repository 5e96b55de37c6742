"""A Fleet that follows a hub."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from berth.kube.access import Permission
from berth.kube.client import Client
from berth.kube.informer import Reflector
from berth.objects.meta import Object
from berth.place.api import Placement
from berth.place.fleet import KINDS, Fleet

PERMISSIONS = tuple(Permission(model.resource, ("list", "watch")) for model in (*KINDS, Placement))


class FleetWatch:
    """`namespace` limits the Placements alone: Balance counts the decisions of every namespace.

    `on_change` is called after each change, and must not block.
    """

    def __init__(self, client: Client, on_change: Callable[[], object], namespace: str = "") -> None:
        self.fleet = Fleet()
        self._on_change = on_change
        self._objects: dict[type[Object], dict[str, Any]] = {model: {} for model in (*KINDS, Placement)}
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

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as group:
            for reflector in self._reflectors:
                group.create_task(reflector.run())

    async def synced(self) -> None:
        """Returns once every kind has been listed."""
        for reflector in self._reflectors:
            await reflector.synced.wait()

    def _update(self, item: Object) -> None:
        self._objects[type(item)][item.key] = item
        self.fleet.apply(item)
        self._on_change()

    def _delete(self, model: type[Object], key: str) -> None:
        self.fleet.remove(self._objects[model].pop(key))
        self._on_change()
