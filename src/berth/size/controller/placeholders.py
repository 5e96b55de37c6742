"""The objects that hold a pool's placeholders. They have a namespace of their own, and go with the policy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from berth.api.meta import Resource
from berth.api.placeholders import (
    PLACEHOLDER_LABEL,
    POD_TEMPLATES,
    SPEC_ANNOTATION,
    CapacityBuffer,
    PlaceholderDeployment,
)
from berth.api.quantity import spell
from berth.api.requests import is_extended
from berth.api.sizing import CPU, MEMORY, PoolSpec, PoolStatus, SizingPolicy
from berth.size.core.eviction import SAFE_TO_EVICT
from berth.size.core.pools import digest

_NOBODY = 65534


class PlaceholderSettings(NamedTuple):
    """A policy chooses neither, so whoever writes one cannot run code or reach a Secret."""

    namespace: str = "berth-placeholders"
    image: str = "busybox:1.37"


def priority_class(pool: PoolSpec) -> dict[str, Any]:
    name = f"berth-placeholder-minus-{-pool.priority}"
    return {"metadata": {"name": name}, "value": pool.priority, "preemptionPolicy": "Never"}


def manifests(
    policy: SizingPolicy, status: PoolStatus, image: str
) -> Iterator[tuple[Resource, dict[str, Any]]]:
    pool, uid = policy.spec.pool, policy.metadata.uid
    assert pool
    labels = {PLACEHOLDER_LABEL: uid}
    metadata = {
        "name": f"{policy.name[:40].replace('.', '-')}-{uid[:8]}",
        "labels": labels,
        "annotations": {SPEC_ANNOTATION: digest(pool)},
        "ownerReferences": [policy.as_owner],
    }
    template: dict[str, Any] = {
        "metadata": {"labels": labels, "annotations": {SAFE_TO_EVICT: "true"}},
        "spec": _pod_spec(pool, image),
    }
    spec: dict[str, Any] = {"replicas": status.desired}
    if status.kept_as == CapacityBuffer.resource.kind:
        yield POD_TEMPLATES, {"metadata": metadata, "template": template}
        spec["podTemplateRef"] = {"name": metadata["name"]}
        yield CapacityBuffer.resource, {"metadata": metadata, "spec": spec}
        return
    template["spec"]["priorityClassName"] = priority_class(pool)["metadata"]["name"]
    # A rolling update would ask for room for the old and the new at once.
    strategy = {"type": "Recreate"}
    spec |= {"selector": {"matchLabels": labels}, "template": template, "strategy": strategy}
    yield PlaceholderDeployment.resource, {"metadata": metadata, "spec": spec | {"revisionHistoryLimit": 0}}


def _pod_spec(pool: PoolSpec, image: str) -> dict[str, Any]:
    requests = {name: spell(amount) for name, amount in pool.requests.items()}
    limits = {name: amount for name, amount in requests.items() if name not in (CPU, MEMORY)}
    devices = [
        {"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in requests if is_extended(name)
    ]
    container = {
        "name": "placeholder",
        "image": image,
        "command": ["sleep", str(2**31 - 1)],
        "resources": {"requests": requests, "limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "containers": [container],
        "nodeSelector": pool.node_selector,
        "tolerations": [*pool.tolerations, *devices],
        "schedulerName": pool.scheduler_name,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
