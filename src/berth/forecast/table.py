"""Finding the times and the series in a table, which need not have a header."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from itertools import chain, compress, islice
from typing import NamedTuple

import numpy as np

from berth.errors import InputError
from berth.forecast import labels
from berth.forecast.history import MAX_STEPS, Floats, History
from berth.tables import Columns, Formats, timestamps
from berth.tables.cells import CellError, Decimal, is_gap, is_number, numbers, shared_decimal
from berth.tables.rows import (
    HEAD_ROWS,
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_ROWS,
    TOO_LONG,
    TOO_WIDE,
    Row,
    padded,
    read_rows,
)

_TIME_NAME = re.compile(
    r"(?:.*[\W_])?(?:time|timestamp|date|datetime|ts|ds|t|epoch)(?:[\W_].*)?", re.IGNORECASE
)


class TableOptions(NamedTuple):
    """What a table cannot always say for itself."""

    columns: Sequence[str] = ()
    """Without any: the one named `value`, or else all that hold numbers."""
    date_order: timestamps.DateOrder | None = None
    decimal: Decimal | None = None
    zone: tzinfo | None = None
    averages: bool = False
    """The user has asked for means, so a series may have many values at each time."""


@dataclass(frozen=True, eq=False)
class Table:
    times: Floats
    columns: dict[str, Floats]

    @property
    def repeats(self) -> int:
        """Rows with the time of another."""
        return int((np.diff(np.sort(self.times)) == 0).sum())

    def histories(self, step: float | None = None) -> dict[str, History]:
        """They have the same rows, from the first value in any column to the last. Raises InputError."""
        filled = np.any([np.isfinite(values) for values in self.columns.values()], axis=0)
        if empty := [name for name, values in self.columns.items() if not np.isfinite(values).any()]:
            raise InputError(f"column {empty[0][:60]!r} has no value; fill it, or choose another")
        frame = History.of(self.times[filled], np.zeros(filled.sum()), step)
        if len(frame) * len(self.columns) > MAX_STEPS:
            raise InputError(
                f"the columns have over {MAX_STEPS:,} steps in all; choose fewer, or a longer step"
            )
        return {name: frame.refilled(self.times, values) for name, values in self.columns.items()}


def read_table(data: bytes, reading: TableOptions) -> Table:
    """Raises InputError."""
    head, rest, noun = read_rows(data, lambda cells: _time_column(cells) is not None)
    first, at = _first_data(head)
    names = _names(head, first)
    lines, columns = _columns(chain(head[first:], rest), names, at)
    stamp_cells, name = columns.pop(at), names.pop(at)
    if (apart := _clock_column(stamp_cells[0], at, names, columns)) is not None:
        stamp_cells = [f"{day} {clock}" for day, clock in zip(stamp_cells, columns.pop(apart), strict=True)]
        del names[apart]
    formats = Formats(reading.date_order, reading.decimal, reading.zone)
    times = Columns({name: stamp_cells}, lines, noun, formats).times(name)
    by_name = dict(zip(names, columns, strict=True))
    others = Columns(by_name, lines, noun, formats).with_decimal_of(by_name)
    table = Table(times, {name: others.numbers(name, np.nan) for name in _chosen(others, reading.columns)})
    _require_one_series(table, by_name, reading)
    return table


def _require_one_series(table: Table, cells: dict[str, list[str]], reading: TableOptions) -> None:
    """Judged by the fullest column: rows that share a time but fill different columns are never averaged."""
    filled = {name: np.isfinite(values) for name, values in table.columns.items()}
    fullest = max(filled, key=lambda name: int(filled[name].sum()))
    rows, times = filled[fullest].tolist(), table.times[filled[fullest]]
    are_values = table.columns if reading.columns or len(table.columns) == 1 else ()
    texts, numerals = {}, {}
    for name, column in cells.items():
        if name not in table.columns and not _holds_measures(column):
            texts[name] = list(compress(column, rows))
        elif name not in are_values and all(map(str.isdigit, column[:HEAD_ROWS])):
            numerals[name] = list(compress(column, rows))
    labels.refuse_several_series(times, texts, numerals)
    for name, values in table.columns.items() if not reading.averages else ():
        labels.refuse_unnamed_series(name, table.times[filled[name]], values[filled[name]])


def _time_column(cells: list[str]) -> int | None:
    """Where the time is, if this looks like a row of data."""
    cells = cells[:MAX_COLUMNS]
    if len(cells) < 2:
        return None
    dates = (at for at, cell in enumerate(cells) if timestamps.is_date(cell))
    counts = [at for at, cell in enumerate(cells) if re.fullmatch(r"\d[\d.,]*([eE]\+?\d+)?", cell)]
    return next(chain(dates, (at for at in counts if len(cells[at]) > 8), counts), None)


def _is_time_name(cell: str) -> bool:
    return bool(_TIME_NAME.fullmatch(cell[:80]))


def _clock_column(stamp: str, at: int, names: list[str], columns: list[list[str]]) -> int | None:
    """Where the time of day is, if it is apart from the date. The date's column was taken out at `at`."""
    clocks = [index for index, cells in enumerate(columns) if timestamps.CLOCK.fullmatch(cells[0])]
    if at in clocks:
        return at
    if not timestamps.is_date(stamp) or timestamps.CLOCK.search(stamp):
        return None
    return next((index for index in clocks if index == at - 1 or _is_time_name(names[index])), None)


