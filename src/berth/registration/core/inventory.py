"""What a cluster holds, as its ManagedCluster's status says it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from berth.api.managed_clusters import ClusterClaim, ManagedClusterStatus
from berth.api.meta import Model, Object
from berth.api.node import Node
from berth.api.quantity import NO_RESOURCES, ResourceList

MAX_CLAIMS = 100
_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")
_KIBIBYTE = 1024 * 1000  # in thousandths


class _NodeSpec(Model):
    unschedulable: bool = False


class _NodeStatus(Model):
    capacity: ResourceList = NO_RESOURCES
    allocatable: ResourceList = NO_RESOURCES


class NodeSize(Object):
    """A Node without its long list of images."""

    resource = Node.resource
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


def status_patch(
    status: ManagedClusterStatus,
    nodes: Iterable[NodeSize] | None,
    claims: Iterable[ClusterClaim] | None,
    version: str,
) -> dict[str, Any]:
    """A merge patch of what differs. What is not known, None or "", stays as it was last reported."""
    patch: dict[str, Any] = {}
    if nodes is not None:
        nodes = list(nodes)
        capacity = _total(node.status.capacity for node in nodes)
        allocatable = _total(node.status.allocatable for node in nodes if not node.spec.unschedulable)
        if capacity != status.capacity:
            patch["capacity"] = dict.fromkeys(status.capacity) | capacity
        # With every node cordoned the answer is 0, and a missing key would read as unknown.
        if (allocatable := dict.fromkeys(capacity, "0") | allocatable) != status.allocatable:
            patch["allocatable"] = dict.fromkeys(status.allocatable) | allocatable
    if claims is not None:
        stated = sorted(((claim.name, claim.spec.value) for claim in claims if claim.spec.value), key=_rank)
        if stated[:MAX_CLAIMS] != [(claim.name, claim.value) for claim in status.cluster_claims]:
            patch["clusterClaims"] = [{"name": name, "value": value} for name, value in stated[:MAX_CLAIMS]]
    if version and version != status.version.kubernetes:
        patch["version"] = {"kubernetes": version}
    return patch


def _rank(claim: tuple[str, str]) -> tuple[bool, str]:
    """The well-known claims come first, so that the limit never cuts one."""
    name, _ = claim
    return not name.endswith((".k8s.io", ".open-cluster-management.io")), name


def _total(lists: Iterable[Mapping[str, int]]) -> dict[str, str]:
    total: Counter[str] = Counter()
    for amounts, nodes in Counter(lists).items():
        for name, amount in amounts.items():
            total[name] += amount * nodes
    in_kibibytes = {
        name: f"{amount // _KIBIBYTE}Ki"
        for name, amount in total.items()
        if name.startswith(_IN_BYTES) and amount and not amount % _KIBIBYTE
    }
    return ResourceList(total).to_json() | in_kibibytes
