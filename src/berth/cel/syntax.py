"""The tree of an expression. The engine shows it only as a serialized `cel.expr.ParsedExpr`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, eq=False)
class Expression:
    kind: Literal["constant", "variable", "select", "call", "collection", "loop"]
    text: str = ""
    """The value of a string, or the name of a variable, a field, a function or a loop's variable."""
    children: tuple["Expression", ...] = ()
    """A call's receiver and arguments. A loop's range, start, step and result."""
    accumulator: str = ""

    def calls(self, *names: str) -> Iterator["Expression"]:
        if self.kind == "call" and self.text in names:
            yield self
        for child in self.children:
            yield from child.calls(*names)


def tree(serialized: bytes) -> Expression:
    parsed = _fields(serialized)[2][0]  # the value of a protobuf Any
    return _node(_fields(parsed)[2][0])


def _node(message: bytes) -> Expression:
    """The numbers are those of the fields of `cel.expr.Expr` and of its parts."""
    [(kind, [body])] = _fields(message).items()
    fields = _fields(body)

    def text(*numbers: int) -> str:
        return b"".join(part for number in numbers for part in fields[number]).decode(errors="replace")

    def nodes(*numbers: int) -> tuple[Expression, ...]:
        return tuple(_node(part) for number in numbers for part in fields[number])

    match kind:
        case 3:
            return Expression("constant", text(6, 7))
        case 4:
            return Expression("variable", text(1))
        case 5:
            return Expression("select", text(2), nodes(1))
        case 6:
            return Expression("call", text(2), nodes(1, 3))
        case 7:
            unwrapped = set(_varints(b"".join(fields[2])))  # as in [?item]
            items = (
                Expression("call", "value", (n,)) if at in unwrapped else n for at, n in enumerate(nodes(1))
            )
            return Expression("collection", children=tuple(items))
        case 8:
            entries = map(_fields, fields[2])
            return Expression(
                "collection", children=tuple(_node(part) for e in entries for part in e[3] + e[4])
            )
    return Expression("loop", text(1), nodes(2, 4, 6, 7), accumulator=text(3))


def _fields(message: bytes) -> dict[int, list[bytes]]:
    """The strings and the messages in a protobuf message, by field. Numbers are left out."""
    fields = defaultdict(list)
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == 1:
            at += 8
            continue
        value, at = _varint(message, at)
        if wire_type == 2:
            fields[number].append(message[at : at + value])
            at += value
    return fields


def _varints(packed: bytes) -> Iterator[int]:
    at = 0
    while at < len(packed):
        value, at = _varint(packed, at)
        yield value


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while message[at] & 0x80:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | message[at] << shift, at + 1
