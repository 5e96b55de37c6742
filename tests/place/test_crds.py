import msgspec.inspect as types
import pytest
import yaml

from berth.api.placement import Placement
from berth.place.core.cache import KINDS
from tests.shared import SHARED

OUTSIDE_SPEC_AND_STATUS = {"apiVersion", "kind", "metadata"}


def declared(model, path=""):
    """The path and the default of each field."""
    for inner in getattr(model, "types", [model]):
        inner = getattr(inner, "type", inner)
        if isinstance(inner, types.VarTupleType):
            yield from declared(inner.item_type, path)
        for field in getattr(inner, "fields", ()):
            if path or field.encode_name not in OUTSIDE_SPEC_AND_STATUS:
                yield f"{path}.{field.encode_name}", field.default
                yield from declared(field.type, f"{path}.{field.encode_name}")


def published(schema, path=""):
    for name, inner in schema.get("items", schema).get("properties", {}).items():
        if path or name not in OUTSIDE_SPEC_AND_STATUS:
            yield f"{path}.{name}", inner.get("default")
            yield from published(inner, f"{path}.{name}")


@pytest.mark.conformance
@pytest.mark.parametrize("model", [*KINDS, Placement])
def test_declares_the_fields_and_defaults_of_the_crd(model):
    crd = yaml.safe_load((SHARED / "data/placement/crds" / f"{model.resource.plural}.yaml").read_text())
    [version] = crd["spec"]["versions"]
    assert model.resource.api_version == f"{crd['spec']['group']}/{version['name']}"
    ours, theirs = (
        dict(declared(types.type_info(model))),
        dict(published(version["schema"]["openAPIV3Schema"])),
    )
    assert ours.keys() == theirs.keys()
    defaults = {path: value for path, value in theirs.items() if isinstance(value, int | str)}
    assert {path: ours[path] for path in defaults} == defaults
