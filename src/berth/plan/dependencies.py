"""The ConfigMaps, Secrets, Services and claim templates of a plan's input, on the hub or on one cluster."""

import base64
from collections.abc import Iterator

from berth.api.dependencies import DEPENDENCY_KINDS, Dependency
from berth.errors import InputError
from berth.manifests.reader import Manifest

_CONTENT = "data", "binaryData", "stringData"


class DependencyInput:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._items: dict[tuple[str, str], tuple[Dependency, bool]] = {}

    def __iter__(self) -> Iterator[tuple[Dependency, bool]]:
        """Each with whether its content is known. That of a spec is not, as a server adds defaults to it."""
        return iter(self._items.values())

    def has(self, kind: str) -> bool:
        return any(each == kind for each, _ in self._items)

    def add(self, manifest: Manifest) -> None:
        """One of another kind is passed over, as is one that a server would refuse."""
        model, body = DEPENDENCY_KINDS.get(manifest.kind), manifest.body
        if not model or model.resource.api_version != body["apiVersion"]:
            return
        try:
            metadata = {"namespace": self._namespace} | {
                key: each for key, each in body["metadata"].items() if each
            }
            written = {
                key: base64.b64encode(text.encode()).decode()
                for key, text in body.get("stringData", {}).items()
            }
            changes = {"metadata": metadata, "data": (body.get("data") or {}) | written}
            item = Manifest(manifest.source, body | changes).to(model)
        except (InputError, AttributeError, KeyError, TypeError):
            return
        self._items[manifest.kind, item.key] = item, any(each in body for each in _CONTENT)
