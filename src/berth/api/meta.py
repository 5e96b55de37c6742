"""What all kinds share.

A model declares only the fields that berth reads. So never write one back whole: patch or apply.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

import msgspec

Time = Annotated[datetime, msgspec.Meta(tz=True)]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Model(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Part of an object. With tuples and `Labels` for fields it is hashable, and can key a cache."""


class Labels(dict[str, str]):
    """A hashable map of text. Objects share equal ones, so never change one."""

    __slots__ = ("_hash",)

    def __init__(self, labels: Mapping[str, str] | None = None) -> None:
        super().__init__(labels or {})
        self._hash = hash(frozenset(self.items()))

    @classmethod
    def from_json(cls, labels: Mapping[str, Any]) -> Self:
        for key, value in labels.items():
            if not isinstance(value, str):
                raise ValueError(
                    f"{key}: {msgspec.json.encode(value).decode()} is not text; put it in quotes"
                )
        return cls(labels)

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash


NO_LABELS = Labels()


@dataclass(frozen=True)
class Resource:
    """Where the API server keeps a kind."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class OwnerReference(Model):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectMeta(Model):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: Labels = NO_LABELS
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class MetaWithFinalizers(ObjectMeta):
    """Apart, since few kinds need them read and pods are many."""

    finalizers: tuple[str, ...] = ()


class Condition(Model):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class Object(Model):
    """A whole object of one kind."""

    resource: ClassVar[Resource]
    metadata: ObjectMeta

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> str:
        metadata = self.metadata
        return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


def object_key(namespace: str, name: str) -> str:
    """`namespace/name`, or the name alone for a cluster-wide object."""
    return f"{namespace}/{name}" if namespace else name


class Namespace(Object):
    resource = Resource("v1", "Namespace", "namespaces", namespaced=False)


def micro_time(timestamp: float) -> str:
    """The server insists on all six digits."""
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
