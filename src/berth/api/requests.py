"""What a pod takes from its node."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import add
from typing import NamedTuple

from berth.api.pod import Container, ContainerStatus, Pod, PodStatus
from berth.api.quantity import ResourceList

# Scoring assumes these for a container that names no request, so that such pods still spread out.
_ASSUMED = {"cpu": 100, "memory": 200 * 2**20 * 1000}


class Requests(NamedTuple):
    """CPU is in millicores, the rest in whole units."""

    amounts: tuple[tuple[str, int], ...]
    """Each resource that is requested above zero, by name."""
    non_zero: tuple[int, int]
    """CPU and memory, with the assumed amounts where none is named."""
    containers_non_zero: tuple[int, int]
    """The same without pod-level requests."""


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def in_units(resources: Mapping[str, int]) -> dict[str, int]:
    """From thousandths to millicores and whole units, rounded up."""
    return {name: amount if name == "cpu" else -(-amount // 1000) for name, amount in resources.items()}


def pod_requests(pod: Pod) -> Requests:
    spec, status = pod.spec, pod.status
    resizes = _resizes(pod) if status.container_statuses or status.init_container_statuses else {}

    def held(container: Container) -> ResourceList:
        return resizes.get(container.name, container.resources.requests)

    return _total(
        tuple(map(held, spec.containers)),
        tuple([(held(container), container.is_sidecar) for container in spec.init_containers]),
        _of_the_pod(pod) if status.resources and spec.resources.requests else spec.resources.requests,
        spec.overhead,
    )


def _resizes(pod: Pod) -> dict[str, ResourceList]:
    statuses: dict[str, ContainerStatus] = {
        status.name: status
        for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)
    }
    held = {}
    for container in (*pod.spec.containers, *(init for init in pod.spec.init_containers if init.is_sidecar)):
        status = statuses.get(container.name)
        if status and status.resources:
            held[container.name] = _held(pod, container.resources.requests, status)
    return held


def _of_the_pod(pod: Pod) -> ResourceList:
    """The status also sums up what only its containers ask for."""
    held = _held(pod, asked := pod.spec.resources.requests, pod.status)
    return ResourceList({name: held.get(name, 0) for name in asked})


def _held(pod: Pod, asked: ResourceList, status: ContainerStatus | PodStatus) -> ResourceList:
    """During a resize that is the most that is asked for, granted or in force."""
    assert status.resources
    pending, known = (
        pod.status.condition("PodResizePending"),
        {status.resources.requests, status.allocated_resources},
    )
    if not (pending and pending.reason == "Infeasible"):
        known.add(asked)
    if known == {asked}:
        return asked
    return ResourceList({name: max(each.get(name, 0) for each in known) for name in set[str]().union(*known)})


def _combined(
    how: Callable[[int, int], int], first: Mapping[str, int], second: Mapping[str, int]
) -> dict[str, int]:
    """A Counter would do, but is slow to make."""
    found = {**first, **second}
    for name in first.keys() & second.keys():
        found[name] = how(first[name], second[name])
    return found


@lru_cache(maxsize=4096)
def _total(
    containers: tuple[ResourceList, ...],
    init_containers: tuple[tuple[ResourceList, bool], ...],
    pod_level: ResourceList,
    overhead: ResourceList,
) -> Requests:
    def peak(assumed: Mapping[str, int]) -> dict[str, int]:
        running: dict[str, int] = {}
        highest: dict[str, int] = {}
        for requests, is_sidecar in init_containers:
            during = _combined(add, running, {**assumed, **requests})
            highest = _combined(max, highest, during)
            running = during if is_sidecar else running
        for requests in containers:
            running = _combined(add, running, {**assumed, **requests})
        return _combined(max, running, highest)

    def with_overhead(requests: Mapping[str, int]) -> dict[str, int]:
        return in_units(_combined(add, requests, overhead))

    def cpu_and_memory(requests: Mapping[str, int]) -> tuple[int, int]:
        amounts = with_overhead(requests)
        return amounts.get("cpu", 0), amounts.get("memory", 0)

    plain = {**peak({}), **pod_level}
    assumed = peak(_ASSUMED)
    return Requests(
        amounts=tuple(sorted(item for item in with_overhead(plain).items() if item[1])),
        non_zero=cpu_and_memory({**assumed, **plain} if pod_level else assumed),
        containers_non_zero=cpu_and_memory(assumed),
    )
