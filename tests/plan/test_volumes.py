import pytest

from tests.plan.builders import claim, claim_spec, node, pod, run, storage_class, using, volume, workload

NODES = [node("a"), node("b")]
LOCAL = storage_class("local", late=True, provisioner="kubernetes.io/no-provisioner")
FOR_DATA = {"namespace": "default", "name": "data"}


def feasible(*objects):
    result = run([*NODES, *objects, pod("p", volumes=using("data"))], "--explain")
    assert result.code == 0
    return result.json["pods"][0]["feasible"], result.err


@pytest.mark.parametrize(
    "objects",
    [
        [claim("data", volumeName="v"), volume("v", "b"), volume("other", "a")],
        [claim("first"), claim("data", volumeName="v"), volume("v", "b"), volume("w", "a")],
        [claim("data", volumeName="v") | {"status": {"phase": "Bound"}}, volume("v", "b")],
        [claim("data", "2Gi"), volume("small", "a"), volume("huge", "a", "9Gi"), volume("v", "b", "3Gi")],
        [claim("first"), claim("data"), volume("v", "a"), volume("w", "b")],
        [claim("data"), volume("free", "a"), volume("v", "b", "9Gi", claimRef=FOR_DATA)],
        [claim("data", storageClassName="local"), LOCAL, volume("v", "b", storageClassName="local")],
        [claim("data", storageClassName="disk"), storage_class("disk", host="b")],
        [claim("data"), storage_class("disk", host="b", default=True), storage_class("other")],
        [claim("data"), storage_class("disk", host="b", default=True, late=True)],
        [claim("data", storageClassName=""), storage_class("disk", default=True), volume("v", "b")],
    ],
)
def test_a_written_claim_gets_its_volume(objects):
    assert feasible(*objects) == (["b"], "")


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        ([claim("data")], "no default StorageClass"),
        ([claim("data", storageClassName="gone")], "no StorageClass 'gone'"),
        ([claim("data", volumeName="gone")], "PersistentVolume 'gone' is not in the input"),
        ([claim("data", "5Gi", volumeName="v"), volume("v", "a")], "differs from the claim"),
        ([claim("data"), storage_class("none", default=True, provisioner="")], "'none' makes none"),
    ],
)
def test_a_claim_that_cannot_be_bound_says_why(objects, warning):
    nodes, said = feasible(*objects)
    assert nodes == []
    assert warning in said


def test_a_stored_claim_stays_as_it_is():
    waiting = claim("data", storageClassName="disk") | {"status": {"phase": "Pending"}}
    assert feasible(waiting, storage_class("disk")) == ([], "")


def test_an_ephemeral_volume_gets_a_claim():
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}
    disk = storage_class("disk", default=True, late=True, host="b")
    assert run([*NODES, disk, pod("p", volumes=[scratch])]).nodes == {"p": "b"}


def test_a_stateful_set_keeps_the_claims_it_has_and_makes_the_rest():
    template = {"metadata": {"name": "data"}, "spec": claim_spec(storageClassName="local")}
    database = workload(
        "StatefulSet", "db", {"volumes": using("gone")}, replicas=3, volumeClaimTemplates=[template]
    )
    old = claim("data-db-0", volumeName="old"), volume("old", "b")
    result = run([*NODES, LOCAL, *old, volume("new", "a", storageClassName="local"), database])
    assert result.nodes == {"db-0": "b", "db-1": "a", "db-2": None}
