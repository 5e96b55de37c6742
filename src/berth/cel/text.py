"""Regular expressions, which RE2 matches in linear time, and JSON."""

import json
import math
from functools import lru_cache
from typing import Any

import re2  # type: ignore[import-untyped]

from berth.cel.library import method

SUFFIXES = {"format": '.split(" ", 1).map(s, string(bytes(s)))[0]'}
"""`%s` of bytes can give text that is not UTF-8, on which the engine would crash. This makes it an error."""


@lru_cache(maxsize=128)
def compile_pattern(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = 1 << 20
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"invalid regular expression: {error.args[0].decode(errors='replace')}") from None


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    found: list[str] = []
    previous_end = -1
    for match in compile_pattern(pattern).finditer(text):
        if len(found) == limit:
            break
        if match.end() > previous_end:  # Go leaves out an empty match that touches the one before
            found.append(match.group())
        previous_end = match.end()
    return found


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a JSON number")
    return number


def _parse_json(text: str) -> Any:
    return json.loads(text, parse_int=_number, parse_float=_number, parse_constant=_number)


FUNCTIONS = (
    method("find", "string string", "string", lambda text, pattern: "".join(_find_all(text, pattern, 1))),
    method("findAll", "string string", "list<string>", _find_all),
    method("findAll", "string string int", "list<string>", _find_all),
    method("parseJSON", "string", "dyn", _parse_json),
)
