"""The merge patch (RFC 7386) that turns one typed value into another."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
import msgspec.inspect as types

from berth.api.quantity import ResourceList


def merge_patch(
    old: msgspec.Struct | Mapping[str, Any] | None, new: msgspec.Struct | Mapping[str, Any]
) -> dict[str, Any]:
    """Only what differs, with a null for what is gone or back at its default. A list is replaced whole."""
    return _difference(to_json(old) or {}, to_json(new))


def to_json(value: Any) -> Any:
    """As the API server stores it: without nulls, and without defaults unless the field is `REQUIRED`."""
    match value:
        case msgspec.Struct():
            return {
                key: to_json(item)
                for name, key, omitted in _fields(type(value))
                if (item := getattr(value, name)) is not None and item != omitted
            }
        case ResourceList():
            return value.to_json()
        case Mapping():
            return {key: to_json(item) for key, item in value.items()}
        case tuple() | list():
            return [to_json(item) for item in value]
    return msgspec.to_builtins(value)


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    patch: dict[str, Any] = {key: None for key in old if key not in new}
    for key, value in new.items():
        if (before := old.get(key)) != value:
            are_maps = isinstance(before, dict) and isinstance(value, dict)
            patch[key] = _difference(old[key], value) if are_maps else value
    return patch


@cache
def _fields(model: type[msgspec.Struct]) -> list[tuple[str, str, Any]]:
    """The name of each, its key in JSON, and the value at which it is left out."""

    def omitted(field: types.Field) -> Any:
        extra = field.type.extra if isinstance(field.type, types.Metadata) else None
        if (extra or {}).get("required") or not model.__struct_config__.omit_defaults:
            return None
        return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()

    info = types.type_info(model)
    assert isinstance(info, types.StructType)
    return [(field.name, field.encode_name, omitted(field)) for field in info.fields]
