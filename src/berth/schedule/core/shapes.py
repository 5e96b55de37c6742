"""The pods of a gang, sorted into shapes: those that take the same room on the same nodes."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.pod import Pod, PodSpec, affinity_terms
from berth.api.requests import pod_requests
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import DeviceClaims, Footprint, PodTopology
from berth.schedule.core.nodes import MAX_AMOUNT, Amounts
from berth.schedule.core.scheduler import Scheduler

_MOST_ON_A_NODE = 2**20
"""So that sums stay exact."""


class PodSet(NamedTuple):
    """Copies of one pod. They get the keys `KEY#0`, `KEY#1` and so on, so give each set its own name."""

    template: Pod
    size: int


@dataclass(eq=False)
class Shape:
    """Its pods may differ in their volumes, so what holds for the shape is only a bound."""

    pods: list[Pod]
    size: int

    @property
    def pod(self) -> Pod:
        return self.pods[0]


def shapes_of(cluster: Cluster, pods: Iterable[Pod | PodSet]) -> list[Shape]:
    """In the order of their first pods."""
    sets = [each if isinstance(each, PodSet) else PodSet(each, 1) for each in pods]
    numbers: dict[PodSpec, int] = {}
    specs = [
        numbers.setdefault(replace(pod.spec, volumes=()) if pod.spec.volumes else pod.spec, len(numbers))
        for pod, _ in sets
    ]
    selected = sorted(_selected_labels(numbers))
    shapes: dict[Hashable, Shape] = {}
    for (pod, size), spec in zip(sets, specs, strict=True):
        labels, claims, topology = pod.metadata.labels, DeviceClaims.of(pod), PodTopology.of(pod)
        key = (
            pod.namespace,
            spec,
            pod_requests(pod).amounts if pod.status.container_statuses else (),
            *map(labels.get, selected),
            *(cluster.terms_selecting(Footprint.of(pod).label_class) if cluster.terms.rows else ()),
            claims and tuple([each.key for each in claims.claims if cluster.devices.is_set_apart(each.key)]),
            topology and (topology[:3], topology.slice * (topology.slice in cluster.topologies.members.rows)),
        )
        if shape := shapes.get(key):
            shape.pods.append(pod)
            shape.size += size
        elif size:
            shapes[key] = Shape([pod], size)
    return list(shapes.values())


def _selected_labels(specs: Collection[PodSpec]) -> set[str]:
    selectors = [term.label_selector for spec in specs for term in affinity_terms(spec)]
    selectors += [each.label_selector for spec in specs for each in spec.topology_spread_constraints]
    return {requirement.key for each in selectors if each for requirement in each.requirements}


class Limits(NamedTuple):
    """What decides how many pods of a shape a node holds."""

    needs: dict[str, int]
    most: Amounts
    """On each node, whatever is free."""
    free: dict[str, Amounts]

    def room(self, gained: Mapping[str, Amounts] | None = None) -> Amounts:
        room = self.most
        for resource, amount in self.needs.items():
            room = np.minimum(room, (self.free[resource] + (gained[resource] if gained else 0)) // amount)
        return np.maximum(room, 0)


def limits(scheduler: Scheduler, pod: Pod, *, rules_only: bool = False) -> Limits:
    """What nominated pods hold against it is not free. `rules_only` leaves out what other pods cause."""
    cluster, nodes = scheduler.cluster, scheduler.cluster.nodes
    needs, most = scheduler.limits(pod, rules_only=rules_only)
    free = {each.resource: nodes.free.get(each.resource, np.zeros_like(most)) for each in needs}
    if cluster.nominated_pods:
        free = {resource: column.copy() for resource, column in free.items()}
        for node, other in cluster.nominated_pods.values():
            if other.priority >= (pod.spec.priority or 0) and node in nodes.row_of:
                for resource, amount in (("pods", 1), *other.requests.amounts):
                    if resource in free:
                        free[resource][nodes.row_of[node]] -= min(amount, MAX_AMOUNT)
    return Limits({each.resource: each.amount for each in needs}, np.minimum(most, _MOST_ON_A_NODE), free)
