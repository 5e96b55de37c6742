"""Columns over nodes or clusters: a rule is decided once for each distinct value, not for each row."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from berth.api.selectors import Requirement

Mask: TypeAlias = NDArray[np.bool_]
T = TypeVar("T", bound=Hashable)
Small = TypeVar("Small", np.bool_, np.int8)

MAX_LABEL_COLUMNS = 256
_MANY_ROWS, _FEW_CODES, _FEW_ROWS = 2048, 8, 64


class Categorical(Generic[T]):
    """A column of values interned to integers. Code 0 is `blank`."""

    def __init__(self, values: Iterable[T], blank: T) -> None:
        self._blank = blank
        self._intern(values)

    def _intern(self, values: Iterable[T]) -> None:
        self._code_of = code_of = {self._blank: 0}
        self.codes = np.array([code_of.setdefault(value, len(code_of)) for value in values], dtype=np.intp)
        self._in_use: list[bool] | None = None
        self._bytes: NDArray[np.uint8] | None = None
        self._masks: Mask | None = None
        self._by_code: tuple[NDArray[np.intp], NDArray[np.intp]] | None = None

    @property
    def size(self) -> int:
        """One more than the largest code."""
        return len(self._code_of)

    def __setitem__(self, row: int, value: T) -> None:
        """May renumber every code."""
        self.codes[row] = self._code_of.setdefault(value, len(self._code_of))
        self._in_use = self._bytes = self._masks = self._by_code = None
        if self.size > 2 * len(self.codes):  # forget the values that no row has any more
            values = list(self._code_of)
            self._intern([values[code] for code in self.codes])

    def where(self, test: Callable[[T], bool]) -> Mask:
        return np.fromiter(self._each(test), np.bool_, self.size).take(self.codes)

    def map(self, measure: Callable[[T], int]) -> NDArray[np.int32]:
        return np.fromiter(self._each(measure), np.int32, self.size).take(self.codes)

    def expand(self, by_code: NDArray[Small]) -> NDArray[Small]:
        """Each row's value. Where few are not zero, this is many times quicker than a look-up for each."""
        rows = len(self.codes)
        if rows < _MANY_ROWS:
            return by_code.take(self.codes)
        codes, values = by_code.nonzero()[0].tolist(), np.zeros(rows, by_code.dtype)
        if len(codes) <= _FEW_CODES and self.size <= 256:
            as_bytes = values.view(np.int8)  # Arithmetic on those is quicker than on booleans.
            for code in codes:
                as_bytes += self.having(code).view(np.int8) * np.int8(by_code[code])
        elif len(codes) <= _FEW_ROWS and self.size > rows // _FEW_ROWS:
            if self._by_code is None:
                order = self.codes.argsort(kind="stable")
                self._by_code = order, self.codes[order].searchsorted(np.arange(self.size + 1))
            order, starts = self._by_code
            for code in codes:
                values[order[starts[code] : starts[code + 1]]] = by_code[code]
        else:
            return by_code.take(self.codes)
        return values

    def having(self, code: int) -> Mask:
        if self._bytes is None and self.size <= 256:
            self._bytes = self.codes.astype(np.uint8)
        having: Mask = (self.codes if self._bytes is None else self._bytes) == code
        return having

    def among(self, rows: Mask) -> Mask:
        """By code, whether any of these rows has it."""
        if self.size <= _FEW_CODES and len(rows) >= _MANY_ROWS:
            if self._masks is None:
                self._masks = np.array([self.having(code) for code in range(self.size)])
            both = self._masks & rows
            firsts: Mask = both[np.arange(self.size), both.argmax(axis=1)]  # quicker than `any`
            return firsts
        found = np.zeros(self.size, np.bool_)
        found[self.codes[rows]] = True
        return found

    def _each(self, function: Callable[[T], int]) -> Iterator[int]:
        """By code. A value that no row has any more is not asked about: it may have been a mistake."""
        if self._in_use is None:
            self._in_use = (np.bincount(self.codes, minlength=self.size) > 0).tolist()
        return (used and function(value) for used, value in zip(self._in_use, self._code_of, strict=True))

    def is_in(self, values: Iterable[T]) -> Mask:
        wanted = np.zeros(self.size, np.bool_)
        wanted[[self._code_of[value] for value in values if value in self._code_of]] = True
        return wanted.take(self.codes)


class LabelTable:
    """One set of labels for each row. A key gets its column when it is first asked for."""

    def __init__(self, rows: Sequence[Mapping[str, str]]) -> None:
        self._rows = list(rows)
        self._columns: LRUCache[str, Categorical[str | None]] = LRUCache(MAX_LABEL_COLUMNS)

    def __setitem__(self, row: int, labels: Mapping[str, str]) -> None:
        self._rows[row] = labels
        for key, column in list(self._columns.items()):
            column[row] = labels.get(key)

    def column(self, key: str) -> Categorical[str | None]:
        """Rows without the label have code 0."""
        try:
            return self._columns[key]
        except KeyError:
            column = self._columns[key] = Categorical([labels.get(key) for labels in self._rows], None)
            return column

    def select(self, selector: Iterable[Requirement]) -> Mask:
        selected = np.ones(len(self._rows), np.bool_)
        for requirement in selector:
            selected &= self._meeting(requirement)
        return selected

    def _meeting(self, requirement: Requirement) -> Mask:
        # Host names are all distinct, so the common operators must not visit each value.
        column = self.column(requirement.key)
        match requirement.operator:
            case "In":
                return column.is_in(requirement.values)
            case "NotIn":
                return ~column.is_in(requirement.values)
            case "Exists":
                return column.codes > 0
            case "DoesNotExist":
                return column.codes < 1
        return column.where(requirement.accepts)
