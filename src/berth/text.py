"""Durations and lists of names, as people write and read them."""

import re
from collections.abc import Collection
from datetime import timedelta
from itertools import islice

from berth.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TERM = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhdw])"


def seconds_in(text: str) -> float | None:
    """Of a duration like 1h30m."""
    if not re.fullmatch(f"(?:{_TERM})+", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))


def parse_seconds(source: str, text: str, *, or_else: str = "") -> int:
    """`or_else` is a word that the caller also takes."""
    if (seconds := round(seconds_in(text) or 0)) < 1:
        other = f", or write {or_else}" if or_else else ""
        raise InputError(f"{source} {text!r}: write a duration of 1s or more, like 90s, 1h30m or 7d{other}")
    return seconds


def span(duration: timedelta) -> str:
    seconds = max(int(duration.total_seconds()), 0)
    for unit, size in ("d", 86_400), ("h", 3600), ("m", 60):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def some_of(names: Collection[str], limit: int) -> str:
    """As in "a, b and 3 more"."""
    shown, rest = ", ".join(islice(names, limit)), len(names) - limit
    return f"{shown} and {rest:,} more" if rest > 0 else shown
