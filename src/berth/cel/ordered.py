"""Kubernetes' quantities and semantic versions. They share the methods that compare."""

import math
import re
from fractions import Fraction
from typing import Any

from berth.api.quantity import MAX_VALUE, parse_quantity
from berth.cel.library import function, method, parses

_NUMBER = "(?:0|[1-9][0-9]{0,19})"
_IDENTIFIER = f"(?:{_NUMBER}|[0-9]*+[A-Za-z-][0-9A-Za-z-]*+)"
_SEMVER = re.compile(
    rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_IDENTIFIER}(?:\.{_IDENTIFIER})*)?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_BILLION = 10**9


def _quantity(text: str) -> str:
    """Spelled as a whole number of billionths, to which Kubernetes rounds it away from zero."""
    value = parse_quantity(text)
    size = min(abs(value), Fraction(MAX_VALUE)) if text.endswith("i") else abs(value)
    return str(math.ceil(size * _BILLION) * _sign(value))


def _sign(value: Fraction | int) -> int:
    return (value > 0) - (value < 0)


def _as_integer(quantity: str) -> int:
    whole, rest = divmod(int(quantity), _BILLION)
    if rest or not -MAX_VALUE - 1 <= whole <= MAX_VALUE:
        raise ValueError("cannot convert value to integer")
    return whole


def _semver(text: str) -> str:
    """Spelled without the build, which no comparison reads."""
    if not (match := _SEMVER.fullmatch(text)):
        raise ValueError(f"{text[:80]!r} is not a semantic version such as 1.30.1, with no leading v")
    return match[1]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in version.partition("-")[0].split(".")]


def _precedence(value: str) -> Any:
    if "." not in value:
        return int(value)
    prerelease = value.partition("-")[2]
    identifiers = [(0, int(part)) if part.isdigit() else (1, part) for part in prerelease.split(".")]
    return _numbers(value), not prerelease, identifiers


def _compare(left: str, right: str) -> int:
    first, second = _precedence(left), _precedence(right)
    return int(first > second) - int(first < second)


def quantity_value(text: str) -> bytes:
    """As a variable holds it. Raises ValueError."""
    return _quantity(text).encode()


def semver_value(text: str) -> bytes:
    """As a variable holds it. Raises ValueError."""
    return _semver(text).encode()


FUNCTIONS = (
    function("quantity", "string", "Quantity", _quantity),
    function("isQuantity", "string", "bool", parses(_quantity)),
    function("sign", "Quantity", "int", lambda quantity: _sign(int(quantity))),
    method("isInteger", "Quantity", "bool", parses(_as_integer)),
    method("asInteger", "Quantity", "int", _as_integer),
    method("asApproximateFloat", "Quantity", "double", lambda quantity: int(quantity) / _BILLION),
    method("add", "Quantity Quantity", "Quantity", lambda left, right: str(int(left) + int(right))),
    method("sub", "Quantity Quantity", "Quantity", lambda left, right: str(int(left) - int(right))),
    method("add", "Quantity int", "Quantity", lambda left, right: str(int(left) + right * _BILLION)),
    method("sub", "Quantity int", "Quantity", lambda left, right: str(int(left) - right * _BILLION)),
    function("semver", "string", "Semver", _semver),
    function("isSemver", "string", "bool", parses(_semver)),
    method("major", "Semver", "int", lambda version: _numbers(version)[0]),
    method("minor", "Semver", "int", lambda version: _numbers(version)[1]),
    method("patch", "Semver", "int", lambda version: _numbers(version)[2]),
    *(
        overload
        for pair in ("Quantity Quantity", "Semver Semver")
        for overload in (
            method("compareTo", pair, "int", _compare),
            method("isGreaterThan", pair, "bool", lambda left, right: _compare(left, right) > 0),
            method("isLessThan", pair, "bool", lambda left, right: _compare(left, right) < 0),
        )
    ),
)
