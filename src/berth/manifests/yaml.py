"""YAML and JSON, read and written as kubectl does.

PyYAML parses. Values are built here, straight from its events: its own builder types scalars
differently from kubectl (`12:30`, `1e3`, `y`), has no limits, and takes several times as long.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import yaml

from berth.errors import InputError
from berth.manifests.files import text_of

MAX_DEPTH = 200
MAX_ALIASED_VALUES = 500_000
"""Aliases may repeat this many values, and one more for each character of the text."""
_CHARACTERS_A_VALUE = 32
"""Long text counts as several values, since whatever writes it out copies it."""

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("~ null ", None))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(
    r"[-+]?(?:(0[0-7]{1,22})|0|[1-9]\d{0,19}|0[xX][\da-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64})"
)
_FLOAT = re.compile(r"[-+]?(?:\.\d+|\d+(?:\.\d*)?)(?:[eE][-+]?\d+)?")
_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_NO_BREAK_SPACE = "\xa0"
_SYNTAX_FIXES = {
    "```": "remove the Markdown fence (```)",
    _NO_BREAK_SPACE: "replace the no-break spaces, which come from web pages, with plain ones",
    "\t": "indent with spaces, not tabs",
}


def load_documents(data: bytes) -> Iterator[Any]:
    """Each document that is not empty. Raises InputError, with the line, on reaching a malformed one."""
    text = text_of(data)
    try:
        documents = _json_documents(text) if text.lstrip().startswith("{") else None
        yield from _yaml_documents(text) if documents is None else documents
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"byte {error.position}: a control character; is this a text file?") from None


def load_document(data: bytes) -> Any:
    """Of a file that must hold exactly one. Raises InputError."""
    documents = list(islice(load_documents(data), 2))
    if len(documents) != 1:
        raise InputError("has several documents; keep one" if documents else "is empty")
    return documents[0]


def dump(value: Any) -> str:
    """YAML for plain dicts, lists and scalars, which kubectl reads back unchanged."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _json_documents(text: str) -> list[Any] | None:
    """None if it is not JSON: YAML may begin with a brace too."""
    documents, position, decoder = [], 0, json.JSONDecoder(parse_float=_number)
    with suppress(ValueError, RecursionError):
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            document, position = decoder.raw_decode(text, position)
            documents.append(document)
        if _SURROGATE.search(text):
            json.dumps(documents, ensure_ascii=False).encode()  # Half a pair is no text, and fails here.
        return documents if _depth(documents) <= MAX_DEPTH else None
    return None


def _depth(level: list[Any]) -> int:
    depth = 0
    while level := [each for each in level if type(each) is dict or type(each) is list]:
        level = list(chain.from_iterable(each.values() if type(each) is dict else each for each in level))
        depth += 1
    return depth


def _yaml_documents(text: str) -> Iterator[Any]:
    builder = _Builder(text)
    while (event := builder.next_event()) is not None:
        if type(event) is yaml.DocumentStartEvent and (document := builder.document()) is not None:
            yield document


class _Builder:
    def __init__(self, text: str) -> None:
        self.next_event: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, Any] = {}
        self._aliased_values_left = MAX_ALIASED_VALUES + len(text)

    def document(self) -> Any:
        self._anchors.clear()
        return self._value(self.next_event(), 0)

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            is_text = event.style or event.tag == "tag:yaml.org,2002:str"
            value = event.value if is_text else _plain_scalar(event.value)
        elif kind is yaml.AliasEvent:
            return self._alias(event, depth)
        elif depth >= MAX_DEPTH:
            raise _refusal(event, _TOO_DEEP)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self.next_event()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            value = self._value(self.next_event(), depth)
            if key == "<<" and not getattr(event, "style", ""):
                for other in reversed(value if isinstance(value, list) else [value]):
                    if not isinstance(other, dict):
                        raise _refusal(event, "`<<` merges only maps")
                    mapping.update(other)
            elif depth == 1 and key == "kind" and {"kind", "metadata"} <= mapping.keys():
                raise _refusal(
                    event, "a second `kind` would hide the object above; put `---` between objects"
                )
            elif type(key) is str:
                if _NO_BREAK_SPACE in key and key[0] == _NO_BREAK_SPACE and not getattr(event, "style", ""):
                    raise _refusal(event, _SYNTAX_FIXES[_NO_BREAK_SPACE])
                mapping[key] = value
            elif isinstance(key, int | float):
                mapping[json.dumps(key)] = value
            else:
                raise _refusal(
                    event, "a key is empty, a list or a map; if this is a template, render it first"
                )
        return mapping

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _refusal(event, f"*{event.anchor} has no &{event.anchor} above it in this document")
        level = [self._anchors[event.anchor]]
        while level:
            keys = (key for each in level if type(each) is dict for key in each)
            characters = sum(len(each) for each in chain(level, keys) if type(each) is str)
            self._aliased_values_left -= len(level) + characters // _CHARACTERS_A_VALUE
            depth += 1
            if self._aliased_values_left < 0:
                raise _refusal(event, f"aliases repeat more than {MAX_ALIASED_VALUES:,} values")
            if depth > MAX_DEPTH:
                raise _refusal(event, _TOO_DEEP)
            nested = (
                each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
            )
            level = [value for values in nested for value in values]
        return self._anchors[event.anchor]


@lru_cache(maxsize=4096)
def _plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or not text.isascii():
        return text
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        return int(digits, 8 if integer[1] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return _number(digits)
    return text


def _number(text: str) -> int | float:
    """kubectl sends 2.0 as 2."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 1e21 else number


def _refusal(event: Any, problem: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {problem}")


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> InputError:
    mark = error.problem_mark
    assert mark is not None
    lines = text.split("\n", mark.line + 1)[max(mark.line - 1, 0) : mark.line + 1]
    fixes = (fix for line in reversed(lines) for sign, fix in _SYNTAX_FIXES.items() if sign in line)
    fix = next(fixes, "check the indentation, quotes and brackets up to here")
    return InputError(
        f"line {mark.line + 1}, column {mark.column + 1}: not valid YAML or JSON: {error.problem}; {fix}"
    )


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        needs_quotes = not isinstance(_plain_scalar(text), str) or text.startswith(_NO_BREAK_SPACE)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_text)
