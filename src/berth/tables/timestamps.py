"""A column of times, as people and dashboards write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Literal

import numpy as np

from berth.tables.cells import CellError, Decimal, Floats, is_number, numbers

DateOrder = Literal["dmy", "mdy", "ymd"]

LAST_TIME = 253_402_300_799
"""The end of the year 9999."""
CLOCK = re.compile(
    r"(?<![\d:])(\d{1,2}):(\d\d)(?::(\d\d)([.,]\d+)?)?\s*(?:([ap])(?:\.\s?)?m\b\.?)?\s*"
    r"(?:(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?(?: \(.*\)| [A-Z]{3,5}\b)?|([A-Z]{1,5})\b)?",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d\d|\d{4})\.?")
_COMPACT = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{4}|\d{6})?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d")
_SPREADSHEET_DAYS = 32_874, 73_050
"""1990 to 2100, as a spreadsheet counts."""
_SPREADSHEET_EPOCH = 25_569
_NOT_A_TIME = "is not a time; write one like 2026-01-31T12:00:00Z, or Unix seconds"


def is_date(cell: str) -> bool:
    """With or without a time of day, and not a bare number."""
    if len(cell) > 80:
        return False
    if _iso(cell):
        return not cell.isdigit() or bool(_COMPACT.fullmatch(cell))
    text = _split(cell)[0]
    return bool(_NUMERIC_DATE.fullmatch(text) or (not is_number(cell) and _named_date(text)))


def seconds(
    cells: list[str], order: DateOrder | None, decimal: Decimal | None, zone: tzinfo | None
) -> Floats:
    """Unix time. Without an offset or a `zone`, a time is in UTC. Raises CellError."""
    if all(map(_COMPACT.fullmatch, cells)):
        cells = [f"{cell[:8]}T{cell[8:] or '00'}" for cell in cells]
    if is_date(cells[0]) or not is_number(cells[0]):
        times = _unix(_moments(cells, order, zone), zone or UTC)
    else:
        times = _counted(cells, zone, decimal)
    if len(bad := np.flatnonzero(~((times >= -2e9) & (times <= LAST_TIME)))):
        raise CellError(int(bad[0]), cells[bad[0]], _NOT_A_TIME)
    return times


def _counted(cells: list[str], zone: tzinfo | None, decimal: Decimal | None) -> Floats:
    counts = numbers(cells, decimal)
    if _ROUNDED.fullmatch(cells[0]) and len(set(cells)) < len(cells):
        raise CellError(0, cells[0], "was rounded by a spreadsheet; export the times with all their digits")
    if all(map(_YEAR.fullmatch, cells)):
        raise CellError(0, cells[0], "may be a year or Unix seconds; write whole dates, like 2026-01-31")
    if _SPREADSHEET_DAYS[0] <= counts.min() and counts.max() <= _SPREADSHEET_DAYS[1]:
        wall = np.rint((counts - _SPREADSHEET_EPOCH) * 86_400)
        return _unix([datetime.fromtimestamp(each, UTC).replace(tzinfo=None) for each in wall], zone or UTC)
    # Seconds, or their thousandths, millionths or billionths: only one gives a date in these centuries.
    times: Floats = counts / 1e3 ** np.searchsorted([1e11, 1e14, 1e17], counts, side="right")
    return times


def _moments(cells: list[str], order: DateOrder | None, zone: tzinfo | None) -> list[datetime]:
    with suppress(ValueError):
        return list(map(datetime.fromisoformat, cells))
    order = order or _order(cells)
    moments = []
    for row, cell in enumerate(cells):
        text, clock = _split(cell[:80])
        if clock and clock[9] and clock[9].upper() not in ("Z", "UTC", "GMT") and zone is None:
            raise CellError(row, cell, "abbreviates its zone; give --timezone, such as Europe/Berlin")
        try:
            moments.append(_iso(cell) or _at(_date(text, order), clock))
        except (ValueError, OverflowError):
            raise CellError(row, cell, _NOT_A_TIME) from None
    return moments


def _unix(moments: list[datetime], zone: tzinfo) -> Floats:
    """When the clock is set back, an hour comes twice. The order of the rows tells which is which."""
    if zone is UTC:
        epoch = datetime.min.replace(year=1970)  # noqa: DTZ901
        return np.array(
            [each.timestamp() if each.tzinfo else (each - epoch).total_seconds() for each in moments]
        )
    early, late = (
        np.array(
            [(each if each.tzinfo else each.replace(tzinfo=zone, fold=fold)).timestamp() for each in moments]
        )
        for fold in (0, 1)
    )
    oldest_first = slice(None, None, 1 if early[0] <= early[-1] else -1)
    times, late = early[oldest_first], late[oldest_first]
    for row in np.flatnonzero(late > times):
        if row and times[row] <= times[row - 1] < late[row]:
            times[row] = late[row]
    return early


def _iso(cell: str) -> datetime | None:
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        return None


def _split(cell: str) -> tuple[str, re.Match[str] | None]:
    if clock := CLOCK.search(cell):
        cell = f"{cell[: clock.start()].removesuffix('T').removesuffix(' at ')} {cell[clock.end() :]}"
    return cell.strip(" ,@'"), clock


def _order(cells: list[str]) -> DateOrder:
    if _may_begin_with_year(cells):
        raise CellError(0, cells[0], "may have the year first; give --date-order ymd, dmy or mdy")
    doubtful = None
    for row, cell in enumerate(cells):
        if match := _NUMERIC_DATE.fullmatch(_split(cell[:80])[0]):
            first, second = int(match[1]), int(match[3])
            if second > 12 or first > 12 or match[2] == ".":  # Nobody writes the month first with dots.
                return "mdy" if second > 12 else "dmy"
            if first != second:
                doubtful = doubtful or (row, cell)
    if doubtful:
        raise CellError(*doubtful, "may have the day or the month first; give --date-order dmy or mdy")
    return "dmy"


def _may_begin_with_year(cells: list[str]) -> bool:
    """As with 26-01-13 and 26-01-14, where the first number stays and the last one moves."""
    firsts, lasts = set(), set()
    for cell in cells:
        if not (match := _NUMERIC_DATE.fullmatch(_split(cell[:80])[0])) or len(match[4]) > 2:
            return False
        firsts.add(match[1])
        lasts.add(match[4])
        if len(firsts) > 1:
            return False
    return len(lasts) > 1


@lru_cache(4096)
def _date(text: str, order: DateOrder) -> date:
    if match := _NUMERIC_DATE.fullmatch(text):
        parts = dict(zip(order, map(int, match.group(1, 3, 4)), strict=True))
        century = 0 if parts["y"] > 99 else 2000 if parts["y"] < 70 else 1900
        return date(century + parts["y"], parts["m"], parts["d"])
    if day := _named_date(text):
        return day
    raise ValueError(text)


@lru_cache(4096)
def _named_date(text: str) -> date | None:
    """None unless the text has a year, a month and a day, and nothing else."""
    if not re.search(r"\d", text) or re.search("[;|\t]", text):
        return None
    from dateutil import parser

    try:  # What is missing comes from the default, so two defaults would disagree.
        one, other = (
            parser.parse(text, default=datetime(year, part, part, part, tzinfo=UTC), ignoretz=True)
            for year, part in ((2000, 1), (2004, 3))
        )
    except (ValueError, ArithmeticError):
        return None
    return one.date() if one.date() == other.date() and one.hour != other.hour else None


def _at(day: date, clock: re.Match[str] | None) -> datetime:
    hour, minute, second, fraction, half, sign, hours, minutes, name = clock.groups("") if clock else [""] * 9
    zone = UTC if name.upper() in ("Z", "UTC", "GMT") else None
    if sign:
        zone = timezone(int(f"{sign}1") * timedelta(hours=int(hours), minutes=int(minutes or 0)))
    hour_of_day = int(hour) % 12 + 12 * (half in "pP") if half else int(hour or 0)
    rest = int(minute or 0), int(second or 0), int(fraction[1:7].ljust(6, "0"))
    if (hour_of_day, *rest) == (24, 0, 0, 0):
        day, hour_of_day = day + timedelta(1), 0
    return datetime(day.year, day.month, day.day, hour_of_day, *rest, tzinfo=zone)


def rfc3339(time: float) -> str:
    moment = datetime.fromtimestamp(min(round(time, 3), LAST_TIME), UTC)
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds").replace(
        "+00:00", "Z"
    )
