"""A table's columns, found by name and read as text, numbers, durations or times."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np

from berth.errors import InputError
from berth.tables import timestamps
from berth.tables.cells import CellError, Decimal, Floats, durations, is_gap, numbers, shared_decimal
from berth.tables.rows import MAX_CELLS, MAX_COLUMNS, MAX_ROWS, TOO_LONG, TOO_WIDE, Row, padded, read_rows

_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum):?", re.IGNORECASE)


class Formats(NamedTuple):
    """What a table cannot always say for itself."""

    date_order: timestamps.DateOrder | None = None
    decimal: Decimal | None = None
    zone: tzinfo | None = None


@dataclass(frozen=True, eq=False)
class Columns:
    """Its methods raise InputError, which names the row and the column, and leaves the file to the caller."""

    cells: Mapping[str, list[str]]
    lines: Sequence[int]
    noun: str
    formats: Formats
    decimal: Decimal | None = None
    """The mark of the numbers, where the formats or some of the numbers settle it."""

    def __len__(self) -> int:
        return len(self.lines)

    def with_decimal_of(self, names: Iterable[str]) -> Self:
        """One of these columns may settle the decimal mark of another."""
        return replace(
            self, decimal=self.formats.decimal or shared_decimal(map(self.cells.__getitem__, names))
        )

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {name.casefold(): name for name in self.cells}

    def has(self, name: str) -> bool:
        return name.casefold() in self._spellings

    def spelling(self, name: str) -> str:
        """The table's own, of a name in any letter case."""
        if not self.has(name):
            raise _missing(name, self.cells)
        return name if name in self.cells else self._spellings[name.casefold()]

    def error(self, row: int, name: str, problem: str) -> InputError:
        """`row` counts from 0. `problem` follows the cell, as in "is negative; write 0 or more"."""
        return self._located(name, CellError(row, self.cells[self.spelling(name)][row], problem))

    def texts(self, name: str, default: str | None = None) -> list[str]:
        """`default` stands for an empty cell or a missing column. Without one, either is an error."""
        if default is not None and not self.has(name):
            return [default] * len(self)
        cells = self.cells[self.spelling(name)]
        for row, cell in enumerate(cells):
            if "\ufffd" in cell or (default is None and not cell):
                raise self.error(row, name, "is empty; fill it, or delete the row")
        return [cell or default for cell in cells] if default else cells

    def numbers(self, name: str, default: float | None = None) -> Floats:
        """A prefix multiplies, as in 64Gi and 250m. `default` is as for `texts`, and NaN keeps the gaps."""
        return self._values(name, default, lambda cells: numbers(cells, self.decimal))

    def integers(self, name: str, default: int | None = None, *, least: int, most: int) -> list[int]:
        values = self.numbers(name, default)
        if len(bad := np.flatnonzero((values % 1 != 0) | (values < least) | (values > most))):
            raise self.error(
                int(bad[0]), name, f"is not a whole number from {least:,} to {most:,}; correct it"
            )
        return list(map(int, values.tolist()))

    def durations(self, name: str, default: float | None = None) -> Floats:
        """In seconds, from cells such as 5400, 1h30m and 01:30:00."""
        return self._values(name, default, lambda cells: durations(cells, self.decimal))

    def times(self, name: str) -> Floats:
        """In Unix seconds. A number is Unix time in some unit, or a spreadsheet's day."""
        return self._values(name, None, lambda cells: timestamps.seconds(cells, *self.formats))

    def seconds_or_times(self, name: str) -> Floats:
        """Dates become Unix seconds. Numbers are seconds on a clock of the table's own."""
        cells = self.texts(name)
        return self.times(name) if timestamps.is_date(cells[0]) else self.durations(name)

    def _values(self, name: str, default: float | None, read: Callable[[list[str]], Floats]) -> Floats:
        if default is not None and not self.has(name):
            return np.full(len(self), float(default))
        try:
            values = read(self.cells[self.spelling(name)])
        except CellError as error:
            raise self._located(name, error) from None
        if (gaps := ~np.isfinite(values)).any():
            if default is None:
                raise self.error(int(gaps.argmax()), name, "is no value; give one, or delete the row")
            values[gaps] = default
        return values

    def _located(self, name: str, error: CellError) -> InputError:
        return InputError(
            f"{self.noun} {self.lines[error.row]}, column {self.spelling(name)[:60]!r}: {error}"
        )


def read_columns(
    data: bytes, required: Sequence[str], optional: Sequence[str] = (), formats: Formats | None = None
) -> Columns:
    """The header is the first row with the `required` names, which are given in lower case.

    Other columns, titles above, a repeated header and totals below are passed over. Raises InputError.
    """

    def score(cells: list[str]) -> int:
        return len(set(required).intersection(map(str.casefold, cells)))

    head, rest, noun = read_rows(data, score)
    at = max(range(len(head)), key=lambda row: score(head[row][1]), default=0)
    if not head or not score(header := head[at][1]):
        raise InputError(f"found no header; begin the table with the line {','.join(required)}")
    if len(header) > MAX_COLUMNS:
        raise InputError(TOO_WIDE)
    keys = [name.casefold() for name in header]
    for name in chain(required, optional):
        if keys.count(name) > 1:
            raise InputError(f"there are {keys.count(name)} columns named {name!r}; rename all but one")
        if name in required and name not in keys:
            raise _missing(name, header)
    most = min(MAX_ROWS, MAX_CELLS // len(header))
    rows = [row for row in islice(chain(head[at + 1 :], rest), most + 1) if row[1] != header]
    if next(rest, None) or len(rows) > most:
        raise InputError(TOO_LONG)
    while rows and _is_footer(rows[-1], [keys.index(name) for name in required]):
        rows.pop()
    if not rows:
        raise InputError("there is no row below the header; add one")
    columns = zip(*(padded(row, len(header)) for row in rows), strict=True)
    wanted = {*required, *optional}
    cells = {
        name: list(each) for name, each in zip(header, columns, strict=True) if name.casefold() in wanted
    }
    return Columns(cells, [line for line, _ in rows], noun, formats or Formats()).with_decimal_of(cells)


def _is_footer(row: Row, required: Iterable[int]) -> bool:
    """A total or a note. A row that is merely cut short is neither."""
    cells = row[1]
    if all(at < len(cells) and not is_gap(cells[at]) for at in required):
        return False
    first, *others = filter(None, cells)
    return first.startswith(("#", "```")) or bool(_TOTAL.fullmatch(first)) or (" " in first and not others)


def _missing(name: str, names: Iterable[str]) -> InputError:
    offered = ", ".join(repr(each[:60]) for each in islice(names, 20))
    return InputError(f"there is no column {name[:60]!r}; the table has {offered}")
