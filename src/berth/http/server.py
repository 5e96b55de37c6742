"""Listening on a port that a user chose."""

import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from berth.errors import BerthError, InputError
from berth.http.errors import describe

# aiohttp quotes a malformed header in its log, and that header may be Authorization.
_SILENT = logging.Logger("berth.http.server", level=logging.CRITICAL + 1)


@asynccontextmanager
async def listening(
    app: web.Application, host: str, port: int, *, tls: ssl.SSLContext | None = None, shared: bool = False
) -> AsyncIterator[int]:
    """Serves while the block runs. Gives the port; 0 picks a free one.

    Processes of one user can listen on the same `shared` port. The system deals its connections among them.
    """
    if not 0 <= port <= 65535:
        raise InputError(f"{port} is not a port; choose one from 1 to 65535, or 0 for any free one")
    runner = web.AppRunner(
        app, access_log=None, logger=_SILENT, shutdown_timeout=1, handler_cancellation=True
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, reuse_port=shared).start()
        except OSError as error:
            fix = "choose another port or address"
            raise BerthError(f"cannot serve on {host}:{port}: {describe(error)}; {fix}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
