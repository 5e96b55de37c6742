"""Compiling an expression over one variable, with Kubernetes' libraries, and running it."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import ext_optional, ext_strings  # type: ignore[import-untyped]

from berth.cel import addresses, formats, library, lists, ordered, text, urls
from berth.cel.cost import MAX_ITERATIONS, cost_of
from berth.cel.optionals import check_optionals
from berth.cel.syntax import tree

MAX_MESSAGE = 300

_FUNCTIONS = [f for module in (addresses, formats, lists, ordered, text, urls) for f in module.FUNCTIONS]
_OPTIONAL_RESULT = "Unimplemented type: 17"
_STATUS_CODE = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")


class Environment:
    """`late` functions are given their code with each run. They are declared once for each of two engines."""

    def __init__(
        self,
        variable: str,
        late: Sequence[tuple[library.Function, cel.FunctionDecl]] = (),
        extensions: Sequence[Any] = (),
    ) -> None:
        def engine(extension: cel.CelExtension, functions: list[cel.FunctionDecl]) -> cel.Env:
            return cel.NewEnv(
                variables={variable: cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
                extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional(), *extensions, extension],
                functions=functions,
            )

        self.variable = variable
        self.taking_collections = {f.name for f in (*lists.FUNCTIONS, *(each for each, _ in late))}
        self.checker = engine(library.for_checking([*_FUNCTIONS, *(each for each, _ in late)]), [])
        self.runner = engine(library.for_running(_FUNCTIONS), [each for _, each in late])


class Predicate:
    def __init__(self, source: str, environment: Environment) -> None:
        """Raises ValueError."""
        self._variable, runner = environment.variable, environment.runner
        try:
            self.syntax = tree(runner.compile(source, disable_check=True).serialize())
            source = library.with_suffixes(source, formats.SUFFIXES)
            environment.checker.compile(source)
            self._expression = runner.compile(
                library.with_suffixes(source, lists.SUFFIXES | text.SUFFIXES), disable_check=True
            )
        except RuntimeError as error:
            raise ValueError(f"does not compile: {_message(error)}") from None
        self.cost = cost_of(self.syntax, self._variable)
        check_optionals(self.syntax, environment.taking_collections)
        for call in self.syntax.calls("find", "findAll"):
            if call.children[1].kind == "constant":
                text.compile_pattern(call.children[1].text)

    def verdict(self, value: dict[str, Any], late: Sequence[cel.Function] = ()) -> bool | str:
        """Text says why it is neither true nor false."""
        try:
            result = self._expression.eval(data={self._variable: value}, functions=list(late))
            kind = result.type()
            if kind == cel.Type.BOOL:
                return bool(result.value())
            if kind != cel.Type.ERROR:
                return sys.intern(f"gives {kind.name().lower()}, not true or false")
            failure = result.value()
        except (RuntimeError, UnicodeError) as error:
            if str(error) == _OPTIONAL_RESULT:
                return "gives an optional, not true or false"
            failure = error
        return sys.intern(f"fails: {_message(failure)}")


def _message(failure: object) -> str:
    """The engine's first line, in the user's terms."""
    message = _STATUS_CODE.sub("", str(failure).partition("\n")[0])
    message = re.sub(r"^ERROR: <input>:(\d+):(\d+): ", r"line \1, column \2: ", message)
    message = message.replace("Iteration budget exceeded", f"its loops turn more than {MAX_ITERATIONS} times")
    message = message.replace(" (in container '')", "")
    for stand_in, name in library.STAND_INS.items():
        message = message.replace(stand_in, name)
    return message[:MAX_MESSAGE]
