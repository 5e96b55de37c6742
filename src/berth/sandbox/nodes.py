"""Nodes that exist only in the API."""

from collections.abc import Mapping, Sequence
from typing import Any

from berth.api.gpu import GPU
from berth.api.node import HOSTNAME


def node_manifest(
    name: str,
    *,
    cpu: int | str = 8,
    memory: int | str = "32Gi",
    gpus: int = 0,
    pods: int = 110,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Mapping[str, str]] = (),
) -> dict[str, Any]:
    """A node that is Ready and schedulable once created, with or without simulated kubelets."""
    capacity = {"cpu": str(cpu), "memory": str(memory), "pods": str(pods)} | (
        {GPU: str(gpus)} if gpus else {}
    )
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, "kubernetes.io/os": "linux", **(labels or {})}},
        "spec": {"taints": [dict(taint) for taint in taints]} if taints else {},
        "status": {"capacity": capacity, "allocatable": dict(capacity), "conditions": [ready_condition()]},
    }


def ready_condition() -> dict[str, str]:
    return {
        "type": "Ready",
        "status": "True",
        "reason": "KubeletReady",
        "message": "the kubelet is simulated",
    }
