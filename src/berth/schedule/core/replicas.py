"""Which pods are replicas of one another, by the Services and controllers that select them."""

from typing import Any

from berth.objects.meta import Labels, Resource
from berth.objects.owners import ReplicaSet, ReplicationController, Service, StatefulSet
from berth.objects.pod import Pod
from berth.objects.selectors import Selector, equal_to


class Replicas:
    def __init__(self) -> None:
        self._services: dict[str, dict[str, Labels]] = {}
        self._controllers: dict[tuple[str, str, str], Selector] = {}

    def put(self, owner: Service | ReplicationController | ReplicaSet | StatefulSet) -> bool:
        """True if its selector is news."""
        selector = owner.spec.selector
        if isinstance(owner, Service):
            return _store(self._services.setdefault(owner.namespace, {}), owner.name, owner.spec.selector)
        requirements = equal_to(selector) if isinstance(selector, Labels) else selector.requirements
        return _store(self._controllers, _identity(owner.resource, owner.key), requirements)

    def delete(self, resource: Resource, key: str) -> None:
        self._controllers.pop(_identity(resource, key), None)
        namespace, _, name = key.partition("/")
        if resource == Service.resource and name in self._services.get(namespace, ()):
            del self._services[namespace][name]
            if not self._services[namespace]:
                del self._services[namespace]

    def selector(self, pod: Pod) -> Selector:
        """Empty if nothing groups the pod with others."""
        meta = pod.metadata
        selector = self._selected_by_services(meta.namespace, meta.labels)
        if owner := meta.controller:
            selector += self._controllers.get(
                (owner.api_version, owner.kind, f"{meta.namespace}/{owner.name}"), ()
            )
        return selector

    def _selected_by_services(self, namespace: str, labels: Labels) -> Selector:
        selectors = self._services.get(namespace, {}).values()
        return equal_to(
            {key: labels[key] for each in selectors if each.items() <= labels.items() for key in each}
        )


def _store(store: dict[Any, Any], key: object, selector: object) -> bool:
    before, store[key] = store.get(key), selector
    return before != selector


def _identity(resource: Resource, key: str) -> tuple[str, str, str]:
    return resource.api_version, resource.kind, key
