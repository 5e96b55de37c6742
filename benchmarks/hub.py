"""`berth hub` with a large fleet: how soon an edit reaches every ManifestWork, and what rest costs."""

import argparse
import asyncio
import re
import statistics
import sys
import time
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import psutil
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.scale import SCALE
from benchmarks.scheduler.loading import for_each
from berth.api import scoring as api
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.api.manifest_work import ManifestWork
from berth.api.meta import Namespace, Resource
from berth.app.install import DEFINITIONS
from berth.kube import installer
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.kube.paths import path_of
from berth.runtime import process
from berth.sandbox.sandbox import Sandbox
from berth.score.hub.health import INTERVAL_SECONDS

TARGET_SECONDS = 10
SILENCE_SECONDS = 120 * SCALE
EDITS = 3
QUERY = 'sum by (node, namespace, pod) (rate(container_cpu_usage_seconds_total{container!="", pod!=""}[1m]))'
SCORERS = api.DynamicScorer.resource
WRITES = re.compile(
    r'^apiserver_request_total.*resource="(?:dynamicscor|manifestworks|events).*'
    r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\d+)$',
    re.MULTILINE,
)


async def serve_config(request: web.Request) -> web.Response:
    source = {"host": "http://127.0.0.1:9090", "path": "/api/v1/query_range", "params": {"query": QUERY}}
    scoring = {"path": "/scoring", "params": {"name": request.match_info["name"], "interval": 30}}
    return web.json_response({"source": source, "scoring": scoring})


async def create(
    client: Client, resource: Resource, namespace: str, metadata: object, **rest: object
) -> None:
    header = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    await client.create(resource, header | rest, namespace)


async def load(client: Client, clusters: list[str], scorers: list[str], url: str) -> None:
    """With the scores that each cluster's agent would have published."""
    now = datetime.now(UTC).replace(microsecond=0)
    condition = {"type": api.SCORED, "status": "True", "reason": "Published", "message": "Current."}
    status = {
        "conditions": [condition | {"lastTransitionTime": now}],
        "scores": [{"name": f"app{index}", "value": index} for index in range(6)],
        "validUntil": now + timedelta(days=1),
    }

    async def add_cluster(cluster: str) -> None:
        await create(client, Namespace.resource, "", {"name": cluster})
        await create(client, ManagedCluster.resource, "", {"name": cluster}, spec={"hubAcceptsClient": True})
        for name in scorers:
            marks = {"labels": {api.KIND_LABEL: SCORERS.kind}, "annotations": {api.SCORE_ANNOTATION: name}}
            await create(client, AddOnPlacementScore.resource, cluster, {"name": name, **marks})
            await client.patch(
                AddOnPlacementScore.resource, name, {"status": status}, cluster, subresource="status"
            )

    await installer.install(client, DEFINITIONS)
    await for_each(clusters, add_cluster)
    await create(client, api.DynamicScoringConfig.resource, "default", {"name": api.CONFIG_NAME})
    for name in scorers:
        spec = {"description": name, "configURL": f"{url}/{name}", "configSyncMode": "Full"}
        await create(
            client,
            SCORERS,
            "default",
            {"name": name},
            spec=spec | {"scoreDestination": api.TO_PLACEMENT_SCORE},
        )


async def time_edit(client: Client, scorer: str, word: str, count: int) -> float:
    """Until a watch, which decodes only the namespace, has seen the word in every cluster's work."""
    reply = await client.request("GET", path_of(ManifestWork.resource), query={"limit": 1})
    version = client.read(reply, dict)["metadata"]["resourceVersion"]
    async with aclosing(
        client.watch(ManifestWork.resource, "", {"resourceVersion": version}, SILENCE_SECONDS)
    ) as batches:
        await anext(batches)
        started, reached = time.monotonic(), set[bytes]()
        await client.patch(SCORERS, scorer, {"spec": {"scoreDimensionFormat": word}}, "default")
        while len(reached) < count:
            for line in await anext(batches):
                if word.encode() in line:
                    reached.update(re.findall(rb'"namespace":"(cluster\d+)"', line))
        return time.monotonic() - started


async def writes_during(client: Client, seconds: float) -> int:
    """As the API server counts them, so including those that change nothing."""

    async def total() -> int:
        return sum(map(int, WRITES.findall((await client.request("GET", "/metrics")).decode())))

    before = await total()
    await asyncio.sleep(seconds)
    return await total() - before


async def settle(client: Client, clusters: int) -> None:
    async with asyncio.timeout(SILENCE_SECONDS):
        wanted = f"Scored in {clusters:,} of"
        while not all(wanted in str(each) for each in await client.list_dicts(SCORERS)):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        while await writes_during(client, 2):
            pass


async def measure(cluster_count: int, scorer_count: int) -> None:
    clusters = [f"cluster{index}" for index in range(cluster_count)]
    scorers = [f"score{index}" for index in range(scorer_count)]
    app = web.Application()
    app.router.add_get("/{name}", serve_config)
    async with Sandbox() as sandbox, TestServer(app, host="127.0.0.1", access_log=None) as server:
        cluster = await sandbox.add_cluster("hub", controller_manager=False, kubelets=False)
        async with Client(load_connection(cluster.kubeconfig)) as client:
            print(f"Loading {cluster_count:,} clusters x {scorer_count} scores...", file=sys.stderr)
            await load(client, clusters, scorers, f"http://127.0.0.1:{server.port}")
            berth, flag = [sys.executable, "-m", "berth"], f"--kubeconfig={cluster.kubeconfig}"
            hub = sandbox.group.start(
                "hub", [*berth, "hub", flag], log=sandbox.directory / "hub.log", cwd=sandbox.directory
            )
            usage = psutil.Process(hub.pid)
            await settle(client, cluster_count)

            cpu = sum(usage.cpu_times()[:2])
            edits = [
                await time_edit(client, scorers[0], f"edit-{index}", cluster_count) for index in range(EDITS)
            ]
            print(f"Edit to every work: median {statistics.median(edits):.1f} s, slowest {max(edits):.1f} s")
            print(f"Hub CPU for one edit: {(sum(usage.cpu_times()[:2]) - cpu) / EDITS:.2f} s")
            await settle(client, cluster_count)

            cpu, rest = sum(usage.cpu_times()[:2]), INTERVAL_SECONDS + 5
            writes = await writes_during(client, rest)
            print(
                f"In {rest:g} s of rest: {writes} writes, {sum(usage.cpu_times()[:2]) - cpu:.2f} s of hub CPU"
            )
            print(f"Hub memory: {usage.memory_info().rss / 2**20:.0f} MiB")

            started, cpu = time.monotonic(), sum(psutil.Process().cpu_times()[2:4])
            lines = (await sandbox.group.run([*berth, "score", "list", flag])).splitlines()
            seconds, cpu = time.monotonic() - started, sum(psutil.Process().cpu_times()[2:4]) - cpu
            print(f"berth score list: {len(lines):,} lines in {seconds:.1f} s, with {cpu:.1f} s of its CPU")
    if writes or max(edits) >= TARGET_SECONDS * SCALE:
        raise SystemExit(f"Missed the target: no writes at rest, and each edit in under {TARGET_SECONDS} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=1000 * SCALE)
    parser.add_argument("--scorers", type=int, default=20)
    arguments = parser.parse_args()
    process.run(measure(arguments.clusters, arguments.scorers))
