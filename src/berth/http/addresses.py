"""URLs that users give, and the way to them."""

import ipaddress
import os
from contextlib import suppress

from yarl import URL

from berth.errors import InputError


def url_of(text: str) -> URL:
    """An empty one if the text is no URL."""
    try:
        url = URL(text)
        if ":" in (host := url.host or ""):
            ipaddress.IPv6Address(host)  # yarl takes anything in brackets, and fails only when it is used.
    except (ValueError, IndexError):
        return URL()
    return url


def http_url(name: str, text: str, example: str) -> URL:
    """The message leaves the text out, as it may hold a key."""
    url = url_of(text)
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
        raise InputError(f"{name}: expected an address like {example}, with no user or password")
    return url


def is_under(address: str, base: str) -> bool:
    """Whether a request for `address` goes to the scheme, host and port of `base`, and stays in its path."""
    url, root = url_of(address.strip()), url_of(base)
    if not root.raw_host or (url.scheme, url.raw_host, url.port) != (root.scheme, root.raw_host, root.port):
        return False
    folder = root.path.rstrip("/")
    # A gateway may decode `..%2F` or `..;`, and so route to another's server.
    return not folder or (f"{url.path}/".startswith(f"{folder}/") and ".." not in url.path[len(folder) :])


def proxy_from_environment(server: URL) -> str:
    """HTTPS_PROXY, HTTP_PROXY and NO_PROXY as kubectl reads them: with CIDR ranges, never for loopback."""
    proxy, exempt = _variable(f"{server.scheme}_proxy"), _variable("no_proxy").lower().split(",")
    if not proxy or is_loopback(server) or any(_covers(entry.strip(), server) for entry in exempt):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), ""))


def _covers(entry: str, server: URL) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(server.host or "") in ipaddress.ip_network(entry, strict=False)
    suffix = "." + entry.removeprefix("*.").lstrip(".")
    return entry == "*" or (
        suffix != "."
        and any(f".{name}".endswith(suffix) for name in (server.raw_host, f"{server.raw_host}:{server.port}"))
    )


def is_loopback(server: URL) -> bool:
    try:
        return ipaddress.ip_address(server.host or "").is_loopback
    except ValueError:
        return server.host == "localhost"
