"""The core on a full cluster: the cost of a pod that cannot preempt, of one that does, and of a gang."""

import time

from benchmarks.scale import SCALE
from benchmarks.scheduler import workloads
from berth.api.codec import convert
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.api.node import Node
from berth.api.pod import Pod
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.schedule_one import schedule_one
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE

NODES, PODS_PER_NODE, GANG = 5_000 * SCALE, 30, 256


def pod(name: str, cpu: int, priority: int, node: str = "", gang: bool = False) -> Pod:
    metadata = {"namespace": "default", "name": name}
    in_gang = {"labels": {GANG_LABEL: "gang"}, "annotations": {GANG_SIZE_ANNOTATION: str(GANG)}}
    container = {"resources": {"requests": {"cpu": cpu}}}
    spec = {"containers": [container], "priority": priority, "nodeName": node}
    return convert({"metadata": metadata | (in_gang if gang else {}), "spec": spec}, Pod)


def full_cluster() -> Cluster:
    """Half of each node's pods have priority 0, and half 100."""
    cluster = Cluster()
    for manifest in workloads.nodes(NODES):
        manifest["status"]["allocatable"] = {"cpu": PODS_PER_NODE, "memory": "64Gi", "pods": 110}
        cluster.put(node := convert(manifest, Node))
        for index in range(PODS_PER_NODE):
            cluster.put(pod(f"{node.name}-{index}", 1, index % 2 * 100, node.name))
    return cluster


def main() -> None:
    scheduler = Scheduler(full_cluster(), DEFAULT_PROFILE)
    cases = {
        "no lower pods": ([pod(f"equal-{index}", 2, 0) for index in range(5000)], False),
        "too few lower pods": ([pod(f"large-{index}", 20, 50) for index in range(5000)], False),
        "preempts": ([pod(f"urgent-{index}", 2, 50) for index in range(50)], True),
        f"a gang of {GANG} preempts": (
            [pod(f"member-{index}", 2, 50, gang=True) for index in range(GANG)],
            True,
        ),
    }
    print(f"| {NODES:,} full nodes, {NODES * PODS_PER_NODE:,} pods | CPU ms a pod |\n|---|--:|")
    for name, (pods, preempts) in cases.items():
        for each in pods:
            scheduler.cluster.put(each)
        scheduled = pods[:1] if scheduler.cluster.gangs.of(pods[0]) else pods
        started = time.process_time()
        outcomes = [outcome for each in scheduled for outcome in schedule_one(scheduler, each)]
        elapsed = time.process_time() - started
        nominated = sum(bool(each.decision.preemption and each.decision.preemption.node) for each in outcomes)
        if nominated != len(pods) * preempts:
            raise SystemExit(f"{name}: {nominated} of {len(pods)} pods were nominated")
        print(f"| {name} | {1000 * elapsed / len(pods):.3f} |", flush=True)


if __name__ == "__main__":
    main()
