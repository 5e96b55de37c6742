"""Finding that a table's rows are of several series, whose mean would be the history of none."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from berth.errors import InputError
from berth.forecast.history import HOUR, Floats, Indices

_FIX = "export each series as a column, or only one, or their sum"
_MOST = 0.8


def refuse_several_series(
    times: Floats, texts: Mapping[str, list[str]], numerals: Mapping[str, list[str]]
) -> None:
    """Labels may be in any column of text, or of whole numbers such as a GPU's index. Raises InputError."""
    moments = _codes(times)
    repeats = len(times) - _count(moments)
    labels = {name: codes for name, cells in texts.items() if _count(codes := _codes_of(cells)) > 1}
    names = []
    if repeats:
        few = len(times) / 2 if 3 * repeats > len(times) else len(times) ** 0.5
        indices = {name: _codes_of(cells) for name, cells in numerals.items()}
        indices = {name: codes for name, codes in indices.items() if _count(codes) <= few}
        names = _telling_apart(moments, _fewest_first(labels) | _fewest_first(indices))
    if names := names or _taking_turns(times, labels):
        cells = texts.get(names[0]) or numerals[names[0]]
        examples = " and ".join(repr(each[:60]) for each in list(dict.fromkeys(cells))[:2])
        columns = f"column{'s' * (len(names) > 1)} {', '.join(repr(name[:60]) for name in names[:5])}"
        raise InputError(f"the rows are of several series, named in {columns}, such as {examples}; {_FIX}")


def refuse_unnamed_series(name: str, times: Floats, values: Floats) -> None:
    """A few times come twice when a clock is set back or exports overlap, but not most. Raises InputError."""
    order = np.argsort(times, kind="stable")
    times, values = times[order], values[order]
    disputed = times[1:][(times[1:] == times[:-1]) & (values[1:] != values[:-1])]
    if 2 * len(np.unique(disputed)) > len(np.unique(times)):
        raise InputError(
            f"column {name[:60]!r} has several values for most times, as several series would; {_FIX}"
        )


def _fewest_first(labels: Mapping[str, Indices]) -> dict[str, Indices]:
    return dict(sorted(labels.items(), key=lambda each: _count(each[1])))


def _telling_apart(moments: Indices, labels: Mapping[str, Indices]) -> list[str]:
    """The columns that tell apart most of the rows that share a time, if there are such."""
    keys, names = moments, []
    for name, codes in labels.items():
        if _count(finer := _joined(keys, codes)) > _count(keys):
            keys = finer
            names.append(name)
    return names if 2 * (_count(keys) - _count(moments)) >= len(keys) - _count(moments) else []


def _taking_turns(times: Floats, labels: Mapping[str, Indices]) -> list[str]:
    """Series that are sampled at different moments alternate, each at a steady step."""
    if not labels or len(times) < 6:
        return []
    order = np.argsort(times, kind="stable")
    times = times[order]
    if np.median(gaps := np.diff(times)) >= HOUR and _steady(gaps):  # So do the names of days and shifts.
        return []

    def alternate(codes: Indices) -> bool:
        codes = codes[order]
        if 3 * _count(codes) > len(codes) or np.mean(codes[1:] != codes[:-1]) < 0.5:
            return False
        by_label = np.argsort(codes, kind="stable")
        own_gaps = np.diff(times[by_label])[np.diff(codes[by_label]) == 0]
        return _steady(own_gaps) and bool(np.median(own_gaps) > 1.5 * gaps.mean())

    together = np.zeros(len(times), dtype=np.int64)
    for name, codes in labels.items():
        if alternate(codes):
            return [name]
        together = _joined(together, codes)
    return list(labels) if alternate(together) else []


def _steady(gaps: Floats) -> bool:
    usual = np.median(gaps)
    return bool(np.mean(np.abs(gaps - usual) <= usual / 4) >= _MOST)


def _codes(values: ArrayLike) -> Indices:
    """Numbers from 0, equal where the values are."""
    return np.unique(np.asarray(values), return_inverse=True)[1]


def _codes_of(cells: list[str]) -> Indices:
    seen: dict[str, int] = {}
    return np.array([seen.setdefault(cell, len(seen)) for cell in cells], dtype=np.int64)


def _joined(left: Indices, right: Indices) -> Indices:
    return _codes(left * _count(right) + right)


def _count(codes: Indices) -> int:
    return int(codes.max(initial=-1)) + 1
