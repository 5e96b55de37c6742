"""`berth hub` with 1,000 clusters: from sending a score patch to seeing the decisions change."""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable

import psutil

from benchmarks.placement import fleets
from benchmarks.scale import SCALE
from benchmarks.scheduler.loading import for_each
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.meta import Namespace
from berth.api.placement import PlacementDecision
from berth.app.install import install
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.runtime import process
from berth.runtime.informer import Informer
from berth.sandbox.sandbox import Sandbox

CLUSTERS = 1000 * SCALE
PATCHES = 15
TARGET_MILLISECONDS = 50
MOVER = "cluster1"


async def put(client: Client, item: fleets.Item) -> None:
    model, document = item
    await client.apply(model.resource, document)
    if "status" in document:
        await client.apply(model.resource, document, subresource="status")


async def add_cluster(client: Client, index: int) -> None:
    await client.create(Namespace.resource, {"metadata": {"name": f"cluster{index}"}})
    for item in fleets.cluster(index):
        await put(client, item)


class Decisions:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed = asyncio.Event()
        self.pages = Informer(client, PlacementDecision, lambda _: self._changed.set())

    def count(self, test: Callable[[PlacementDecision], bool]) -> int:
        return sum(map(test, self.pages.store.values()))

    async def until(self, count: int, test: Callable[[PlacementDecision], bool]) -> float:
        async with asyncio.timeout(120 * SCALE):
            while self.count(test) < count:
                self._changed.clear()
                await self._changed.wait()
        return time.monotonic()

    async def move(self, placements: int, value: int) -> tuple[float, float]:
        """Milliseconds to the first and the last decision. 100 beats every other cluster, and -100 none."""

        def has_moved(page: PlacementDecision) -> bool:
            return (MOVER in page.clusters) == (value > 0)

        await asyncio.sleep(1)  # for the statuses and Events of the last move
        assert not self.count(has_moved)
        body, started = {"status": fleets.score_status(value, value)}, time.monotonic()
        await self._client.patch(
            AddOnPlacementScore.resource, fleets.SCORE, body, MOVER, subresource="status"
        )
        first, last = await self.until(1, has_moved), await self.until(placements, has_moved)
        return 1000 * (first - started), 1000 * (last - started)


async def measure(client: Client, hub: psutil.Process) -> None:
    decisions, made, value = Decisions(client), 0, -100
    async with asyncio.TaskGroup() as group:
        watch = group.create_task(decisions.pages.run())
        for placements in 1, fleets.PLACEMENTS:
            await for_each(
                range(made, placements), lambda index: put(client, fleets.placement(index, "Exact"))
            )
            await decisions.until(made := placements, lambda page: len(page.clusters) == fleets.WANTED)
            cpu = sum(hub.cpu_times()[:2])
            moves = [await decisions.move(placements, value := -value) for _ in range(PATCHES)]
            cost = 1000 * (sum(hub.cpu_times()[:2]) - cpu) / PATCHES / placements
            first, last = (statistics.median(times) for times in zip(*moves, strict=True))
            print(
                f"a score patch that changes {placements} of {placements} decisions, median of {PATCHES}: "
                f"first after {first:.0f} ms (target: {TARGET_MILLISECONDS}), last after {last:.0f} ms; "
                f"{cost:.1f} ms of the hub's CPU for each, with its writes"
            )
        print(f"the hub's memory: {hub.memory_info().rss >> 20} MiB")
        watch.cancel()


async def run() -> None:
    async with Sandbox() as sandbox:
        cluster = await sandbox.add_cluster("hub", controller_manager=False, kubelets=False)
        async with Client(load_connection(cluster.kubeconfig)) as client:
            print(f"loading {CLUSTERS:,} clusters", file=sys.stderr)
            await install(client)
            await for_each(fleets.sets(), lambda item: put(client, item))
            await for_each(range(CLUSTERS), lambda index: add_cluster(client, index))
            lowest = {"status": fleets.score_status(-100, -100)}
            await client.patch(
                AddOnPlacementScore.resource, fleets.SCORE, lowest, MOVER, subresource="status"
            )
            flags = f"--kubeconfig={cluster.kubeconfig}", "--log-level=warning"
            hub = await asyncio.create_subprocess_exec(sys.executable, "-m", "berth", "hub", *flags)
            try:
                await measure(client, psutil.Process(hub.pid))
            finally:
                hub.kill()
                await hub.wait()


def main() -> None:
    process.run(run())


if __name__ == "__main__":
    main()
