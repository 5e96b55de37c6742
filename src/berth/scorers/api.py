"""What a scorer is, apart from HTTP."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from berth.errors import InputError

Floats = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True, eq=False)
class Series:
    """One series of the query's result, oldest point first, without NaN or infinities. It may be empty."""

    labels: Mapping[str, str]
    times: Floats
    """Unix seconds."""
    values: Floats


@dataclass(frozen=True)
class Score:
    labels: Mapping[str, str]
    value: float | None
    """None, NaN or an infinity means unknown: the score is left out of the reply."""
    _: KW_ONLY
    note: str = ""
    """What an operator should know about it. It goes to the log and to a Warning header."""


@dataclass(frozen=True, kw_only=True)
class Scorer:
    name: str
    score: Callable[[Sequence[Series]], Iterable[Score] | Awaitable[Iterable[Score]]]
    """Called once a request. A plain function runs in a thread, and an `async def` on the event loop."""
    score_name: str = ""
    """The name under which the scores are published. Default: `name`."""
    description: str = ""
    query: str = ""
    """PromQL. Without it, the agent queries nothing."""
    range_seconds: int = 3600
    step_seconds: int = 60
    interval_seconds: int = 30
    prometheus: str = ""
    """Its URL, as the agents reach it. Default: the DynamicScorer's `source.host`."""
    prefix: str = ""
    """Goes before /config and /scoring, so that several scorers can share a port."""

    def __post_init__(self) -> None:
        if not self.name:
            raise InputError("a scorer's name is empty; give it one")
        if not re.fullmatch(r"(/[\w-]+)*", self.prefix, re.ASCII):
            raise InputError(f"scorer {self.name}: prefix: write a path like /power, not {self.prefix!r}")
        for field in ("range_seconds", "step_seconds", "interval_seconds"):
            if type(seconds := getattr(self, field)) is not int or seconds < 1:
                raise InputError(f"scorer {self.name}: {field}: write an int above 0, not {seconds!r}")


def per_series(score: Callable[[Series], float | Score | None]) -> Callable[[Sequence[Series]], list[Score]]:
    """Scores each series alone. A number takes the series' labels; an exception costs only that series."""

    def scores(batch: Sequence[Series]) -> Iterator[Score]:
        for series in batch:
            try:
                answer = score(series)
                if isinstance(answer, Score):
                    yield answer
                else:
                    yield Score(series.labels, math.nan if answer is None else float(answer))
            except Exception as error:
                yield Score(series.labels, None, note=f"{type(error).__name__}: {error}")

    return lambda batch: list(scores(batch))
