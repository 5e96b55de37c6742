"""Kubernetes' functions on lists."""

import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import reduce
from itertools import pairwise
from typing import Any

from berth.cel.library import method

_SUMMABLE = ("int", "uint", "double", "duration")
_COMPARABLE = (*_SUMMABLE, "bool", "timestamp", "string", "bytes")
_ANY = (*_COMPARABLE, "list<dyn>", "map")


SUFFIXES = dict.fromkeys(
    ("sum", "min", "max"),
    ".map(r, type(r) != map ? r : has(r.duration) ? duration(r.duration) : timestamp(r.timestamp))[0]",
)
"""At run time only, these take the result out of `_boxed`."""


def _boxed(value: Any) -> list[Any]:
    if isinstance(value, timedelta):
        return [{"duration": f"{value // timedelta.resolution}us"}]
    return [{"timestamp": value.isoformat()} if isinstance(value, datetime) else value]


def _sum(items: list[Any]) -> Any:
    if len(set(map(type, items))) > 1 or any(
        isinstance(item, bool | str | bytearray | list) for item in items
    ):
        raise ValueError("sum needs numbers or durations, all of one type")
    total = reduce(operator.add, items) if items else 0
    if isinstance(total, int) and not -(2**63) <= total < 2**63:
        raise ValueError("integer overflow")
    return _boxed(total)


def _comparable(items: list[Any]) -> list[Any]:
    kinds = {float if type(item) is int else type(item) for item in items}
    if len(kinds) > 1 or kinds & {list, dict, type(None)}:
        raise ValueError("the items cannot be compared")
    return items


def _extreme(pick: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    def extreme(items: list[Any]) -> Any:
        if not items:
            raise ValueError(f"{pick.__name__} called on empty list")
        return _boxed(pick(_comparable(items)))

    return extreme


def _is_sorted(items: list[Any]) -> bool:
    return not any(left > right for left, right in pairwise(_comparable(items)))


def _positions(items: list[Any], wanted: Any) -> list[int]:
    """To Python, but not to CEL, true equals 1."""
    is_bool = isinstance(wanted, bool)
    return [at for at, item in enumerate(items) if item == wanted and isinstance(item, bool) == is_bool] or [
        -1
    ]


FUNCTIONS = (
    *(method("sum", f"list<{kind}>", kind, _sum) for kind in _SUMMABLE),
    *(method("min", f"list<{kind}>", kind, _extreme(min)) for kind in _COMPARABLE),
    *(method("max", f"list<{kind}>", kind, _extreme(max)) for kind in _COMPARABLE),
    *(method("isSorted", f"list<{kind}>", "bool", _is_sorted) for kind in _COMPARABLE),
    *(method("indexOf", f"list<{k}> {k}", "int", lambda *given: _positions(*given)[0]) for k in _ANY),
    *(method("lastIndexOf", f"list<{k}> {k}", "int", lambda *given: _positions(*given)[-1]) for k in _ANY),
)
