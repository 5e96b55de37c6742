"""Misspelt fields of Kueue's kinds: refused when they are written, and kept where they are stored."""

import asyncio

import pytest

from berth.api.meta import Resource
from berth.dispatch import crds
from berth.kube import installer
from berth.kube.client import ApiError
from berth.manifests.yaml import load_documents
from tests.integration.conftest import session_fixture
from tests.integration.membership import berth, connect
from tests.shared import SHARED
from tests.waiting import eventually

KINDS = {each.resource.kind: each.resource for each in crds.DEFINITIONS}
QUEUES = KINDS["ClusterQueue"]


def groups(**quota):
    resources = [{"name": "cpu", "nominalQuota": 1, **quota}]
    return [{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": resources}]}]


STORED = {
    "cohrt": {"x": 1},
    "preemption": {"withinQueue": "Any"},
    "resourceGroups": groups(borowingLimit=2),
    "queueingStrategy": "StrictFIFO",
    "stopPolicy": "None",
}


def manifest(kind, name, version="v1beta2", **fields):
    return {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind, "metadata": {"name": name}, **fields}


async def refusal(client, document):
    """Empty if it is accepted. The client asks for no strict validation."""
    known = KINDS[document["kind"]]
    resource = Resource(document["apiVersion"], known.kind, known.plural, known.namespaced)
    try:
        await client.create(resource, document)
    except ApiError as error:
        return str(error)
    return ""


@session_fixture
async def upgraded(sandbox):
    """It has a ClusterQueue that was stored when any field was accepted."""
    cluster = await sandbox.add_cluster("standalone-fields", controller_manager=False, kubelets=False)
    async with connect(cluster) as client:
        lenient = installer.stamped(crds.DEFINITIONS[0])
        for version in lenient["spec"]["versions"]:
            version["schema"]["openAPIV3Schema"] = {
                "type": "object",
                "x-kubernetes-preserve-unknown-fields": True,
            }
        await client.apply_manifest(lenient)

        async def stored():
            return not await refusal(client, manifest("ClusterQueue", "old", spec=STORED, note="kept"))

        async def strict():
            probe = manifest("ClusterQueue", "", spec=STORED) | {"metadata": {"generateName": "probe-"}}
            return await refusal(client, probe)

        await eventually(stored)
        result = await asyncio.to_thread(
            berth, "install", "--standalone", f"--kubeconfig={cluster.kubeconfig}"
        )
        assert result.returncode == 0, result.stderr
        await eventually(strict)
    yield cluster
    sandbox.remove_cluster("standalone-fields")


@pytest.fixture
async def client(upgraded):
    async with connect(upgraded) as client:
        yield client


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
@pytest.mark.parametrize(
    ("kind", "fields", "meant"),
    [
        ("ClusterQueue", {"spec": {"stopPolcy": "Hold"}}, "stopPolicy"),
        ("ClusterQueue", {"sepc": {}}, "spec"),
        ("ClusterQueue", {"spec": {"resourceGroups": groups(borowingLimit=1)}}, "borrowingLimit"),
        ("ClusterQueue", {"spec": {"namespaceSelector": {"matchLabel": {}}}}, "matchLabels"),
        ("ClusterQueue", {"spec": {"preemption": {"withinQueue": "Never"}}}, "withinClusterQueue"),
        ("LocalQueue", {"spec": {"clusterqueue": "q"}}, "clusterQueue"),
        ("ResourceFlavor", {"spec": {"tolerations": [{"kye": "gpu"}]}}, "key"),
        ("AdmissionCheck", {"spec": {"controllerName": "a", "parameter": {}}}, "parameters"),
        ("WorkloadPriorityClass", {"value": 1, "descripton": "a"}, "description"),
        ("MultiKueueConfig", {"spec": {"clusters": ["a"], "cluster": "b"}}, "clusters"),
        ("Workload", {"spec": {"podSets": [{"template": {}, "cuont": 1}]}}, "count"),
    ],
)
async def test_a_misspelt_field_is_refused(client, version, kind, fields, meant):
    said = await refusal(client, manifest(kind, "new", version, **fields))
    assert meant in said.partition("unknown field")[2], said
    assert "rule:" not in said  # which would be an error in the rule itself


async def test_fields_that_berth_does_not_read_are_accepted(client):
    spec = {
        "namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "Exists"}]},
        "resourceGroups": groups(lendingLimit="500m"),
        "fairSharing": {"weight": "0.5"},
        "preemption": {"borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 5}},
    }
    flavor = {"topologyName": "racks", "tolerations": [{"key": "gpu", "tolerationSeconds": 5}]}
    workload = {"podSets": [{"template": {"spec": {}}, "minCount": 1, "topologyRequest": {"required": "a"}}]}
    for kind, written in ("ClusterQueue", spec), ("ResourceFlavor", flavor), ("Workload", workload):
        assert await refusal(client, manifest(kind, "full", spec=written)) == ""


async def test_what_is_stored_stays_whole_and_can_be_written(client):
    await client.patch(QUEUES, "old", {"status": {"pendingWorkloads": 3}}, subresource="status")
    await client.patch(QUEUES, "old", {"spec": {"cohortName": "a"}})
    read = await client.get_dict(QUEUES, "old")
    assert (read["spec"], read["note"]) == (STORED | {"cohortName": "a"}, "kept")
    assert read["status"] == {"pendingWorkloads": 3}
    with pytest.raises(ApiError, match="unknown field"):
        await client.patch(QUEUES, "old", {"spec": {"stopPolcy": "Hold"}})
    await client.patch(QUEUES, "old", {"spec": {"cohrt": None, "resourceGroups": groups(borrowingLimit=2)}})
    with pytest.raises(ApiError, match="unknown field"):
        await client.patch(QUEUES, "old", {"spec": {"resourceGroups": groups(borowingLimit=2)}})


def paths(schema, path=""):
    if "items" in schema:
        yield from paths(schema["items"], path)
    for name, part in schema.get("properties", {}).items():
        if (path or name not in ("apiVersion", "kind", "metadata", "status")) and name != "template":
            rules = [each["rule"] for each in part.get("x-kubernetes-validations", ())]
            if "false" not in rules:
                yield f"{path}.{name}"
                yield from paths(part, f"{path}.{name}")


@pytest.mark.conformance
@pytest.mark.parametrize("definition", crds.DEFINITIONS, ids=lambda each: each.resource.kind)
def test_the_fields_are_exactly_kueues(definition):
    file = SHARED / f"data/dispatch/crds/kueue.x-k8s.io_{definition.resource.plural}.yaml"
    ours, theirs = (
        [set(paths(each["schema"]["openAPIV3Schema"])) for each in crd["spec"]["versions"]]
        for crd in (definition.manifest(), *load_documents(file.read_bytes()))
    )
    assert ours == theirs
