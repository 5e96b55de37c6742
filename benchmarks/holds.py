"""The longest that hard cases keep the hub's and the agent's event loop from other work, in CPU time.

python -m benchmarks.holds [CASE...]

The controllers are the real ones. Their API server is a stub in memory, which accepts every write.
"""

import asyncio
import gc
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from types import SimpleNamespace
from typing import Any, cast

import aiohttp
import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.placement import fleets
from benchmarks.scale import SCALE
from benchmarks.scheduler.holds import DEADLINE_SECONDS, measured, nodes, running
from berth.api import scoring as api
from berth.api.codec import encode
from berth.api.config import ConfigMap
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.api.manifest_work import AGENT_NAMESPACE
from berth.api.node import Node
from berth.api.pod import Pod
from berth.kube.client import PAGE_SIZE, Client
from berth.kube.connection import Connection
from berth.place.controller import placements
from berth.prometheus.client import SIZE_LIMIT
from berth.prometheus.settings import PrometheusSettings
from berth.runtime import logs, process
from berth.runtime.health import serve_health
from berth.runtime.runnables import AgentContext
from berth.score.agent import resources, scoring
from berth.score.core.results import MAX_RESULTS
from berth.score.hub import distribution

CLUSTERS = 10_000 * SCALE
NO_EVENTS = cast("Any", SimpleNamespace(record=lambda *_, **__: None))


class StubClient(Client):
    """It is its own transport. Watches stay silent: controllers see their own writes without them."""

    def __init__(self, items: Iterable[fleets.Item]) -> None:
        super().__init__(Connection("http://127.0.0.1"))
        self._transport = cast("Any", SimpleNamespace(request=self._answer, lines=self._watch))
        self._versions = itertools.count(1)
        self._objects: defaultdict[str, dict[tuple[str, str], bytes]] = defaultdict(dict)
        self.writes: Counter[str] = Counter()
        for model, document in items:
            self._store(model.resource.plural, document["metadata"].get("namespace", ""), document)

    def _store(self, plural: str, namespace: str, document: dict[str, Any]) -> bytes:
        name, version = document["metadata"]["name"], str(next(self._versions))
        metadata = document["metadata"] | {"namespace": namespace, "uid": name, "resourceVersion": version}
        stored = self._objects[plural][namespace, name] = encode(document | {"metadata": metadata})
        return stored

    async def _answer(self, method: str, path: str, query: Any, body: bytes, *_: object) -> bytes:
        await asyncio.sleep(0.001)
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        namespace, (plural, *name) = (parts[1], parts[2:]) if parts[0] == "namespaces" else ("", parts)
        if method == "GET":
            start, objects = int(query.get("continue", 0)), self._objects[plural].values()
            more = str(start + PAGE_SIZE) if start + PAGE_SIZE < len(objects) else ""
            items = [msgspec.Raw(each) for each in itertools.islice(objects, start, start + PAGE_SIZE)]
            return encode(
                {"metadata": {"resourceVersion": str(next(self._versions)), "continue": more}, "items": items}
            )
        self.writes["/".join([plural, *name[1:]])] += 1
        old = msgspec.json.decode(self._objects[plural].get((namespace, "".join(name[:1])), b"{}"))
        new = msgspec.json.decode(body)
        merged = {key: old[key] | new[key] for key in old.keys() & new.keys() & {"metadata", "status"}}
        return self._store(plural, namespace, old | new | merged)

    async def _watch(self, *_: object) -> AsyncIterator[list[bytes]]:
        yield []
        await asyncio.Event().wait()


async def run_until(run: Coroutine[Any, Any, object], is_done: Callable[[], bool], *then: Any) -> None:
    """It ends with a full collection, as a process makes now and then."""
    async with asyncio.timeout(DEADLINE_SECONDS), asyncio.TaskGroup() as group:
        task = group.create_task(run)
        while not is_done():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        for step in then:
            await step()
        gc.collect()
        await asyncio.sleep(0.01)
        task.cancel()


async def place(name: str, count: int, **spec: object) -> None:
    def placement(index: int) -> fleets.Item:
        model, document = fleets.placement(index, "Additive")
        return model, document | {"spec": document["spec"] | spec}

    clusters = (item for index in range(CLUSTERS) for item in fleets.cluster(index))
    client = StubClient([*fleets.sets(), *clusters, *map(placement, range(count))])
    async with measured(f"{count} Placements {name}, among {CLUSTERS:,} clusters"):
        run = placements.controller().run(client, NO_EVENTS)
        await run_until(cast("Any", run), lambda: client.writes["placements/status"] >= count)


async def select_all() -> None:
    await place("select all that match", 16, numberOfClusters=None, sortBy="Score")


