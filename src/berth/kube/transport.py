"""HTTP to one API server: credentials, deadlines, size limits and 429. `client` builds the verbs on it.

A scheduler's budget is the CPU that one request takes, so whatever can be is worked out once.
"""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlencode

import aiohttp
import structlog
from multidict import CIMultiDict
from yarl import URL

from berth.backoff import backoff
from berth.errors import InputError
from berth.kube import errors
from berth.kube.connection import Connection
from berth.kube.credentials import Credential
from berth.kube.errors import TooLarge, Unauthorized
from berth.kube.write_client import Reply, ReplyTooLargeError, WriteClient

TIMEOUT_SECONDS = 30.0
SIZE_LIMIT = 64 << 20
JSON = "application/json"
_CONNECT_SECONDS = 10.0
_REFRESH_PAUSE_SECONDS = 1.0
_RENEW_AGAIN_SECONDS = 10.0
_TRANSPORT_ERRORS = (aiohttp.ClientError, OSError)

Query = Mapping[str, str | int]

log = structlog.get_logger()


@dataclass(frozen=True, repr=False)
class _Login:
    credential: Credential
    headers: CIMultiDict[str]
    tls: ssl.SSLContext
    writes: WriteClient


class Transport:
    def __init__(self, connection: Connection, size_limit: int = SIZE_LIMIT) -> None:
        self._connection = connection
        self._size_limit = size_limit
        self._server = URL(connection.server)
        self._prefix = self._server.raw_path.rstrip("/")
        self._proxy = URL(connection.proxy) if connection.proxy else None
        self._login: _Login | None = None
        self._login_expires = self._refreshed_at = -math.inf
        self._refreshing: asyncio.Task[_Login | Unauthorized] | None = None
        self._session = aiohttp.ClientSession(
            # Callers bound their own concurrency. A shared limit would queue a Lease renewal behind binds.
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        )

    async def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])
        if self._login:
            self._login.writes.close()
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: bytes | None,
        content_type: str,
        seconds: float,
        accept: str = JSON,
    ) -> bytes:
        response = await self._open(method, path, query, body, content_type, accept, seconds, stream=False)
        assert isinstance(response, bytes)
        return response

    async def lines(
        self, path: str, query: Query, silence: float, accept: str = JSON, *, with_rest: bool = False
    ) -> AsyncGenerator[list[bytes]]:
        """Yields an empty batch once the stream is open, then whole lines as they arrive."""
        response = await self._open(
            "GET", path, query, None, JSON, accept, min(silence, TIMEOUT_SECONDS), stream=True
        )
        assert isinstance(response, aiohttp.ClientResponse)
        with closing(response):
            yield []
            partial = bytearray()
            while chunk := await self._next_chunk(response, silence):
                *lines, rest = chunk.split(b"\n")
                if lines:
                    lines[0] = bytes(partial) + lines[0]
                    partial.clear()
                    yield lines
                partial += rest
                if len(partial) > self._size_limit:
                    raise self._too_large(response.status)
            if with_rest and partial:
                yield [bytes(partial)]

    async def _next_chunk(self, response: aiohttp.ClientResponse, silence: float) -> bytes:
        try:
            async with asyncio.timeout(silence):
                return await response.content.readany()
        except _TRANSPORT_ERRORS as error:
            raise errors.from_transport(self._connection.server, error, silence) from None

    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: bytes | None,
        content_type: str,
        accept: str,
        seconds: float,
        stream: bool,
    ) -> bytes | aiohttp.ClientResponse:
        """Tries again only after a 401 or a 429, which prove that the request had no effect."""
        login = self._login
        if login is None or time.monotonic() >= self._login_expires:
            login = await self._refreshed_login()
        deadline = time.monotonic() + seconds
        attempt = 0
        while True:
            attempt += 1
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    reply = await self._send(login, method, path, query, body, content_type, accept, stream)
            except ReplyTooLargeError as error:
                raise self._too_large(error.status) from None
            except _TRANSPORT_ERRORS as error:
                raise errors.from_transport(self._connection.server, error, seconds) from None
            if not isinstance(reply, Reply):
                return reply
            if 200 <= reply.status < 300:
                return reply.body
            if reply.status == 401 and attempt == 1:
                rejected, login = login, await self._login_after(login)
                if login is not rejected and time.monotonic() < deadline:
                    continue
            elif reply.status == 429:
                asked = float(reply.retry_after) if reply.retry_after.isdecimal() else 0
                pause = asked + backoff(attempt, 0.1, 1.0)
                if time.monotonic() + pause < deadline:
                    await asyncio.sleep(pause)
                    continue
            raise errors.from_reply(self._connection.server, path, reply.status, reply.body)

    async def _send(
        self,
        login: _Login,
        method: str,
        path: str,
        query: Query | None,
        body: bytes | None,
        content_type: str,
        accept: str,
        stream: bool,
    ) -> Reply | aiohttp.ClientResponse:
        """A stream that has opened is returned unread."""
        # Where the WriteClient cannot connect, aiohttp tries too: its errors say why.
        if method in ("POST", "PATCH") and accept == JSON and not self._proxy:
            target = self._prefix + path + (f"?{urlencode(query)}" if query else "")
            if reply := await login.writes.send(method, target, content_type, body or b""):
                return reply
        url = URL.build(
            scheme=self._server.scheme,
            authority=self._server.raw_authority,
            path=self._prefix + path,
            query_string=urlencode(query or {}),
            encoded=True,
        )
        headers = login.headers.copy()
        headers["Content-Type"], headers["Accept"] = content_type, accept
        response = await self._session.request(
            method,
            url,
            data=body,
            headers=headers,
            ssl=login.tls,
            server_hostname=self._connection.tls_server_name or None,
            proxy=self._proxy,
            allow_redirects=False,
        )
        if stream and 200 <= response.status < 300:
            return response
        return Reply(response.status, await self._read(response), response.headers.get("Retry-After", ""))

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        chunks, size = [], 0
        with closing(response):  # A connection that was read to the end is back in the pool already.
            while not response.content.at_eof():
                chunks.append(await response.content.readany())
                size += len(chunks[-1])
                if size > self._size_limit:
                    raise ReplyTooLargeError(response.status)
        return b"".join(chunks)

    def _too_large(self, status: int) -> TooLarge:
        message = f"{self._connection.server} sent a reply of over {self._size_limit / 2**20:g} MiB"
        return TooLarge(message, status, outcome_unknown=True)

    async def _login_after(self, rejected: _Login) -> _Login:
        """Many requests are rejected together; one refresh serves them all."""
        if self._login is rejected and time.monotonic() >= self._refreshed_at + _REFRESH_PAUSE_SECONDS:
            self._login_expires = -math.inf
        if self._login and time.monotonic() < self._login_expires:
            return self._login
        return await self._refreshed_login()

    async def _refreshed_login(self) -> _Login:
        """The refresh is a task of its own, so that one caller's cancellation does not fail the others."""
        paused = time.monotonic() < self._refreshed_at + _REFRESH_PAUSE_SECONDS
        if self._refreshing is None or (self._refreshing.done() and not paused):
            self._refreshing = asyncio.create_task(self._refresh())
        result = await asyncio.shield(self._refreshing)
        if isinstance(result, Unauthorized):
            raise Unauthorized(str(result))
        return result

    async def _refresh(self) -> _Login | Unauthorized:
        try:
            credential = await self._connection.credentials.fetch()
            self._login, good_for = self._log_in(credential), credential.good_for
        except (Unauthorized, InputError) as error:
            if not self._login:
                return Unauthorized(str(error))
            # Files may be halfway through a rotation. The server will say if the old ones no longer do.
            log.warning("cannot renew the credentials; keeping the last ones", error=str(error))
            good_for = _RENEW_AGAIN_SECONDS
        finally:
            self._refreshed_at = time.monotonic()
        self._login_expires = self._refreshed_at + good_for
        return self._login

    def _log_in(self, credential: Credential) -> _Login:
        # Connections are pooled by TLS context, so a new certificate gets new connections.
        old = self._login
        if old and (old.credential.certificate, old.credential.key) == (
            credential.certificate,
            credential.key,
        ):
            if old.credential.token == credential.token:
                return old
            tls = old.tls
        else:
            tls = self._connection.tls_context(credential)
        headers = CIMultiDict(self._connection.impersonation)
        headers["Accept"] = JSON
        headers["Accept-Encoding"] = "gzip" if self._connection.compression else "identity"
        headers["User-Agent"] = "berth"
        if credential.token:
            headers["Authorization"] = f"Bearer {credential.token}"
        if old:
            old.writes.close()
        writes = WriteClient(self._server, headers, tls, self._connection.tls_server_name, self._size_limit)
        return _Login(credential, headers, tls, writes)
