"""Durations as kubectl shows an age."""

from datetime import timedelta


def span(duration: timedelta) -> str:
    seconds = max(int(duration.total_seconds()), 0)
    for unit, size in ("d", 86_400), ("h", 3600), ("m", 60):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
