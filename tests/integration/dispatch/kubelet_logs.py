"""The one route of a kubelet that the sandbox's simulated ones lack: a container's log."""

import ssl
from contextlib import asynccontextmanager

from aiohttp import web

from berth.api.node import Node
from berth.sandbox.credentials import Authority


@asynccontextmanager
async def serving_logs(client, folder):
    """For all nodes of `client`'s cluster. Each container has said that it starts and that it ends."""

    async def log(request):
        lines = [f"{request.match_info['container']} {verb}\n" for verb in ("starts", "ends")]
        return web.Response(text="".join(lines[-int(request.query.get("tailLines", 2)) :]))

    (folder / "kubelet.pem").write_bytes(b"".join(Authority().server()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "kubelet.pem")
    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", log)
    await (runner := web.AppRunner(app)).setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
        }
        for node in await client.list(Node):
            await client.patch(Node.resource, node.name, {"status": status}, subresource="status")
        yield
    finally:
        await runner.cleanup()
