"""How much of the GPUs each profile allocates on Alibaba's trace, by the method of its authors.

The GPU nodes alone; the pods shuffled, and topped up with random copies to 130% of the GPUs; none leaves.
"""

import argparse
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.scheduler import trace
from berth.api.codec import convert
from berth.api.gpu import GPU, GPU_SHARE
from berth.api.node import Node
from berth.api.pod import Pod
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.framework import Profile
from berth.schedule.core.schedule_one import schedule_one
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.catalogue import PROFILES
from berth.schedule.plugins.gpu_shares import device_of
from berth.schedule.plugins.node_resources_fit import FitArgs, NodeResourcesFit

DEMAND = 1.3
_MOST = {"type": "MostAllocated", "resources": [{"name": each} for each in ("cpu", "memory", GPU)]}
CONTENDERS = {
    "gpu-packing": PROFILES["gpu-packing"],
    "default": PROFILES["default"],
    "MostAllocated": PROFILES["default"]._replace(
        args={NodeResourcesFit: convert({"scoringStrategy": _MOST}, FitArgs)}
    ),
}


class Size(NamedTuple):
    """Of a node or a pod: millicores, MiB, and thousandths of a GPU."""

    cpu: int
    memory: int
    gpu: int


class Placed(NamedTuple):
    size: Size
    node: str
    device: int | None


def read(folder: Path) -> tuple[dict[str, Size], list[Size]]:
    def size(row: dict[str, str], gpu: int) -> Size:
        return Size(int(row["cpu_milli"]), int(row["memory_mib"]), gpu)

    nodes = {row["sn"]: size(row, 1000 * int(row["gpu"])) for row in trace.rows(folder / trace.NODE_FILE)}
    pods = trace.rows(folder / trace.POD_FILE)
    return (
        {name: each for name, each in nodes.items() if each.gpu},
        [size(row, int(row["num_gpu"]) * int(row["gpu_milli"])) for row in pods],
    )


def arrivals(pods: list[Size], gpu: int, seed: int) -> list[Size]:
    luck = random.Random(seed)
    order, demand = luck.sample(pods, len(pods)), sum(each.gpu for each in pods)
    while demand + (copy := luck.choice(pods)).gpu <= DEMAND * gpu:
        order.append(copy)
        demand += copy.gpu
    return order


def pack(
    nodes: dict[str, Size], order: list[Size], profile: Profile, seed: int
) -> tuple[list[Placed], float]:
    """With the pods decided in a second of CPU time. The scheduler learns of each only in its turn."""
    cluster = Cluster(
        convert(
            {"metadata": {"name": name}, "status": {"allocatable": _resources(size) | {"pods": "110"}}}, Node
        )
        for name, size in nodes.items()
    )
    pods = [
        convert(
            {
                "metadata": {"namespace": "default", "name": f"pod-{index}"},
                "spec": {"containers": [{"resources": {"requests": _resources(size)}}]},
            },
            Pod,
        )
        for index, size in enumerate(order)
    ]
    started, scheduler = time.process_time(), Scheduler(cluster, profile, seed)
    decisions = [schedule_one(scheduler, pod)[0].decision for pod in pods]
    rate = len(pods) / (time.process_time() - started)
    pairs = zip(order, decisions, strict=True)
    return [Placed(size, each.node, device_of(each)) for size, each in pairs if each.node], rate


def violations(nodes: dict[str, Size], placed: list[Placed]) -> Iterator[str]:
    """From the sizes and the decisions alone. It shares no code with the scheduler."""
    by_node = defaultdict(list)
    for each in placed:
        by_node[each.node].append(each)
    for name, pods in by_node.items():
        has, shared = nodes[name], Counter()
        for each in pods:
            if 0 < each.size.gpu < 1000:
                shared[each.device] += each.size.gpu
        whole = sum(each.size.gpu // 1000 for each in pods)
        if sum(each.size.cpu for each in pods) > has.cpu or len(pods) > 110:
            yield f"{name} is overcommitted on CPU or pods"
        if sum(each.size.memory for each in pods) > has.memory:
            yield f"{name} is overcommitted on memory"
        if whole + len(shared) > has.gpu // 1000:
            yield f"{name} is overcommitted on GPUs"
        for device, amount in shared.items():
            if device not in range(has.gpu // 1000) or amount > 1000:
                yield f"device {device} of {name} holds {amount} thousandths"


def _resources(size: Size) -> dict[str, str]:
    gpu = {GPU: str(size.gpu // 1000)} if size.gpu >= 1000 else {GPU_SHARE: str(size.gpu)}
    return {"cpu": f"{size.cpu}m", "memory": f"{size.memory}Mi"} | (gpu if size.gpu else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the trace's CSV files")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    nodes, pods = read(options.folder)
    gpu = sum(each.gpu for each in nodes.values())
    print("| Profile | GPUs allocated, % | Range | Pods/s | Slowest |\n|---|--:|--:|--:|--:|")
    for name in options.contenders:
        percents, rates = [], []
        for seed in options.seeds:
            placed, rate = pack(nodes, arrivals(pods, gpu, seed), CONTENDERS[name], seed)
            if problem := next(violations(nodes, placed), None):
                raise SystemExit(f"{name}, seed {seed}: {problem}")
            percents.append(100 * sum(each.size.gpu for each in placed) / gpu)
            rates.append(rate)
        allocated = f"{statistics.mean(percents):.2f} | {min(percents):.2f}-{max(percents):.2f}"
        print(f"| {name} | {allocated} | {statistics.median(rates):,.0f} | {min(rates):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
