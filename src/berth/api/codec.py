"""JSON to models and back."""

import re
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec

from berth.api.meta import Labels
from berth.api.quantity import ResourceList
from berth.errors import InputError

T = TypeVar("T")

_FIXES = {
    "Expected `str.*, got": "put the value in quotes",
    "Expected `array.*, got": "write a list, with `- ` before each item",
    "Expected `object": "write `key: value` pairs",
    "Expected `int.*, got": "write a whole number, without quotes",
    "Expected `float.*, got": "write a number, without quotes",
    "Expected `bool.*, got": "write true or false, without quotes",
    "RFC3339": "write a time like 2026-01-31T12:00:00Z",
    "timezone": "end the time with Z or an offset",
    "missing required field": "add it",
}


class FieldError(InputError):
    """One field of an object is wrong. Whoever catches it knows the object, and names it."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)


def decode(data: bytes | msgspec.Raw, model: type[T]) -> T:
    """Raises FieldError, or msgspec.DecodeError if `data` is not JSON."""
    try:
        decoded: T = _decoder(model).decode(data)  # type: ignore[arg-type]
    except msgspec.ValidationError:
        return convert(msgspec.json.decode(data), model)
    return decoded


def convert(document: Any, model: type[T]) -> T:
    """As in the API server, a null is an absent field. Raises FieldError."""
    try:
        return msgspec.convert(document, model, dec_hook=_from_json)
    except msgspec.ValidationError:
        pass  # Looking for nulls costs more than converting, so it waits until one may be the cause.
    try:
        return msgspec.convert(_without_nulls(document), model, dec_hook=_from_json)
    except msgspec.ValidationError as error:
        raise _field_error(str(error)) from None
    except RecursionError:
        raise FieldError("", "nested too deeply to be a Kubernetes object") from None


def encode(value: Any) -> bytes:
    return _ENCODER.encode(value)


def _field_error(report: str) -> FieldError:
    problem, field = re.fullmatch(r"(.*?)(?: - at `\$\.?(.*)`)?", report, re.DOTALL).groups("")  # type: ignore[union-attr]
    fix = next((f"; {fix}" for sign, fix in _FIXES.items() if re.search(sign, problem)), "")
    return FieldError(field, problem + fix)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value


def _from_json(model: type[Labels | ResourceList], value: Any) -> Labels | ResourceList:
    if not isinstance(value, dict):
        raise ValueError("Expected `object`")
    try:
        return _shared(model, tuple(value.items()), tuple(map(type, value.values())))
    except TypeError:
        raise ValueError("a value is a list or a map; write one value for each key") from None


@lru_cache(maxsize=16384)
def _shared(
    model: type[Labels | ResourceList], items: tuple[tuple[str, Any], ...], _types: tuple[type, ...]
) -> Labels | ResourceList:
    """Replicas repeat their labels and requests: parse and keep them once. `_types` tells 1 from true."""
    return model.from_json(dict(items))


@cache
def _decoder(model: type[Any]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(model, dec_hook=_from_json)


def _to_json(value: Any) -> Any:
    if isinstance(value, ResourceList):
        return value.to_json()
    raise NotImplementedError(f"cannot write {type(value).__name__} as JSON")


_ENCODER = msgspec.json.Encoder(enc_hook=_to_json)
