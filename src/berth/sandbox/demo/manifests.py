"""The demo's fleet and manifests."""

from typing import Any, TypeAlias

from berth.api import kueue
from berth.api.batch import Job
from berth.api.gpu import GPU
from berth.api.managed_clusters import ManagedClusterSetBinding
from berth.api.meta import Resource
from berth.api.placement import Placement
from berth.api.scoring import MetricScore
from berth.sandbox.kubelet.statuses import RUN_SECONDS
from berth.sandbox.monitoring.meter import LOAD
from berth.sandbox.nodes import node_manifest

Manifest: TypeAlias = dict[str, Any]

BUSY_GPUS = {"frankfurt": 6, "oregon": 2, "tokyo": 4}
"""Of 12 in each cluster."""
SCORE = "gpu-headroom"
KUEUE_NAMESPACE = "default"
PLACEMENT, QUEUE = "dynamic-gpu-placement", "dynamic-gpu-queue"
WORKERS, GPUS_PER_WORKER = 2, 4
_SHARED = {"pool": "shared"}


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
    has_gpus = {"labelSelector": {"matchExpressions": [{"key": "accelerator", "operator": "Exists"}]}}
    spec = {
        "numberOfClusters": 1,
        "predicates": [{"requiredClusterSelector": has_gpus}],
        "prioritizerPolicy": {"mode": "Exact", "configurations": [by_score]},
    }
    return [
        _manifest(ManagedClusterSetBinding.resource, "global", {"clusterSet": "global"}),
        _manifest(Placement.resource, PLACEMENT, spec),
    ]


def queue() -> list[Manifest]:
    spec = _queue_spec("default-flavor", 32)
    spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": "dynamic-gpu-check"}]}
    parameters = {"apiGroup": Placement.resource.group, "kind": "Placement", "name": PLACEMENT}
    check = {"controllerName": kueue.PLACEMENT_CONTROLLER, "parameters": parameters}
    return [
        _manifest(kueue.ResourceFlavor.resource, "default-flavor", {}),
        _manifest(kueue.AdmissionCheck.resource, "dynamic-gpu-check", check),
        _manifest(kueue.ClusterQueue.resource, QUEUE, spec),
        _manifest(kueue.LocalQueue.resource, QUEUE, {"clusterQueue": QUEUE}),
    ]


def shared_node(cluster: str) -> Manifest:
    node = node_manifest(f"{cluster}-shared", cpu=64, memory="256Gi", gpus=8)
    node["metadata"]["labels"] |= _SHARED
    return node


def teams() -> list[Manifest]:
    """Their queues have no admission check, so they use any cluster that has such a node."""
    spec = _queue_spec("shared", 4) | {"cohortName": "research", "preemption": {"reclaimWithinCohort": "Any"}}
    made = [_manifest(kueue.ResourceFlavor.resource, "shared", {"nodeLabels": _SHARED})]
    for team in "vision", "speech":
        made.append(_manifest(kueue.ClusterQueue.resource, team, spec))
        made.append(_manifest(kueue.LocalQueue.resource, team, {"clusterQueue": team}))
    return made


def _queue_spec(flavor: str, gpus: int) -> Manifest:
    quotas = {"cpu": "256", "memory": "1Ti", GPU: str(gpus)}
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
    group = {"coveredResources": list(quotas), "flavors": [{"name": flavor, "resources": resources}]}
    return {"namespaceSelector": {}, "resourceGroups": [group]}


def job(name: str, workers: int = WORKERS, gpus: int = GPUS_PER_WORKER, queue: str = QUEUE) -> Manifest:
    template = {
        "metadata": {"annotations": {RUN_SECONDS: "3600", LOAD: "1"}},
        "spec": {"restartPolicy": "Never", "containers": [_container(gpus)]},
    }
    made = _manifest(
        Job.resource, name, {"parallelism": workers, "completions": workers, "template": template}
    )
    made["metadata"]["labels"] = {kueue.QUEUE_LABEL: queue}
    return made


def _container(gpus: int) -> Manifest:
    limits = {"cpu": str(4 * gpus), "memory": f"{16 * gpus}Gi", GPU: str(gpus)}
    return {"name": "main", "image": "registry.example/model:1", "resources": {"limits": limits}}


def _manifest(resource: Resource, name: str, spec: Manifest) -> Manifest:
    metadata = {"namespace": "default", "name": name} if resource.namespaced else {"name": name}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}
