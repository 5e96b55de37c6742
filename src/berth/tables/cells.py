"""A column of numbers, as people and dashboards write them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from berth.text import seconds_in

Decimal = Literal["point", "comma"]
Floats = NDArray[np.float64]

MAX_VALUE = 1e300
_GAPS = {"", "-", "--", "\u2013", "\u2014", "null", "none", "nil", "undefined"}
_GAPS |= {"na", "n/a", "#n/a", "nan", "no data"}
_GAPS |= {"inf", "+inf", "-inf", "infinity", "-infinity", "#div/0!"}
_NUMBER = re.compile(
    r"'?([-+\u2212(]?)[$€£]?\s?([-\u2212]?)([.,]?\d(?:[\d.,]|[\s'\u2019](?=\d{3}))*+)([eE][-+]?\d+)?\s*([^\d)]{0,20})\)?"
)
_ELAPSED = re.compile(r"(?:(\d{1,9})(?:-| days?,? ))?(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d{1,9})?)")
_NOT_A_DURATION = "is not a number of seconds; write one like 5400, 1h30m or 01:30:00"
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SCALED = re.compile(r"([KMGTPE]i|[nuμmkKMGTP])? ?((?:[BbWsVA]|Hz|Wh|bit|ops|req|rps|cores?)?(?:/s)?)")
_FACTORS = {"n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "k": 1e3}
_FACTORS |= {prefix: 1e3**power for power, prefix in enumerate("KMGTP", 1)}
_FACTORS |= {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTPE", 1)}
_WORDS = {"Mil": (1e6, ""), "Bil": (1e9, ""), "Tri": (1e12, "")}
_WORDS |= {"min": (60, "s"), "mins": (60, "s"), "hour": (3600, "s"), "hours": (3600, "s")}


class CellError(Exception):
    def __init__(self, row: int, cell: str, problem: str) -> None:
        if "\ufffd" in cell:
            problem = "is not UTF-8 or UTF-16 text; save the file as CSV UTF-8"
        super().__init__(f"{cell[:60]!r} {problem}")
        self.row = row


def is_gap(cell: str) -> bool:
    return cell.lower() in _GAPS


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def numbers(cells: list[str], decimal: Decimal | None = None) -> Floats:
    """A prefix multiplies, so 1.5 KiB is 1536 and 250m is 0.25. Raises CellError."""
    try:
        values = np.array([cell or "nan" for cell in cells], dtype=float)
    except ValueError:
        values = _spelled(cells, decimal)
    else:
        if decimal == "comma" or (decimal is None and _may_be_grouped(cells)):
            values = _spelled(cells, decimal)
    if len(huge := np.flatnonzero(np.isfinite(values) & (np.abs(values) > MAX_VALUE))):
        raise CellError(int(huge[0]), cells[huge[0]], f"is beyond {MAX_VALUE:g}; use a larger unit")
    return values


def durations(cells: list[str], decimal: Decimal | None = None) -> Floats:
    """In seconds. Unlike in other numbers, an m is a minute. Raises CellError."""
    spelled = {}
    for row, cell in enumerate(cells):
        if clock := ":" in cell and _ELAPSED.fullmatch(cell):
            spelled[row] = float(np.dot([float(part) for part in clock.groups("0")], [86_400, 3600, 60, 1]))
        elif cell[-1:].isalpha() and not is_gap(cell):
            if (seconds := seconds_in(cell.replace(" ", ""))) is None:
                raise CellError(row, cell, _NOT_A_DURATION)
            spelled[row] = seconds
        elif ":" in cell or (cell.startswith(("-", "\u2212", "(")) and not is_gap(cell)):
            raise CellError(row, cell, _NOT_A_DURATION)
    values = numbers(["" if row in spelled else cell for row, cell in enumerate(cells)], decimal)
    values[list(spelled)] = list(spelled.values())
    return values


def _may_be_grouped(cells: list[str]) -> bool:
    """As with 987 beside 1.024."""
    if not all(_GROUPED.fullmatch(cell) for cell in cells if "." in cell):
        return False
    return any("." in cell for cell in cells) and any(len(cell) == 3 and cell.isdigit() for cell in cells)


def _spelled(cells: list[str], decimal: Decimal | None) -> Floats:
    found = {}
    for row, cell in enumerate(cells):
        if match := _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell)):
            found[row] = match.groups("")
        elif not is_gap(cell):
            raise CellError(row, cell, "is not a number; correct it, or leave the cell empty")
    mark = {"point": ".", "comma": ","}[decimal or _decimal({row: parts[2] for row, parts in found.items()})]
    group = r"[\s'\u2019" + ("," if mark == "." else ".") + "]"
    shape = re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})(?:[{mark}](\d*))?")
    values, units = np.full(len(cells), np.nan), set()
    for row, (sign, inner_sign, digits, exponent, suffix) in found.items():
        if not (match := shape.fullmatch(digits)):
            raise CellError(row, cells[row], f"is not a number with the decimal mark {mark!r}; correct it")
        trailing_minus = suffix.startswith(("-", "\u2212"))  # as accounting software writes it
        factor, unit = _unit(suffix[trailing_minus:].strip(" $€£"))
        if unit or digits.strip("0.,"):  # No unit is a unit too: 1.2 million beside 900, or 1.5B beside 900M.
            units.add(unit)
        if len(units) > 1:
            raise CellError(
                row, cells[row], "has another unit than the rows above; export unformatted values"
            )
        whole = match[1] if match[1].isdigit() else re.sub(group, "", match[1])
        size = float(f"{whole}.{match[2] or 0}{exponent}") * factor
        values[row] = -size if inner_sign or trailing_minus or sign not in ("", "+") else size
    return values


def shared_decimal(columns: Iterable[list[str]]) -> Decimal | None:
    """The mark of a whole table, if the first numbers that can be read only one way agree on it."""
    matches = (_NUMBER.fullmatch(cell) for cells in columns for cell in cells[:50])
    marks = {_mark(match[3]) for match in matches if match} - {None}
    return marks.pop() if len(marks) == 1 else None


def _mark(digits: str) -> Decimal | None:
    if _GROUPED.fullmatch(digits) or not (marks := re.findall("[.,]", digits)):
        return None
    if len(set(marks)) == 1 < len(marks) and not re.fullmatch(r"\d{1,3}([.,]\d{3})+", digits):
        return None  # an address or a version
    is_decimal = marks.count(marks[-1]) == 1
    return "point" if (marks[-1] == ".") == is_decimal else "comma"


def _decimal(column: dict[int, str]) -> Decimal:
    """The first number that can be read only one way settles it for the column."""
    if mark := next(filter(None, map(_mark, column.values())), None):
        return mark
    doubtful = next(((row, digits) for row, digits in column.items() if _GROUPED.fullmatch(digits)), None)
    if doubtful and ("," in doubtful[1] or _may_be_grouped(list(column.values()))):
        raise CellError(*doubtful, "may have a decimal or a thousands mark; give --decimal point or comma")
    return "point"


@lru_cache(256)
def _unit(suffix: str) -> tuple[float, str]:
    if match := _SCALED.fullmatch(suffix):
        return _FACTORS.get(match[1], 1), match[2]
    return _WORDS.get(suffix, (1, suffix))
