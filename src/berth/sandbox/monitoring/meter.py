"""What cAdvisor, kube-state-metrics and DCGM would report for nodes and pods that do not really run."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from prometheus_client import Metric

from berth.api.gpu import GPU
from berth.api.meta import Object
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.requests import pod_requests

LOAD = "berth.dev/load"
"""From 0 to 1. The share that a pod uses of its requests, or that the system uses of a node."""
POD_LOAD, NODE_LOAD = 0.5, 0.05
MAX_GPUS_PER_NODE = 64

_CPU = "container_cpu_usage_seconds"
_IDLE_WATTS, _FULL_WATTS = 60, 400
_GPU_MEMORY_MIB = 81920
_RIPPLE, _RIPPLE_SECONDS = 0.05, 900


class _Reading(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


class Meter:
    """Keeps the CPU counters, so read it with times that only rise."""

    def __init__(self) -> None:
        self._cpu_seconds: dict[tuple[str, ...], float] = {}
        self._read_at: float | None = None

    def read(self, nodes: Iterable[Node], pods: Iterable[Pod], now: float) -> list[Metric]:
        elapsed, self._read_at = max(now - (self._read_at or now), 0), now
        before, self._cpu_seconds = self._cpu_seconds, {}
        tenants = defaultdict[str, list[Pod]](list)
        for pod in sorted(pods, key=lambda pod: pod.key):
            if not pod.finished:
                tenants[pod.spec.node_name].append(pod)

        families: dict[str, Metric] = {}
        for node in nodes:
            for name, labels, value in _readings(node, tenants[node.name], now):
                if name not in families:
                    families[name] = Metric(name, "Simulated.", "counter" if name == _CPU else "gauge")
                if name == _CPU:
                    series = tuple(labels.values())
                    value = self._cpu_seconds[series] = before.get(series, 0) + value * elapsed
                source = {"job": "simulated", "instance": node.name}
                families[name].add_sample(f"{name}_total" if name == _CPU else name, labels | source, value)
        return list(families.values())


def _readings(node: Node, pods: list[Pod], now: float) -> Iterator[_Reading]:
    """CPU use comes as cores, not yet as a counter."""
    size = {name: amount / 1000 for name, amount in (node.status.allocatable or node.status.capacity).items()}
    where = {"node": node.name}
    yield _Reading("machine_cpu_cores", where, size.get("cpu", 0))
    yield _Reading("machine_memory_bytes", where, size.get("memory", 0))
    yield from _by_resource("kube_node_status_allocatable", where, size)
    system = where | {"namespace": "kube-system", "pod": f"system-{node.name}", "container": "system"}
    yield from _usage(system, size, _load(node, NODE_LOAD, now))

    devices = iter(range(min(int(size.get(GPU, 0)), MAX_GPUS_PER_NODE)))
    for pod in pods:
        requests = {
            name: amount / (1000 if name == "cpu" else 1) for name, amount in pod_requests(pod).amounts
        }
        identity = {"namespace": pod.namespace, "pod": pod.name, "container": pod.spec.containers[0].name}
        load = _load(pod, POD_LOAD, now)
        yield from _by_resource("kube_pod_container_resource_requests", where | identity, requests)
        yield from _usage(where | identity, requests, load)
        user = {f"exported_{label}": value for label, value in identity.items()}
        for _, device in zip(range(int(requests.get(GPU, 0))), devices, strict=False):
            yield from _gpu(node, device, user, load)
    for device in devices:
        yield from _gpu(node, device, {}, 0)


def _by_resource(metric: str, labels: dict[str, str], amounts: dict[str, float]) -> Iterator[_Reading]:
    for resource, amount in amounts.items():
        spelled = "".join(char if char.isalnum() else "_" for char in resource)
        yield _Reading(metric, labels | {"resource": spelled}, amount)


def _usage(labels: dict[str, str], size: dict[str, float], load: float) -> Iterator[_Reading]:
    yield _Reading(_CPU, labels, size.get("cpu", 0) * load)
    yield _Reading("container_memory_working_set_bytes", labels, round(size.get("memory", 0) * load))


def _gpu(node: Node, device: int, user: dict[str, str], load: float) -> Iterator[_Reading]:
    labels = {"Hostname": node.name, "gpu": str(device), "device": f"nvidia{device}"} | user
    yield _Reading("DCGM_FI_DEV_GPU_UTIL", labels, round(100 * load))
    yield _Reading("DCGM_FI_DEV_POWER_USAGE", labels, _IDLE_WATTS + (_FULL_WATTS - _IDLE_WATTS) * load)
    yield _Reading("DCGM_FI_DEV_FB_USED", labels, round(_GPU_MEMORY_MIB * load))
    yield _Reading("DCGM_FI_DEV_FB_FREE", labels, _GPU_MEMORY_MIB - round(_GPU_MEMORY_MIB * load))


def _load(subject: Object, usual: float, now: float) -> float:
    """With a slow ripple, so that a chart or a forecast has something to follow."""
    load = usual
    with suppress(KeyError, ValueError):
        if 0 <= (stated := float(subject.metadata.annotations[LOAD])) <= 1:
            load = stated
    phase = zlib.crc32(subject.key.encode())
    return min(load * (1 + _RIPPLE * math.sin(phase + math.tau * now / _RIPPLE_SECONDS)), 1)


def history(meter: Meter, nodes: list[Node], pods: list[Pod], times: Iterable[float]) -> list[Metric]:
    """As if these nodes and pods had been there all along."""
    families: dict[str, Metric] = {}
    for moment in times:
        for family in meter.read(nodes, pods, moment):
            whole = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            whole.samples += [sample._replace(timestamp=moment) for sample in family.samples]
    return list(families.values())
