"""The eight values of `resource-usage-score`: what is free on the best node, and in the whole cluster."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from berth.api.gpu import GPU, GPU_SHARE, GPUS, UNRECORDED, WHOLE, recorded_device, whole_gpus
from berth.api.managed_clusters import MAX_SCORE
from berth.api.meta import Condition, Model, Object
from berth.api.node import Node, NodeSpec
from berth.api.placeholders import is_placeholder
from berth.api.pod import Pod
from berth.api.quantity import NO_RESOURCES, ResourceList
from berth.api.requests import in_units, pod_requests
from berth.score.core.claimed_gpus import ClaimedGpus

_SCALES = {
    "cpu": ("cpu", 100_000),
    "memory": ("mem", 2**40),
    GPU: ("gpu", 20),
    "google.com/tpu": ("tpu", 20),
}
"""The prefix of each resource's items, and the amount at which a straight line would reach 100."""
_KNEE = 0.8
_DECADES = 3

_Amounts = tuple[int, ...]
"""In the order of _SCALES."""


class _NodeStatus(Model):
    allocatable: ResourceList = NO_RESOURCES
    conditions: tuple[Condition, ...] = ()


class UsageNode(Object):
    """A Node with its conditions, and without its images."""

    resource = Node.resource
    spec: NodeSpec = NodeSpec()
    status: _NodeStatus = _NodeStatus()


class _Share(NamedTuple):
    device: int
    amount: int


class _PodRequests(NamedTuple):
    node: str
    """Empty while the pod waits for one."""
    amounts: _Amounts


def score_of(free: int, scale: int) -> int:
    """Straight from -100 at nothing to 60 at 80% of `scale`. Then logarithmic, so that few tie."""
    if free <= _KNEE * scale:
        return int(MAX_SCORE * (2 * free - scale) / scale)
    at_knee = round(MAX_SCORE * (2 * _KNEE - 1))
    beyond = min(math.log10(free / (_KNEE * scale)) / _DECADES, 1)
    return at_knee + int((MAX_SCORE - at_knee) * beyond)


class ResourceUsageScores:
    """Keeps sums, and of a pod only its node and a few numbers. Events may come in any order."""

    def __init__(self) -> None:
        self.claimed = ClaimedGpus()
        self._takes_claims: set[str] = set()
        """The usable nodes that advertise no GPU, and so may have some for claims."""
        self._allocatable: dict[str, _Amounts] = {}
        self._pods: dict[str, _PodRequests] = {}
        self._held: defaultdict[str, Counter[_Amounts]] = defaultdict(Counter)
        self._shares: dict[str, dict[str, _Share]] = {}
        """By node and pod."""

    def set_node(self, node: UsageNode) -> None:
        allocatable = in_units(node.status.allocatable)
        allocatable[GPU] = whole_gpus(allocatable)
        self._takes_claims.discard(node.name)
        if not allocatable[GPU] and _is_usable(node, GPU):
            self._takes_claims.add(node.name)
        self._allocatable[node.name] = tuple(
            allocatable.get(name, 0) * _is_usable(node, name) for name in _SCALES
        )

    def remove_node(self, name: str) -> None:
        self._allocatable.pop(name, None)
        self._takes_claims.discard(name)

    def set_pod(self, pod: Pod) -> None:
        self.remove_pod(pod.key)
        if (
            pod.finished
            or pod.metadata.deletion_timestamp
            or pod.spec.scheduling_gates
            or is_placeholder(pod)
        ):
            return
        requests = dict(pod_requests(pod).amounts)
        requests[GPU] = whole_gpus(requests)
        amounts = tuple(requests.get(name, 0) for name in _SCALES)
        self._pods[pod.key] = _PodRequests(pod.spec.node_name, amounts)
        self._held[pod.spec.node_name][amounts] += 1
        if 0 < (share := requests.get(GPU_SHARE, 0)) <= WHOLE:
            shares = self._shares.setdefault(pod.spec.node_name, {})
            shares[pod.key] = _Share(recorded_device(pod.metadata.annotations), share)

    def remove_pod(self, key: str) -> None:
        if requests := self._pods.pop(key, None):
            held = self._held[requests.node]
            held[requests.amounts] -= 1
            if not held[requests.amounts]:
                del held[requests.amounts]
            if not held:
                del self._held[requests.node]
            if (shares := self._shares.get(requests.node, {})).pop(key, None) and not shares:
                del self._shares[requests.node]

    def scores(self) -> dict[str, int]:
        largest = [
            max(column) for column in zip(*self._allocatable.values(), (0,) * len(_SCALES), strict=True)
        ]
        total, unclaimed = self.claimed.by_node()
        gpu = list(_SCALES).index(GPU)
        largest[gpu] = max(largest[gpu], *(total[node] for node in self._takes_claims), 0)
        # A pod that asks for more than any node has will take nothing, however long it waits.
        waiting = Counter(
            {
                amounts: count
                for amounts, count in self._held.get("", Counter()).items()
                if all(amount <= most for amount, most in zip(amounts, largest, strict=True))
            }
        )
        items = {}
        for index, (resource, (prefix, scale)) in enumerate(_SCALES.items()):
            shared = self._shared_gpus() if resource == GPU else {}
            free = [
                max(
                    allocatable[index] - _total(self._held.get(node, Counter()), index) - shared.get(node, 0),
                    0,
                )
                for node, allocatable in self._allocatable.items()
            ]
            free += [unclaimed[node] for node in self._takes_claims if resource == GPU]
            in_cluster = max(sum(free) - _total(waiting, index) - shared.get("", 0), 0)
            items[f"{prefix}ClusterAvailable"] = score_of(in_cluster, scale)
            items[f"{prefix}NodeAvailable"] = score_of(min(max(free, default=0), in_cluster), scale)
        return items

    def _shared_gpus(self) -> dict[str, int]:
        """By node, the devices that hold a share and so are not free. Shares that wait fill whole ones."""
        shared = {}
        for node, shares in self._shares.items():
            devices = [each.device for each in shares.values()]
            opened = len(set(devices) - {UNRECORDED}) + devices.count(UNRECORDED)
            shared[node] = opened if node else math.ceil(sum(each.amount for each in shares.values()) / WHOLE)
        return shared


def _is_usable(node: UsageNode, resource: str) -> bool:
    """A taint named after a resource only keeps off pods that do not ask for it."""
    own = GPUS if resource == GPU else (resource,)
    return not (
        node.spec.unschedulable
        or any(each.type == "Ready" and each.status != "True" for each in node.status.conditions)
        or any(taint.effect != "PreferNoSchedule" and taint.key not in own for taint in node.spec.taints)
    )


def _total(held: Counter[_Amounts], index: int) -> int:
    return sum(amounts[index] * count for amounts, count in held.items())
