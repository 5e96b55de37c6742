"""Serves a cluster's simulated metrics. Arguments: a kubeconfig, a port, and `history` or `live`.

This Prometheus comes with no tool for loading the past, but it takes timestamped samples from a scrape.
So /metrics gives the whole history until someone who has seen it arrive asks for /live.
"""

import asyncio
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from aiohttp import web
from prometheus_client import Metric, generate_latest

from berth.api.node import Node
from berth.api.pod import Pod
from berth.errors import BerthError
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.runtime import process
from berth.runtime.informer import Informer
from berth.sandbox.monitoring.meter import Meter, history

HISTORY_SECONDS = 2 * 3600
HISTORY_STEP_SECONDS = 15
MAX_HISTORY_SAMPLES = 50_000
"""A large cluster gets a shorter history."""


async def main(kubeconfig: Path, port: int, *, with_history: bool) -> None:
    async with Client(load_connection(kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        nodes, pods = Informer(client, Node), Informer(client, Pod, field_selector="spec.nodeName!=")
        for informer in (nodes, pods):
            tasks.create_task(informer.run())
            await informer.synced.wait()
        meter = Meter()
        past = _history(meter, list(nodes.store.values()), list(pods.store.values())) if with_history else b""

        async def answer(request: web.BaseRequest) -> web.Response:
            nonlocal past
            if request.path == "/live":
                past = b""
            if request.path != "/metrics":
                return web.Response()
            body = past or _exposition(meter.read(nodes.store.values(), pods.store.values(), time.time()))
            return web.Response(body=body, content_type="text/plain")

        runner = web.ServerRunner(web.Server(answer, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, reuse_port=True).start()


def _history(meter: Meter, nodes: list[Node], pods: list[Pod]) -> bytes:
    now = int(time.time())
    series = sum(len(family.samples) for family in Meter().read(nodes, pods, now))
    seconds = min(HISTORY_SECONDS, HISTORY_STEP_SECONDS * (MAX_HISTORY_SAMPLES // max(series, 1)))
    return _exposition(history(meter, nodes, pods, range(now - seconds, now + 1, HISTORY_STEP_SECONDS)))


def _exposition(families: list[Metric]) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: families)
    return generate_latest(collector)


if __name__ == "__main__":
    try:
        process.run(main(Path(sys.argv[1]), int(sys.argv[2]), with_history=sys.argv[3] == "history"))
    except BerthError as error:
        sys.exit(str(error))
