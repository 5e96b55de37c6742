import pytest
import yaml

from berth.api.managed_clusters import ManagedClusterSet
from berth.api.manifest_work import ManifestWork
from berth.api.meta import Object, Resource
from berth.api.placement import Placement
from berth.app.install import DEFINITIONS
from berth.kube import installer
from berth.kube.client import ApiError
from berth.kube.crds import CRDS, Definition
from berth.place.core import admission
from tests.integration.conftest import unique_name
from tests.integration.membership import berth


@pytest.fixture
def widgets():
    """Two releases of a kind that no other test uses."""

    class Old(Object):
        resource = Resource(f"{unique_name()}.berth.dev/v1", "Widget", "widgets")

    class New(Old):
        size: int = 3

    return Definition(Old), Definition(New)


async def action(client, definition, **options):
    [outcome] = await installer.install(client, [definition], **options)
    return outcome.action


def test_a_second_install_changes_nothing(hub):
    berth("install", "--kubeconfig", str(hub.kubeconfig))
    result = berth("install", "--kubeconfig", str(hub.kubeconfig))
    assert result.returncode == 0, result.stderr
    assert [line.split() for line in result.stdout.splitlines()] == [
        *([definition.name, "unchanged"] for definition in DEFINITIONS),
        ["validatingadmissionpolicy/berth-cluster-sets", "unchanged"],
    ]


def test_print_needs_no_cluster():
    printed = list(yaml.safe_load_all(berth("install", "--print").stdout))
    assert printed == [*map(installer.stamped, DEFINITIONS), *admission.manifests()]


async def test_upgrades_its_own_and_the_kind_is_served_at_once(client, namespace, widgets):
    old, new = widgets
    assert await action(client, old) == "created"
    await client.create(old.model.resource, {**header(old), "metadata": {"name": "w"}}, namespace)
    assert await action(client, new) == "updated"
    stored = await client.get_dict(CRDS, new.name)
    assert "size" in stored["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]


def header(definition):
    return {"apiVersion": definition.model.resource.api_version, "kind": "Widget"}


async def test_downgrades_only_when_told_to(client, widgets):
    old, new = widgets
    later = installer.stamped(new)
    later["metadata"]["annotations"][installer.VERSION_ANNOTATION] = "10.0.0"
    await client.apply_manifest(later)
    assert await action(client, old) == "newer"
    assert await action(client, old, downgrade=True) == "updated"


async def test_upgrades_what_was_printed_and_applied_with_kubectl(cluster, client, widgets):
    old, new = widgets
    await cluster.kubectl("apply", "-f", "-", stdin=yaml.safe_dump(installer.stamped(old)))
    assert await action(client, new) == "updated"
    assert await action(client, new) == "unchanged"


@pytest.mark.parametrize("installed_by_berth_first", [False, True])
async def test_leaves_another_products_alone(client, widgets, installed_by_berth_first):
    ours, theirs = widgets
    if installed_by_berth_first:
        await action(client, ours)
    await client.apply(CRDS, theirs.manifest(), field_manager="operator")
    before = (await client.get_dict(CRDS, ours.name))["spec"]
    assert await action(client, ours, downgrade=True) == "foreign"
    assert (await client.get_dict(CRDS, ours.name))["spec"] == before


async def test_says_when_another_products_lacks_the_version(client, widgets):
    theirs = widgets[1].manifest()
    theirs["spec"]["versions"][0]["name"] = "v2"
    await client.apply(CRDS, theirs, field_manager="operator")
    assert await action(client, widgets[0]) == "incompatible"


async def test_the_server_applies_defaults_and_keeps_embedded_objects(hub_client, hub_namespace):
    await hub_client.apply(ManagedClusterSet.resource, {"metadata": {"name": hub_namespace}})
    stored = await hub_client.get_dict(ManagedClusterSet.resource, hub_namespace)
    assert stored["spec"] == {"clusterSelector": {"selectorType": "ExclusiveClusterSetLabel"}}

    embedded = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": "b"}}
    work = {"metadata": {"name": "w"}, "spec": {"workload": {"manifests": [embedded]}}}
    await hub_client.apply(ManifestWork.resource, work, hub_namespace)
    assert (await hub_client.get(ManifestWork, "w", hub_namespace)).spec.workload.manifests == (embedded,)


@pytest.mark.parametrize(
    "spec",
    [
        {"sortBy": "Size"},
        {"prioritizerPolicy": {"configurations": [{"scoreCoordinate": {}, "weight": 11}]}},
        {"decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": "101%"}}},
        {"predicates": [{"requiredClusterSelector": {"labelSelector": {"matchExpressions": [{}]}}}]},
    ],
)
async def test_the_server_refuses_a_bad_placement(hub_client, hub_namespace, spec):
    with pytest.raises(ApiError, match="422"):
        await hub_client.apply(Placement.resource, {"metadata": {"name": "p"}, "spec": spec}, hub_namespace)
