"""The event loop of controllers. It is uvloop's, as asyncio's own takes 256 KiB for each TLS connection."""

import socket
from typing import Any

import uvloop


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
