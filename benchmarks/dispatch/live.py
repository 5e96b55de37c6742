"""Dispatch: how soon a Job arrives, a burst's rate and writes, and the fit check in a large fleet."""

import argparse
import asyncio
import re
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml

from benchmarks.scale import SCALE
from benchmarks.scheduler.loading import for_each
from berth.api.batch import Job
from berth.api.codec import convert
from berth.api.kueue import QUEUE_LABEL, Workload
from berth.api.node import Node
from berth.api.pod import Pod
from berth.app.install import install
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.choice import Candidate, Route, choose
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.controller.remote import Access, RemoteServer
from berth.dispatch.jobs.batch_job import BatchJob
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.jobs.workloads import workload_for
from berth.dispatch.settings import DispatchSettings
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.kube.paths import path_of
from berth.registration.job_access import JobAccess
from berth.registration.join import Membership, join
from berth.runtime import process
from berth.runtime.guard import Guard
from berth.runtime.informer import Informer
from berth.sandbox.kubelet.statuses import RUN_SECONDS
from berth.sandbox.nodes import GPU, node_manifest
from berth.sandbox.sandbox import Sandbox, together

EXAMPLE = Path(__file__).parents[2] / "examples" / "dispatch"
KUEUE_NAMESPACE = "openshift-kueue-operator"
BERTH = (sys.executable, "-m", "berth")
WRITES = re.compile(
    r'^apiserver_request_total.*resource="(?!leases)\w+".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\d+)$',
    re.MULTILINE,
)


