"""The longest that hard cases keep the scheduler's and the sizer's event loop from other work, in CPU time.

The committer is the real one, and its API server a stub that accepts every write and echoes it as a watch.
The sizer's decision runs in a thread, as in its controller.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any, cast

from msgspec.structs import replace

from benchmarks.scale import SCALE
from berth.api.codec import convert
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.api.gpu import GPU
from berth.api.machines import OPENSHIFT, Inventory, Scalable
from berth.api.meta import Object
from berth.api.node import HOSTNAME, Node
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.api.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from berth.runtime import logs
from berth.sandbox.machines.manifests import group_manifest
from berth.sandbox.nodes import node_manifest
from berth.schedule.config.settings import load_settings
from berth.schedule.controller.committer import Committer
from berth.size.core.decide import PolicyInput, decide
from berth.size.core.snapshot import ClusterSnapshot, NodeView, PodView

LIMIT_SECONDS = 0.5
DEADLINE_SECONDS = 600


def named(name: str, **metadata: object) -> dict[str, Any]:
    return {"metadata": {"name": name, "namespace": "default", **metadata}}


def pod(name: str, gpus: int, metadata: dict[str, Any] | None = None, **spec: object) -> dict[str, Any]:
    containers = [{"resources": {"requests": {GPU: gpus, "cpu": "100m"}}}]
    return named(name, **metadata or {}) | {
        "spec": {"schedulerName": "berth", "containers": containers, **spec}
    }


def gang(size: int, **spec: object) -> list[dict[str, Any]]:
    metadata = {"labels": {GANG_LABEL: "gang"}, "annotations": {GANG_SIZE_ANNOTATION: str(size)}}
    return [pod(f"member-{index}", 8, metadata, **spec) for index in range(size)]


def nodes(count: int) -> list[dict[str, Any]]:
    return [node_manifest(f"node-{index}", cpu=64, gpus=8) for index in range(count)]


def running(count: int, each: int) -> list[dict[str, Any]]:
    """They take every GPU of so many nodes."""
    return [
        pod(f"low-{index}", 8 // each, {"labels": {"app": "low"}}, nodeName=f"node-{index % count}")
        for index in range(count * each)
    ]


class Server:
    def __init__(self, objects: Iterable[Object]) -> None:
        self.pods = {each.name: each for each in objects if isinstance(each, Pod)}
        leadership, events = (
            SimpleNamespace(held=True, epoch="1"),
            SimpleNamespace(record=lambda *_, **__: None),
        )
        self.committer = Committer(
            cast("Any", self), load_settings(), cast("Any", leadership), cast("Any", events)
        )
        self.committer.jobs_listed()
        for each in objects:
            self.committer.on_update(each)

    def put(self, item: Pod) -> None:
        self.pods[item.name] = item
        asyncio.get_running_loop().call_soon(self.committer.on_update, item)

    async def request(self, _method: str, _path: str, query: object, body: dict[str, Any]) -> None:
        await asyncio.sleep(0.001)
        if not query:
            item = self.pods[body["metadata"]["name"]]
            self.put(replace(item, spec=replace(item.spec, node_name=body["target"]["name"])))

    async def patch(self, *_: object, **__: object) -> None:
        await asyncio.sleep(0.001)

    async def delete(self, _resource: object, name: str, *_: object, **__: object) -> None:
        await asyncio.sleep(0.001)
        self.committer.on_delete(Pod, self.pods.pop(name).key)

    async def run_until_bound(
        self, names: list[str], each_second: Callable[[], object] = lambda: None
    ) -> None:
        committer = self.committer
        async with asyncio.timeout(DEADLINE_SECONDS), asyncio.TaskGroup() as group:
            runs = committer.run(lambda: True), committer.reporter.run(), committer.evictor.run()
            tasks = [group.create_task(each) for each in runs]
            while not all(self.pods[name].spec.node_name for name in names):
                await asyncio.sleep(1)
                each_second()
            for task in tasks:
                task.cancel()


@asynccontextmanager
async def measured(name: str) -> AsyncIterator[None]:
    started = last = time.process_time()
    longest = 0.0

    async def tick() -> None:
        nonlocal last, longest
        while True:
            await asyncio.sleep(0.005)
            before, last = last, time.process_time()
            longest = max(longest, last - before)

    ticker = asyncio.create_task(tick())
    yield
    ticker.cancel()
    longest = max(longest, time.process_time() - last)
    print(f"| {name} | {time.process_time() - started:.2f} | {longest:.3f} |", flush=True)
    if longest > LIMIT_SECONDS:
        raise SystemExit(f"{name}: the event loop was held for over {LIMIT_SECONDS} s")


async def gang_preempts(count: int, size: int, each: int) -> None:
    budget = named("low") | {
        "spec": {"selector": {"matchLabels": {"app": "low"}}},
        "status": {"disruptionsAllowed": 1},
    }
    members = convert(gang(size, priority=100), list[Pod])
    full = [*convert(nodes(count), list[Node]), *convert(running(count, each), list[Pod])]
    server = Server([*full, *members, convert(budget, PodDisruptionBudget)])
    async with measured(
        f"A gang of {size:,} evicts {size * each:,} pods beyond a budget, on {count:,} nodes"
    ):
        await server.run_until_bound([member.name for member in members])


async def hopeless_pods(count: int) -> None:
    """Each has a late claim, beside as many free volumes. A small pod ends once a second."""
    local = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    late = {"metadata": {"name": "local"}, "volumeBindingMode": "WaitForFirstConsumer"}
    objects: list[Object] = [
        *convert(nodes(count // 4), list[Node]),
        *convert(running(count // 4, 1), list[Pod]),
    ]
    objects.append(convert(late, StorageClass))
    for index in range(count):
        on_node = {
            "matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [f"node-{index // 4}"]}]
        }
        disk = {
            "capacity": {"storage": "1Ti"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        }
        volume = {
            "metadata": {"name": f"disk-{index}"},
            "spec": local | disk,
            "status": {"phase": "Available"},
        }
        claim = named(f"claim-{index}") | {"spec": local | {"resources": {"requests": {"storage": "1Gi"}}}}
        waiting = pod(
            f"waiting-{index}", 8, volumes=[{"persistentVolumeClaim": {"claimName": f"claim-{index}"}}]
        )
        objects += [
            convert(volume, PersistentVolume),
            convert(claim, PersistentVolumeClaim),
            convert(waiting, Pod),
        ]
    server, small = (
        Server([*objects, convert(pod("fits", 0), Pod)]),
        convert(pod("small", 0, nodeName="node-0"), Pod),
    )

    def a_pod_ends() -> None:
        server.committer.on_update(small)
        server.committer.on_delete(Pod, small.key)

    async with measured(f"A pod that fits is bound behind {count:,} hopeless pods with late claims"):
        await server.run_until_bound(["fits"], a_pod_ends)


async def sizer_round(count: int, size: int) -> None:
    objects = [
        *convert(nodes(count), list[NodeView]),
        *convert(running(count, 8) + gang(size), list[PodView]),
    ]
    group = convert(group_manifest(OPENSHIFT, "gpus", cpu=64, gpus=8), Scalable)
    snapshot = ClusterSnapshot(objects, [Inventory(OPENSHIFT, "v1beta1", [group], [], [])], {})
    groups = [{"kind": "MachineSet", "namespace": "default", "name": "gpus", "maxReplicas": size}]
    policy = convert({"metadata": {"name": "gpus"}, "spec": {"groups": groups}}, SizingPolicy)
    async with measured(f"The sizer adds nodes for a gang of {size:,}, beside {count:,} full nodes"):
        [decision] = await asyncio.to_thread(decide, snapshot, [PolicyInput(policy)], time.time(), 0)
    if decision.resizes[0].replicas != size:
        raise SystemExit(f"the sizer wants {decision.resizes[0].replicas} nodes, not {size}")


async def run() -> None:
    print("| Case | CPU s in all | Longest hold, CPU s |\n|---|--:|--:|")
    await gang_preempts(700 * SCALE, 448 * SCALE, 1)
    await gang_preempts(5000 * SCALE, 1024 * SCALE, 8)
    await hopeless_pods(1000 * SCALE)
    await sizer_round(5000 * SCALE, 1024 * SCALE)


def main() -> None:
    logs.configure("error")
    asyncio.run(run())


if __name__ == "__main__":
    main()
