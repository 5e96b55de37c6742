"""Time as the API writes it."""

from datetime import UTC, datetime


def micro_time(timestamp: float) -> str:
    """The server insists on all six digits."""
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
