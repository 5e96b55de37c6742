"""From the bytes of a table, CSV or JSON records, to rows of cells."""

import csv
import io
import re
from collections.abc import Callable, Generator, Iterator
from functools import partial
from inspect import GEN_CLOSED, getgeneratorstate
from itertools import chain, islice
from typing import NamedTuple

import msgspec

from berth.errors import InputError
from berth.manifests.files import text_of

MAX_BYTES = 256 << 20
MAX_ROWS = 5_000_000
MAX_CELLS = 20_000_000
MAX_COLUMNS = 1000
MAX_LINE_LENGTH = 1_000_000
HEAD_ROWS = 100
TOO_LONG = f"over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells; export fewer rows"
TOO_WIDE = f"over {MAX_COLUMNS:,} columns; export fewer columns"
_HEAD_CHARACTERS = 1 << 18
_JSON_START = re.compile(r"\s*(?:(?:```|//).*\n\s*)?(?:\{|\[\s*[\]{])")
_PYTHON_GAP = re.compile(r'": ?(?:NaN|-?Infinity)\b')
_POWERSHELL_DATE = re.compile(r'"\\/Date\((\d+)\)\\/"')
_RULE = re.compile(r"[-+=:]*")

Row = tuple[int, list[str]]
"""The number of its line or record, and its cells."""


class Rows(NamedTuple):
    """Without empty rows and comments."""

    head: list[Row]
    """The first ones, which include any titles and the header."""
    rest: Iterator[Row]
    noun: str
    """What a row's number counts: lines or records."""


def read_rows(data: bytes, score: Callable[[list[str]], int]) -> Rows:
    """The separator is the one whose first rows `score` highest, as the caller's kind. Raises InputError."""
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES >> 20} MiB; export fewer rows")
    text = text_of(data, errors="replace")  # A title in a legacy encoding does no harm.
    is_json = _JSON_START.match(text)
    rows = _records(text) if is_json else _split(text, _separator(text, score))
    head = list(islice((row for row in rows if not _RULE.fullmatch("".join(row[1]))), HEAD_ROWS))
    return Rows(head, rows, "record" if is_json else "line")


def padded(row: Row, width: int) -> list[str]:
    """Its cells, as many as the header has. Raises InputError."""
    line, cells = row
    if any(cells[width:]):
        fix = "put quotes around cells that hold the separator"
        raise InputError(f"line {line} has {len(cells)} cells, and the header has {width}; {fix}")
    return cells if len(cells) == width else (cells + [""] * width)[:width]


def _records(text: str) -> Iterator[Row]:
    if text.count("{") > MAX_ROWS or text.count(",") > MAX_CELLS:  # before they take any memory
        raise InputError(TOO_LONG)
    text = _POWERSHELL_DATE.sub(r"\1", _PYTHON_GAP.sub('": null', text))
    try:
        records = msgspec.json.decode(text, type=list[dict[str, str | int | float | bool | None]])
    except (ValueError, RecursionError) as error:
        raise InputError(f'{error}; write an array like [{{"column": value, ...}}, ...]') from None
    names = list(dict.fromkeys(chain.from_iterable(records)))
    if len(names) > MAX_COLUMNS or len(names) * len(records) > MAX_CELLS:
        raise InputError(TOO_WIDE if len(names) > MAX_COLUMNS else TOO_LONG)
    yield 0, names
    for number, record in enumerate(records, 1):
        yield number, ["" if (value := record.get(name)) is None else str(value).strip() for name in names]


def _separator(text: str, score: Callable[[list[str]], int]) -> str:
    if declared := re.match(r'"?sep=([^"\r\n])', text, re.IGNORECASE):
        return declared[1]
    head = text[:_HEAD_CHARACTERS]
    scores = {
        separator: sum(score(cells) for _, cells in islice(_split(head, separator, is_trial=True), HEAD_ROWS))
        for separator in "\t;|,"
        if separator in head
    }
    # A space is in many times, so it separates only where nothing else does.
    return max(scores, key=scores.__getitem__) if any(scores.values()) else " "


def _split(text: str, separator: str, *, is_trial: bool = False) -> Iterator[Row]:
    # Counting refuses a flood before it takes any memory. Spaces also pad, so they count for nothing.
    separators = 0 if separator == " " else text.count(separator)
    if (text.count("\n") or text.count("\r")) > MAX_ROWS + HEAD_ROWS or separators > MAX_CELLS:
        raise InputError(TOO_LONG)
    lines, last = _lines(text), 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            # An open quote takes in the rest. `strict` would tell, but also refuses a space after a quote.
            if reader.line_num > last + 1 and getgeneratorstate(lines) == GEN_CLOSED and not is_trial:
                raise InputError(f"line {last + 1}: a quote is not closed; close it or delete it")
            last = reader.line_num
            if any(cells := list(map(str.strip, row))) and not cells[0].startswith("# "):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; look for a quote that is not closed") from None


def _lines(text: str) -> Generator[str]:
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # StringIO takes four bytes a character.
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"line {number} has over {MAX_LINE_LENGTH:,} characters; write a row to a line")
        yield line
