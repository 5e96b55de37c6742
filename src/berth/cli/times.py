"""Times in flags."""

from datetime import datetime

from berth.cli.terminal import escaped
from berth.errors import InputError


def parse_time(flag: str, text: str) -> datetime:
    from berth.api.codec import convert
    from berth.api.meta import Time

    try:
        return convert(escaped(text), Time)
    except InputError as error:
        raise InputError(f"{flag} {text!r}: {error}") from None
