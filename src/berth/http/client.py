"""One JSON call to a server that may hang, flood or lie: a scorer, Prometheus, or a language model."""

import asyncio
import base64
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import aiohttp
import msgspec
from yarl import URL

from berth.errors import BerthError, InputError
from berth.http.addresses import is_under, proxy_from_environment, url_of
from berth.http.authorities import add_authorities
from berth.http.errors import describe, printable

DEADLINE_SECONDS = 30.0
_REDIRECTS = 3
_COMPLAINT_BYTES = 8 << 10
_QUOTE_LENGTH = 300


class CallError(BerthError):
    """`status` is the HTTP status, or 0 if that was not the fault. The message holds no token."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class ClientCertificate(NamedTuple):
    file: Path
    key_file: Path

    def load_into(self, context: ssl.SSLContext) -> None:
        try:
            context.load_cert_chain(self.file, self.key_file, password="")
        except OSError as error:
            why = "expected a certificate and its key in PEM form, with no passphrase"
            problem = why if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"{' and '.join(map(str, dict.fromkeys(self)))}: {problem}") from None


@dataclass(frozen=True)
class Token:
    """With all else that says who calls."""

    text: str = field(default="", repr=False)
    absence: str = ""
    """Why there is none, to be said if the server turns out to want one."""
    is_withheld: bool = False
    bases: tuple[str, ...] = ()
    """If there are any, no redirect may take it out from under them. One host may serve several owners."""
    password: str = field(default="", repr=False)
    """If there is one, `text` is that of basic authentication."""
    tenant: str = ""
    certificate: ClientCertificate | None = None

    @classmethod
    def basic(cls, user: str, password: str) -> Self:
        return cls(base64.b64encode(f"{user}:{password}".encode()).decode(), password=password)

    @classmethod
    def withheld(cls, reason: str) -> Self:
        """For a token that exists, and may not go to this server."""
        return cls(absence=reason, is_withheld=True)


NO_TOKEN = Token()


@dataclass(frozen=True)
class Answer:
    body: bytearray
    warning: str
    """The text of the first Warning header."""


class _ErrorBody(msgspec.Struct):
    error: object = None
    detail: object = None


class HttpClient:
    """Use it as an async context manager. `ca_file` adds authorities to the system's, and may be rotated.

    `ca_setting` is how the command's user names an authority. With an `alias`, errors call the server that,
    and quote neither its address nor its words: either may hold a key, or a part of one.
    """

    def __init__(
        self,
        ca_file: Path | None = None,
        *,
        seconds: float = DEADLINE_SECONDS,
        ca_setting: str = "--ca-file",
        alias: str = "",
    ) -> None:
        self._ca_file = ca_file
        self._seconds = seconds
        self._ca_setting = ca_setting
        self._alias = alias
        self._tls: dict[ClientCertificate | None, tuple[ssl.SSLContext, list[int]]] = {}
        if ca_file:
            self.tls_context()

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # With a limit, hung servers would hold up the others.
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            headers={"User-Agent": "berth", "Accept": "application/json"},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(
        self,
        address: str,
        *,
        limit: int,
        query: Mapping[str, str] | None = None,
        body: bytes | aiohttp.FormData | None = None,
        token: Token = NO_TOKEN,
        seconds: float = 0,
    ) -> Answer:
        """A GET, or with a body a POST. Raises CallError unless it gives 200 and at most `limit` bytes."""
        url, server = _parse(address), self._alias or shown(address)
        seconds = seconds or self._seconds
        if not (token.text.isascii() and token.text.isprintable()):
            raise CallError(f"the token for {server} is not one line of ASCII text")
        try:
            async with asyncio.timeout(seconds):
                return await self._follow(url.update_query(query or {}), body, token, limit)
        except CallError as error:
            raise CallError(f"{server} {error}", error.status) from None
        except (aiohttp.ClientError, OSError, ValueError, IndexError, InputError) as error:
            raise CallError(f"cannot reach {server}: {self._cause(error, seconds)}") from None

    async def _follow(
        self, url: URL, body: bytes | aiohttp.FormData | None, token: Token, limit: int
    ) -> Answer:
        headers = {"Content-Type": "application/json"} if isinstance(body, bytes) else {}
        if token.text:
            headers["Authorization"] = f"{'Basic' if token.password else 'Bearer'} {token.text}"
        if token.tenant:
            headers["X-Scope-OrgID"] = token.tenant
        for _ in range(_REDIRECTS + 1):
            async with self._session.request(
                "GET" if body is None else "POST",
                url,
                data=body,
                headers=headers,
                ssl=self.tls_context(token.certificate) if url.scheme == "https" else True,
                proxy=proxy_from_environment(url) or None,
                allow_redirects=False,
            ) as response:
                if response.status == 200:
                    warning = response.headers.get("Warning", "").removeprefix("299 - ").strip('"')
                    return Answer(await _read(response, limit), quoted(warning, token))
                if response.status not in (301, 302, 307, 308) or "Location" not in response.headers:
                    if self._alias:
                        raise CallError(f"answered {response.status}", response.status)
                    raise await _refusal(response, token)
                origin, url = url.origin(), url.join(URL(response.headers["Location"]))
                if url.origin() != origin:
                    raise CallError("redirects to another host, which berth does not follow", response.status)
                if token.bases and not any(is_under(str(url), base) for base in token.bases):
                    raise CallError("redirects out of the path to which its token may go")
        raise CallError(f"redirects more than {_REDIRECTS} times")

    def tls_context(self, certificate: ClientCertificate | None = None) -> ssl.SSLContext:
        """Raises InputError. Connections are pooled by context, so a certificate stays with its calls."""
        try:
            changed = [file.stat().st_mtime_ns for file in (self._ca_file, *(certificate or ())) if file]
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None
        if certificate not in self._tls or self._tls[certificate][1] != changed:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_default_certs()
            if self._ca_file:
                add_authorities(context, self._ca_file)
            if certificate:
                certificate.load_into(context)
            self._tls[certificate] = context, changed
        return self._tls[certificate][0]

    def _cause(self, error: Exception, seconds: float) -> str:
        match error:
            case TimeoutError():
                return f"no answer within {seconds:g} s"
            case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLError() as tls):
                why = getattr(tls, "verify_message", "").rstrip(".")
                return (
                    f"its TLS certificate is not trusted ({why}); give its authority with {self._ca_setting}"
                )
            case aiohttp.ClientProxyConnectionError():
                return f"the proxy at {error.host}:{error.port} does not answer ({describe(error)})"
            case aiohttp.ClientHttpProxyError():
                return f"the proxy answered {error.status}; check HTTPS_PROXY and NO_PROXY"
            case aiohttp.ClientResponseError():
                return "its answer is not HTTP"
            case InputError():
                return str(error)
            case ValueError() | IndexError():
                return "its address, its redirect or the proxy's address is not a URL that can be used"
        return describe(error)


def shown(address: str) -> str:
    """Without the password and the query, which may be secrets."""
    return printable(str(_parse(address).with_user(None).with_query(None).with_fragment(None)))[
        :_QUOTE_LENGTH
    ]


def quoted(text: str, token: Token) -> str:
    """A server's words, fit for a log. Some repeat the token that they were sent."""
    for secret in filter(None, (token.text, token.password)):
        text = text.replace(secret, "[token]")
    return printable(text)[:_QUOTE_LENGTH]


