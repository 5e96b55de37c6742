"""The routes, the MCP tools and the dashboard, on one port."""

import asyncio
import socket
import ssl
from functools import partial
from importlib.metadata import version

import structlog
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from mcp.server.transport_security import TransportSecuritySettings

from berth.dispatch.lookup import NoSuchObjectError
from berth.errors import BerthError, InputError
from berth.http.errors import describe
from berth.runtime.runnables import keep_running
from berth.web import routes, tools
from berth.web.context import Context
from berth.web.dashboard import install as install_dashboard
from berth.web.dashboard.watches import Watches
from berth.web.guard import MAX_BODY_BYTES, Guard, answer_for
from berth.web.operations import Operations
from berth.web.permissions import warn_of_missing
from berth.web.tls import Certificate, keep_current

_MAX_CONNECTIONS = 512

log = structlog.get_logger()


async def serve(context: Context, host: str, port: int, certificate: Certificate | None = None) -> None:
    """Runs until cancelled."""
    watches = Watches(context.client, context.kueue_namespace)
    operations = Operations(context, watches.queued)
    # The pages that show OpenAPI come from a CDN, so only the document is served.
    app = FastAPI(title="berth", version=version("berth-scheduler"), docs_url=None, redoc_url=None)
    app.add_exception_handler(BerthError, _answer)
    app.include_router(routes.router(operations))
    mcp = tools.server(operations)
    guarded_already = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    over_http = mcp.streamable_http_app(
        json_response=True,
        stateless_http=True,
        max_request_body_size=MAX_BODY_BYTES,
        transport_security=guarded_already,
    )
    app.router.routes += over_http.routes
    dashboard_tasks = install_dashboard(app, context, watches)

    config = uvicorn.Config(
        Guard(app, context),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    config.load()
    if certificate:
        config.ssl = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        await certificate.refresh(config.ssl, context.client)
    server = uvicorn.Server(config)
    with _listening(host, port) as listener:
        async with mcp.session_manager.run(), asyncio.TaskGroup() as group:
            group.create_task(warn_of_missing(context, certificate.permissions if certificate else ()))
            if certificate and config.ssl:
                renew = partial(keep_current, certificate, config.ssl, context.client)
                group.create_task(keep_running("certificate", renew))
            for run in dashboard_tasks:
                group.create_task(keep_running("dashboard", run))
            address = f"[{host}]" if ":" in host else host
            log.info(
                "serving",
                url=f"{'https' if certificate else 'http'}://{address}:{listener.getsockname()[1]}",
                writes=context.may_write,
            )
            try:
                await server.serve([listener])
            finally:
                if server.started:
                    await server.shutdown([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise BerthError(
            f"cannot serve on {host}:{port}: {describe(error)}; choose another port or address"
        ) from None


def _answer(_: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, BerthError)
    return answer_for(
        error, 404 if isinstance(error, NoSuchObjectError) else 422 if isinstance(error, InputError) else 502
    )
