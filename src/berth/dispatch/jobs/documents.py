"""Reading and changing the parts of an object that is kept as it came."""

from typing import Any, TypeAlias

from berth.api.codec import FieldError
from berth.api.kueue import Document

Path: TypeAlias = tuple[str | int, ...]


def at(value: Any, *path: str | int) -> Any:
    """None if there is nothing."""
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def map_at(value: Any, *path: str | int) -> Document:
    return found if isinstance(found := at(value, *path), dict) else {}


def maps_at(value: Any, *path: str | int) -> list[Document]:
    """An item that is no map is given as an empty one, so that the others keep their indexes."""
    return [map_at(each) for each in found] if isinstance(found := at(value, *path), list) else []


def text_at(value: Any, *path: str | int) -> str:
    return found if isinstance(found := at(value, *path), str) else ""


def number_at(value: Any, *path: str | int) -> int:
    """Of a status. 0 if there is none."""
    return found if isinstance(found := at(value, *path), int) else 0


def count_at(spec: Document, *path: str | int, default: int = 1) -> int:
    """Raises FieldError."""
    if (found := at(spec, *path)) is None:
        return default
    if type(found) is not int or found < 0:
        raise FieldError(written(path), f"{str(found)[:40]!r} is no count; write a whole number, 0 or more")
    return found


def written(path: Path) -> str:
    """One that begins in the spec."""
    return "spec" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)


def with_value(value: Any, path: Path, new: Any) -> Any:
    """A changed copy. None removes the field."""
    if not path:
        return new
    step, rest = path[0], path[1:]
    if isinstance(step, int):
        return [with_value(each, rest, new) if index == step else each for index, each in enumerate(value)]
    fields = map_at(value)
    if new is None and (not rest or step not in fields):
        return {name: each for name, each in fields.items() if name != step}
    return fields | {step: with_value(fields.get(step), rest, new)}
