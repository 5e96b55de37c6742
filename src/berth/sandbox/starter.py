"""berth on a sandbox: the hub, the joined clusters, and a queue that takes Jobs at once."""

from collections import Counter
from typing import Any

from berth.api.gpu import GPU
from berth.api.kueue import QUEUE_LABEL, ClusterQueue, LocalQueue, MultiKueueCluster
from berth.api.managed_clusters import ManagedCluster
from berth.api.node import Node
from berth.api.requests import in_units
from berth.explain.overview import health
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.manifests import yaml
from berth.sandbox.cluster import Cluster
from berth.sandbox.files import write_private
from berth.sandbox.kubelet.statuses import RUN_SECONDS
from berth.sandbox.monitoring.meter import LOAD
from berth.sandbox.sandbox import together

JOB_FILE = "job.yaml"
"""Beside the sandbox's kubeconfig."""
_NAME = "default"


async def start_fleet(hub: Cluster, *clusters: Cluster) -> None:
    """Returns once a Job can be sent to each cluster."""

    async def join(cluster: Cluster) -> None:
        cluster.start_berth("scheduler")
        await cluster.berth(
            "join", cluster.name, f"--hub-kubeconfig={hub.kubeconfig}", "--job-namespace=default"
        )

    await hub.berth("install", "--standalone", "--starter-queue=default")
    service = hub.start_berth("hub", "--standalone")
    await together(*map(join, clusters))
    amounts = sum(await together(*map(_allocatable, clusters)), Counter[str]())
    write_private(hub.directory.parents[1] / JOB_FILE, yaml.dump(_job()))
    async with Client(load_connection(hub.kubeconfig)) as client:
        await client.patch(ClusterQueue.resource, _NAME, _sized_to(amounts))

        async def is_active() -> bool:
            queue, accesses = (
                await client.get(LocalQueue, _NAME, "default"),
                await client.list(MultiKueueCluster),
            )
            return queue.status.holds("Active") and all(each.status.holds("Active") for each in accesses)

        async def is_available() -> bool:
            members = await client.list(ManagedCluster)
            return all(health(each, None).state == "Healthy" for each in members)

        await service.wait_until(is_active)
        for cluster in clusters:  # The hub trusts only a heartbeat that it has seen arrive.
            assert cluster.prometheus
            cluster.start_berth("agent", f"--prometheus={cluster.prometheus.url}")
        await service.wait_until(is_available)


async def _allocatable(cluster: Cluster) -> Counter[str]:
    async with Client(load_connection(cluster.kubeconfig)) as client:
        return sum(
            (Counter(in_units(each.status.allocatable)) for each in await client.list(Node)), Counter()
        )


def _sized_to(amounts: Counter[str]) -> dict[str, Any]:
    """A patch that gives the starter queue a quota of what the fleet has."""
    quotas = {"cpu": f"{amounts['cpu']}m", "memory": f"{amounts['memory'] >> 30}Gi", GPU: str(amounts[GPU])}
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
    group = {"coveredResources": list(quotas), "flavors": [{"name": _NAME, "resources": resources}]}
    return {"spec": {"resourceGroups": [group]}}


def _job() -> dict[str, Any]:
    limits = {"cpu": "4", "memory": "16Gi", GPU: "4"}
    container = {"name": "main", "image": "registry.example/trainer:1", "resources": {"limits": limits}}
    template = {
        "metadata": {"annotations": {RUN_SECONDS: "600", LOAD: "0.9"}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }
    metadata = {"generateName": "train-", "namespace": "default", "labels": {QUEUE_LABEL: _NAME}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {"activeDeadlineSeconds": 900, "template": template},
    }
