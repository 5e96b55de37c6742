"""The demo's fleet and manifests."""

from typing import Any, TypeAlias

from berth.objects.fleet import ManagedClusterSetBinding
from berth.objects.meta import Resource
from berth.place.api import Placement
from berth.sandbox.kubelet.statuses import RUN_SECONDS
from berth.sandbox.monitoring.meter import LOAD
from berth.sandbox.nodes import GPU, node_manifest
from berth.score.api import MetricScore

Manifest: TypeAlias = dict[str, Any]

BUSY_GPUS = {"frankfurt": 6, "oregon": 2, "tokyo": 4}
"""Of 12 in each cluster."""
SCORE = "gpu-headroom"
JOB = "finetune"
WORKERS, GPUS_PER_WORKER = 2, 4


def cluster_objects(cluster: str) -> list[Manifest]:
    """Two GPU nodes and one without, and an inference server that already runs."""
    server = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "inference", "annotations": {LOAD: "0.9"}},
        "spec": {"nodeName": f"{cluster}-gpu8", "containers": [_container(BUSY_GPUS[cluster])]},
    }
    return [
        node_manifest(f"{cluster}-cpu"),
        node_manifest(f"{cluster}-gpu4", cpu=32, memory="128Gi", gpus=4),
        node_manifest(f"{cluster}-gpu8", cpu=64, memory="256Gi", gpus=8),
        server,
    ]


def metric_score() -> Manifest:
    spec = {
        "query": "DCGM_FI_DEV_GPU_UTIL",
        "aggregation": "Mean",
        "worst": 100,
        "best": 0,
        "intervalSeconds": 5,
    }
    return _manifest(MetricScore.resource, SCORE, spec)


def placement() -> list[Manifest]:
    by_score = {"scoreCoordinate": {"type": "AddOn", "addOn": {"resourceName": SCORE, "scoreName": SCORE}}}
    spec = {"numberOfClusters": 1, "prioritizerPolicy": {"mode": "Exact", "configurations": [by_score]}}
    return [
        _manifest(ManagedClusterSetBinding.resource, "global", {"clusterSet": "global"}),
        _manifest(Placement.resource, "training", spec),
    ]


def job() -> Manifest:
    template = {
        "metadata": {"annotations": {RUN_SECONDS: "3600", LOAD: "1"}},
        "spec": {
            "schedulerName": "berth",
            "restartPolicy": "Never",
            "containers": [_container(GPUS_PER_WORKER)],
        },
    }
    spec = {"parallelism": WORKERS, "completions": WORKERS, "template": template}
    return _manifest(Resource("batch/v1", "Job", "jobs"), JOB, spec)


def _container(gpus: int) -> Manifest:
    limits = {"cpu": str(4 * gpus), "memory": f"{16 * gpus}Gi", GPU: str(gpus)}
    return {"name": "main", "image": "registry.example/model:1", "resources": {"limits": limits}}


def _manifest(resource: Resource, name: str, spec: Manifest) -> Manifest:
    metadata = {"namespace": "default", "name": name}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}