async def spread() -> None:
    term = {"topologyKey": "name", "topologyKeyType": "Label", "maxSkew": 1}
    terms = [term | {"whenUnsatisfiable": "DoNotSchedule"}, term | {"topologyKey": "env"}]
    policy = {"spreadConstraints": terms}
    await place("spread half over a domain each", 2, numberOfClusters=CLUSTERS // 2, spreadPolicy=policy)


async def cel() -> None:
    selector = {"celSelector": {"celExpressions": ['managedCluster.metadata.name.matches("[05]$")']}}
    await place("filter by CEL", 16, predicates=[{"requiredClusterSelector": selector}])


def metric_score(index: int, **spec: object) -> dict[str, Any]:
    return {"name": f"score-{index}", "spec": {"query": "up", "worst": 0, "best": 100, **spec}}


async def distribute() -> None:
    count = 500
    scores = [
        (api.MetricScore, {"metadata": {"name": each["name"], "namespace": "default"}, "spec": each["spec"]})
        for each in map(metric_score, range(count))
    ]
    clusters = (item for index in range(CLUSTERS // 5) for item in fleets.cluster(index))
    client = StubClient([*scores, *(item for item in clusters if item[0] is ManagedCluster)])
    async with measured(f"{count} scores are sent to {CLUSTERS // 5:,} clusters"):
        await run_until(
            distribution.Distribution(client, NO_EVENTS).run(),
            lambda: (
                client.writes["manifestworks"] >= CLUSTERS // 5
                and client.writes["metricscores/status"] >= count
            ),
        )


async def score(name: str, reply: bytes, count: int, data: Callable[[str], dict[str, object]]) -> None:
    """One round of each score, and then a scrape. `reply` answers every call to the URL that `data` gets."""

    async def answer(request: web.Request) -> web.StreamResponse:
        await (response := web.StreamResponse()).prepare(request)
        for start in range(0, len(reply), 1 << 20):
            await response.write(reply[start : start + (1 << 20)])
        return response

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server, serve_health(0, lambda: True) as port:

        async def scrape() -> None:
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as response:
                await response.read()

        url = f"http://127.0.0.1:{server.port}"
        metadata = {"name": api.CONFIG_NAME, "namespace": AGENT_NAMESPACE}
        texts = {key: encode(value).decode() for key, value in data(url).items()}
        hub, local = StubClient([]), StubClient([(ConfigMap, {"metadata": metadata, "data": texts})])
        async with measured(name):
            run = scoring.run(AgentContext(hub, local, "cluster1"), PrometheusSettings(url))
            await run_until(run, lambda: hub.writes["addonplacementscores/status"] >= count, scrape)
        if not all(each.status.scores for each in await hub.list(AddOnPlacementScore)):
            raise SystemExit(f"{name}: a round failed")


async def largest_query() -> None:
    values = encode([[1_700_000_000 + 15 * step, "12.345"] for step in range(240)])
    series = [
        {"metric": {"node": f"node-{index % 5000}"}, "values": msgspec.Raw(values)}
        for index in range(SIZE_LIMIT // (len(values) + 60))
    ]
    reply = encode({"data": {"result": series}})
    entry = metric_score(0, window={"seconds": 3600, "stepSeconds": 15}, intervalSeconds=3600)
    name = f"A MetricScore reads {len(reply) >> 20} MiB, in {len(series):,} series"
    await score(name, reply, 1, lambda _: {api.METRIC_SCORES_KEY: [entry]})


async def largest_replies() -> None:
    count = 8
    results = [
        {"metric": {"node": f"node-{index % 5000}", "pod": f"pod-{index}"}, "score": index % 100}
        for index in range(MAX_RESULTS)
    ]

    def summary(index: int, url: str) -> api.Summary:
        name = f"scorer-{index}"
        blank = dict.fromkeys(api.Summary.__struct_fields__, "")
        return api.Summary(
            **blank
            | {
                "name": name,
                "score_name": name,
                "source_type": "None",
                "source_range": 0,
                "source_step": 0,
                "scoring_endpoint": url,
                "scoring_interval": 3600,
                "score_destination": api.TO_PLACEMENT_SCORE,
                "score_dimension_format": "${node}",
            }
        )

    await score(
        f"{count} scorers give {MAX_RESULTS:,} results each, and /metrics is read",
        encode({"results": results}),
        count,
        lambda url: {api.SUMMARIES_KEY: [summary(index, url) for index in range(count)]},
    )


async def resource_scores() -> None:
    count = 5000 * SCALE
    hub = StubClient([])
    local = StubClient(
        [*((Node, each) for each in nodes(count)), *((Pod, each) for each in running(count, 8))]
    )
    async with measured(f"Resource scores of {count:,} nodes and {8 * count:,} pods"):
        run = resources.run(AgentContext(hub, local, "cluster1"))
        await run_until(run, lambda: hub.writes["addonplacementscores/status"] > 0)


CASES = {
    each.__name__: each
    for each in (select_all, spread, cel, distribute, largest_query, largest_replies, resource_scores)
}


async def main() -> None:
    print("| Case | CPU s in all | Longest hold, CPU s |\n|---|--:|--:|")
    for name in sys.argv[1:] or CASES:
        await CASES[name]()


if __name__ == "__main__":
    logs.configure("error")
    gc.set_threshold(50_000)  # as the command sets it
    process.serve(main())