def job(name: str, gpus: int = 1, cpu: str = "1") -> dict[str, Any]:
    container = {"name": "main", "image": "trainer", "resources": {"limits": {"cpu": cpu, GPU: gpus}}}
    template = {
        "metadata": {"annotations": {RUN_SECONDS: "5"}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }
    metadata = {"name": name, "namespace": "default", "labels": {QUEUE_LABEL: "dynamic-gpu-queue"}}
    return {"metadata": metadata, "spec": {"template": template}}


async def until(holds: Callable[[], bool]) -> None:
    async with asyncio.timeout(600 * SCALE):
        while not holds():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def hub_writes(hub: Client) -> int:
    return sum(map(int, WRITES.findall((await hub.request("GET", "/metrics")).decode())))


class Rig(NamedTuple):
    hub: Client
    cluster: Client
    usage: psutil.Process
    arrivals: dict[str, float]
    workloads: Informer[Workload]

    async def submit(self, name: str) -> None:
        await self.hub.create(Job.resource, job(name), "default")


@asynccontextmanager
async def rig(jobs: int, *, pods_run: bool) -> AsyncIterator[Rig]:
    """The example, with quota and nodes for all the Jobs."""
    async with Sandbox() as sandbox:
        centre, spoke = await together(
            sandbox.add_cluster("hub", controller_manager=False, kubelets=False),
            sandbox.add_cluster("spoke", controller_manager=pods_run, kubelets=pods_run),
        )
        async with (
            Client(load_connection(centre.kubeconfig)) as hub,
            Client(load_connection(spoke.kubeconfig)) as remote,
            asyncio.TaskGroup() as group,
        ):
            await install(hub, standalone=True)
            await centre.kubectl("apply", "-f", str(EXAMPLE / "placement.yaml"))
            access = JobAccess(("default",), KUEUE_NAMESPACE)
            await join(hub, remote, Membership("spoke"), labels={"accelerator": "a100"}, jobs=access)
            await spoke.apply(*(node_manifest(f"n{index}", cpu=64, gpus=8) for index in range(jobs // 8 + 9)))
            flags = [
                "--standalone",
                f"--kueue-namespace={KUEUE_NAMESPACE}",
                f"--kubeconfig={centre.kubeconfig}",
            ]
            log = sandbox.directory / "hub.log"
            service = sandbox.group.start("hub", [*BERTH, "hub", *flags], log=log, cwd=sandbox.directory)
            if pods_run:
                command = [*BERTH, "scheduler", f"--kubeconfig={spoke.kubeconfig}"]
                sandbox.group.start(
                    "scheduler", command, log=log.with_stem("scheduler"), cwd=sandbox.directory
                )
            await until(lambda: "state=current" in log.read_text() or '"current"' in log.read_text())
            queue = list(yaml.safe_load_all((EXAMPLE / "queue.yaml").read_bytes()))
            for quota in queue[3]["spec"]["resourceGroups"][0]["flavors"][0]["resources"]:
                quota["nominalQuota"] = 1_000_000
            await centre.apply(*queue)

            arrivals: dict[str, float] = {}
            watches = (
                Informer(remote, Job, lambda copy: arrivals.setdefault(copy.name, time.monotonic())),
                workloads := Informer(hub, Workload),
            )
            tasks = [group.create_task(watch.run()) for watch in watches]
            made = Rig(hub, remote, psutil.Process(service.pid), arrivals, workloads)
            await made.submit("first")
            await until(lambda: "first" in arrivals)
            yield made
            for task in tasks:
                task.cancel()


async def latency(made: Rig) -> bool:
    delays = []
    for name in (f"single-{index}" for index in range(21)):
        await asyncio.sleep(0.3)
        started = time.monotonic()
        await made.submit(name)
        await until(lambda: name in made.arrivals)  # noqa: B023
        delays.append(made.arrivals[name] - started)
    print(f"Submit to remote Job: median {statistics.median(delays):.3f} s, slowest {max(delays):.3f} s")
    return statistics.median(delays) < 0.2


async def burst(made: Rig, count: int, *, pods_run: bool) -> bool:
    names = [f"burst-{index}" for index in range(count)]
    writes, cpu, started = await hub_writes(made.hub), sum(made.usage.cpu_times()[:2]), time.monotonic()
    await for_each(names, made.submit)
    await until(lambda: all(name in made.arrivals for name in names))
    rate = count / (max(made.arrivals.values()) - started)
    done = "Finished" if pods_run else "Admitted"
    await until(lambda: all(each.status.holds(done) for each in made.workloads.store.values()))
    await asyncio.sleep(2)
    each = (await hub_writes(made.hub) - writes - count) / count
    cpu = (sum(made.usage.cpu_times()[:2]) - cpu) / count * 1000
    what = "whose pods run to the end on the same cores" if pods_run else "to a cluster that starts no pods"
    print(f"{count} Jobs {what}: {rate:.1f} Jobs/s; {each:.2f} hub writes and {cpu:.1f} ms of hub CPU a Job")
    return each <= 8 and (pods_run or rate >= 30)


async def waiting(made: Rig, count: int) -> bool:
    """The Jobs ask for 8 GPUs, and each node has a pod with two. A third, with one, comes and goes."""

    async def add_pod(name: str, node: str, gpus: int) -> None:
        spec = {
            "nodeName": node,
            "containers": [{"name": "main", "image": "app", "resources": {"limits": {GPU: gpus}}}],
        }
        await made.cluster.create(Pod.resource, {"metadata": {"name": name}, "spec": spec}, "default")

    async def submit(index: int) -> None:
        await made.hub.create(Job.resource, job(f"waiting-{index}", 8), "default")

    def explained() -> int:
        return sum(
            bool(each.status.message_if("QuotaReserved", "False")) for each in made.workloads.store.values()
        )

    async def quiet_writes() -> int:
        before = -1
        while before != (before := await hub_writes(made.hub)):  # noqa: ASYNC110
            await asyncio.sleep(6)
        return before

    for node in await made.cluster.list(Node):
        await add_pod(f"on-{node.name}", node.name, 2)
    await add_pod("unrelated", "n1", 1)
    await for_each(range(count), submit)
    while (done := explained()) < count:
        print(f"\r{done:,} of {count:,} Workloads say why they wait", end="", file=sys.stderr)
        await asyncio.sleep(2)
    print(file=sys.stderr)
    writes = await quiet_writes()
    await made.cluster.request(
        "DELETE", path_of(Pod.resource, "default", "unrelated"), body={"gracePeriodSeconds": 0}
    )
    writes = await quiet_writes() - writes
    print(f"With {count:,} Jobs waiting, an unrelated pod's end causes {writes} hub writes")
    return not writes


async def fit(clusters: int, nodes: int, pods: int) -> bool:
    """One real cluster is watched under many names. Only the last has room, so each Job tries them all."""
    async with Sandbox() as sandbox:
        cluster = await sandbox.add_cluster("spoke", controller_manager=False, kubelets=False)
        connection = load_connection(cluster.kubeconfig)
        async with Client(connection) as client:

            async def add_node(index: int) -> None:
                await client.create(Node.resource, node_manifest(f"n{index}", cpu=64, memory="512Gi", gpus=4))

            async def add_pod(index: int) -> None:
                container = {
                    "name": "main",
                    "image": "app",
                    "resources": {"requests": {"cpu": f"{100 + index % 250}m"}},
                }
                metadata = {"name": f"app-{index % 250}-{index}", "labels": {"app": f"app-{index % 250}"}}
                spec = {"nodeName": f"n{index % nodes}", "containers": [container]}
                await client.create(Pod.resource, {"metadata": metadata, "spec": spec}, "default")

            await for_each(range(nodes), add_node)
            await for_each(range(pods // clusters), add_pod)

        cache = DispatchCache(DispatchSettings())
        access = Access(cluster.kubeconfig.read_bytes(), ["default"], takes_dependencies=True)
        async with asyncio.TaskGroup() as group:
            tasks = []
            for name in (f"c{index}" for index in range(clusters)):
                print(f"\rReading {name} of {clusters} clusters", end="", file=sys.stderr)
                cache.add_cluster(name, FitChecker())
                tasks.append(
                    group.create_task(RemoteServer(name, access, cache, Guard(), lambda: None).run())
                )
                await until(lambda: not cache.remotes[name].unavailable)  # noqa: B023
            print(file=sys.stderr)
            cache.put(convert(node_manifest("large", cpu=64, gpus=8), Node), name)
            route = Route("all", tuple(map(Candidate, cache.remotes)))
            times = []
            for index in range(50):  # No two are alike, so no answer is remembered.
                submitted = convert(job(f"job-{index}", 8, f"{1000 + index}m"), Job)
                started = time.perf_counter()
                info = WorkloadInfo.of(workload_for(BatchJob(submitted), {}, {}))
                assert choose(info, route, cache.look_up, {}).cluster == name
                times.append(time.perf_counter() - started)
            memory = psutil.Process().memory_info().rss / 2**20
            for task in tasks:
                task.cancel()
    median = statistics.median(times) * 1000
    print(f"Fit, {clusters} x {nodes} nodes, {pods:,} pods: median {median:.1f} ms, {memory:.0f} MiB")
    return median < 20 and memory < 2048


async def measure(options: argparse.Namespace) -> None:
    met = []
    if options.part in ("all", "live"):
        async with rig(options.jobs, pods_run=False) as made:
            met += await latency(made), await burst(made, options.jobs, pods_run=False)
        async with rig(options.jobs, pods_run=True) as made:
            met.append(await burst(made, options.jobs, pods_run=True))
    if options.part in ("all", "waiting"):
        async with rig(0, pods_run=False) as made:
            met.append(await waiting(made, options.waiting))
    if options.part in ("all", "fit"):
        met.append(await fit(options.clusters, options.nodes, options.pods))
    if SCALE == 1 and not all(met):
        raise SystemExit(
            "Missed a target: 0.2 s, 30 Jobs/s, 8 writes a Job, none while waiting, 20 ms a fit, 2 GiB."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("all", "live", "waiting", "fit"), default="all")
    for flag, default in (
        ("--jobs", 500 * SCALE),
        ("--waiting", 10_000 * SCALE),
        ("--clusters", 100 * SCALE),
        ("--nodes", 500),
        ("--pods", 500_000),
    ):
        parser.add_argument(flag, type=int, default=default)
    process.run(measure(parser.parse_args()))
