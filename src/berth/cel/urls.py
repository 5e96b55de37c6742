"""Kubernetes' URLs. Python's own parser takes almost anything, and lowers the case of a host."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus, unquote_to_bytes

from berth.cel.library import function, method, parses

_URL = re.compile(r"(?:([A-Za-z][-+.A-Za-z0-9]*):(?://([^/?]*))?)?([^?]*)(?:\?(.*))?")
_HOST_TEXT = r"-\w.~!$&'()*+,;=<>\"%\x80-\U0010ffff"
_AUTHORITY = re.compile(
    rf"(?:[-\w.~!$&'()*+,;=:%@]*@)?((?:\[([{_HOST_TEXT}:]*)\]|([{_HOST_TEXT}]*))(?::([0-9]*))?)", re.ASCII
)
_ESCAPED_PATH = re.compile(r"[-\w.~!$&'()*+,;=:@/%\[\]]*", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_BAD_ESCAPE = re.compile("%(?![0-9A-Fa-f]{2})")
_ESCAPED_ASCII = re.compile("%(?!25)[0-7]")


class Url(NamedTuple):
    scheme: str
    host: str
    hostname: str
    port: str
    path: str
    query: str


def parse_request_uri(text: str) -> Url:
    """An absolute URL or an absolute path, as in an HTTP request. So a fragment has no meaning yet."""
    parts = None if _CONTROL.search(text) else _URL.fullmatch(text)
    if parts:
        scheme, authority, path, query = parts.groups("")
        if scheme and not path.startswith("/"):
            path = ""  # as in mailto:someone
        is_absolute = scheme or path.startswith("/") or text == "*"
        server = _AUTHORITY.fullmatch(authority)
        if is_absolute and server and not _BAD_ESCAPE.search(authority + path):
            host, bracketed, name, port = server.groups("")
            if not _ESCAPED_ASCII.search(host):
                return Url(scheme.lower(), unquote(host), unquote(bracketed or name), port, path, query)
    raise ValueError(f"{text[:80]!r} is not an absolute URL or path")


def _url(text: str) -> str:
    scheme = parse_request_uri(text).scheme
    return scheme + text[len(scheme) :]


def _parts(url: str) -> Url:
    url = url.partition("#")[0]
    if url.startswith("//") and not url.startswith("///"):
        return parse_request_uri(f"any:{url}")._replace(scheme="")
    return parse_request_uri(url)


def _escaped_path(url: str) -> str:
    path = _parts(url).path
    return path if _ESCAPED_PATH.fullmatch(path) else quote(unquote_to_bytes(path), safe="$&+,/:;=@")


def _query(url: str) -> dict[str, list[str]]:
    query: dict[str, list[str]] = {}
    for pair in _parts(url).query.split("&"):
        if pair and ";" not in pair and not _BAD_ESCAPE.search(pair):
            key, _, value = pair.partition("=")
            query.setdefault(unquote_plus(key), []).append(unquote_plus(value))
    return query


FUNCTIONS = (
    function("url", "string", "URL", _url),
    function("isURL", "string", "bool", parses(_url)),
    method("getScheme", "URL", "string", lambda url: _parts(url).scheme),
    method("getHost", "URL", "string", lambda url: _parts(url).host),
    method("getHostname", "URL", "string", lambda url: _parts(url).hostname),
    method("getPort", "URL", "string", lambda url: _parts(url).port),
    method("getEscapedPath", "URL", "string", _escaped_path),
    method("getQuery", "URL", "map<list<string>>", _query),
)
