"""Times and durations in flags."""

import re
from datetime import datetime

from berth.cli.terminal import escaped
from berth.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TERM = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhdw])"


def parse_time(flag: str, text: str) -> datetime:
    from berth.objects.codec import convert
    from berth.objects.meta import Time

    try:
        return convert(escaped(text), Time)
    except InputError as error:
        raise InputError(f"{flag} {text!r}: {error}") from None


def parse_seconds(flag: str, text: str) -> int:
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
    if (seconds := round(sum(float(number) * _SECONDS[unit] for number, unit in terms))) < 1:
        raise InputError(f"{flag} {text!r}: write a duration of 1s or more, like 90s, 1h30m or 7d")
    return seconds
