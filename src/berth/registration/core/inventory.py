"""What a cluster holds, as its ManagedCluster's status says it."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from berth.api.managed_clusters import Claim, ClusterClaim, ClusterVersion, ManagedClusterStatus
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


def next_status(
    status: ManagedClusterStatus,
    nodes: Iterable[NodeSize] | None,
    claims: Iterable[ClusterClaim] | None,
    version: str,
) -> ManagedClusterStatus:
    """What is not known, None or "", stays as it was last reported."""
    if nodes is not None:
        nodes = list(nodes)
        capacity = _total(node.status.capacity for node in nodes)
        allocatable = _total(node.status.allocatable for node in nodes if not node.spec.unschedulable)
        # With every node cordoned the answer is 0, and a missing key would read as unknown.
        status = replace(status, capacity=capacity, allocatable=dict.fromkeys(capacity, "0") | allocatable)
    if claims is not None:
        stated = sorted(((claim.name, claim.spec.value) for claim in claims if claim.spec.value), key=_rank)
        status = replace(status, cluster_claims=tuple(Claim(*each) for each in stated[:MAX_CLAIMS]))
    return replace(status, version=ClusterVersion(version)) if version else status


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
