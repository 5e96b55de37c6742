"""Times in flags."""

from datetime import datetime, tzinfo

from berth.cli.terminal import escaped
from berth.errors import InputError


def parse_time(flag: str, text: str) -> datetime:
    from berth.api.codec import convert
    from berth.api.meta import Time

    try:
        return convert(escaped(text), Time)
    except InputError as error:
        raise InputError(f"{flag} {text!r}: {error}") from None


def parse_zone(name: str | None) -> tzinfo | None:
    """Of --timezone."""
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        raise InputError(f"--timezone {name!r} is unknown; name one like Europe/Berlin") from None
