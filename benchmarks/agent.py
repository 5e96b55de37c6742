"""`berth agent` with 20 scorers: how soon a change in Prometheus reaches the hub, and its memory and CPU.

python -m benchmarks.agent

Exits 1 if a change takes over one interval plus 1 s, or the agent passes 100 MiB.
"""

import asyncio
import random
import statistics
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.scale import SCALE
from benchmarks.scheduler.loading import for_each
from berth.api import scoring as api
from berth.api.codec import encode
from berth.api.config import ConfigMap
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.manifest_work import AGENT_NAMESPACE
from berth.api.meta import Namespace
from berth.api.pod import Pod
from berth.app.install import DEFINITIONS
from berth.http.client import HttpClient
from berth.kube import installer
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.prometheus.client import Prometheus
from berth.runtime.informer import Informer
from berth.sandbox.nodes import node_manifest
from berth.sandbox.sandbox import Sandbox

SCORERS, NODES, PODS, CHANGES = 20, 50 * SCALE, 1000 * SCALE, 10
SERIES, POINTS = 100 * SCALE, 61
"""Of each scorer's query."""
INTERVAL_SECONDS = 5
LIMIT_MIB = 100


class Exporter:
    """The metric that changes, and a scorer that answers with the last point of each series."""

    level = 0

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(text="".join(f'level{{pod="pod-{i}"}} {self.level}\n' for i in range(SERIES)))

    async def score(self, request: web.Request) -> web.Response:
        data = (await request.json())["data"]
        results = [{"metric": each["metric"], "score": float(each["values"][-1][1])} for each in data]
        return web.json_response({"results": results})


def config(prometheus: str, scorer: str) -> dict[str, object]:
    summaries = [
        api.Summary(
            name=f"scorer-{index}",
            score_name=f"scorer-{index}",
            source_type="Prometheus",
            source_endpoint=f"{prometheus}/api/v1/query_range",
            source_endpoint_auth_name="",
            source_endpoint_auth_key="",
            source_query="level",
            source_range=POINTS - 1,
            source_step=1,
            scoring_endpoint=scorer,
            scoring_interval=INTERVAL_SECONDS,
            scoring_endpoint_auth_name="",
            scoring_endpoint_auth_key="",
            location="Internal",
            score_destination=api.TO_PLACEMENT_SCORE,
            score_dimension_format="${pod}",
        )
        for index in range(SCORERS)
    ]
    return {"metadata": {"name": api.CONFIG_NAME}, "data": {api.SUMMARIES_KEY: encode(summaries).decode()}}


async def populate(client: Client) -> None:
    await installer.install(client, DEFINITIONS)
    for name in "cluster1", AGENT_NAMESPACE:
        await client.create(Namespace.resource, {"metadata": {"name": name}})
    await for_each(range(NODES), lambda index: client.apply_manifest(node_manifest(f"node-{index}")))

    async def add_pod(index: int) -> None:
        container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": "100m"}}}
        spec = {"nodeName": f"node-{index % NODES}", "containers": [container]}
        await client.create(Pod.resource, {"metadata": {"name": f"pod-{index}"}, "spec": spec}, "cluster1")

    await for_each(range(PODS), add_pod)


@asynccontextmanager
async def agent(kubeconfig: str) -> AsyncIterator[psutil.Process]:
    flags = ["--kubeconfig", kubeconfig, "--hub-kubeconfig", kubeconfig, "--cluster-name", "cluster1"]
    command = [sys.executable, "-m", "berth", "agent", *flags, "--log-level", "error"]
    process = await asyncio.create_subprocess_exec(*command)
    try:
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        await process.wait()


async def delay(exporter: Exporter, prometheus: Prometheus, scores: Informer[AddOnPlacementScore]) -> float:
    """From the scrape that brings a new level, until the hub has it from every scorer."""
    exporter.level += 1
    async with asyncio.timeout(60):
        while True:
            scraped = await prometheus.instant(f"timestamp(level) and level == {exporter.level}", time.time())
            if scraped:
                break
            await asyncio.sleep(0.1)
        while sum(_level(each) == exporter.level for each in scores.store.values()) < SCORERS:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return time.time() - scraped[0].points[0][1]


def _level(published: AddOnPlacementScore) -> int | None:
    return published.status.scores[0].value if len(published.status.scores) == SERIES else None


async def main() -> bool:
    exporter, app = Exporter(), web.Application(client_max_size=SCALE << 20)
    app.add_routes([web.get("/metrics", exporter.metrics), web.post("/scoring", exporter.score)])
    async with TestServer(app, host="127.0.0.1") as server, Sandbox() as sandbox, HttpClient() as caller:
        cluster = await sandbox.add_cluster("both", controller_manager=False, kubelets=False)
        url = (await cluster.start_prometheus(targets=[f"127.0.0.1:{server.port}"])).url
        async with Client(load_connection(cluster.kubeconfig)) as client, asyncio.TaskGroup() as group:
            await populate(client)
            body = config(url, str(server.make_url("/scoring")))
            await client.apply(ConfigMap.resource, body, AGENT_NAMESPACE)
            scores = Informer(client, AddOnPlacementScore, namespace="cluster1")
            watching = group.create_task(scores.run())
            async with agent(str(cluster.kubeconfig)) as process:
                await delay(exporter, Prometheus(caller, url), scores)
                began, cpu = time.monotonic(), sum(process.cpu_times()[:2])
                delays, sizes, pauses = [], [], random.Random(0)
                for _ in range(CHANGES):
                    await asyncio.sleep(pauses.uniform(0, INTERVAL_SECONDS))
                    delays.append(await delay(exporter, Prometheus(caller, url), scores))
                    sizes.append(process.memory_info().rss / 2**20)
                    print(f"change {len(delays)} of {CHANGES}: {delays[-1]:.2f} s", file=sys.stderr)
                cores = (sum(process.cpu_times()[:2]) - cpu) / (time.monotonic() - began)
            watching.cancel()
    print(f"{SCORERS} scorers of {SERIES} series, every {INTERVAL_SECONDS} s; {NODES} nodes, {PODS:,} pods")
    print(f"Prometheus to the hub: median {statistics.median(delays):.2f} s, slowest {max(delays):.2f} s")
    print(f"agent: at most {max(sizes):.0f} MiB, {cores:.1%} of a core")
    return SCALE > 1 or (max(delays) <= INTERVAL_SECONDS + 1 and max(sizes) <= LIMIT_MIB)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
