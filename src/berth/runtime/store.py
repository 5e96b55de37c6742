"""A cache that has its owner's writes at once, so that no step is taken twice while the watch catches up."""

from collections.abc import Callable
from typing import Generic

from berth.kube.client import Client, Document, ObjectT
from berth.runtime.informer import Reflector


class Store(Generic[ObjectT]):
    """`on_change` gets an object as it was and as it is, either of which may be None."""

    def __init__(
        self,
        client: Client,
        model: type[ObjectT],
        on_change: Callable[[ObjectT | None, ObjectT | None], object],
    ) -> None:
        self.objects: dict[str, ObjectT] = {}
        self.reflector = Reflector(client, model, self._put, self._deleted)
        self._client, self._model, self._on_change = client, model, on_change

    async def patch(self, item: ObjectT, body: Document, subresource: str = "") -> ObjectT:
        """Raises Conflict if `item` is not the latest version."""
        return await self.reflector.update(item, body, subresource)

    def written(self, item: ObjectT, reply: bytes) -> ObjectT:
        """`reply` is the server's answer to a write over `item`."""
        return self.reflector.written(self._client.read(reply, self._model))

    def _put(self, item: ObjectT) -> None:
        before, self.objects[item.key] = self.objects.get(item.key), item
        self._on_change(before, item)

    def _deleted(self, key: str) -> None:
        self._on_change(self.objects.pop(key), None)