def _parse(address: str) -> URL:
    url = url_of(address.strip())
    if url.scheme not in ("http", "https") or not url.host:
        raise CallError("an address is not a URL like http://host:8000/path")
    return url


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytearray:
    body = bytearray()
    if (response.content_length or 0) <= limit:
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > limit:
                break
        else:
            return body
    size = f"{limit / 2**20:g} MiB" if limit >= 2**20 else f"{limit / 2**10:g} KiB"
    raise CallError(f"sent a reply of over {size}")


async def _refusal(response: aiohttp.ClientResponse, token: Token) -> CallError:
    """Quotes only the fields in which APIs explain an error: the message may be shown far from here."""
    message = f"answered {response.status}"
    try:
        complaint = msgspec.json.decode(await _read(response, _COMPLAINT_BYTES), type=_ErrorBody)
    except (CallError, ValueError, RecursionError):
        complaint = _ErrorBody()
    if isinstance(text := complaint.error or complaint.detail, str):
        message += f": {quoted(text, token)}"
    if response.status in (401, 403) and not token.is_withheld:  # Whoever withheld it says so.
        sent = "the user and password" if token.password else "the token"
        message += f"; check {sent}" if token.text else f"; {token.absence or 'it was sent no token'}"
    return CallError(message, response.status)
