"""What berth writes of each kind, against the schemas of its real CRD."""

import pytest

from berth.api.meta import Condition
from berth.dispatch.jobs.kinds import ADAPTERS, adapted
from berth.dispatch.unknown_fields import unknown_fields
from berth.manifests.yaml import load_documents
from tests.dispatch.builders import NOW
from tests.dispatch.kinds import SAMPLES, Rig, held, sample
from tests.shared import SHARED

pytestmark = pytest.mark.conformance


def schema_of(resource):
    file = SHARED / "data/workloads/crds" / f"{resource.group}_{resource.plural}.yaml"
    [crd] = filter(None, load_documents(file.read_bytes()))
    [version] = (each for each in crd["spec"]["versions"] if each["storage"])
    assert resource.api_version == f"{crd['spec']['group']}/{version['name']}"
    return version["schema"]["openAPIV3Schema"]


def violations(value, schema, path=""):
    """Required fields that are absent and have no default, and values that are not among the choices."""
    if "enum" in schema and value not in schema["enum"]:
        yield path
    if isinstance(value, dict):
        absent = (name for name in schema.get("required", ()) if name not in value)
        yield from (f"{path}.{name}" for name in absent if "default" not in schema["properties"][name])
        for name, each in value.items():
            yield from violations(each, schema.get("properties", {}).get(name, {}), f"{path}.{name}")
    for each in value if isinstance(value, list) else ():
        yield from violations(each, schema.get("items", {}), f"{path}[]")


@pytest.mark.parametrize("kind", [kind for kind in SAMPLES if kind != "Deployment"])
def test_a_server_would_keep_all_of_it(kind):
    rig = Rig(flavors={"any": {"nodeLabels": {"kubernetes.io/os": "linux"}}})
    rig.create(held(sample(kind)))
    on_hub, copy = (adapted(rig.all(kind, cluster)["train"]) for cluster in ("", "a"))
    written = [{"spec": each.spec} for each in (on_hub, copy)]
    statuses = [on_hub.suspended_status(NOW)] * on_hub.is_mirrored
    for ending in () if on_hub.is_serving else ("Complete", "Failed"):
        statuses.append(on_hub.ended_as(Condition(ending, "True", "Recorded", "It ended", NOW), 0, 0).status)
    schema = schema_of(ADAPTERS[kind].model.resource)
    for each in (*written, *({"spec": on_hub.spec, "status": status} for status in statuses)):
        assert (unknown_fields(each, schema), list(violations(each, schema))) == ([], [])
