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
        self.reflector = Reflector(client, model, self._watched, self._deleted)
        self._client, self._model, self._on_change = client, model, on_change
        self._ahead: dict[str, list[str]] = {}
        """The versions that it wrote, and that the watch has yet to bring."""

    async def patch(self, item: ObjectT, body: Document, subresource: str = "") -> ObjectT:
        """Raises Conflict if `item` is not the latest version."""
        body = body | {
            "metadata": body.get("metadata", {}) | {"resourceVersion": item.metadata.resource_version}
        }
        reply = await self._client.patch(
            item.resource, item.name, body, item.namespace, subresource=subresource
        )
        return self.written(item, reply)

    def written(self, item: ObjectT, reply: bytes) -> ObjectT:
        """`reply` is the server's answer to a write over `item`."""
        latest = self._client.read(reply, self._model)
        known = self.objects.get(item.key)
        if known and _version(known) == _version(item) != _version(latest):
            self._ahead.setdefault(item.key, []).append(_version(latest))
            self._put(latest)
        return latest

    def _watched(self, item: ObjectT) -> None:
        own = self._ahead.pop(item.key, [])
        if _version(item) not in own:  # It can be an older one, after a restore from a backup.
            self._put(item)
        elif later := own[own.index(_version(item)) + 1 :]:
            self._ahead[item.key] = later

    def _put(self, item: ObjectT) -> None:
        before, self.objects[item.key] = self.objects.get(item.key), item
        self._on_change(before, item)

    def _deleted(self, key: str) -> None:
        self._ahead.pop(key, None)
        self._on_change(self.objects.pop(key), None)


def _version(item: ObjectT) -> str:
    return item.metadata.resource_version
