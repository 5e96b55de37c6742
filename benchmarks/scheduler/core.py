"""The core alone: decisions a second, with no API server. Each case runs in a process of its own."""

import gc
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from benchmarks.scale import SCALE
from benchmarks.scheduler import workloads
from berth.api.apps import Service
from berth.api.codec import convert
from berth.api.node import Node
from berth.api.pod import Pod
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE

NODES, PODS, RUNS = 5_000 * SCALE, 10_000 * SCALE, 3 if SCALE == 1 else 1


class Case(NamedTuple):
    name: str
    workload: str = "mixed"
    replicas: int = workloads.REPLICAS
    bound: int = 0
    services: bool = False


CASES = (
    Case("plain", workload="plain"),
    Case("mixed"),
    Case("mixed, each app behind a Service (default spreading)", services=True),
    Case("mixed, no two pods alike", replicas=1),
    Case("mixed, 150,000 pods already bound", bound=150_000),
    Case("mixed, no two alike, 150,000 such pods bound", replicas=1, bound=150_000),
)


def measure(case: Case) -> tuple[float, float]:
    """Pods a second, and peak MiB."""
    nodes = [convert(node, Node) for node in workloads.nodes(NODES)]
    cluster = Cluster(nodes)
    for index, pod in enumerate(
        workloads.pods(case.bound, case.workload, replicas=case.replicas, prefix="old")
    ):
        pod["spec"]["nodeName"] = nodes[index % NODES].name
        cluster.put(convert(pod, Pod))
    backlog = [convert(pod, Pod) for pod in workloads.pods(PODS, case.workload, replicas=case.replicas)]
    for app in {pod.metadata.labels["app"] for pod in backlog} if case.services else ():
        service = {"metadata": {"namespace": "default", "name": app}, "spec": {"selector": {"app": app}}}
        cluster.put(convert(service, Service))
    scheduler = Scheduler(cluster, DEFAULT_PROFILE)
    gc.collect()  # of the manifests above, which are not the scheduler's

    started = time.perf_counter()
    placed = sum(scheduler.schedule(pod).node is not None for pod in backlog)
    elapsed = time.perf_counter() - started
    if placed != PODS:
        raise SystemExit(f"{case.name}: only {placed} of {PODS} pods were placed")
    return PODS / elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    print(f"| {NODES:,} nodes, {PODS:,} pods | Pods/s | Peak MiB |\n|---|--:|--:|")
    with ProcessPoolExecutor(max_workers=1, max_tasks_per_child=1) as pool:
        for case in CASES:
            rates, peaks = zip(*pool.map(measure, [case] * RUNS), strict=True)
            print(f"| {case.name} | {statistics.median(rates):,.0f} | {max(peaks):.0f} |", flush=True)


if __name__ == "__main__":
    main()
