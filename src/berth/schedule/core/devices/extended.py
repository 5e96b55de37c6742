"""Extended resources that a DeviceClass serves, on the nodes that do not advertise them.

Such a node is taken to have as much of the resource as it has devices of the class. So sums and scores work
as for any other resource, and the search for devices has the last word.
"""

from collections.abc import Iterable, Mapping

from berth.api.meta import Object
from berth.api.pod import Container, ExtendedRequest, PodSpec
from berth.api.requests import Requests, in_units
from berth.api.resource import CLASS_RESOURCE_PREFIX, DeviceClaim, DeviceClass, DeviceRequest, ExactRequest
from berth.schedule.core.devices.slices import Selection, Slices
from berth.schedule.core.nodes import Nodes


class ExtendedResources:
    def __init__(self, nodes: Nodes, slices: Slices, classes: Mapping[str, DeviceClass]) -> None:
        self.class_of: dict[str, str] = {}
        """By resource."""
        self._nodes, self._slices, self._classes = nodes, slices, classes
        self._asked: set[str] = set()
        """The classes that a pod has named as a resource."""

    def of(self, requests: Requests) -> dict[str, int]:
        """Those of the requests that a class serves."""
        for resource, _ in requests.amounts:
            name = resource.removeprefix(CLASS_RESOURCE_PREFIX)
            if name != resource and name in self._classes and name not in self._asked:
                self._asked.add(name)
                self.classes_changed()
        return {resource: amount for resource, amount in requests.amounts if resource in self.class_of}

    def classes_changed(self) -> None:
        """Of two classes that name one resource the newer serves it, or else the first by name."""
        before, self._asked = self.class_of, self._asked & self._classes.keys()
        by_name = sorted(self._classes.values(), key=lambda each: each.name, reverse=True)
        self.class_of = {CLASS_RESOURCE_PREFIX + name: name for name in sorted(self._asked)}
        for each in sorted(by_name, key=_created):
            if resource := each.spec.extended_resource_name:
                self.class_of[resource] = each.name
        for node in self._slices.node_names if before or self.class_of else ():
            self.count(node)

    def count(self, node: str) -> None:
        counts = {
            resource: self._slices.count_on(node, Selection.of(self._classes[name]))
            for resource, name in self.class_of.items()
        }
        self._nodes.serve(node, tuple([each for each in counts.items() if each[1]]))

    def claim(self, amounts: Iterable[tuple[str, int]]) -> DeviceClaim:
        """What stands for a pod's claim until that is made."""
        return DeviceClaim(
            tuple(
                [
                    DeviceRequest(
                        f"request-{index}", ExactRequest(device_class_name=self.class_of[name], count=count)
                    )
                    for index, (name, count) in enumerate(amounts)
                ]
            )
        )

    def claim_for(
        self, spec: PodSpec, resources: Iterable[str]
    ) -> tuple[DeviceClaim, tuple[ExtendedRequest, ...]]:
        """A request for each container. One that ends before the others start borrows theirs, if it can."""
        requests: list[DeviceRequest] = []
        mappings: list[ExtendedRequest] = []
        containers = list(enumerate(spec.init_containers + spec.containers))
        for resource in resources:
            counts: dict[str, int] = {}
            for index, container in sorted(containers, key=lambda each: _ends_early(spec, each[1])):
                if not (count := in_units(container.resources.requests).get(resource, 0)):
                    continue
                enough = [
                    name for name, held in counts.items() if held >= count and _ends_early(spec, container)
                ]
                name = f"container-{index}-request-{sorted(container.resources.requests).index(resource)}"
                if not enough:
                    counts[name] = count
                    exactly = ExactRequest(device_class_name=self.class_of[resource], count=count)
                    requests.append(DeviceRequest(name, exactly))
                mappings.append(ExtendedRequest(container.name, resource, enough[0] if enough else name))
        return DeviceClaim(tuple(requests)), tuple(mappings)


def _ends_early(spec: PodSpec, container: Container) -> bool:
    return container in spec.init_containers and not container.is_sidecar


def _created(item: Object) -> float:
    return item.metadata.creation_timestamp.timestamp() if item.metadata.creation_timestamp else 0
