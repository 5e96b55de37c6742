"""Whether a node takes a pod that was bound to it.

This shares no filter with berth's scheduler, so that it can catch the scheduler's mistakes.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from berth.api.gpu import GPU_SHARE
from berth.api.pod import ContainerPort, Pod
from berth.api.requests import in_units, pod_requests
from berth.api.selectors import NodeSelectorTerm, matches
from berth.sandbox.kubelet.kinds import KubeletNode

_CHECKED_FIRST = ("pods", "cpu", "memory", "ephemeral-storage")
_EVERY_ADDRESS = ("", "0.0.0.0")


class Rejection(NamedTuple):
    reason: str
    message: str


class Occupancy:
    """What the admitted pods hold on one node."""

    def __init__(self) -> None:
        self._amounts: dict[str, dict[str, int]] = {}
        self._ports: dict[str, list[ContainerPort]] = {}
        self._used = Counter[str]()

    def __len__(self) -> int:
        return len(self._amounts)

    def hold(self, pod: Pod) -> None:
        self.release(pod)
        self._amounts[pod.metadata.uid] = amounts = _amounts(pod)
        self._used.update(amounts)
        if ports := _host_ports(pod):
            self._ports[pod.metadata.uid] = ports

    def release(self, pod: Pod) -> None:
        self._used.subtract(self._amounts.pop(pod.metadata.uid, {}))
        self._ports.pop(pod.metadata.uid, None)

    def rejection(self, pod: Pod, node: KubeletNode) -> Rejection | None:
        return next(self._objections(pod, node), None)

    def _objections(self, pod: Pod, node: KubeletNode) -> Iterator[Rejection]:
        """In the order of a real kubelet, which reports the first."""
        amounts, allocatable = _amounts(pod), in_units(node.allocatable)
        for name in (*_CHECKED_FIRST, *amounts):
            requested, used, capacity = amounts.get(name, 0), self._used[name], allocatable.get(name, 0)
            # A real kubelet passes over any extended resource that its node does not advertise.
            unchecked = name == GPU_SHARE and name not in allocatable
            if requested and used + requested > capacity and not unchecked:
                yield Rejection(
                    f"OutOf{name}",
                    f"Node didn't have enough resource: {name}, "
                    f"requested: {requested}, used: {used}, capacity: {capacity}",
                )
        if not _selects(pod, node):
            yield _failed("NodeAffinity", "node(s) didn't match Pod's node affinity/selector")
        if any(_clash(new, old) for new in _host_ports(pod) for held in self._ports.values() for old in held):
            yield _failed("NodePorts", "node(s) didn't have free ports for the requested pod ports")
        for taint in node.spec.taints:
            if taint.effect == "NoExecute" and not any(
                each.tolerates(taint) for each in pod.spec.tolerations
            ):
                yield _failed("TaintToleration", "node(s) had taints that the pod didn't tolerate")


def _failed(predicate: str, why: str) -> Rejection:
    return Rejection(predicate, f"Predicate {predicate} failed: {why}")


def _amounts(pod: Pod) -> dict[str, int]:
    return dict(pod_requests(pod).amounts, pods=1)


def _selects(pod: Pod, node: KubeletNode) -> bool:
    labels = node.metadata.labels

    def holds(term: NodeSelectorTerm) -> bool:
        return (
            bool(term.match_expressions or term.match_fields)
            and matches(term.match_expressions, labels)
            and matches(term.match_fields, {"metadata.name": node.name})
        )

    required = pod.spec.affinity.node_affinity.required
    return pod.spec.node_selector.items() <= labels.items() and (
        required is None or any(map(holds, required.node_selector_terms))
    )


def _host_ports(pod: Pod) -> list[ContainerPort]:
    lasting = (*pod.spec.containers, *(init for init in pod.spec.init_containers if init.is_sidecar))
    return [port for container in lasting for port in container.ports if port.host_port > 0]


def _clash(one: ContainerPort, other: ContainerPort) -> bool:
    return (one.host_port, one.protocol) == (other.host_port, other.protocol) and (
        one.host_ip == other.host_ip or one.host_ip in _EVERY_ADDRESS or other.host_ip in _EVERY_ADDRESS
    )
