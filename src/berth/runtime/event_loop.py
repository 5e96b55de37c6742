"""The event loop of controllers. It is uvloop's, as asyncio's own takes 256 KiB for each TLS connection."""

import asyncio
import socket
from typing import Any

import structlog
import uvloop

_WRITE_AFTER_CLOSE = "unable to perform operation on <TCPTransport closed=True"

log = structlog.get_logger()


class EventLoop(uvloop.Loop):
    async def create_connection(self, *args: Any, sock: socket.socket | None = None, **options: Any) -> Any:
        """After a reset before the TLS handshake, uvloop closes the descriptor but leaves it with `sock`.

        Collecting `sock` would close that number again, when it may belong to another connection.
        """
        if sock is None:
            return await super().create_connection(*args, **options)
        try:
            return await super().create_connection(*args, sock=sock, **options)
        except BaseException:
            sock.detach()
            raise

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        """Nobody waits for a connection that is cancelled during its TLS handshake.

        uvloop still writes to it if the handshake has just ended, and leaves the peer's closing on a future.
        """
        error, future = context.get("exception"), context.get("future")
        is_unheard = isinstance(error, ConnectionError) and future and not isinstance(future, asyncio.Task)
        if is_unheard or (isinstance(error, RuntimeError) and _WRITE_AFTER_CLOSE in str(error)):
            log.debug("a connection was closed during its handshake", error=str(error))
        else:
            super().default_exception_handler(context)
