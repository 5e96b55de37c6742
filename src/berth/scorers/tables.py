"""The tables of the static and ai-workload scorers: their shape, their checks and their defaults."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from berth.api.codec import FieldError, convert
from berth.api.meta import Labels
from berth.scorers.api import Score, Series


class Row(msgspec.Struct, forbid_unknown_fields=True):
    metric: Labels
    score: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.score):
            raise ValueError(f"score is {self.score}; write a number, or remove the row")


class Application(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    device_candidates: tuple[str, ...]
    pod_alias: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in (self.name, *self.device_candidates):
            if not name or name != name.strip():
                raise ValueError(f"{name!r} is empty or has spaces around it; correct the name")


class _StaticScores(msgspec.Struct):
    performance: list[Row]


class _Workloads(msgspec.Struct, forbid_unknown_fields=True):
    applications: tuple[Application, ...]
    static_score: _StaticScores


@dataclass(frozen=True)
class Table:
    """A scoring function whose answer is fixed."""

    scores: tuple[Score, ...]

    @classmethod
    def of(cls, field: str, rows: list[Row]) -> Self:
        _refuse_repeats(field, "metric", (row.metric for row in rows))
        return cls(tuple(Score(row.metric, row.score) for row in rows))

    def __call__(self, _: Sequence[Series]) -> tuple[Score, ...]:
        return self.scores


def static_tables(document: Any) -> dict[str, Table]:
    """Raises FieldError."""
    if not isinstance(document, dict) or not document:
        raise FieldError("", "write `NAME:` and, below it, rows like `- {metric: {app: web}, score: 80}`")
    tables = {}
    for name, rows in document.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII):
            raise FieldError(repr(name), "a table's name is part of a URL; use letters, digits, - and _")
        try:
            parsed = convert(rows, list[Row])
        except FieldError as error:
            raise FieldError("", f"{name}{'' if str(error).startswith('[') else ': '}{error}") from None
        tables[name] = Table.of(name, parsed)
    return tables


def workload_tables(document: Any) -> tuple[tuple[Application, ...], Table]:
    """The applications, and their performance. Raises FieldError."""
    workloads = convert(document, _Workloads)
    _refuse_repeats("applications", "name", (application.name for application in workloads.applications))
    return workloads.applications, Table.of("static_score.performance", workloads.static_score.performance)


def _refuse_repeats(field: str, key: str, values: Iterable[object]) -> None:
    seen: dict[object, int] = {}
    for index, value in enumerate(values):
        if (first := seen.setdefault(value, index)) != index:
            raise FieldError(f"{field}[{index}].{key}", f"the same as in {field}[{first}]; keep one of them")


def _example(by_device: dict[str, tuple[int, int]]) -> list[dict[str, object]]:
    return [
        {"metric": {"app": app, "device": device}, "score": score}
        for device, scores in by_device.items()
        for app, score in zip(("app01", "app02"), scores, strict=True)
    ]


DEFAULT_STATIC = {
    "performance": _example({"all": (80, 80), "3g.48gb": (60, 55), "2g.24gb": (10, 15)}),
    "powerconsumption": _example({"all": (20, 10), "3g.48gb": (30, 55), "2g.24gb": (80, 90)}),
}
DEFAULT_WORKLOADS = {
    "applications": [
        {"name": app, "device_candidates": ["all", "2g.24gb", "3g.48gb"], "pod_alias": [f"{app}*"]}
        for app in ("app01", "app02")
    ],
    "static_score": {"performance": DEFAULT_STATIC["performance"]},
}
