"""Light CRDs for both machine APIs, and groups for the provider to serve."""

from typing import Any

from berth.api.machines import MachineApi
from berth.kube.crds import CRDS, Column
from berth.size.core.templates import CAPACITY

BOOT_SECONDS = "berth.dev/boot-seconds"


def crd(api: MachineApi, kind: str) -> dict[str, Any]:
    """It takes any fields."""
    resource, scaled = api.resource(kind), kind == api.kind
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    columns = (
        (Column("Desired", ".spec.replicas", "integer"), Column("Ready", ".status.readyReplicas", "integer"))
        if scaled
        else (Column("Phase", ".status.phase"), Column("Node", ".status.nodeRef.name"))
    )
    version = {
        "name": api.versions[0],
        "served": True,
        "storage": True,
        "subresources": {"status": {}} | ({"scale": scale} if scaled else {}),
        "additionalPrinterColumns": [column.manifest() for column in columns],
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    return {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {"name": f"{resource.plural}.{api.prefix}"},
        "spec": {
            "group": api.prefix,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": resource.plural},
            "versions": [version],
        },
    }


def group_manifest(
    api: MachineApi,
    name: str,
    *,
    namespace: str = "default",
    replicas: int = 0,
    boot_seconds: float = 0,
    cpu: int = 4,
    memory: str = "16Gi",
    gpus: int = 0,
    labels: str = "",
    taints: str = "",
) -> dict[str, Any]:
    """`labels` and `taints` are as in the capacity annotations."""
    capacity = {"cpu": cpu, "memory": memory, "gpu-count": gpus, "labels": labels, "taints": taints}
    annotations = {CAPACITY + key: str(value) for key, value in capacity.items() if value}
    return {
        "apiVersion": api.resource(api.kind).api_version,
        "kind": api.kind,
        "metadata": {
            "name": name,
            "namespace": namespace,
            "annotations": annotations | {BOOT_SECONDS: str(boot_seconds)},
        },
        "spec": {"replicas": replicas},
    }
