"""Whether URLs lead to the same server."""

from collections.abc import Iterable
from urllib.parse import urlsplit


def is_among(url: str, others: Iterable[str]) -> bool:
    """Whether one of `others` has the scheme, host and port of `url`."""
    origin = origin_of(url)
    return origin is not None and origin in map(origin_of, others)


def origin_of(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url.strip())
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None
    return (parts.scheme, parts.hostname, port) if parts.hostname else None
