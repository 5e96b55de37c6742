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
CLAIMS = "claims"
"""Plain pods, each with a claim on one device."""
DRIVER = "gpu.example.com"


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
            claims = {"resourceClaims": [{"name": "gpu", "resourceClaimName": metadata["name"]}]}
            own = spec | (claims if workload == CLAIMS else {})
            backlog.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": own})
    rng.shuffle(backlog)
    return backlog


def devices(nodes: list[Manifest], pods: list[Manifest]) -> Iterator[Manifest]:
    """A class, eight devices on each node, and the pods' claims."""

    def manifest(kind: str, metadata: Manifest, **spec: object) -> Manifest:
        return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}

    selector = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    yield manifest("DeviceClass", {"name": "gpu"}, selectors=[{"cel": {"expression": selector}}])
    for name in (each["metadata"]["name"] for each in nodes):
        listed = [
            {
                "name": f"gpu-{index}",
                "attributes": {"type": {"string": "gpu"}, "uuid": {"string": f"{name}-{index}"}},
            }
            for index in range(8)
        ]
        pool = {"name": name, "resourceSliceCount": 1}
        yield manifest(
            "ResourceSlice", {"name": name}, driver=DRIVER, nodeName=name, pool=pool, devices=listed
        )
    for pod in pods:
        requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]
        yield manifest(
            "ResourceClaim",
            {"namespace": "default", "name": pod["metadata"]["name"]},
            devices={"requests": requests},
        )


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
