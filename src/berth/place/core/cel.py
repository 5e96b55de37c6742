"""Compiling an expression, and running it on a cluster."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias

import msgspec
from cel_expr_python import cel  # type: ignore[import-untyped]

from berth.api.codec import FieldError, encode
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.cel import library
from berth.cel.cost import MAX_COST
from berth.cel.engine import Environment, Predicate

Scores: TypeAlias = Mapping[tuple[str, str], AddOnPlacementScore]
"""By cluster and name."""

MAX_LENGTH = 16_384
MAX_SELECTOR_COST = 10 * MAX_COST

_SCORES_PARAMETERS = [cel.Type.MAP, cel.Type.STRING]


class Program:
    def __init__(self, source: str) -> None:
        """Raises ValueError."""
        if len(source.encode()) > MAX_LENGTH:
            raise ValueError(f"is longer than {MAX_LENGTH} bytes; split it into several expressions")
        self._predicate = Predicate(source, _environment())
        self.cost = self._predicate.cost
        names = [call.children[1] for call in self._predicate.syntax.calls("scores")]
        self.named_scores = tuple(dict.fromkeys(name.text for name in names if name.kind == "constant"))
        self._computes_score_names = any(name.kind != "constant" for name in names)

    def may_read(self, score: str) -> bool:
        """Whether a change to an AddOnPlacementScore of this name can change a verdict."""
        return self._computes_score_names or score in self.named_scores

    def mismatch(self, cluster: ManagedCluster, scores: Scores) -> str:
        """Empty if the expression is true of the cluster, or else why it is not."""

        def read_scores(receiver: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
            if "metadata" not in receiver:
                raise ValueError("scores() is a method of managedCluster")
            if (score := scores.get((cluster.name, name))) is None:
                raise ValueError(f"there is no AddOnPlacementScore {name!r}")
            return [{"name": item.name, "value": item.value} for item in score.status.scores]

        functions = [cel.Function("scores", _SCORES_PARAMETERS, True, read_scores, cel.Type.LIST)]
        verdict = self._predicate.verdict(_document(cluster), functions)
        return verdict if isinstance(verdict, str) else "" if verdict else "is false"


def compile_selector(sources: Sequence[str], field: str) -> tuple[Program, ...]:
    """Raises FieldError."""
    programs, cost = [], 0.0
    for index, source in enumerate(sources):
        try:
            programs.append(_program(source))
        except ValueError as error:
            raise FieldError(f"{field}[{index}]", str(error)) from None
        if (cost := cost + programs[-1].cost) > MAX_SELECTOR_COST:
            raise FieldError(field, "together they may cost too much; use fewer or simpler expressions")
    return tuple(programs)


# Placements that share an expression share its Program, and so its verdicts.
_program = lru_cache(maxsize=1024)(Program)


@cache
def _environment() -> Environment:
    scores = library.method("scores", "dyn string", "list<dyn>", None)
    overload = cel.Overload("scores", cel.Type.LIST, _SCORES_PARAMETERS, is_member=True)
    return Environment("managedCluster", [(scores, cel.FunctionDecl("scores", [overload]))])


def _document(cluster: ManagedCluster) -> dict[str, Any]:
    """The object as it was written, with the fields that Open Cluster Management always shows."""
    document: dict[str, Any] = msgspec.json.decode(encode(cluster))  # the engine takes no tuples
    spec, status = document.setdefault("spec", {}), document.setdefault("status", {})
    spec["hubAcceptsClient"] = cluster.spec.hub_accepts_client
    spec["leaseDurationSeconds"] = cluster.spec.lease_duration_seconds
    status.setdefault("version", {})
    for condition in status.get("conditions", ()):
        condition.setdefault("message", "")
    for field in {"allocatable", "capacity"} & status.keys():
        status[field] = {name: str(amount) for name, amount in status[field].items()}
    return document
