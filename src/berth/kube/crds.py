"""CustomResourceDefinitions, generated from models.

A field without a default is required. A default that is true, not 0 and not "" is the schema's default too,
and a model's docstring is its description. `Meta(extra_json_schema=...)` adds keywords to a field's schema,
or removes those that it sets to None. `Meta(extra={"required": ...})` overrides the first rule.
"""

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec.inspect as types

from berth.api.managed_clusters import ObservedCondition
from berth.api.meta import Labels, Object, Resource
from berth.api.quantity import ResourceList
from berth.api.schema import QUANTITY_SCHEMA
from berth.api.selectors import LabelSelector, Requirement

CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)

Schema = dict[str, Any]

_ANYTHING: Schema = {"x-kubernetes-preserve-unknown-fields": True}
_INT_OR_STRING: Schema = {
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "x-kubernetes-int-or-string": True,
}
_DNS_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_CONDITION: Schema = {
    "type": "object",
    "required": ["type", "status", "reason", "message", "lastTransitionTime"],
    "properties": {
        "type": {
            "type": "string",
            "maxLength": 316,
            "pattern": f"^({_DNS_NAME}/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$",
        },
        "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
        "reason": {
            "type": "string",
            "minLength": 1,
            "maxLength": 1024,
            "pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$",
        },
        "message": {"type": "string", "maxLength": 32768},
        "lastTransitionTime": {"type": "string", "format": "date-time"},
        "observedGeneration": {"type": "integer", "minimum": 0},
    },
}
# Kubernetes' own types. Their models are lenient, since they also read what the API server has checked.
_STANDARD: dict[type, Schema] = {
    ObservedCondition: _CONDITION,
    Requirement: {"required": ["key", "operator"]},
    LabelSelector: {"x-kubernetes-map-type": "atomic"},
    Labels: {"type": "object", "additionalProperties": {"type": "string"}},
    ResourceList: {"type": "object", "additionalProperties": _INT_OR_STRING | QUANTITY_SCHEMA},
}


class Column(NamedTuple):
    """Of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False
    """Shown only with `-o wide`."""

    def manifest(self) -> dict[str, Any]:
        return _present(
            {"name": self.name, "type": self.type, "jsonPath": self.path, "priority": int(self.wide) or None}
        )


AGE = Column("Age", ".metadata.creationTimestamp", "date")


def condition_column(name: str, condition: str, field: str = "status") -> Column:
    return Column(name, f'.status.conditions[?(@.type=="{condition}")].{field}')


@dataclass(frozen=True)
class Definition:
    """A model with a `status` field gets the status subresource."""

    model: type[Object]
    short_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.model.resource.plural}.{self.model.resource.group}"

    @property
    def version(self) -> str:
        return self.model.resource.api_version.rpartition("/")[2]

    def manifest(self) -> dict[str, Any]:
        resource, schema = self.model.resource, schema_of(self.model)
        names = {
            "kind": resource.kind,
            "listKind": f"{resource.kind}List",
            "plural": resource.plural,
            "singular": resource.kind.lower(),
            "shortNames": list(self.short_names) or None,
        }
        columns = [column.manifest() for column in self.columns]
        version = {
            "name": self.version,
            "served": True,
            "storage": True,
            "subresources": {"status": {}} if "status" in schema["properties"] else None,
            "additionalPrinterColumns": columns or None,
            "schema": {"openAPIV3Schema": schema},
        }
        return {
            "apiVersion": CRDS.api_version,
            "kind": CRDS.kind,
            "metadata": {"name": self.name},
            "spec": {
                "group": resource.group,
                "scope": "Namespaced" if resource.namespaced else "Cluster",
                "names": _present(names),
                "versions": [_present(version)],
            },
        }


def schema_of(model: type[Object]) -> Schema:
    """The structural schema of a whole object. Its metadata is the API server's to check."""
    info = types.type_info(model)
    assert isinstance(info, types.StructType)
    schema = _struct(model, [field for field in info.fields if field.name != "metadata"])
    header = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    return schema | {"properties": header | schema.get("properties", {})}


def schema_of_part(annotation: Any) -> Schema:
    return _present(_schema(types.type_info(annotation)))


def _struct(model: type, fields: list[types.Field]) -> Schema:
    properties, required = {}, []
    for field in fields:
        schema = _schema(field.type)
        if isinstance(field.default, str | int | float) and field.default:
            schema = {"default": field.default} | schema
        extra = field.type.extra if isinstance(field.type, types.Metadata) else None
        if (extra or {}).get("required", field.required):
            required.append(field.encode_name)
        properties[field.encode_name] = _present(schema)
    description = " ".join(inspect.cleandoc(model.__doc__ or "").split())
    schema = {"description": description, "type": "object", "required": required, "properties": properties}
    return {keyword: value for keyword, value in schema.items() if value} | _STANDARD.get(model, {})


def _schema(info: types.Type) -> Schema:
    match info:
        case types.Metadata():
            return _schema(info.type) | (info.extra_json_schema or {})
        case types.StructType():
            return _struct(info.cls, list(info.fields))
        case types.UnionType():
            return _union([_schema(each) for each in info.types if not isinstance(each, types.NoneType)])
        case types.VarTupleType() | types.ListType():
            bounds = _present({"minItems": info.min_length, "maxItems": info.max_length})
            return {"type": "array", "items": _present(_schema(info.item_type)), **bounds}
        case types.DictType(value_type=types.AnyType()):
            return {"type": "object", **_ANYTHING}
        case types.DictType():
            return {"type": "object", "additionalProperties": _present(_schema(info.value_type))}
        case types.StrType():
            rules = {"minLength": info.min_length, "maxLength": info.max_length, "pattern": info.pattern}
            return {"type": "string", **_present(rules)}
        case types.IntType() | types.FloatType():
            return _number(info)
        case types.BoolType():
            return {"type": "boolean"}
        case types.BytesType():
            return {"type": "string", "format": "byte"}
        case types.DateTimeType():
            return {"type": "string", "format": "date-time"}
        case types.LiteralType() if all(isinstance(value, str) for value in info.values):
            return {"type": "string", "enum": list(info.values)}
        case types.AnyType() | types.RawType():
            return dict(_ANYTHING)
        case types.CustomType() if info.cls in _STANDARD:
            return dict(_STANDARD[info.cls])
    raise TypeError(f"a structural schema cannot express {info}")


def _union(members: list[Schema]) -> Schema:
    if len(members) == 1:
        return members[0]
    by_type = {member["type"]: member for member in members}
    if by_type.keys() == {"integer", "string"}:
        return by_type["string"] | _INT_OR_STRING | {"type": None}
    if by_type.keys() == {"integer", "number"}:
        return by_type["number"]
    raise TypeError(f"a structural schema cannot express a union of {' and '.join(by_type)}")


def _number(info: types.IntType | types.FloatType) -> Schema:
    """A bound that is only the width of an integer is said as a format."""
    schema: Schema = {"type": "integer" if isinstance(info, types.IntType) else "number"}
    low, high = info.gt if info.ge is None else info.ge, info.lt if info.le is None else info.le
    for bits in 32, 64:
        if high in (2 ** (bits - 1), 2 ** (bits - 1) - 1):
            schema["format"], high = f"int{bits}", None
            low = None if low == -(2 ** (bits - 1)) else low
    if low is not None:
        schema |= {"minimum": low, "exclusiveMinimum": info.ge is None or None}
    if high is not None:
        schema |= {"maximum": high, "exclusiveMaximum": info.le is None or None}
    return _present(schema)


def _present(keywords: Schema) -> Schema:
    return {keyword: value for keyword, value in keywords.items() if value is not None}
