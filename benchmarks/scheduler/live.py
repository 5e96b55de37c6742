"""berth, kube-scheduler and the bare bind limit drain the same backlog, each on a fresh control plane."""

import argparse
import asyncio
import re
import statistics
import sys
import time
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from benchmarks.scale import SCALE
from benchmarks.scheduler import workloads
from benchmarks.scheduler.audit import device_violations, violations
from benchmarks.scheduler.loading import for_each, load
from benchmarks.scheduler.workloads import Manifest
from berth.api.pod import Pod
from berth.api.resource import DEVICE_KINDS, ResourceClaim
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.kube.paths import path_of
from berth.manifests import yaml
from berth.runtime import process
from berth.runtime.events import EVENTS
from berth.sandbox.cluster import Cluster
from berth.sandbox.programs import program
from berth.sandbox.sandbox import Sandbox
from berth.schedule.controller.binder import BINDS_IN_FLIGHT

BERTH, KUBE, KUBE_ALL_NODES = "berth", "kube-scheduler", "kube-scheduler-all-nodes"
LIMIT, UNWATCHED_LIMIT = "bind-limit", "bind-limit-unwatched"
SILENCE_SECONDS = 120
EVENTS_SETTLE_SECONDS = 5
VERSION = re.compile(rb'"resourceVersion":"(\d+)"')


class Result(NamedTuple):
    pods_per_second: float
    first_bind_seconds: float = 0
    last_event_seconds: float = 0
    events: float = 0
    cpu_ms_per_pod: float = 0
    peak_mib: float = 0


async def measure(contender: str, nodes: list[Manifest], pods: list[Manifest]) -> Result:
    async with Sandbox() as sandbox:
        cluster = await sandbox.add_cluster("benchmark", controller_manager=False, kubelets=False)
        async with Client(load_connection(cluster.kubeconfig)) as client:
            if has_claims := "resourceClaims" in pods[0]["spec"]:
                kinds = {each.resource.kind: each.resource for each in DEVICE_KINDS}
                await for_each(
                    workloads.devices(nodes, pods),
                    lambda each: client.create(kinds[each["kind"]], each, "default"),
                )
            await load(client, nodes, pods, BERTH if contender == BERTH else "default-scheduler")
            if contender in (LIMIT, UNWATCHED_LIMIT):
                return await bind_without_deciding(client, nodes, pods, watched=contender == LIMIT)
            result = await drain(sandbox, await command(contender, cluster), client, len(pods))
            bound = await client.list_dicts(Pod.resource)
            claims = await client.list_dicts(ResourceClaim.resource) if has_claims else []
            if broken := [*violations(nodes, bound), *device_violations(claims, bound)]:
                problem = f"{contender} broke {len(broken)} hard constraints, such as: {broken[0]}"
                if contender == BERTH:
                    raise SystemExit(problem)
                print(problem, file=sys.stderr)
            return result


async def command(contender: str, cluster: Cluster) -> list[str]:
    if contender == BERTH:
        return [sys.executable, "-m", "berth", "scheduler", f"--kubeconfig={cluster.kubeconfig}"]
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 10_000, "burst": 10_000},
        "percentageOfNodesToScore": 100 if contender == KUBE_ALL_NODES else 0,
    }
    (file := cluster.directory / "kube-scheduler.yaml").write_text(yaml.dump(config))
    return [str(await program("kube-scheduler")), f"--config={file}", "--secure-port=0"]


