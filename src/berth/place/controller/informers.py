"""A ClusterCache that follows a hub."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from berth.api.meta import Object
from berth.api.placement import Placement
from berth.kube.client import Client
from berth.place.core.cache import KINDS, ClusterCache
from berth.runtime.informer_set import InformerSet
from berth.runtime.permissions import Permission

PERMISSIONS = tuple(Permission(model.resource, ("list", "watch")) for model in (*KINDS, Placement))


class ClusterInformers(InformerSet):
    """`namespace` limits the Placements alone: Balance counts the decisions of every namespace.

    `on_change` gets each object as it was and as it is, either of which may be None. It must not block.
    """

    def __init__(
        self,
        client: Client,
        on_change: Callable[[Object | None, Object | None], object],
        namespace: str = "",
        *,
        kinds: Sequence[type[Object]] = KINDS,
    ) -> None:
        super().__init__(client)
        self.fleet = ClusterCache()
        self._on_change = on_change
        self._objects: dict[type[Object], dict[str, Any]] = {model: {} for model in kinds} | {Placement: {}}
        self.placements: Mapping[str, Placement] = self._objects[Placement]
        for model in kinds:
            self.add(model, self._put, partial(self._delete, model))
        self.placement_reflector = self.add(
            Placement, self._put, partial(self._delete, Placement), namespace=namespace
        )

    def _put(self, item: Object) -> None:
        objects = self._objects[type(item)]
        old, objects[item.key] = objects.get(item.key), item
        self.fleet.apply(item)
        self._on_change(old, item)

    def _delete(self, model: type[Object], key: str) -> None:
        self.fleet.remove(old := self._objects[model].pop(key))
        self._on_change(old, None)
