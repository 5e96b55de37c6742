"""What an event costs the hub while very many unlike Jobs wait for full clusters. It needs no server."""

import argparse
import gc
import random
import sys
import time
from collections.abc import Callable
from functools import partial

import psutil
from msgspec.structs import replace

from benchmarks.scale import SCALE
from berth.api.batch import Job
from berth.api.codec import convert
from berth.api.gpu import GPU
from berth.api.kueue import (
    MULTIKUEUE,
    AdmissionCheck,
    ClusterQueue,
    LocalQueue,
    MultiKueueConfig,
    ResourceFlavor,
)
from berth.api.meta import Object
from berth.api.node import Node
from berth.api.pod import Pod
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.finish import finish
from berth.dispatch.settings import DispatchSettings
from berth.dispatch.step import step
from berth.sandbox.nodes import node_manifest
from berth.simulate.clock import Clock
from berth.simulate.run import START
from berth.simulate.store import Store
from berth.simulate.trace import TraceJob

CLUSTERS, NODES, GPUS = 10, 50, 8


def make(model: type[Object], name: str, spec: object) -> Object:
    namespace = "default" if model.resource.namespaced else ""
    return convert({"metadata": {"name": name, "namespace": namespace}, "spec": spec}, model)


def pod(name: str, node: str, gpus: int) -> Object:
    return make(Pod, name, {"nodeName": node, "containers": [{"resources": {"requests": {GPU: gpus}}}]})


def job(number: int, chance: random.Random) -> Job:
    """Each has a CPU request and a pod label of its own."""
    made = TraceJob(
        "",
        "main",
        0,
        0,
        chance.choice([1, 1, 1, 2, 4]),
        chance.choice([1, 2, 4, 8]),
        cpu=1 + number / 10_000,
        memory=number + 1,
    )
    item = made.manifest(f"job-{number}")
    template = item.spec["template"] | {"metadata": {"labels": {"run": str(number)}}}
    return replace(item, spec=item.spec | {"template": template})


class Hub:
    """Its writes land at once."""

    def __init__(self) -> None:
        self.clock, self.cache = Clock(START.timestamp()), DispatchCache(DispatchSettings("hub"))
        self.stores = {name: Store(self.clock, name) for name in ("", *(f"c{n}" for n in range(CLUSTERS)))}
        self.longest_step = 0.0
        for name, store in self.stores.items():
            store.watchers.append(partial(self._see, name))
            if name:
                self.cache.add_cluster(name, FitChecker(unchecked=["Namespace"], berth_schedules=True))
                self.cache.set_unavailable(name, None)
            for node in (f"n{index}" for index in range(NODES if name else 0)):
                store.create(convert(node_manifest(node, cpu=96, memory="768Gi", gpus=GPUS), Node))
                for number in range(GPUS):
                    store.create(pod(f"{node}-{number}", node, 1))
        resources = [{"name": each, "nominalQuota": "1P"} for each in (GPU, "cpu", "memory")]
        group = {
            "coveredResources": [GPU, "cpu", "memory"],
            "flavors": [{"name": "any", "resources": resources}],
        }
        checks = {"admissionChecks": [{"name": "send"}]}
        for item in (
            make(AdmissionCheck, "send", {"controllerName": MULTIKUEUE, "parameters": {"name": "all"}}),
            make(MultiKueueConfig, "all", {"clusters": list(self.cache.remotes)}),
            make(ResourceFlavor, "any", {}),
            make(
                ClusterQueue,
                "main",
                {"namespaceSelector": {}, "resourceGroups": [group], "admissionChecksStrategy": checks},
            ),
            make(LocalQueue, "main", {"clusterQueue": "main"}),
        ):
            self.stores[""].create(item)

    def _see(self, cluster: str, item: Object, exists: bool) -> None:
        self.cache.put(item, cluster) if exists else self.cache.delete(type(item), item.key, cluster)

    def settle(self, seconds: float) -> None:
        self.clock.at(self.clock.now + seconds, lambda: None)
        self.clock.run_next()
        while True:
            started = time.process_time()
            if (task := step(self.cache, self.clock.date)) is None:
                return
            for request, latest in task:
                task.succeeded(self.stores[request.cluster].perform(request, latest))
            if task.requests:
                finish(self.cache, task, self.clock.date)
            self.longest_step = max(self.longest_step, time.process_time() - started)


def main(waiting: int, events: int) -> None:
    hub, chance = Hub(), random.Random(0)
    for number in range(waiting):
        hub.stores[""].create(job(number, chance))
        if number % 1000 == 999:
            print(f"\r{number + 1:,} of {waiting:,} Jobs wait", end="", file=sys.stderr)
            hub.settle(0)
    hub.settle(10)  # Their reasons are written,
    hub.settle(10)  # and then read back.
    print(file=sys.stderr)
    clusters = [store for name, store in hub.stores.items() if name]
    running = [
        (store, item) for store in clusters for (model, _), item in store.objects.items() if model is Pod
    ]
    chance.shuffle(running)

    def end_a_pod(_: int) -> None:
        store, item = running.pop()
        store.remove(item)

    def run_a_pod_without_gpus(number: int) -> None:
        store = clusters[number // 2 % CLUSTERS]
        store.remove(store.objects[Pod, "default/web"]) if number % 2 else store.create(pod("web", "n0", 0))

    kinds: dict[str, Callable[[int], object]] = {
        "A pod without GPUs starts or ends": run_a_pod_without_gpus,
        "A pod ends, and a Job is sent in its place": end_a_pod,
        "A Job is submitted, and is told why it waits": lambda n: hub.stores[""].create(
            job(waiting + n, chance)
        ),
    }
    print("| Event | CPU ms |\n|---|--:|")
    costs = []
    for name, cause in kinds.items():
        started = time.process_time()
        for number in range(events):
            cause(number)
            hub.settle(0.01)
        costs.append((time.process_time() - started) / events * 1000)
        print(f"| {name} | {costs[-1]:.2f} |")
    mean, memory = sum(costs) / len(costs), psutil.Process().memory_info().rss / 2**20
    print(
        f"Mean {mean:.2f} ms; longest step {hub.longest_step:.3f} s; "
        f"{len(hub.cache.usage.held)} Jobs sent; {memory:.0f} MiB"
    )
    if SCALE == 1 and (mean > 2 or hub.longest_step > 0.5):
        raise SystemExit("Missed a target: 2 ms an event, 0.5 s a step.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=100_000 * SCALE)
    parser.add_argument("--events", type=int, default=500)
    options = parser.parse_args()
    gc.set_threshold(50_000)  # as the command sets it
    main(options.waiting, options.events)
