"""The routes that a kubelet probes and Prometheus scrapes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from berth.http.server import listening

LARGE_REGISTRY = CollectorRegistry()
"""For collectors of very many series. They are read in a thread, so that they do not hold the event loop."""

log = structlog.get_logger()


@asynccontextmanager
async def serve_health(port: int, ready: Callable[[], bool], host: str = "127.0.0.1") -> AsyncIterator[int]:
    """Serves /healthz, /readyz and /metrics while the block runs. Gives the port; 0 picks a free one."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if ready() else web.Response(status=503, text="not ready\n")

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest() + await asyncio.to_thread(generate_latest, LARGE_REGISTRY)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    async with listening(app, host, port) as port:
        log.info("serving /healthz, /readyz and /metrics", host=host, port=port)
        yield port
