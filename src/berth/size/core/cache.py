"""What the sizer knows of a cluster. Watches, lists and simulators all feed it."""

from collections.abc import Mapping, Sequence

from berth.api.machines import Inventory
from berth.api.meta import Object
from berth.api.quantity import ResourceList
from berth.size.core.snapshot import ClusterSnapshot


class SizingCache:
    """Nodes and pods must be `NodeView` and `PodView`. The attributes are replaced whole."""

    def __init__(self) -> None:
        self.inventories: Sequence[Inventory] = ()
        self.usage: Mapping[str, ResourceList] = {}
        self.serves_buffers = False
        self.read_error = ""
        self._objects: dict[type[Object], dict[str, Object]] = {}

    def put(self, item: Object) -> None:
        self._objects.setdefault(type(item), {})[item.key] = item

    def delete(self, kind: type[Object], key: str) -> None:
        self._objects.get(kind, {}).pop(key, None)

    def replace(self, kind: type[Object], items: Sequence[Object]) -> None:
        self._objects[kind] = {item.key: item for item in items}

    def copy(self) -> "SizingCache":
        other = SizingCache()
        vars(other).update(vars(self), _objects={kind: dict(each) for kind, each in self._objects.items()})
        return other

    def snapshot(self, *, is_current: bool) -> ClusterSnapshot:
        """`is_current` if nothing in it can be out of date, as after a list. Only then may a node go."""
        objects = [item for of_kind in self._objects.values() for item in of_kind.values()]
        return ClusterSnapshot(
            objects, self.inventories, self.usage, self.read_error, is_current, self.serves_buffers
        )
