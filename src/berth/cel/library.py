"""Declaring functions to the CEL engine, which lets Python define no types.

So an expression is compiled twice. For the type check, each custom type is a distinct kind of map that
nobody writes. At run time its values are bytes that hold a canonical spelling, so that `==` and `string()`
just work.

Nor can Python return an optional, a duration or a timestamp. Such a function returns a list, and a suffix
that is put after each call turns the list into the value.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from cel_expr_python import cel  # type: ignore[import-untyped]

_T = cel.Type
_CUSTOM_VALUES = {
    "Quantity": "bool",
    "Semver": "int",
    "URL": "uint",
    "IP": "double",
    "CIDR": "string",
    "Format": "bytes",
}
STAND_INS = {f"map(bool, {value})": name for name, value in _CUSTOM_VALUES.items()}
"""What the engine's messages call each custom type."""

_PLAIN = {
    "bool": _T.BOOL,
    "bytes": _T.BYTES,
    "double": _T.DOUBLE,
    "duration": _T.DURATION,
    "dyn": _T.DYN,
    "int": _T.INT,
    "map": _T.MAP,
    "string": _T.STRING,
    "timestamp": _T.TIMESTAMP,
    "uint": _T.UINT,
}

_TOKEN = re.compile(
    r"""
    //[^\n]* | `[^`]*`
    | \b[bB]?[rR][bB]?(?P<raw>'{3}|"{3}|'|").*?(?P=raw)
    | (?P<quote>'{3}|"{3}|'|")(?:\\.|[^\\])*?(?P=quote)
    | (?:\b(?P<function>\w++)\s*+)?(?P<open>\() | (?P<close>\))
    """,
    re.VERBOSE | re.DOTALL,
)


class Function(NamedTuple):
    """One overload. It may raise ValueError, and gets and gives a custom type as its spelling."""

    name: str
    parameters: tuple[str, ...]
    result: str
    run: Callable[..., Any] | None
    is_method: bool


def function(name: str, parameters: str, result: str, run: Callable[..., Any] | None) -> Function:
    return Function(name, tuple(parameters.split()), result, run, is_method=False)


def method(name: str, parameters: str, result: str, run: Callable[..., Any] | None) -> Function:
    """The first of `parameters` is the receiver."""
    return Function(name, tuple(parameters.split()), result, run, is_method=True)


def parses(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def test(text: str) -> bool:
        try:
            parse(text)
        except ValueError:
            return False
        return True

    return test


def with_suffixes(source: str, suffixes: Mapping[str, str]) -> str:
    """Put its suffix after each call of the functions in `suffixes`."""
    pending: list[str] = []

    def rewrite(token: re.Match[str]) -> str:
        if token["open"]:
            pending.append(suffixes.get(token["function"], ""))
        return token[0] + pending.pop() if token["close"] and pending else token[0]

    return _TOKEN.sub(rewrite, source)


def for_checking(functions: Iterable[Function]) -> cel.CelExtension:
    return _extension(
        (f.name, cel.Overload(f"f{index}", _checked(f.result), [*map(_checked, f.parameters)], f.is_method))
        for index, f in enumerate(functions)
    )


def for_running(functions: Iterable[Function]) -> cel.CelExtension:
    """Overloads that look alike at run time must share one implementation."""
    overloads: dict[tuple[str, tuple[str, ...], bool], Callable[..., Any]] = {}
    for f in functions:
        if f.run:
            kinds = tuple("bytes" if p in _CUSTOM_VALUES else p.partition("<")[0] for p in f.parameters)
            overloads.setdefault((f.name, kinds, f.is_method), _adapted(f, f.run))
    return _extension(
        (name, cel.Overload(f"f{index}", _T.DYN, [_PLAIN.get(k, _T.LIST) for k in kinds], is_method, run))
        for index, ((name, kinds, is_method), run) in enumerate(overloads.items())
    )


def _checked(name: str) -> cel.Type:
    if name in _CUSTOM_VALUES:
        return _T.Map(_T.BOOL, _PLAIN[_CUSTOM_VALUES[name]])
    if name.startswith("list<"):
        return _T.List(_checked(name[5:-1]))
    if name.startswith("map<"):
        return _T.Map(_T.STRING, _checked(name[4:-1]))
    return _PLAIN[name]


def _adapted(declared: Function, run: Callable[..., Any]) -> Callable[..., Any]:
    is_custom = [parameter in _CUSTOM_VALUES for parameter in declared.parameters]

    def call(*arguments: Any) -> Any:
        try:
            result = run(
                *[a.decode() if custom else a for a, custom in zip(arguments, is_custom, strict=True)]
            )
        except (TypeError, ArithmeticError, RecursionError) as error:
            # Only a ValueError becomes a CEL error, which `||` and `&&` can absorb.
            raise ValueError(f"{declared.name}: {error}") from None
        return result.encode() if declared.result in _CUSTOM_VALUES else result

    return call


def _extension(overloads: Iterable[tuple[str, cel.Overload]]) -> cel.CelExtension:
    by_name: dict[str, list[cel.Overload]] = {}
    for name, overload in overloads:
        by_name.setdefault(name, []).append(overload)
    return cel.CelExtension("berth", [cel.FunctionDecl(name, found) for name, found in by_name.items()])
