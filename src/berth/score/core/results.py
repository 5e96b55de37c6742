"""From a scorer's reply to the items of an AddOnPlacementScore and the series of `dynamic_score`."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import msgspec

from berth.api.managed_clusters import MAX_SCORE
from berth.errors import BerthError

DIMENSIONS = ("node", "device", "namespace", "app", "pod", "container", "meta")
MAX_RESULTS = 20_000
MAX_REPLY_BYTES = 8 << 20
_LABEL_BYTES = 256
_STORED_BYTES = 1_200_000
"""etcd takes 1.5 MB for an object."""
_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
_PYTHON_NUMBER = re.compile(rb'("score"\s*+:\s*+)(?:NaN|-?Infinity)')

MERGES: Mapping[str, Callable[[Sequence[float]], float]] = {
    "Last": lambda values: values[-1],
    "Min": min,
    "Max": max,
    "Sum": sum,
    "Mean": lambda values: sum(values) / len(values),
}

K = TypeVar("K")
Dimensions = tuple[str, ...]
"""The values of DIMENSIONS."""
NO_DIMENSIONS = ("",) * len(DIMENSIONS)


class ScoringError(BerthError):
    """A round gave no scores. `reason` is for a condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ScoreProblem(NamedTuple):
    reason: str
    message: str


@dataclass(frozen=True)
class Scores:
    """What one round gave."""

    items: Mapping[str, int]
    gauges: Mapping[Dimensions, float] = field(default_factory=dict)
    """Neither rounded nor clamped."""
    clamped: int = 0
    problem: ScoreProblem | None = None
    """Why some or all of the items are missing."""
    nodes: Mapping[str, int] = field(default_factory=dict)
    """For the cluster's scheduler, from what has a `node` label."""


class ScoredSeries(NamedTuple):
    labels: Mapping[str, str]
    score: float


class _WireResult(msgspec.Struct, gc=False):
    metric: dict[str, str] | None = None
    score: msgspec.Raw = msgspec.Raw(b"null")


class _WireReply(msgspec.Struct):
    results: list[_WireResult]


def read_results(body: bytes | bytearray) -> list[ScoredSeries]:
    """A score that is not a number is read as NaN. Raises ScoringError."""
    too_many = ScoringError("BadReply", f"the reply has over {MAX_RESULTS:,} results; aggregate the query")
    if body.count(b"{") > 10 * MAX_RESULTS:  # Refuses a flood before it takes any memory.
        raise too_many
    try:
        results = msgspec.json.decode(_PYTHON_NUMBER.sub(rb"\1null", body), type=_WireReply).results
    except (ValueError, RecursionError) as error:
        shape = '{"results": [{"metric": {...}, "score": 1.5}]}'
        raise ScoringError("BadReply", f"the scorer's reply is not {shape}: {error}") from None
    if len(results) > MAX_RESULTS:
        raise too_many
    return [ScoredSeries(result.metric or {}, _number(result.score)) for result in results]


def scores_of(
    results: Sequence[ScoredSeries], template: str, cluster: str, score_name: str, aggregation: str = "Last"
) -> Scores:
    """`aggregation` merges results that have one item name, and those that have one series."""
    usable = [result for result in results if math.isfinite(result.score)]
    constants = {"cluster": cluster, "scoreName": score_name}
    raw = _merged(((_item_name(template, constants, labels), score) for labels, score in usable), aggregation)
    raw.pop("", None)
    problem = None
    if omitted := len(results) - len(usable):
        problem = ScoreProblem("NotANumber", f"{omitted} of {len(results)} results are NaN or not numbers")
    elif not results:
        problem = ScoreProblem("NoResults", "the scorer gave no results")
    elif not raw:
        problem = ScoreProblem(
            "NoResults", f"no result has the labels of scoreDimensionFormat {template[:200]!r}"
        )
    on_nodes = ((labels["node"], score) for labels, score in usable if labels.get("node"))
    # The last of a node's devices would say little about the node.
    by_node = _merged(on_nodes, "Mean" if aggregation == "Last" else aggregation)
    return Scores(
        {name: int(clamp(raw[name])) for name in sorted(raw)},
        _merged(((_dimensions(labels), score) for labels, score in usable), aggregation),
        sum(abs(score) >= MAX_SCORE + 1 for score in raw.values()),
        problem,
        {node: int(clamp(score)) for node, score in by_node.items()},
    )


def check_storable(items: Mapping[str, int]) -> None:
    """Raises ScoringError. The server keeps each name twice: once more to say who wrote it."""
    if sum(2 * len(name.encode()) + 80 for name in items) > _STORED_BYTES:
        fix = "use fewer labels in scoreDimensionFormat"
        raise ScoringError("TooManyItems", f"{len(items):,} items do not fit in one object; {fix}")


def clamp(score: float) -> float:
    return max(-MAX_SCORE, min(MAX_SCORE, score))


def _number(text: msgspec.Raw) -> float:
    try:
        return float(bytes(text))
    except ValueError:
        return math.nan


def _item_name(template: str, constants: Mapping[str, str], labels: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return labels.get(found[1], "") if found[1] in DIMENSIONS else constants.get(found[1], found[0])

    return _PLACEHOLDER.sub(value, template)


def _dimensions(labels: Mapping[str, str]) -> Dimensions:
    return tuple(labels.get(name, "").encode()[:_LABEL_BYTES].decode(errors="ignore") for name in DIMENSIONS)


def _merged(pairs: Iterable[tuple[K, float]], aggregation: str) -> dict[K, float]:
    groups: defaultdict[K, list[float]] = defaultdict(list)
    for key, score in pairs:
        groups[key].append(score)
    return {key: MERGES[aggregation](scores) for key, scores in groups.items()}
