"""Times in flags."""

from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo

from berth.cli.terminal import escaped
from berth.errors import InputError
from berth.text import seconds_in

_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_time(flag: str, text: str) -> datetime:
    from berth.api.codec import convert
    from berth.api.meta import Time

    try:
        return convert(escaped(text), Time)
    except InputError as error:
        raise InputError(f"{flag} {text!r}: {error}") from None


def parse_moment(flag: str, text: str, now: float, zone: tzinfo) -> float:
    """In Unix seconds. `zone` is for a date or a time that names none."""
    if (seconds := seconds_in(text)) is not None:
        return max(now - seconds, 0)
    if (days := _DAYS_AGO.get(text.lower())) is not None:
        day = datetime.fromtimestamp(now, zone).date() - timedelta(days)
        return datetime.combine(day, time(), zone).timestamp()
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        if 1970 <= moment.year < 9999:
            return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    raise InputError(f"{flag} {text!r}: write a date like 2026-05-01, a time like 2026-05-01T08:00Z, or 7d")


def parse_zone(name: str | None) -> tzinfo | None:
    """Of --timezone."""
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        raise InputError(f"--timezone {name!r} is unknown; name one like Europe/Berlin") from None
