"""Refusing the fields that a schema does not declare, while what is stored with one stays whole.

The API server's own way is pruning, which drops a field in silence for most clients, and from stored objects
too. So every object keeps unknown fields, and a rule counts them. A rule cannot see their names.
"""

from collections.abc import Iterator
from typing import Any

from berth.kube.crds import Schema

RULES = "x-kubernetes-validations"
KEEP_UNKNOWN = {"x-kubernetes-preserve-unknown-fields": True}
_EVEN_IF_NEW = {"optionalOldSelf": True}
_HEADER = ("apiVersion", "kind", "metadata")


def closed(root: Schema) -> Schema:
    """A write may have unknown fields only where the object had them. The status stays open."""
    fields = {name: part if name == "status" else _closed(part) for name, part in root["properties"].items()}
    return _ruled(root | {"properties": fields}, [_no_more_than_before(root, len(_HEADER))])


def unknown_fields(document: dict[str, Any], root: Schema) -> list[str]:
    """The paths of those that `closed` refuses."""
    content = {name: value for name, value in document.items() if name not in (*_HEADER, "status")}
    return list(_unknown(content, root, ""))


def _unknown(value: Any, schema: Schema, path: str) -> Iterator[str]:
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _unknown(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict) and "properties" in schema:
        for name, part in value.items():
            place = f"{path}.{name}".lstrip(".")
            if name in _allowed(schema):
                yield from _unknown(part, schema["properties"][name], place)
            else:
                yield place


def _closed(schema: Schema) -> Schema:
    if "items" in schema:
        return _ruled(_keeping(schema), list(_rules_of_items(schema)))
    if "properties" not in schema:
        return schema
    fields = {name: _closed(part) for name, part in schema["properties"].items()}
    return _ruled(schema | KEEP_UNKNOWN | {"properties": fields}, [_no_more_than_before(schema)])


def _keeping(schema: Schema) -> Schema:
    if "items" in schema:
        return schema | {"items": _keeping(schema["items"])}
    if "properties" not in schema:
        return schema
    fields = {name: _keeping(part) for name, part in schema["properties"].items()}
    return schema | KEEP_UNKNOWN | {"properties": fields}


def _rules_of_items(schema: Schema) -> Iterator[Schema]:
    """An item has no old value to compare with, so these go on the list.

    A new list and a changed one have a rule each: the server cannot bound the cost of an optional old list.
    """
    now, before = (_checks(schema, value, "") for value in ("self", "oldSelf"))
    for (holds, path, holder), (held, _, _) in zip(now, before, strict=True):
        yield _rule(f"oldSelf.hasValue() || {holds}", path, holder) | _EVEN_IF_NEW
        yield _rule(f"{holds} || !{held}", path, holder)


def _checks(schema: Schema, value: str, path: str) -> Iterator[tuple[str, str, Schema]]:
    """For each object within: CEL that holds if it has no unknown field, its path, and its schema."""
    if "items" in schema:
        item = f"item{path.count('[]')}"
        for check, place, holder in _checks(schema["items"], item, f"{path}[]"):
            yield f"{value}.all({item}, {check})", place, holder
    elif "properties" in schema:
        yield f"{_count(schema, value)} == 0", path, schema
        for name, part in schema["properties"].items():
            for check, place, holder in _checks(part, f"{value}.{name}", f"{path}.{name}"):
                yield f"(!has({value}.{name}) || {check})", place, holder


def _no_more_than_before(schema: Schema, undeclared: int = 0) -> Schema:
    before = f"oldSelf.hasValue() ? {_count(schema, 'oldSelf.value()')} : {undeclared}"
    return _rule(f"{_count(schema, 'self')} <= ({before})", "", schema) | _EVEN_IF_NEW


def _count(schema: Schema, value: str) -> str:
    """An object's size includes its unknown fields."""
    present = (f"(has(dyn({value}).{name}) ? 1 : 0)" for name in schema["properties"])
    return " - ".join((f"size(dyn({value}))", *present))


def _rule(rule: str, path: str, schema: Schema) -> Schema:
    place = f" in {path.removeprefix('[].').removesuffix('[]')}" if path.strip("[]") else ""
    fix = f"write only {', '.join(sorted(_allowed(schema)))}. `berth plan -f FILE` names the field"
    return {"rule": rule, "message": f"unknown field{place}; {fix}"}


def _allowed(schema: Schema) -> list[str]:
    """Some fields are declared only to be refused with a message of their own."""
    refused = (name for name, part in schema["properties"].items() if _is_refused(part))
    return list(schema["properties"].keys() - refused)


def _is_refused(schema: Schema) -> bool:
    return any(each["rule"] == "false" for each in schema.get(RULES, ()))


def _ruled(schema: Schema, rules: list[Schema]) -> Schema:
    return schema | {RULES: [*schema.get(RULES, ()), *rules]} if rules else schema
