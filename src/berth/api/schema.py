"""What a model says of its fields for the CRD that is generated from it, and the matching checks."""

import re
from typing import Annotated, TypeAlias

from msgspec import Meta

from berth.api.codec import FieldError

DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
_KEY = rf"^({DNS_NAME}/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$"
_DECIMAL = r"(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"
QUANTITY_SCHEMA = {"pattern": rf"^(\+|-)?{_DECIMAL}(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?{_DECIMAL}))?$"}

REQUIRED = Meta(extra={"required": True})
"""For the schema alone: a field with a default that the CRD still lists as required."""


class ChoiceError(FieldError, ValueError):
    """A ValueError too, so that msgspec adds the path when a model raises it."""


def one_of(choices: tuple[str, ...]) -> Meta:
    """For the schema alone. `check_choice` enforces it, as msgspec's own error would not list the choices."""
    return Meta(extra_json_schema={"enum": list(choices)})


def within(limit: int) -> Meta:
    """For the schema alone. `check_within` enforces it."""
    return Meta(extra_json_schema={"format": "int32", "minimum": -limit, "maximum": limit})


def shaped(pattern: str) -> Meta:
    """For the schema alone. `check_shape` enforces it."""
    return Meta(extra_json_schema={"pattern": pattern})


def keyed_by(*fields: str) -> Meta:
    """For the schema alone: these fields tell a list's items apart, so an apply merges item by item."""
    keys = list(fields)
    return Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys})


def defaulting_to(value: object) -> Meta:
    """For the schema alone, where the default is an object, 0 or empty."""
    return Meta(extra_json_schema={"default": value})


def check_shape(field: str, value: str, pattern: str, fix: str) -> None:
    if not re.fullmatch(pattern, value):
        raise ValueError(f"{field} cannot be {value[:80]!r}; write {fix}")


def check_key(field: str, key: str) -> None:
    check_shape(field, key, _KEY, "a name of letters, digits, '-', '_' and '.', after any prefix/")


def check_choice(field: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        problem = f"cannot be {value[:80]!r}" if value else "is not set"
        raise ChoiceError("", f"{field} {problem}; write one of {', '.join(choices)}")


def check_within(field: str, value: int, limit: int) -> None:
    if abs(value) > limit:
        raise ValueError(f"{field} cannot be {value}; write a whole number from {-limit} to {limit}")


Key: TypeAlias = Annotated[str, Meta(max_length=316), shaped(_KEY)]
Value: TypeAlias = Annotated[str, Meta(max_length=1024)]
Quantity: TypeAlias = int | Annotated[str, Meta(extra_json_schema=QUANTITY_SCHEMA)]
NamespaceName: TypeAlias = Annotated[str, Meta(max_length=63, pattern=f"^{DNS_LABEL}$")]
