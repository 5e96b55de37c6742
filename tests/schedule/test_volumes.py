"""The four volume plugins, on a node `a` in zone east and a node `b` in zone west.

Apart from `UNLIKE_UPSTREAM`, the tables hold the answers of kube-scheduler 1.34.
"""

import pytest

from berth.api.node import REGION, ZONE
from berth.api.storage import SELECTED_NODE, VolumeMatch
from berth.schedule.plugins.volume_binding import VolumeReservation
from tests.schedule.builders import (
    DELETING,
    DRIVER,
    attach_limit,
    attachment,
    bound,
    claim,
    node,
    outcome,
    owned_by,
    pod,
    pool,
    publishes_capacity,
    read,
    scheduler_of,
    storage_class,
    volume,
)

NODES = node("a", zone="east"), node("b", zone="west")
A, B, BOTH = {"a"}, {"b"}, {"a", "b"}
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
EBS = "ebs.csi.aws.com"
STATIC, DYNAMIC = storage_class(), storage_class(provisioner=DRIVER)
SCRATCH = {"ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}
NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
NO_ROOM = "node(s) did not have enough free storage"
IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"
X, XY = pod(claims=["x"]), pod(claims=["x", "y"])


def gce(name, read_only=False):
    return {"gcePersistentDisk": {"pdName": name, "readOnly": read_only}}


def ebs(name, read_only=False):
    return {"awsElasticBlockStore": {"volumeID": name, "readOnly": read_only}}


def iscsi(name, lun=0):
    return {"iscsi": {"targetPortal": "portal.example", "iqn": f"iqn.2026-01.example:{name}", "lun": lun}}


def rbd(*monitors, image="disk"):
    return {"rbd": {"monitors": list(monitors), "image": image}}


def beside(held, wanted, expected):
    return [pod("old", on="a", volumes=[held])], pod(volumes=[wanted]), expected


def selected(name):
    return {"annotations": {SELECTED_NODE: name}}


def reserved(name="x", **more):
    return {"namespace": "default", "name": name, **more}


ZONES = {
    "zone label": ([*bound("x", labels={ZONE: "east"})], X, A),
    "several zones": ([*bound("x", labels={ZONE: "north__west"})], X, B),
    "old label, new nodes": ([*bound("x", labels={OLD_ZONE: "west"})], X, B),
    "new label, old node": ([*bound("x", labels={ZONE: "east"}), node("c", labels={OLD_ZONE: "east"})], X, A),
    "node with no zone": ([*bound("x", labels={ZONE: "north"}), node("c")], X, {"c"}),
    "region that no node has": (
        [*bound("x", labels={REGION: "r"})],
        X,
        "2 node(s) had no available volume zone",
    ),
    "two zones at once": (
        [*bound("x", labels={ZONE: "east"}), *bound("y", labels={ZONE: "west"})],
        XY,
        "2 node(s) had no available volume zone",
    ),
}

IN_USE = [*bound("x"), *bound("y"), pod("old", on="a", claims=["y"])]
LIMITS = {
    "under the limit": ([*IN_USE, attach_limit("a", 2)], X, BOTH),
    "at the limit": ([*IN_USE, attach_limit("a", 1)], X, B),
    "no count": ([*IN_USE, attach_limit("a", None)], X, BOTH),
    "another driver's limit": ([*IN_USE, attach_limit("a", 0, "other.example")], X, BOTH),
    "every node full": (
        [*IN_USE, attach_limit("a", 1), attach_limit("b", 0)],
        X,
        "2 node(s) exceed max volume count",
    ),
    "shared volume": ([*IN_USE, attach_limit("a", 1)], pod(claims=["y"]), BOTH),
    "shared volume, over the limit": ([*IN_USE, attach_limit("a", 0)], pod(claims=["y"]), BOTH),
    "two users count once": ([*IN_USE, pod("twin", on="a", claims=["y"]), attach_limit("a", 2)], X, BOTH),
    "one claim mounted twice": ([*bound("x"), attach_limit("a", 1)], pod(claims=["x", "x"]), BOTH),
    "not yet detached": ([*bound("x"), *bound("y"), attachment("y", "a"), attach_limit("a", 1)], X, B),
    "attached and used": ([*IN_USE, attachment("y", "a"), attach_limit("a", 2)], X, BOTH),
    "own volume still attached": ([*bound("x"), attachment("x", "a"), attach_limit("a", 1)], X, B),
    "attachment of no volume": ([*bound("x"), attachment("gone", "a"), attach_limit("a", 1)], X, BOTH),
    "unbound claims": ([DYNAMIC, claim("x"), claim("y"), attach_limit("a", 1), attach_limit("b", 2)], XY, B),
    "neighbour's unbound claim": (
        [DYNAMIC, *bound("x"), claim("y"), pod("old", on="a", claims=["y"]), attach_limit("a", 1)],
        X,
        B,
    ),
    "neighbour's missing claim": (
        [*bound("x"), pod("old", on="a", claims=["y"]), attach_limit("a", 1)],
        X,
        BOTH,
    ),
    "built-in disks": (
        [pod("old", on="a", volumes=[ebs("vol-1")]), attach_limit("a", 1, EBS)],
        pod(volumes=[ebs("vol-2")]),
        B,
    ),
    "built-in volume": ([*bound("x", source=ebs("vol-1")), attach_limit("a", 0, EBS)], X, B),
    "built-in provisioner": (
        [storage_class(provisioner="kubernetes.io/aws-ebs"), claim("x"), attach_limit("a", 0, EBS)],
        X,
        B,
    ),
    "built-in GCE disk": ([attach_limit("a", 0, "pd.csi.storage.gke.io")], pod(volumes=[gce("one")]), B),
    "inline CSI volume": ([attach_limit("a", 0)], pod(volumes=[{"csi": {"driver": DRIVER}}]), BOTH),
}

RESTRICTIONS = {
    "GCE, other disk": beside(gce("one"), gce("two"), BOTH),
    "GCE, one writer": beside(gce("one"), gce("one", True), B),
    "GCE, a new writer": beside(gce("one", True), gce("one"), B),
    "GCE, two readers": beside(gce("one", True), gce("one", True), BOTH),
    "EBS, two readers": beside(ebs("vol-1", True), ebs("vol-1", True), B),
    "iSCSI, other LUN": beside(iscsi("one"), iscsi("one", lun=1), B),
    "Ceph, a monitor in common": beside(rbd("m1", "m2"), rbd("m2", "m3"), B),
    "Ceph, other monitors": beside(rbd("m1"), rbd("m2"), BOTH),
    "Ceph, other image": beside(rbd("m1"), rbd("m1", image="other"), BOTH),
    "disk on every node": (
        [pod(f"on-{name}", on=name, volumes=[gce("one")]) for name in "ab"],
        pod(volumes=[gce("one")]),
        "2 node(s) had no available disk",
    ),
    "single-pod claim, free": ([*bound("x", "ReadWriteOncePod")], X, BOTH),
    "single-pod claim, in use": (
        [*bound("x", "ReadWriteOncePod"), pod("old", on="a", claims=["x"])],
        X,
        "2 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
        "already in-use by another pod",
    ),
}

BINDING = {
    "bound": ([*bound("x", on="b")], X, B),
    "missing claim": ([], X, 'persistentvolumeclaim "x" not found'),
    "missing volume": ([claim("x", bound_to="v")], X, 'persistentvolume "v" not found'),
    "lost claim": (
        [claim("x", bound_to="v", phase="Lost")],
        X,
        'persistentvolumeclaim "x" bound to non-existent persistentvolume "v"',
    ),
    "claim being deleted": (
        [STATIC, claim("x", metadata=DELETING)],
        X,
        'persistentvolumeclaim "x" is being deleted',
    ),
    "immediate class": ([storage_class(late=False), claim("x")], X, IMMEDIATE),
    "missing class": ([claim("x")], X, IMMEDIATE),
    "named volume, not bound yet": ([STATIC, claim("x", volumeName="v"), volume("v")], X, IMMEDIATE),
    "too small": ([STATIC, claim("x", "2Gi"), volume("v", on="a"), volume("w", "2Gi", on="b")], X, B),
    "other class": ([STATIC, claim("x"), volume("v", of="other")], X, f"2 {NO_VOLUME}"),
    "other access mode": ([STATIC, claim("x", mode="ReadWriteMany"), volume("v")], X, f"2 {NO_VOLUME}"),
    "other volume mode": ([STATIC, claim("x", volumeMode="Block"), volume("v")], X, f"2 {NO_VOLUME}"),
    "released": ([STATIC, claim("x"), volume("v", phase="Released")], X, f"2 {NO_VOLUME}"),
    "selector": (
        [
            STATIC,
            claim("x", selector={"matchLabels": {"fast": "yes"}}),
            volume("v", on="a"),
            volume("w", on="b", labels={"fast": "yes"}),
        ],
        X,
        B,
    ),
    "a volume for each claim": (
        [STATIC, claim("x"), claim("y"), volume("u", on="a"), volume("v", on="b"), volume("w", on="b")],
        XY,
        B,
    ),
    "small claim chooses first": (
        [STATIC, claim("x", "5Gi"), claim("y"), volume("v", "5Gi"), volume("w", on="a")],
        XY,
        A,
    ),
    "both reasons": (
        [STATIC, *bound("x", on="a"), claim("y")],
        XY,
        f"1 node(s) didn't match PersistentVolume's node affinity, 2 {NO_VOLUME}",
    ),
    "reserved for it": (
        [STATIC, claim("x"), volume("v"), volume("w", "9Gi", on="b", claimRef=reserved())],
        X,
        B,
    ),
    "two reserved for it, the smaller seen last": (
        [
            STATIC,
            claim("x"),
            volume("v", "9Gi", claimRef=reserved()),
            volume("w", on="b", claimRef=reserved()),
        ],
        X,
        B,
    ),
    "reserved, but provisioned elsewhere": (
        [DYNAMIC, claim("x"), volume("w", on="b", claimRef=reserved())],
        X,
        BOTH,
    ),
    "reserved, too small": (
        [STATIC, claim("x", "2Gi"), volume("v", "2Gi", on="a"), volume("w", claimRef=reserved())],
        X,
        A,
    ),
    "reserved, other class": (
        [STATIC, claim("x"), volume("v", on="a"), volume("w", of="other", claimRef=reserved())],
        X,
        A,
    ),
    "reserved, other access mode": (
        [STATIC, claim("x", mode="ReadWriteMany"), volume("w", on="b", claimRef=reserved())],
        X,
        B,
    ),
    "reserved for another": ([STATIC, claim("x"), volume("v", claimRef=reserved("y"))], X, f"2 {NO_VOLUME}"),
    "reserved for a namesake": (
        [STATIC, claim("x"), volume("v", claimRef=reserved(uid="old"))],
        X,
        f"2 {NO_VOLUME}",
    ),
    "allowed topologies": ([storage_class(provisioner=DRIVER, zones=["north", "west"]), claim("x")], X, B),
    "selected node": ([DYNAMIC, claim("x", metadata=selected("b")), volume("v")], X, B),
    "selected node is gone": ([DYNAMIC, claim("x", metadata=selected("c"))], X, f"2 {NO_VOLUME}"),
    "two selected nodes": (
        [DYNAMIC, claim("x", metadata=selected("a")), claim("y", metadata=selected("b"))],
        XY,
        f"2 {NO_VOLUME}",
    ),
    "capacity": (
        [DYNAMIC, publishes_capacity(), claim("x", "2Gi"), pool("east", "1Gi"), pool("west", "2Gi")],
        X,
        B,
    ),
    "capacity not published": ([DYNAMIC, publishes_capacity(False), claim("x"), pool("east", "0")], X, BOTH),
    "no pools": (
        [DYNAMIC, publishes_capacity(), claim("x"), pool("east", "9Gi", of="other")],
        X,
        f"2 {NO_ROOM}",
    ),
    "largest volume": (
        [DYNAMIC, publishes_capacity(), claim("x", "2Gi"), pool("east", "9Gi", maximumVolumeSize="1Gi")],
        X,
        f"2 {NO_ROOM}",
    ),
    "pool for everywhere": (
        [DYNAMIC, publishes_capacity(), claim("x"), pool("east", "1Gi", nodeTopology={})],
        X,
        BOTH,
    ),
    "pool for nowhere": (
        [DYNAMIC, publishes_capacity(), claim("x"), pool("east", "1Gi", nodeTopology=None)],
        X,
        f"2 {NO_ROOM}",
    ),
    "claims are not summed": (
        [DYNAMIC, publishes_capacity(), claim("x"), claim("y"), pool("east", "1Gi")],
        XY,
        A,
    ),
    "existing volume needs no room": ([DYNAMIC, publishes_capacity(), claim("x"), volume("v", on="a")], X, A),
    "no room, or not allowed": (
        [storage_class(provisioner=DRIVER, zones=["east"]), publishes_capacity(), claim("x")],
        X,
        f"1 {NO_ROOM}, 1 {NO_VOLUME}",
    ),
    "ephemeral, not made yet": (
        [],
        pod(volumes=[SCRATCH]),
        'waiting for ephemeral volume controller to create the persistentvolumeclaim "new-v0"',
    ),
    "ephemeral": (
        [STATIC, claim("new-v0", metadata=owned_by("Pod", "new")), volume("v", on="a")],
        pod(volumes=[SCRATCH], metadata={"uid": "1"}),
        A,
    ),
    "ephemeral, someone else's": (
        [DYNAMIC, claim("new-v0")],
        pod(volumes=[SCRATCH]),
        "PVC default/new-v0 was not created for pod default/new (pod is not owner)",
    ),
}

UNLIKE_UPSTREAM = {
    # kube-scheduler reads no zone label of an ephemeral volume, and may choose a node that cannot attach it.
    "ephemeral claim's zone": (
        [claim("new-v0", bound_to="x", metadata=owned_by("Pod", "new")), volume("x", labels={ZONE: "east"})],
        pod(volumes=[SCRATCH], metadata={"uid": "1"}),
        A,
    ),
    # kube-scheduler looks for two volumes, and so finds no node.
    "one late claim mounted twice": ([STATIC, claim("x"), volume("v", on="a")], pod(claims=["x", "x"]), A),
}

CASES = ZONES | LIMITS | RESTRICTIONS | BINDING | UNLIKE_UPSTREAM


@pytest.mark.parametrize(("cluster", "new", "expected"), CASES.values(), ids=CASES)
def test_where_a_pod_with_volumes_fits(cluster, new, expected):
    assert outcome([*NODES, *cluster], new) == expected


def claims_of(decision):
    return decision.reservation(VolumeReservation).claims


def test_each_claim_takes_the_smallest_volume_left():
    volumes = [volume(f"v{size}", f"{size}Gi", on="a") for size in (9, 3, 1, 2)]
    decision = scheduler_of(*NODES, STATIC, claim("x", "2Gi"), claim("y", "2Gi"), *volumes).decide(read(XY))
    assert claims_of(decision) == (("default/x", "v2", "a"), ("default/y", "v3", "a"))


def test_a_held_volume_is_for_its_claim_alone_until_the_last_pod_lets_go():
    scheduler = scheduler_of(*NODES, STATIC, claim("x"), claim("y"), volume("v"))
    holders = [scheduler.schedule(read(pod(name, claims=["x"]))) for name in ("first", "second")]
    rival = read(pod("rival", claims=["y"]))
    for holder in holders:
        assert NO_VOLUME in scheduler.decide(rival).message
        holder.reservation(VolumeReservation).unreserve(scheduler.cluster)
    assert claims_of(scheduler.decide(rival))[0].volume == "v"


def test_pods_follow_a_claim_that_is_about_to_be_provisioned():
    scheduler = scheduler_of(*NODES, DYNAMIC, claim("x"))
    first, second = (scheduler.schedule(read(pod(name, claims=["x"]))) for name in ("first", "second"))
    assert (first.feasible, second.feasible, second.node) == (2, 1, first.node)


def test_waiting_pods_do_not_match_the_volumes_again_until_one_changes(monkeypatch):
    matched, selects = [], VolumeMatch.selects
    monkeypatch.setattr(VolumeMatch, "selects", lambda *each: matched.append(each) or selects(*each))
    claims = [claim(f"c{index}", "2Gi") for index in range(10)]
    scheduler = scheduler_of(*NODES, STATIC, *claims, *(volume(f"small{index}") for index in range(10)))
    pods = [read(pod(f"p{index}", claims=[f"c{index}"])) for index in range(10)]
    assert (any(scheduler.schedule(each).node for each in pods), len(matched)) == (False, 10)
    scheduler.cluster.put(read(volume("large", "2Gi")))
    assert [bool(scheduler.schedule(each).node) for each in pods[:2]] == [True, False]
