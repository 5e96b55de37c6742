from typing import Annotated, Any, Literal

import msgspec
import pytest
import yaml
from msgspec import Meta

from berth.api.meta import Int32, Model, Object
from berth.api.schema import REQUIRED
from berth.api.scoring import GROUP as SCORING_GROUP
from berth.app.install import DEFINITIONS
from berth.kube.crds import schema_of
from tests.shared import SHARED

NOT_RECORDED = ("berth.dev", "scheduling.x-k8s.io")
UPSTREAMS = [each for each in DEFINITIONS if each.model.resource.group not in NOT_RECORDED]


class Part(Model):
    """Described
    here."""

    name: str


def spec_schema(*field):
    return schema_of(msgspec.defstruct("Kind", [("spec", *field)], bases=(Object,)))


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ((str, ""), {"type": "string"}),
        ((str, "x"), {"type": "string", "default": "x"}),
        ((Annotated[str, Meta(extra_json_schema={"default": None})], "x"), {"type": "string"}),
        ((Int32 | None, None), {"type": "integer", "format": "int32"}),
        ((Annotated[float, Meta(gt=0)],), {"type": "number", "minimum": 0, "exclusiveMinimum": True}),
        ((Literal["a", "b"],), {"type": "string", "enum": ["a", "b"]}),
        (
            (int | str,),
            {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True},
        ),
        ((dict[str, Any],), {"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
        (
            (Part,),
            {
                "description": "Described here.",
                "type": "object",
                "required": ["name"],
                "properties": {"name": {"type": "string"}},
            },
        ),
    ],
)
def test_a_field_becomes_a_structural_schema(field, expected):
    assert spec_schema(*field)["properties"]["spec"] == expected


def test_a_field_is_required_without_a_default_or_when_marked():
    assert spec_schema(str)["required"] == spec_schema(Annotated[str, REQUIRED], "")["required"] == ["spec"]
    assert "required" not in spec_schema(str, "")


def rules(schema, path=""):
    """Each keyword that changes what the server accepts or stores, by the path of its field."""
    for keyword, value in schema.items():
        match keyword:
            case "properties":
                for name, inner in value.items():
                    yield from rules(inner, f"{path}.{name}")
            case "items" | "additionalProperties":
                yield from rules(value, f"{path}[]")
            case "required" | "enum":
                yield f"{path} {keyword}", sorted(value)
            case "x-kubernetes-validations":
                yield f"{path} {keyword}", [each["rule"] for each in value]
            case "pattern":  # The same expressions are spelled with and without needless groups.
                yield f"{path} {keyword}", value.replace("(", "").replace(")", "")
            case "description":
                pass
            case _ if (keyword, value) not in (("format", "int64"), ("x-kubernetes-list-type", "atomic")):
                yield f"{path} {keyword}", value


@pytest.mark.conformance
@pytest.mark.parametrize("definition", UPSTREAMS, ids=lambda each: each.model.resource.kind)
def test_matches_upstreams_crd(definition):
    [path] = SHARED.glob(f"data/*/crds/*{definition.model.resource.plural}.yaml")
    ours, theirs = definition.manifest()["spec"], yaml.safe_load(path.read_text())["spec"]
    for key in "group", "names", "scope":
        assert ours[key] == theirs[key]
    [our_version], [their_version] = ours["versions"], theirs["versions"]
    our_rules = dict(rules(our_version.pop("schema")["openAPIV3Schema"]))
    their_rules = dict(rules(their_version.pop("schema")["openAPIV3Schema"]))
    assert our_version == their_version
    if ours["group"] == SCORING_GROUP:
        # berth adds to their status, takes a source's type in any case, and refuses a scorer with no spec.
        our_rules.pop(" required", None)
        their_rules.pop(".spec.source.type enum", None)
        added = ".status.conditions", ".status.observedGeneration", ".spec.source.type pattern"
        our_rules = {path: rule for path, rule in our_rules.items() if not path.startswith(added)}
    assert our_rules == their_rules
