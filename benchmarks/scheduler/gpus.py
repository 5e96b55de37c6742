"""The core on GPU clusters: a gang that needs one domain, device claims, and late volume claims."""

import gc
import time
from collections.abc import Iterable

from benchmarks.scale import SCALE
from benchmarks.scheduler import workloads
from benchmarks.scheduler.workloads import GPU, Manifest
from berth.api.codec import convert
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.api.node import HOSTNAME
from berth.api.pod import Pod
from berth.api.topology import REQUIRED
from berth.schedule.core.cluster import KINDS, Cluster
from berth.schedule.core.schedule_one import schedule_one
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE

NODES, GANG, VOLUMES = 5_000 * SCALE, 1024, 10_000 * SCALE
MODELS = {each.resource.kind: each for each in KINDS}


def measure(objects: Iterable[Manifest], manifests: list[Manifest]) -> float:
    """CPU seconds to place all of the pods, from cold caches."""
    pods = [convert(each, Pod) for each in manifests]
    scheduler = Scheduler(
        Cluster([*(convert(each, MODELS[each["kind"]]) for each in objects), *pods]), DEFAULT_PROFILE
    )
    gc.collect()
    gc.set_threshold(50_000)  # as the command sets it
    started, placed = time.process_time(), scheduler.cluster.placed_pods
    for pod in pods:
        if pod.key not in placed and not schedule_one(scheduler, pod)[0].decision.node:
            raise SystemExit(f"{pod.key} was not placed")
    return time.process_time() - started


def pod(name: str, requests: Manifest, metadata: Manifest | None = None, **spec: object) -> Manifest:
    spec = {"containers": [{"resources": {"requests": requests}}], **spec}
    return {"metadata": {"namespace": "default", "name": name, **(metadata or {})}, "spec": spec}


def gang_in_a_block() -> float:
    """Racks have 16 nodes and blocks 1,280. Each pod takes a node, and has an index as a Job's do."""
    nodes = list(workloads.nodes(NODES))
    for index, node in enumerate(nodes):
        node["metadata"]["labels"] |= {"block": str(index // 1280), "rack": str(index // 16)}
        node["status"]["allocatable"][GPU] = "8"
    levels = [{"nodeLabel": each} for each in ("block", "rack", HOSTNAME)]
    topology = {"kind": "Topology", "metadata": {"name": "all"}, "spec": {"levels": levels}}
    annotations = {GANG_SIZE_ANNOTATION: str(GANG), REQUIRED: "block"}
    members = [
        pod(f"member-{index}", {"cpu": "8", GPU: "8"}, {"labels": labels, "annotations": annotations})
        for index in range(GANG)
        for labels in [{GANG_LABEL: "gang", "batch.kubernetes.io/job-completion-index": str(index)}]
    ]
    return measure([*nodes, topology], members)


def device_claims(count: int) -> float:
    nodes, pods = list(workloads.nodes(count // 8)), workloads.pods(count, "claims")
    return measure([*nodes, *workloads.devices(nodes, pods)], pods)


def late_claims(count: int) -> float:
    local = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    late = {
        "kind": "StorageClass",
        "metadata": {"name": "local"},
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    objects, pods = [*workloads.nodes(NODES), late], []
    for index in range(VOLUMES):
        rule = {"key": HOSTNAME, "operator": "In", "values": [f"node-{index % NODES:05}"]}
        reach = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
        spec = local | {"capacity": {"storage": "1Ti"}, "nodeAffinity": reach}
        objects.append(
            {
                "kind": "PersistentVolume",
                "metadata": {"name": f"v{index}"},
                "spec": spec,
                "status": {"phase": "Available"},
            }
        )
    for name in (f"claim-{index}" for index in range(count)):
        spec = local | {"resources": {"requests": {"storage": "1Gi"}}}
        objects.append(
            {
                "kind": "PersistentVolumeClaim",
                "metadata": {"namespace": "default", "name": name},
                "spec": spec,
            }
        )
        pods.append(pod(name, {"cpu": "1"}, volumes=[{"persistentVolumeClaim": {"claimName": name}}]))
    return measure(objects, pods)


def main() -> None:
    print("| From cold caches | CPU ms |\n|---|--:|")
    print(
        f"| A gang of {GANG:,} that requires one block, on {NODES:,} nodes | {1000 * gang_in_a_block():.0f} |"
    )
    print(f"| Each of 8,000 pods with a device claim, on 1,000 nodes | {device_claims(8000) / 8:.2f} |")
    print(
        f"| Each of 2,000 pods with a late claim, beside {VOLUMES:,} volumes | {late_claims(2000) / 2:.2f} |"
    )


if __name__ == "__main__":
    main()
