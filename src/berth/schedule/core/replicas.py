"""Which pods are replicas of one another, by the Services and controllers that select them."""

from functools import lru_cache

from berth.objects.meta import Labels, Resource
from berth.objects.owners import ReplicaSet, ReplicationController, Service, StatefulSet
from berth.objects.pod import Pod
from berth.objects.selectors import Selector, equal_to


class Replicas:
    def __init__(self) -> None:
        self._services: dict[str, dict[str, Labels]] = {}
        self._controllers: dict[tuple[str, str, str], Selector] = {}
        self._selected_by_services = lru_cache(maxsize=4096)(self._merge_services)

    def put(self, owner: Service | ReplicationController | ReplicaSet | StatefulSet) -> None:
        selector = owner.spec.selector
        if not isinstance(selector, Labels):
            self._controllers[_identity(owner.resource, owner.key)] = selector.requirements
        elif isinstance(owner, Service):
            self._services.setdefault(owner.namespace, {})[owner.name] = selector
            self._selected_by_services.cache_clear()
        else:
            self._controllers[_identity(owner.resource, owner.key)] = equal_to(selector)

    def delete(self, resource: Resource, key: str) -> None:
        self._controllers.pop(_identity(resource, key), None)
        namespace, _, name = key.partition("/")
        if resource == Service.resource and name in self._services.get(namespace, ()):
            del self._services[namespace][name]
            if not self._services[namespace]:
                del self._services[namespace]
            self._selected_by_services.cache_clear()

    def selector(self, pod: Pod) -> Selector:
        """Empty if nothing groups the pod with others."""
        meta = pod.metadata
        selector = self._selected_by_services(meta.namespace, meta.labels)
        if owner := meta.controller:
            selector += self._controllers.get(
                (owner.api_version, owner.kind, f"{meta.namespace}/{owner.name}"), ()
            )
        return selector

    def _merge_services(self, namespace: str, labels: Labels) -> Selector:
        selectors = self._services.get(namespace, {}).values()
        return equal_to(
            {key: labels[key] for each in selectors if each.items() <= labels.items() for key in each}
        )


def _identity(resource: Resource, key: str) -> tuple[str, str, str]:
    return resource.api_version, resource.kind, key
