"""Each plugin's weighted scores, and the choice that follows."""

import pytest

from berth.api.node import HOSTNAME, ZONE
from tests.schedule.builders import (
    PREFERRED,
    container,
    manifest,
    near,
    node,
    owned_by,
    pod,
    read,
    rule,
    scheduler_of,
    spread,
    taint,
    term,
    where,
)

EAST, WEST, NORTH = node("a", zone="east"), node("b", zone="west"), node("c", zone="north")
ZONES = [EAST, WEST, NORTH]
WEB = [pod(f"old-{index}", on=on, app="web") for index, on in enumerate("aab")]
SERVICE = manifest("Service", "web", spec={"selector": {"app": "web"}})
FIT, BALANCE = "NodeResourcesFit", "NodeResourcesBalancedAllocation"


def soft_taints(name, count):
    return node(name, taints=[taint(f"t{index}", "PreferNoSchedule") for index in range(count)])


def prefers_zones(**weights):
    wishes = [
        {"weight": weight, "preference": where(rule(ZONE, "In", zone))} for zone, weight in weights.items()
    ]
    return pod(affinity={"nodeAffinity": {PREFERRED: wishes}})


def prefers(kind, app):
    return {kind: {PREFERRED: [{"weight": 10, "podAffinityTerm": term(app, ZONE)}]}}


def owned(kind, selector):
    owner = manifest(kind, "web", spec={"selector": selector})
    return (
        "PodTopologySpread",
        [*ZONES, *WEB, owner],
        pod(app="web", metadata=owned_by(kind, "web")),
        [100, 150, 200],
    )


CASES = {
    "soft taints": (
        "TaintToleration",
        [soft_taints("a", 0), soft_taints("b", 1), soft_taints("c", 3)],
        pod(),
        [300, 201, 0],
    ),
    "no soft taints": ("TaintToleration", ZONES, pod(), [300] * 3),
    "preferred zones": ("NodeAffinity", ZONES, prefers_zones(east=30, west=10), [200, 66, 0]),
    "no preference": ("NodeAffinity", ZONES, pod(), None),
    # Two pods weigh 2 ln 5, which rounds to 3, and one rounds to 2.
    "soft spread": (
        "PodTopologySpread",
        [*ZONES, node("d"), *WEB],
        pod(topologySpreadConstraints=[spread("web", hard=False)]),
        [0, 66, 200, 0],
    ),
    # The same for host and zone, plus 2 + 4 for their skews: 12, 9 and 6.
    "a Service's pods": ("PodTopologySpread", [*ZONES, *WEB, SERVICE], pod(app="web"), [100, 150, 200]),
    "a ReplicaSet's": owned("ReplicaSet", {"matchLabels": {"app": "web"}}),
    "a StatefulSet's": owned("StatefulSet", {"matchLabels": {"app": "web"}}),
    "a ReplicationController's": owned("ReplicationController", {"app": "web"}),
    "nobody's pods": ("PodTopologySpread", [*ZONES, *WEB], pod(app="web"), None),
    "hard spread only": (
        "PodTopologySpread",
        [*ZONES, SERVICE],
        pod(app="web", topologySpreadConstraints=[spread("web", HOSTNAME)]),
        None,
    ),
    "attracted": (
        "InterPodAffinity",
        [*ZONES, *WEB],
        pod(affinity=prefers("podAffinity", "web")),
        [200, 100, 0],
    ),
    "repelled": (
        "InterPodAffinity",
        [*ZONES, *WEB],
        pod(affinity=prefers("podAntiAffinity", "web")),
        [0, 100, 200],
    ),
    "wanted by others": (
        "InterPodAffinity",
        [
            *ZONES,
            pod("x", on="a", affinity=prefers("podAffinity", "web")),
            pod("y", on="b", affinity=near(term("web"))),
        ],
        pod(app="web"),
        [200, 20, 0],
    ),
    "no term matches": ("InterPodAffinity", ZONES, pod(affinity=prefers("podAffinity", "web")), None),
    "room left": (FIT, [EAST, WEST, pod("old", "2", "2Gi", on="a")], pod(cpu="1", memory="2Gi"), [37, 75]),
    "assumed requests": (FIT, [node("a", "1", "400Mi"), node("b", "1", "0")], pod(), [70, 90]),
    "pod level is left out": (
        FIT,
        [node("a", "1", "400Mi"), node("b", "1", "0")],
        pod(resources={"requests": {"cpu": "1"}}),
        [70, 90],
    ),
    "balance": (BALANCE, [EAST, node("b", "4", "2Gi")], pod(cpu="1", memory="2Gi"), [100, 62]),
    "nothing to balance": (BALANCE, ZONES, pod(), None),
    # Half of the nodes hold it, so it counts for 500 MiB: 100 * (500 - 23) // (1000 - 23).
    "image": ("ImageLocality", [node("a", images={"app:1": 1000}), WEST], pod(), [48, 0]),
    "untagged image": (
        "ImageLocality",
        [node("a", images={"host:5000/app:latest": 9000}), node("b", images={"host:5000/app:1": 9000})],
        pod(containers=[container(image="host:5000/app")]),
        [100, 0],
    ),
}


@pytest.mark.parametrize(("plugin", "cluster", "new", "expected"), CASES.values(), ids=CASES)
def test_scores(plugin, cluster, new, expected):
    ranking = scheduler_of(*cluster).decide(read(new), explain=True).explanation.feasible
    scores = [each.scores.get(plugin) for each in sorted(ranking, key=lambda each: each.node)]
    assert scores == (expected or [None] * len(ranking))


def test_the_summary_names_the_scores_and_the_runner_up():
    scheduler = scheduler_of(EAST, node("b", "2", "4Gi"), node("c", unschedulable=True))
    assert scheduler.decide(read(pod(cpu="1", memory="2Gi"))).summary() == {
        "nodes": 3,
        "feasible": 2,
        "scores": {"TaintToleration": 300, FIT: 75, BALANCE: 100, "ImageLocality": 0},
        "runnerUp": {"node": "b", "total": 450},
    }


def test_a_sole_candidate_is_not_scored():
    assert scheduler_of(EAST).decide(read(pod())).summary() == {"nodes": 1, "feasible": 1}


def test_any_node_can_win_a_tie():
    scheduler = scheduler_of(*ZONES)
    assert {scheduler.decide(read(pod())).node for _ in range(50)} == {"a", "b", "c"}


def test_schedule_reserves_and_decide_does_not():
    scheduler, first, second = scheduler_of(EAST), read(pod("first", "4")), read(pod("second", "4"))
    assert scheduler.decide(first).node == scheduler.schedule(second).node == "a"
    assert scheduler.decide(first).node is None
    scheduler.cluster.remove(second.key)
    assert scheduler.decide(first).node == "a"
