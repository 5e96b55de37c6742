"""POST and PATCH over kept connections, for a third of aiohttp's CPU. A backlog is a write for each pod.

It does nothing else: no proxy, redirect, compression or streaming. `transport` uses aiohttp for those.
"""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import httptools
from yarl import URL

CONNECT_SECONDS = 3.0
MAX_IDLE_CONNECTIONS = 192
MAX_IDLE_SECONDS = 15.0
"""Load balancers drop idle connections without a word."""


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str = ""


class ReplyTooLargeError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class NotHttpError(OSError): ...


class WriteClient:
    """To one server, with one set of credentials."""

    def __init__(
        self, server: URL, headers: Mapping[str, str], tls: ssl.SSLContext, tls_name: str, size_limit: int
    ) -> None:
        self._server = server
        self._tls = tls if server.scheme == "https" else None
        self._tls_name = (tls_name or server.raw_host) if self._tls else None
        self._size_limit = size_limit
        lines = [f"{name}: {value}" for name, value in headers.items() if name != "Accept-Encoding"]
        self._head = "\r\n".join([f"Host: {server.host_port_subcomponent}", *lines])
        self._idle: deque[tuple[float, _Connection]] = deque()
        self._closed = False

    async def send(self, method: str, path: str, content_type: str, body: bytes) -> Reply | None:
        """None if there is no connection to be had, so nothing was sent. Raises OSError if one breaks."""
        if (connection := self._kept() or await self._connect()) is None:
            return None
        content = f"Content-Type: {content_type}\r\nContent-Length: {len(body)}"
        request = f"{method} {path} HTTP/1.1\r\n{self._head}\r\n{content}\r\n\r\n".encode()
        try:
            reply = await connection.send(request + body)
        except BaseException:  # A cancellation too: the next caller must not get this reply.
            connection.close()
            raise
        self._idle.append((time.monotonic(), connection))
        self._drop_idle()
        return reply

    def close(self) -> None:
        """Requests under way may finish."""
        self._closed = True
        self._drop_idle()

    def _kept(self) -> "_Connection | None":
        self._drop_idle()
        while self._idle:
            if (connection := self._idle.pop()[1]).is_open:
                return connection
        return None

    def _drop_idle(self) -> None:
        room, oldest = 0 if self._closed else MAX_IDLE_CONNECTIONS, time.monotonic() - MAX_IDLE_SECONDS
        while self._idle and (len(self._idle) > room or self._idle[0][0] < oldest):
            self._idle.popleft()[1].close()

    async def _connect(self) -> "_Connection | None":
        connection, host, port = _Connection(self._size_limit), self._server.raw_host, self._server.port
        assert host
        assert port
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await asyncio.get_running_loop().create_connection(
                    lambda: connection, host, port, ssl=self._tls, server_hostname=self._tls_name
                )
        except OSError:
            return None
        return connection


class _Connection(asyncio.Protocol):
    """One request at a time. The `on_` methods are the parser's."""

    def __init__(self, size_limit: int) -> None:
        self._closed = False
        self._size_limit = size_limit
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None

    @property
    def is_open(self) -> bool:
        return not (self._closed or self._transport.is_closing())

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        self._reply = asyncio.get_running_loop().create_future()
        self._body, self._retry_after, self._received = bytearray(), "", 0
        self._transport.write(request)
        return self._reply

    def close(self, error: Exception | None = None) -> None:
        self._closed = True
        self._transport.abort()
        if self._reply and not self._reply.done():
            self._reply.set_exception(error or ConnectionError())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: Any = transport

    def connection_lost(self, error: Exception | None) -> None:
        self.close(error)

    def data_received(self, data: bytes) -> None:
        if self._reply is None or self._reply.done():
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(NotHttpError())
        self._received += len(data)
        if self._received > self._size_limit:  # Headers count too, so that they cannot be endless.
            self.close(ReplyTooLargeError(self._parser.get_status_code()))

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self._retry_after = value.decode("latin-1")

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        assert self._reply
        status = self._parser.get_status_code()
        if len(self._body) > self._size_limit:
            self.close(ReplyTooLargeError(status))
        elif status >= 200:
            self._reply.set_result(Reply(status, bytes(self._body), self._retry_after))
            if not self._parser.should_keep_alive():
                self.close()
