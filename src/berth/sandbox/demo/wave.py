"""The demo's last step, which runs beside the others: demand follows a sine wave, and the sizer leads it."""

import asyncio
import math
import time
from typing import NamedTuple

from berth.api.lease import Lease
from berth.api.machines import CLUSTER_API
from berth.api.meta import Resource
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.sizing import SIZER_NAME, SizingPolicy
from berth.kube.client import Client, NotFound
from berth.kube.kubeconfig import load_connection
from berth.sandbox.cluster import Cluster
from berth.sandbox.demo.manifests import Manifest
from berth.sandbox.demo.runner import Runner, expect, say
from berth.sandbox.machines.manifests import group_manifest

PERIOD, BOOT_SECONDS, MOST_PODS = 48, 3, 4
_STEP, _CYCLES, _TRIES = 2, 20, 3
_POD_MILLICORES, _POD_MIB = 3500, 8192
_DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
_GROUP = "web"


class Rise(NamedTuple):
    second: float
    pods: int
    lead: float
    """How long enough nodes had been Ready when the pods were asked for."""


class WaveResult(NamedTuple):
    rises: list[Rise]
    nodes_afterwards: int
    late: int
    """Earlier periods in which a node came too late, as on a machine that is too busy to keep time."""


def pods_at(second: float) -> int:
    """From 1 to 4, and each fills a node. Second 0 comes just after the fall to 1."""
    share = (1 - math.cos(2 * math.pi * (second / PERIOD - 0.125))) / 2
    return round(1 + (MOST_PODS - 1) * share)


async def ride(stage: Runner, cluster: Cluster) -> WaveResult:
    """Until a period in which every rise finds its nodes. Raises BerthError if that takes too many."""
    await cluster.start_machines()
    await cluster.berth("install", "--sizer")
    group = group_manifest(
        CLUSTER_API,
        _GROUP,
        replicas=1,
        boot_seconds=BOOT_SECONDS,
        labels=f"pool={_GROUP}",
        taints=f"pool={_GROUP}:NoSchedule",
    )
    await cluster.apply(group, _deployment())
    (folder := cluster.directory / "histories").mkdir()
    stage.start(cluster, "sizer", f"--history-dir={folder}")
    async with Client(load_connection(cluster.kubeconfig)) as client:

        async def running(pods: int) -> bool | None:
            return (
                len(await client.list(Pod, "default", f"app={_GROUP}", "status.phase=Running")) >= pods
                or None
            )

        async def leading() -> Lease | None:
            try:
                return await client.get(Lease, SIZER_NAME, "kube-system")
            except NotFound:
                return None

        await stage.until("the first node and its pod", lambda: running(1))
        await stage.until("the sizer to start", leading)
        start = time.time() // _STEP * _STEP
        (folder / "demand.csv").write_text(_history(start))
        await client.apply_manifest(_policy())
        seen: dict[str, float] = {}
        rises: list[Rise] = []
        pods, all_ran, late = 1, False, set[float]()

        async def follow() -> int | None:
            nonlocal pods, all_ran, seen
            nodes = [
                each.name
                for each in await client.list(Node, "", f"pool={_GROUP}")
                if not each.spec.unschedulable
            ]
            second = time.time() - start
            seen = {name: seen.get(name, second) for name in nodes}
            if (due := pods_at(second)) > pods and not all_ran:
                if len(nodes) < due:
                    late.add(second // PERIOD)
                    expect(len(late) < _TRIES, f"at second {second:.0f}, {due} pods found {len(nodes)} nodes")
                else:
                    since = sorted(seen.values())
                    rises.extend(Rise(second, each + 1, second - since[each]) for each in range(pods, due))
                period = second // PERIOD
                rises[:] = [each for each in rises if each.second // PERIOD == period and period not in late]
            if due != pods:
                pods = due
                await client.patch(_DEPLOYMENT, _GROUP, {"spec": {"replicas": pods}}, "default")
            all_ran = all_ran or bool(len(rises) + 1 == pods == MOST_PODS and await running(pods))
            return len(nodes) if all_ran and len(nodes) < MOST_PODS else None

        nodes = await stage.until("the pods to run, and the group to shrink", follow, (_TRIES + 1) * PERIOD)
    return WaveResult(rises, nodes, len(late))


async def tell(riding: "asyncio.Task[WaveResult]") -> None:
    say(f"The demand is a sine wave of {PERIOD} s, and a simulated machine takes {BOOT_SECONDS} s to boot.")
    say(f"`berth sizer` was given {_CYCLES} periods of history, and has run beside the steps above.")
    outcome = await riding
    if outcome.late:
        say(f"In {outcome.late} earlier periods a node was late; this machine may be too busy.")
    for rise in outcome.rises:
        ready = f"Node {rise.pods} has been Ready for {rise.lead:.0f} s."
        say(f"Second {rise.second:.0f}: {rise.pods} pods are wanted. {ready}")
    say(f"After the peak, the group shrank to {outcome.nodes_afterwards} nodes.")


def _history(start: float) -> str:
    """As the sizer would have observed it: the peak of each step."""
    rows = ["timestamp,cpu,memory"]
    for second in range(-_CYCLES * PERIOD, 1, _STEP):
        pods = max(pods_at(second - _STEP + 0.5), pods_at(second))
        rows.append(f"{start + second:.0f},{pods * _POD_MILLICORES},{pods * _POD_MIB}")
    return "\n".join(rows)


def _policy() -> Manifest:
    spec = {
        "mode": "Act",
        "groups": [
            {"kind": CLUSTER_API.kind, "namespace": "default", "name": _GROUP, "maxReplicas": 2 * MOST_PODS}
        ],
        "bootSeconds": 10,  # with time to spare for a busy machine
        "holdSeconds": 4,
        "headroom": 0,
        "history": {"file": "demand.csv", "stepSeconds": _STEP},
    }
    resource = SizingPolicy.resource
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": _GROUP},
        "spec": spec,
    }


def _deployment() -> Manifest:
    requests = {"cpu": f"{_POD_MILLICORES}m", "memory": f"{_POD_MIB}Mi"}
    pod = {
        "schedulerName": "berth",
        "nodeSelector": {"pool": _GROUP},
        "tolerations": [{"key": "pool", "operator": "Exists"}],
        "containers": [
            {"name": "main", "image": "registry.example/web:1", "resources": {"requests": requests}}
        ],
    }
    labels = {"app": _GROUP}
    return {
        "apiVersion": _DEPLOYMENT.api_version,
        "kind": _DEPLOYMENT.kind,
        "metadata": {"namespace": "default", "name": _GROUP},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
