"""What a node's taints say about it."""

from collections.abc import Sequence

from berth.api.node import Node, Taint

SCALE_IN = Taint("berth.dev/scale-in", effect="NoSchedule")
"""It keeps new pods off a node that is about to be removed."""

_STARTUP_PREFIXES = (
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "readiness.k8s.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_STARTUP_SUFFIX = "/agent-not-ready"
"""Cilium's, and those of AWS's storage drivers."""
_UNHEALTHY = {
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/shutdown",
    "ToBeDeletedByClusterAutoscaler",
}


def hard_keys(node: Node) -> list[str]:
    """The keys of those that keep pods off it."""
    return [taint.key for taint in node.spec.taints if taint.effect != "PreferNoSchedule"]


def is_for_startup(key: str, listed: Sequence[str]) -> bool:
    return key.startswith((*_STARTUP_PREFIXES, *listed)) or key.endswith(_STARTUP_SUFFIX)


def is_transient(key: str) -> bool:
    """Whether it tells of one node's state, so that a new node like it would not have it."""
    return key == SCALE_IN.key or is_for_health(key) or is_for_startup(key, ())


def is_for_health(key: str) -> bool:
    return key in _UNHEALTHY
