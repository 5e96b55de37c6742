"""Which pods are replicas of one another, by the Services and controllers that select them."""

from berth.api.apps import ReplicaSet, ReplicationController, Service, StatefulSet
from berth.api.meta import NO_LABELS, Labels, Resource
from berth.api.pod import Pod
from berth.api.selectors import Selector, equal_to
from berth.schedule.core.counts import QueryIndex
from berth.schedule.core.footprint import LabelClass, PodQuery


class Replicas:
    def __init__(self) -> None:
        self._services: dict[str, Labels] = {}
        self._service_index = QueryIndex[str]()
        self._controllers: dict[tuple[str, str, str], Selector] = {}

    def put(self, owner: Service | ReplicationController | ReplicaSet | StatefulSet) -> bool:
        """True if its selector is news."""
        if isinstance(owner, Service):
            return self._put_service(owner)
        selector = owner.spec.selector
        requirements = equal_to(selector) if isinstance(selector, Labels) else selector.requirements
        identity = _identity(owner.resource, owner.key)
        before, self._controllers[identity] = self._controllers.get(identity), requirements
        return before != requirements

    def delete(self, resource: Resource, key: str) -> None:
        self._controllers.pop(_identity(resource, key), None)
        if resource == Service.resource and key in self._services:
            del self._services[key]
            self._service_index.remove(key)

    def selector(self, pod: Pod) -> Selector:
        """Empty if nothing groups the pod with others."""
        meta = pod.metadata
        selector = self._selected_by_services(meta.namespace, meta.labels)
        if owner := meta.controller:
            selector += self._controllers.get(
                (owner.api_version, owner.kind, f"{meta.namespace}/{owner.name}"), ()
            )
        return selector

    def _put_service(self, service: Service) -> bool:
        selector = service.spec.selector
        if selector == self._services.get(service.key, NO_LABELS):
            return False
        self.delete(service.resource, service.key)
        if selector:
            self._services[service.key] = selector
            self._service_index.add(service.key, PodQuery(equal_to(selector), (service.namespace,)))
        return True

    def _selected_by_services(self, namespace: str, labels: Labels) -> Selector:
        candidates = self._service_index.candidates(LabelClass(namespace, labels, terminating=False))
        selectors = [self._services[key] for key in candidates]
        return equal_to(
            {key: labels[key] for each in selectors if each.items() <= labels.items() for key in each}
        )


def _identity(resource: Resource, key: str) -> tuple[str, str, str]:
    return resource.api_version, resource.kind, key