async def bind_without_deciding(
    client: Client, nodes: list[Manifest], pods: list[Manifest], *, watched: bool
) -> Result:
    async def bind(index: int) -> None:
        name, node = pods[index]["metadata"]["name"], nodes[index % len(nodes)]["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
        await client.create(Pod.resource, binding, "default", name=name, subresource="binding")

    timing = asyncio.create_task(time_binds(client, await _version(client), len(pods))) if watched else None
    first = time.monotonic()
    await for_each(range(len(pods)), bind, at_once=BINDS_IN_FLIGHT)
    first, last = await timing if timing else (first, time.monotonic())
    return Result(len(pods) / (last - first))


async def time_binds(client: Client, version: str, count: int) -> tuple[float, float]:
    """When the first and the last were seen, by a watch that counts lines and decodes nothing."""
    bound, first = 0, None
    while bound < count:  # A busy server ends a watch that it cannot feed.
        query = {"resourceVersion": version, "fieldSelector": "spec.nodeName!="}
        async with aclosing(client.watch(Pod.resource, "", query, SILENCE_SECONDS)) as batches:
            async for lines in batches:
                if lines:
                    bound, first = bound + len(lines), first or time.monotonic()
                    version = VERSION.search(lines[-1])[1].decode()
                if bound >= count:
                    break
    return first, time.monotonic()


async def drain(sandbox: Sandbox, command: list[str], client: Client, count: int) -> Result:
    version, started = await _version(client), time.monotonic()
    scheduler = sandbox.group.start(
        "scheduler", command, log=sandbox.directory / "scheduler.log", cwd=sandbox.directory
    )
    first, last = await time_binds(client, version, count)
    events, last_event, cpu_seconds = await _until_events_end(client, psutil.Process(scheduler.pid), count)
    peak_mib = _peak_mib(scheduler.pid)
    scheduler.kill()
    return Result(
        count / (last - first),
        first - started,
        last_event - first,
        events,
        1000 * cpu_seconds / count,
        peak_mib,
    )


async def _until_events_end(
    client: Client, scheduler: psutil.Process, count: int
) -> tuple[int, float, float]:
    """How many there are, when the last was seen, and the scheduler's CPU seconds until then."""
    events, seen_at, cpu_seconds = -1, time.monotonic(), 0.0
    while events < count and time.monotonic() - seen_at < EVENTS_SETTLE_SECONDS:
        page = await _first_page(client, path_of(EVENTS, "default"))
        if (now_there := len(page["items"]) + page["metadata"].get("remainingItemCount", 0)) > events:
            events, seen_at, cpu_seconds = now_there, time.monotonic(), sum(scheduler.cpu_times()[:2])
        await asyncio.sleep(0.25)
    return events, seen_at, cpu_seconds


async def _version(client: Client) -> str:
    return (await _first_page(client, path_of(Pod.resource)))["metadata"]["resourceVersion"]


async def _first_page(client: Client, path: str) -> Manifest:
    return msgspec.json.decode(await client.request("GET", path, query={"limit": 1}))


def _peak_mib(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def report(workload: str, results: dict[str, Result]) -> None:
    titles = "Pods/s | berth's ratio | First bind, s | Last Event, s | Events | CPU ms a pod | Peak MiB"
    print(f"\n| {workload} | {titles} |\n|---{'|--:' * 7}|")
    for contender, (rate, *rest) in results.items():
        ratio = f"{results[BERTH].pods_per_second / rate:.2f}" if BERTH in results else ""
        cells = [
            format(value, f",.{digits}f") if value else ""
            for value, digits in zip(rest, (1, 1, 0, 2, 0), strict=True)
        ]
        print(f"| {contender} | {rate:,.0f} | {ratio} | {' | '.join(cells)} |", flush=True)


async def compare(options: argparse.Namespace) -> None:
    nodes = list(workloads.nodes(options.nodes))
    for workload in options.workloads:
        pods = workloads.pods(options.pods, workload)
        runs = {contender: [] for contender in options.contenders}
        for run in range(1, options.runs + 1):
            for contender, results in runs.items():
                results.append(await measure(contender, nodes, pods))
                print(
                    f"{workload}, run {run}: {contender}: {results[-1].pods_per_second:,.0f} pods/s",
                    file=sys.stderr,
                )
        medians = {
            name: Result(*map(statistics.median, zip(*results, strict=True)))
            for name, results in runs.items()
        }
        report(workload, medians)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5_000)
    parser.add_argument("--pods", type=int, default=10_000 * SCALE)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=(*workloads.WORKLOADS, workloads.CLAIMS),
        default=workloads.WORKLOADS,
    )
    usual = (BERTH, LIMIT, KUBE)
    parser.add_argument(
        "--contenders", nargs="+", choices=(*usual, KUBE_ALL_NODES, UNWATCHED_LIMIT), default=usual
    )
    process.run(compare(parser.parse_args()))


if __name__ == "__main__":
    main()
