"""One process, and a coordinator with workers, drain the same backlog, each on a fresh control plane."""

import argparse
import asyncio
import statistics
import sys
import time
from typing import NamedTuple

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.scale import SCALE
from benchmarks.scheduler import workloads
from benchmarks.scheduler.audit import violations
from benchmarks.scheduler.loading import load
from benchmarks.scheduler.workloads import Manifest
from berth.api.node import HOSTNAME, ZONE
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.runtime import process
from berth.runtime.informer import Reflector
from berth.sandbox.processes import Process, serves
from berth.sandbox.sandbox import Sandbox, together

PREFERENCES = 16
DRAIN_SECONDS = 900


class Result(NamedTuple):
    pods_per_second: float
    deciding_ms: float
    """In the committer, a pod. This is time on the clock, so other load inflates it."""
    committer_cpu_ms: float
    workers_cpu_ms: float
    servers_cpu_ms: float
    """etcd, the API server and the broker."""
    accepted_percent: float


def costly(count: int) -> list[Manifest]:
    """Pods whose cost is in their scores: each wants to be near some apps and away from others."""
    pods, apps = workloads.pods(count, "plain"), count // workloads.REPLICAS
    for pod in pods:
        app = int(pod["metadata"]["labels"]["app"].removeprefix("app-"))
        terms = [
            {
                "weight": 1 + step,
                "podAffinityTerm": {
                    "topologyKey": (ZONE, HOSTNAME)[step % 2],
                    "labelSelector": {"matchLabels": {"app": f"app-{(app + step) % apps}"}},
                },
            }
            for step in range(PREFERENCES)
        ]
        pod["spec"]["affinity"] = {
            "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms[::2]},
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms[1::2]},
        }
    return pods


async def measure(worker_count: int, nodes: list[Manifest], pods: list[Manifest]) -> Result:
    """With no workers it is `berth scheduler`, and no broker runs."""
    async with Sandbox() as sandbox:
        cluster = await sandbox.add_cluster("benchmark", controller_manager=False, kubelets=False)

        def start(command: str, *flags: str) -> tuple[Process, str]:
            port = sandbox.group.reserve_port()
            line = [sys.executable, "-m", "berth", command, f"--kubeconfig={cluster.kubeconfig}"]
            log = sandbox.directory / f"{command}-{port}.log"
            started = sandbox.group.start(command, [*line, f"--port={port}", *flags], log=log, cwd=log.parent)
            return started, f"http://127.0.0.1:{port}"

        async with Client(load_connection(cluster.kubeconfig)) as client:
            _, *brokers = await together(
                load(client, nodes, pods), *([sandbox.start_rabbitmq()] if worker_count else [])
            )
            flags = [f"--amqp-url={broker.url}" for broker in brokers]
            workers = [start("worker", *flags) for _ in range(worker_count)]
            for worker, url in workers:
                await worker.wait_until(lambda url=url: serves(f"{url}/readyz"))
            committer, url = start("coordinator" if workers else "scheduler", *flags)
            berth = [committer, *(worker for worker, _ in workers)]
            everyone = [*berth, sandbox.etcd.process, *cluster.processes.values()]
            everyone += (broker.processes["rabbitmq"] for broker in brokers)
            seconds, cpu = await _first_bind_to_last(client, len(pods), everyone)
            samples = await _metrics(url)
            for each in berth:
                each.kill()
            if broken := list(violations(nodes, await client.list_dicts(Pod.resource))):
                raise SystemExit(f"{len(broken)} hard constraints are broken, such as: {broken[0]}")
    return Result(
        len(pods) / seconds,
        1000 * samples["berth_scheduler_decision_seconds_sum",] / len(pods),
        1000 * cpu[0] / len(pods),
        1000 * sum(cpu[1 : len(berth)]) / len(pods),
        1000 * sum(cpu[len(berth) :]) / len(pods),
        100 * samples.get(("berth_coordinator_decisions_total", "accepted"), 0) / len(pods),
    )


async def _first_bind_to_last(
    client: Client, count: int, processes: list[Process]
) -> tuple[float, list[float]]:
    """The seconds between them, and each process's CPU seconds."""
    bound, marks, done = set(), [], asyncio.Event()

    def note(pod: Pod) -> None:
        bound.add(pod.key)
        if len(bound) in (1, count):
            marks.append([time.monotonic(), *_cpu_seconds(processes)])
        if len(bound) == count:
            done.set()

    binds = Reflector(client, Pod, note, bound.discard, field_selector="spec.nodeName!=", metadata_only=True)
    async with asyncio.timeout(DRAIN_SECONDS), asyncio.TaskGroup() as group:
        watching = group.create_task(binds.run())
        await done.wait()
        watching.cancel()
    seconds, *cpu = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return seconds, cpu


def _cpu_seconds(processes: list[Process]) -> list[float]:
    return [sum(psutil.Process(each.pid).cpu_times()[:2]) for each in processes]


async def _metrics(url: str) -> dict[tuple[str, ...], float]:
    async with (
        asyncio.timeout(30),
        aiohttp.ClientSession() as session,
        session.get(f"{url}/metrics") as reply,
    ):
        families = text_string_to_metric_families(await reply.text())
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def report(workload: str, results: dict[int, Result]) -> None:
    titles = "Pods/s | Of one process | Deciding, ms a pod | CPU: committer | workers | servers | Accepted"
    print(f"\n| {workload} | {titles} |\n|---{'|--:' * 7}|")
    for workers, (rate, *milliseconds, accepted) in results.items():
        name = f"workers: {workers}" if workers else "one process"
        share = rate / results[0].pods_per_second
        costs = " | ".join(f"{each:.2f}" for each in milliseconds)
        print(f"| {name} | {rate:,.0f} | {share:.0%} | {costs} | {accepted:.0f}% |", flush=True)


async def compare(options: argparse.Namespace) -> None:
    nodes, workload = list(workloads.nodes(options.nodes)), options.workload
    pods = costly(options.pods) if workload == "costly" else workloads.pods(options.pods, workload)
    runs = {workers: [] for workers in (0, *options.workers)}
    for run in range(1, options.runs + 1):
        for workers, results in runs.items():
            results.append(await measure(workers, nodes, pods))
            print(f"run {run}, {workers} workers: {results[-1].pods_per_second:,.0f} pods/s", file=sys.stderr)
    medians = {name: Result(*map(statistics.median, zip(*each, strict=True))) for name, each in runs.items()}
    report(workload, medians)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5_000)
    parser.add_argument("--pods", type=int, default=5_000 * SCALE)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--workers", type=int, nargs="+", default=[3])
    parser.add_argument("--workload", choices=(*workloads.WORKLOADS, "costly"), default="plain")
    process.run(compare(parser.parse_args()))


if __name__ == "__main__":
    main()
