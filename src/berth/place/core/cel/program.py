"""Compiling an expression, and running it on a cluster."""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias

import msgspec
from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import ext_optional, ext_strings  # type: ignore[import-untyped]

from berth.api.codec import FieldError, encode
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.place.core.cel import addresses, formats, library, lists, ordered, text, urls
from berth.place.core.cel.cost import MAX_COST, MAX_ITERATIONS, cost_of
from berth.place.core.cel.optionals import check_optionals
from berth.place.core.cel.syntax import tree

Scores: TypeAlias = Mapping[tuple[str, str], AddOnPlacementScore]
"""By cluster and name."""

MAX_LENGTH = 16_384
MAX_MESSAGE = 300
MAX_SELECTOR_COST = 10 * MAX_COST

_FUNCTIONS = [f for module in (addresses, formats, lists, ordered, text, urls) for f in module.FUNCTIONS]
_TAKING_COLLECTIONS = {"scores", *(f.name for f in lists.FUNCTIONS)}
_SCORES_PARAMETERS = [cel.Type.MAP, cel.Type.STRING]
_OPTIONAL_RESULT = "Unimplemented type: 17"
_STATUS_CODE = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")


class Program:
    def __init__(self, source: str) -> None:
        """Raises ValueError."""
        if len(source.encode()) > MAX_LENGTH:
            raise ValueError(f"is longer than {MAX_LENGTH} bytes; split it into several expressions")
        checker, runner = _environments()
        try:
            syntax = tree(runner.compile(source, disable_check=True).serialize())
            source = library.with_suffixes(source, formats.SUFFIXES)
            checker.compile(source)
            self._expression = runner.compile(
                library.with_suffixes(source, lists.SUFFIXES | text.SUFFIXES), disable_check=True
            )
        except RuntimeError as error:
            raise ValueError(f"does not compile: {_message(error)}") from None
        self.cost = cost_of(syntax)
        check_optionals(syntax, _TAKING_COLLECTIONS)
        for call in syntax.calls("find", "findAll"):
            if call.children[1].kind == "constant":
                text.compile_pattern(call.children[1].text)
        names = [call.children[1] for call in syntax.calls("scores")]
        self.named_scores = tuple(dict.fromkeys(name.text for name in names if name.kind == "constant"))
        self._computes_score_names = any(name.kind != "constant" for name in names)

    def may_read(self, score: str) -> bool:
        """Whether a change to an AddOnPlacementScore of this name can change a verdict."""
        return self._computes_score_names or score in self.named_scores

    def objection(self, cluster: ManagedCluster, scores: Scores) -> str:
        """Empty if the expression is true of the cluster, or else why it is not."""

        def read_scores(receiver: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
            if "metadata" not in receiver:
                raise ValueError("scores() is a method of managedCluster")
            if (score := scores.get((cluster.name, name))) is None:
                raise ValueError(f"there is no AddOnPlacementScore {name!r}")
            return [{"name": item.name, "value": item.value} for item in score.status.scores]

        functions = [cel.Function("scores", _SCORES_PARAMETERS, True, read_scores, cel.Type.LIST)]
        try:
            result = self._expression.eval(data={"managedCluster": _document(cluster)}, functions=functions)
            kind = result.type()
            if kind == cel.Type.BOOL:
                return "" if result.value() else "is false"
            if kind != cel.Type.ERROR:
                return sys.intern(f"gives {kind.name().lower()}, not true or false")
            failure = result.value()
        except (RuntimeError, UnicodeError) as error:
            if str(error) == _OPTIONAL_RESULT:
                return "gives an optional, not true or false"
            failure = error
        return sys.intern(f"fails: {_message(failure)}")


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
def _environments() -> tuple[cel.Env, cel.Env]:
    """One to check types and one to run: see `library`."""
    scores = library.method("scores", "dyn string", "list<dyn>", None)
    late_scores = cel.Overload("scores", cel.Type.LIST, _SCORES_PARAMETERS, is_member=True)
    checking = library.for_checking([*_FUNCTIONS, scores])
    running = library.for_running(_FUNCTIONS)
    return _environment(checking, []), _environment(running, [cel.FunctionDecl("scores", [late_scores])])


def _environment(extension: cel.CelExtension, functions: list[cel.FunctionDecl]) -> cel.Env:
    return cel.NewEnv(
        variables={"managedCluster": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional(), extension],
        functions=functions,
    )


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


def _message(failure: object) -> str:
    """The engine's first line, in the user's terms."""
    message = _STATUS_CODE.sub("", str(failure).partition("\n")[0])
    message = re.sub(r"^ERROR: <input>:(\d+):(\d+): ", r"line \1, column \2: ", message)
    message = message.replace("Iteration budget exceeded", f"its loops turn more than {MAX_ITERATIONS} times")
    message = message.replace(" (in container '')", "")
    for stand_in, name in library.STAND_INS.items():
        message = message.replace(stand_in, name)
    return message[:MAX_MESSAGE]