def _first_data(head: list[Row]) -> tuple[int, int]:
    """The first row of data, and its time's column. A title above may hold a date or a number too."""
    found = [_time_column(cells) for _, cells in head]
    starts = [row for row, at in enumerate(found) if at is not None]
    if not starts:
        raise InputError("found no row with a time and a value; write rows like 2026-01-31T12:00:00Z,1.5")
    for row, (_, cells) in enumerate(head[: starts[-1]]):
        named = [at for at, cell in enumerate(cells[:MAX_COLUMNS]) if _is_time_name(cell)]
        if named and len(cells) > 1 and found[row] is None and (below := found[row + 1]) is not None:
            is_dated = timestamps.is_date(head[row + 1][1][below])
            return row + 1, below if is_dated or below in named else named[0]
    steady = (row for row in starts if found[row + 1 : row + 2] == [found[row]])
    first = next(steady, starts[0])
    return first, found[first] or 0


def _names(head: list[Row], first: int) -> list[str]:
    width = max(len(cells) for _, cells in head[first:])
    if width > MAX_COLUMNS:
        raise InputError(TOO_WIDE)
    above = [cells for _, cells in head[max(first - 2, 0) : first]] or [[]]
    # A row of units may come between the names and the data.
    has_units = sum(map(bool, above[0])) >= max(len(above[-1]), 2) and any(map(_is_time_name, above[0]))
    header = above[0 if has_units else -1]
    if sum(map(bool, header)) < 2 and header[:1] != [""]:  # no header, or only a title
        return [f"column {number}" for number in range(1, width + 1)]
    names: list[str] = []
    for number, name in enumerate(header[:MAX_COLUMNS], 1):
        names.append(f"{name} ({number})" if name in names else name)
    return names


def _columns(rows: Iterable[Row], names: list[str], at: int) -> tuple[list[int], list[list[str]]]:
    width, lines, flat, footer = len(names), [], [], None
    if at >= width:
        raise InputError("the header has fewer names than the rows have cells; name every column")
    for row in rows:
        line, cells = row[0], padded(row, width)
        if not cells[at][:1].isdigit() and not timestamps.is_date(cells[at]) and not is_number(cells[at]):
            if cells[at] == names[at]:  # Joined exports repeat the header.
                if not all(map(str.startswith, names, cells)):
                    raise InputError(f"line {line}: this header differs from the first; use the same columns")
            elif not cells[0].startswith("#"):
                footer = footer or (line, cells[at])
            if not footer or not _may_be_data(cells, at):
                continue
        if footer:  # Only totals and notes below the table may lack a time.
            raise InputError(f"line {footer[0]}: {footer[1][:60]!r} is not a time; correct or delete the row")
        lines.append(line)
        flat += cells
        if len(lines) > MAX_ROWS or len(flat) > MAX_CELLS:
            raise InputError(TOO_LONG)
    if not lines:
        raise InputError(f"column {names[at][:60]!r} holds no time; write rows like 2026-01-31T12:00:00Z,1.5")
    return lines, [flat[column::width] for column in range(width)]


def _may_be_data(cells: list[str], at: int) -> bool:
    """A date that is mistyped or in another language still has two numbers, which a total's label has not."""
    return bool(re.search(r"\d\D+\d", cells[at][:80])) and any(map(is_number, cells))


def _chosen(columns: Columns, wanted: Sequence[str]) -> list[str]:
    if wanted or columns.has("value"):
        return [columns.spelling(name) for name in wanted or ["value"]]
    if not (names := [name for name, cells in columns.cells.items() if _holds_numbers(cells)]):
        raise InputError("no column holds numbers; write rows like 2026-01-31T12:00:00Z,1.5")
    # An unnamed column beside named ones only numbers the rows.
    return [name for name in names if name] or names


def _holds_numbers(cells: list[str]) -> bool:
    some = list(islice((cell for cell in cells if not is_gap(cell)), 20))
    return bool(some) and 2 * sum(map(is_number, some)) >= len(some)


def _holds_measures(cells: list[str]) -> bool:
    """An address such as 10.0.0.1 looks like a number at first sight."""
    try:
        numbers(cells[:HEAD_ROWS], shared_decimal([cells]) or "point")
    except CellError:
        return False
    return _holds_numbers(cells)
