from berth.api.codec import convert
from berth.api.managed_clusters import ClusterClaim, ManagedClusterStatus
from berth.api.patch import merge_patch
from berth.registration.core.inventory import MAX_CLAIMS, NodeSize, next_status

EMPTY = ManagedClusterStatus()


def node(*, cordoned=False, **resources):
    status = {"capacity": resources, "allocatable": resources}
    return convert({"metadata": {}, "spec": {"unschedulable": cordoned}, "status": status}, NodeSize)


def status_patch(status, *facts):
    return merge_patch(status, next_status(status, *facts))


def claim(name, value="v"):
    return convert({"metadata": {"name": name}, "spec": {"value": value} if value else {}}, ClusterClaim)


def test_a_cordoned_node_counts_for_capacity_alone():
    nodes = [
        node(cpu="3500m", memory="1Gi"),
        node(cpu="3500m", memory="1Gi"),
        node(cordoned=True, cpu="1500m", gpu=2),
    ]
    assert status_patch(EMPTY, nodes, None, "") == {
        "capacity": {"cpu": "8500m", "memory": "2097152Ki", "gpu": "2"},
        "allocatable": {"cpu": "7", "memory": "2097152Ki", "gpu": "0"},
    }


def test_nothing_is_written_twice():
    facts = [node(cpu=4, memory=1001)], [claim("b"), claim("a")], "v1.34.1"
    reported = convert(status_patch(EMPTY, *facts), ManagedClusterStatus)
    assert status_patch(reported, *facts) == {}


def test_what_is_gone_is_removed_and_what_is_unknown_stays():
    reported = convert(status_patch(EMPTY, [node(gpu=1)], [claim("a")], "v1"), ManagedClusterStatus)
    assert status_patch(reported, None, None, "") == {}
    gone = {"capacity": None, "allocatable": None, "clusterClaims": None}
    assert status_patch(reported, [], [], "v1") == gone


def test_the_limit_spares_well_known_claims_and_empty_ones_are_left_out():
    claims = [claim("a", ""), claim("id.k8s.io"), *(claim(f"b{n:03}") for n in range(MAX_CLAIMS))]
    names = [each["name"] for each in status_patch(EMPTY, None, claims, "")["clusterClaims"]]
    assert (names[:2], len(names)) == (["id.k8s.io", "b000"], MAX_CLAIMS)
