"""The process behind `berth sandbox up`. It owns the fleet, and restarts what crashes."""

import asyncio
import os
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from berth.api.node import REGION, ZONE
from berth.errors import BerthError
from berth.sandbox import starter
from berth.sandbox.background import DETACH, READY, Background, ClusterStatus, Layout, Status
from berth.sandbox.files import write_private
from berth.sandbox.nodes import node_manifest
from berth.sandbox.programs import program
from berth.sandbox.sandbox import Sandbox, together

MAX_RESTARTS = 20
_POLL_SECONDS = 0.2


def starter_nodes(cluster: str, count: int) -> list[dict[str, Any]]:
    """Spread over three zones. The first, and every fourth after it, has GPUs."""
    return [
        node_manifest(
            f"{cluster}-node{index + 1}",
            labels={REGION: cluster, ZONE: f"{cluster}-{'abc'[index % 3]}"},
            cpu=8 if index % 4 else 32,
            memory="32Gi" if index % 4 else "128Gi",
            gpus=0 if index % 4 else 4,
        )
        for index in range(count)
    ]


async def supervise(background: Background, layout: Layout) -> None:
    clusters, nodes, runs_berth = layout

    async def add(name: str, count: int) -> None:
        cluster = await sandbox.add_cluster(name)
        await cluster.apply(*starter_nodes(name, count))
        if name != "hub":
            await cluster.start_prometheus(scrape_seconds=min(1 + count // 50, 30))

    async with Sandbox(background.fleet) as sandbox:
        await together(add("hub", 0), *(add(f"cluster{index + 1}", nodes) for index in range(clusters)))
        if runs_berth:
            await starter.start_fleet(*sandbox.clusters.values())
        await _publish(sandbox, background)
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), READY)
        restarts = Counter[str]()
        while sandbox.etcd.process.running:
            for cluster in sandbox.clusters.values():
                for name, process in list(cluster.processes.items()):
                    if process.running:
                        continue
                    restarts[process.name] += 1
                    if restarts[process.name] > MAX_RESTARTS:
                        raise process.failure(f"exited {MAX_RESTARTS} times")
                    print(f"{process.name} exited; restarting it", file=sys.stderr)
                    await _publish(sandbox, background)
                    await cluster.start(name)
                    await _publish(sandbox, background)
            await asyncio.sleep(_POLL_SECONDS)
        raise sandbox.etcd.process.failure("exited")


async def _publish(sandbox: Sandbox, background: Background) -> None:
    clusters = [
        ClusterStatus(
            name,
            cluster.server,
            cluster.processes.keys() <= cluster.pids.keys(),
            cluster.pids,
            cluster.prometheus.url if cluster.prometheus else None,
        )
        for name, cluster in sandbox.clusters.items()
    ]
    kubectl = await program("kubectl")
    status = Status(
        "running", str(background.directory), str(sandbox.kubeconfig), str(kubectl), os.getpid(), clusters
    )
    write_private(background.status_file, msgspec.json.encode(status))


async def _until_stopped(background: Background, layout: Layout) -> None:
    loop = asyncio.get_running_loop()
    work = asyncio.create_task(supervise(background, layout))

    def hear_starter() -> None:
        loop.remove_reader(sys.stdin)
        if os.read(sys.stdin.fileno(), len(DETACH)) != DETACH:
            work.cancel()

    loop.add_reader(sys.stdin, hear_starter)
    loop.add_signal_handler(signal.SIGTERM, work.cancel)
    while not work.done():
        if background.stop_file.exists() or not background.lock_file.exists():
            work.cancel()
        await asyncio.wait([work], timeout=_POLL_SECONDS)
    if work.cancelled():
        raise BerthError("it was told to stop")
    work.result()


if __name__ == "__main__":
    try:
        asyncio.run(
            _until_stopped(Background(Path(sys.argv[1])), msgspec.json.decode(sys.argv[2], type=Layout))
        )
    except BerthError as error:
        sys.exit(str(error))
