"""Seeded clusters and backlogs, as manifests."""

import random
from collections.abc import Iterator
from typing import Any, TypeAlias

from berth.api.node import HOSTNAME, ZONE

Manifest: TypeAlias = dict[str, Any]

GPU = "nvidia.com/gpu"
ZONES = 5
REPLICAS = 25
WORKLOADS = ("plain", "mixed")


def nodes(count: int) -> Iterator[Manifest]:
    """Three sizes in five zones. One node in ten has GPUs, and one in four is in the `fast` pool."""
    for index in range(count):
        name, cores = f"node-{index:05}", (16, 32, 64)[index % 3]
        labels = {HOSTNAME: name, ZONE: f"zone-{index % ZONES}", "pool": "usual" if index % 4 else "fast"}
        resources = {"cpu": str(cores), "memory": f"{4 * cores}Gi", "pods": "110"}
        if index // ZONES % 10 == 0:
            resources[GPU] = "8"
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": resources, "allocatable": resources},
        }


def pods(count: int, workload: str, *, replicas: int = REPLICAS, prefix: str = "app") -> list[Manifest]:
    """Apps of `replicas` pods, shuffled together. With one replica, no two pods share labels or requests."""
    rng = random.Random(0)
    backlog = []
    for app in range(count // replicas):
        name = f"{prefix}-{app}"
        if replicas > 1:
            requests = {
                "cpu": f"{rng.choice((100, 250, 500, 1000))}m",
                "memory": f"{128 << rng.randrange(5)}Mi",
            }
        else:
            requests = {"cpu": f"{100 + app % 900}m", "memory": f"{128 * 1024 + app}Ki"}
        container = {
            "name": "main",
            "image": f"registry.example/{name}:1",
            "resources": {"requests": requests},
        }
        spec = {"containers": [container]}
        if workload == "mixed":
            _constrain(spec, name, tenth=app % 10)
        for replica in range(replicas):
            metadata = {"namespace": "default", "name": f"{name}-{replica}", "labels": {"app": name}}
            backlog.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": dict(spec)})
    rng.shuffle(backlog)
    return backlog


def _constrain(spec: Manifest, app: str, tenth: int) -> None:
    siblings = {"labelSelector": {"matchLabels": {"app": app}}}
    match tenth:
        case 0 | 1:
            spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            spec["topologySpreadConstraints"] = [spread | siblings]
        case 2:
            apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME} | siblings]}
            spec["affinity"] = {"podAntiAffinity": apart}
        case 3:
            term = {"weight": 50, "podAffinityTerm": {"topologyKey": ZONE} | siblings}
            spec["affinity"] = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
        case 4:
            resources = spec["containers"][0]["resources"]
            resources["requests"][GPU] = "1"
            resources["limits"] = {GPU: "1"}
        case 5:
            spec["nodeSelector"] = {"pool": "fast"}
