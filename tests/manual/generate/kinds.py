"""The kinds that `berth install` adds, from the CRDs that it applies."""

import json

from berth.app.install import manifests
from tests.manual.generate.markdown import code, one_line, table

_INSTALLS = {"berth install": {}, "berth install --standalone": {"standalone": True}}
_INSTALLS["berth install --sizer"] = {"sizer": True}
_BOUNDS = {
    "minimum": "at least {:,}",
    "maximum": "at most {:,}",
    "maxLength": "up to {:,} characters",
    "maxItems": "up to {:,} items",
}


def blocks():
    crds = {}
    for command, flags in _INSTALLS.items():
        for each in manifests(**flags):
            if each["kind"] == "CustomResourceDefinition":
                crds.setdefault(each["spec"]["names"]["kind"], (each["spec"], command))
    yield "# Kinds"
    yield (
        "These are the kinds that berth installs. Those of other groups than `berth.dev` have upstream's "
        "fields: see [Placement](placement.md), [queues](queues.md), [Kueue's API](kueue-api.md) and "
        "[scoring](scoring.md). The workloads that berth dispatches are under [kinds of job](job-kinds.md)."
    )
    yield table(
        ("Kind", "API group", "Versions", "Scope", "Short names", "Installed by"),
        [
            _summary(kind, *crds[kind])
            for kind in sorted(crds, key=lambda kind: (crds[kind][0]["group"], kind))
        ],
    )
    for kind, (crd, _) in sorted(crds.items()):
        if crd["group"] == "berth.dev":
            schema = crd["versions"][-1]["schema"]["openAPIV3Schema"]
            yield f"## {kind}"
            if "description" in schema:
                yield one_line(schema["description"])
            rows = _fields("spec", schema["properties"]["spec"])
            yield table(("Field", "Type", "Default", "Notes"), rows)


def _summary(kind, crd, command):
    name = f"[{kind}](#{kind.lower()})" if crd["group"] == "berth.dev" else kind
    versions, short_names = (each["name"] for each in crd["versions"]), crd["names"].get("shortNames", ())
    return name, f"`{crd['group']}`", code(versions), crd["scope"], code(short_names), f"`{command}`"


def _fields(path, schema, required=True):
    inner = schema.get("items", schema)
    default = f"`{json.dumps(schema['default'])}`" if "default" in schema else "Required" * required
    yield f"`{path}`", _type(schema), default, _notes(schema, inner)
    for name, field in inner.get("properties", {}).items():
        below = f"{path}{'[]' * ('items' in schema)}.{name}"
        yield from _fields(below, field, name in inner.get("required", ()))


def _type(schema):
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map of {_type(schema['additionalProperties'])}"
    return schema.get("type") or "quantity"


def _notes(schema, inner):
    notes = [one_line(inner.get("description", ""))]
    if "enum" in inner:
        notes.append(f"One of {code(inner['enum'])}.")
    if bounds := [text.format(schema[keyword]) for keyword, text in _BOUNDS.items() if keyword in schema]:
        notes.append(f"{', '.join(bounds).capitalize()}.")
    return " ".join(filter(None, notes))
