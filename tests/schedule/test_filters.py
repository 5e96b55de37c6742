"""Where a pod fits, or why nowhere. Volumes have their own tables."""

import pytest

from berth.api.node import ZONE
from tests.schedule.builders import (
    DELETING,
    apart,
    container,
    manifest,
    named,
    near,
    node,
    node_affinity,
    outcome,
    pod,
    read,
    rule,
    scheduler_of,
    spread,
    taint,
    term,
    where,
)

A, B, C = node("a", zone="east"), node("b", zone="west"), node("c", zone="east")
BARE = node("bare")
TAINTED = node("a", taints=[taint("gpu", value="yes")])
CORDONED = node("a", unschedulable=True)
WEB_ON_A = pod("old", on="a", app="web")
SKEWED = "node(s) didn't match pod topology spread constraints"
NO_PORTS = "1 node(s) didn't have free ports for the requested pod ports"
UNMATCHED = "node(s) didn't match Pod's node affinity/selector"


def listens(**port):
    return [container(ports=[{"containerPort": 80, "hostPort": 80, **port}])]


def ports(held, wanted, expected):
    return [A, pod("old", on="a", containers=listens(**held))], pod(containers=listens(**wanted)), expected


def spreading(*constraints, app="web", **spec):
    return pod(app=app, topologySpreadConstraints=list(constraints), **spec)


CASES = {
    "cordoned": ([CORDONED], pod(), "1 node(s) were unschedulable"),
    "cordon tolerated": (
        [CORDONED],
        pod(tolerations=[{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]),
        {"a"},
    ),
    "node name": ([A, B], pod(on="b"), {"b"}),
    "unknown node name": ([A], pod(on="b"), "1 node(s) didn't match the requested node name"),
    "taint": ([TAINTED], pod(), "1 node(s) had untolerated taint(s)"),
    "taint tolerated": ([TAINTED], pod(tolerations=[{"key": "gpu", "value": "yes"}]), {"a"}),
    "other value tolerated": ([TAINTED, B], pod(tolerations=[{"key": "gpu", "value": "no"}]), {"b"}),
    "other effect tolerated": (
        [TAINTED, B],
        pod(tolerations=[{"operator": "Exists", "effect": "NoExecute"}]),
        {"b"},
    ),
    "soft taint": ([node("a", taints=[taint("gpu", "PreferNoSchedule")])], pod(), {"a"}),
    "node selector": ([A], pod(nodeSelector={ZONE: "west"}), f"1 {UNMATCHED}"),
    "any term": (
        [A, B, C],
        pod(affinity=node_affinity(where(rule(ZONE, "In", "west")), named("c"))),
        {"b", "c"},
    ),
    "selector and term": (
        [A, B, C],
        pod(nodeSelector={ZONE: "east"}, affinity=node_affinity(named("a", "NotIn"))),
        {"c"},
    ),
    "empty term": ([A], pod(affinity=node_affinity({})), f"1 {UNMATCHED}"),
    "numbers": (
        [
            node("a", labels={"cores": "9"}),
            node("b", labels={"cores": "11"}),
            node("c", labels={"cores": "many"}),
        ],
        pod(affinity=node_affinity(where(rule("cores", "Gt", "10")))),
        {"b"},
    ),
    "pinned to a full node": (
        [CORDONED, B],
        pod(cpu="9", affinity=node_affinity(named("b"))),
        "1 Insufficient cpu, 1 node(s) didn't satisfy plugin(s) [NodeAffinity]",
    ),
    "pinned to two at once": (
        [A, B],
        pod(affinity=node_affinity({"matchFields": [rule("metadata.name", "In", name) for name in "ab"]})),
        "pod affinity terms conflict",
    ),
    "same port": ports({}, {}, NO_PORTS),
    "other protocol": ports({}, {"protocol": "UDP"}, {"a"}),
    "other address": ports({"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}, {"a"}),
    "all addresses held": ports({"hostIP": "0.0.0.0"}, {"hostIP": "127.0.0.2"}, NO_PORTS),
    "all addresses wanted": ports({"hostIP": "127.0.0.1"}, {}, NO_PORTS),
    "no host port": ports({"hostPort": 0}, {"hostPort": 0}, {"a"}),
    "init container's port": (
        [A, pod("old", on="a", initContainers=listens())],
        pod(containers=listens()),
        {"a"},
    ),
    "sidecar's port": (
        [A, pod("old", on="a", initContainers=[listens()[0] | {"restartPolicy": "Always"}])],
        pod(containers=listens()),
        NO_PORTS,
    ),
    "exact fit": ([A, pod("old", "3", on="a")], pod(cpu="1"), {"a"}),
    "a millicore too much": ([A, pod("old", "3", on="a")], pod(cpu="1001m"), "1 Insufficient cpu"),
    "every shortage": (
        [node("a", has={"pods": "0"})],
        pod(containers=[container("9", "9Gi", needs={"example.com/gpu": "1"})]),
        "1 Insufficient cpu, 1 Insufficient example.com/gpu, 1 Insufficient memory, 1 Too many pods",
    ),
    "overcommitted, but not asked for": ([A, pod("old", "9", on="a")], pod(cpu="0", memory="1Gi"), {"a"}),
    "finished pod": ([A, pod("old", "4", on="a", status={"phase": "Failed"})], pod(cpu="1"), {"a"}),
    "terminating pod": ([A, pod("old", "4", on="a", metadata=DELETING)], pod(cpu="1"), "1 Insufficient cpu"),
    "astronomic request": ([A], pod(memory="7Ei"), "1 Insufficient memory"),
    "skew": ([A, B, C, WEB_ON_A], spreading(spread("web")), {"b"}),
    "larger skew": ([A, B, WEB_ON_A], spreading(spread("web", skew=2)), {"a", "b"}),
    "not one of them": ([A, B, WEB_ON_A], spreading(spread("web"), app="db"), {"a", "b"}),
    "too few domains": ([A, WEB_ON_A], spreading(spread("web", minDomains=2)), f"1 {SKEWED}"),
    "missing label": ([BARE], spreading(spread("web")), f"1 {SKEWED} (missing required label)"),
    "terminating sibling": (
        [A, B, pod("old", on="a", app="web", metadata=DELETING)],
        spreading(spread("web")),
        {"a", "b"},
    ),
    "stranger's namespace": ([A, B, WEB_ON_A], spreading(spread("web"), namespace="other"), {"a", "b"}),
    "affinity honoured": ([A, B, WEB_ON_A], spreading(spread("web"), nodeSelector={ZONE: "east"}), {"a"}),
    "affinity ignored": (
        [A, B, WEB_ON_A],
        spreading(spread("web", nodeAffinityPolicy="Ignore"), nodeSelector={ZONE: "east"}),
        f"1 {UNMATCHED}, 1 {SKEWED}",
    ),
    "taints honoured": (
        [A, node("b", zone="west", taints=[taint("gpu")]), WEB_ON_A],
        spreading(spread("web", nodeTaintsPolicy="Honor")),
        {"a"},
    ),
    "another revision": (
        [A, B, WEB_ON_A],
        spreading(spread("web", matchLabelKeys=["revision"]), labels={"app": "web", "revision": "2"}),
        {"a", "b"},
    ),
    "near": ([A, B, C, WEB_ON_A], pod(affinity=near(term("web", ZONE))), {"a", "c"}),
    "no partner": ([A], pod(affinity=near(term("web"))), "1 node(s) didn't match pod affinity rules"),
    "first of its kind": ([A, BARE], pod(app="web", affinity=near(term("web", ZONE))), {"a"}),
    "one partner for all terms": (
        [A, WEB_ON_A, pod("db", on="a", app="db")],
        pod(affinity=near(term("web"), term("db"))),
        "1 node(s) didn't match pod affinity rules",
    ),
    "apart": (
        [A, C, WEB_ON_A],
        pod(affinity=apart(term("web", ZONE))),
        "2 node(s) didn't match pod anti-affinity rules",
    ),
    "apart, with no domain": ([A, BARE, WEB_ON_A], pod(affinity=apart(term("web", ZONE))), {"bare"}),
    "kept apart": (
        [A, pod("old", on="a", affinity=apart(term("web")))],
        pod(app="web"),
        "1 node(s) didn't satisfy existing pods anti-affinity rules",
    ),
    "own namespace only": ([A, WEB_ON_A], pod(namespace="other", affinity=apart(term("web"))), {"a"}),
    "selected namespace": (
        [A, B, WEB_ON_A, manifest("Namespace", "default", labels={"team": "x"})],
        pod(namespace="other", affinity=apart(term("web", namespaceSelector={"matchLabels": {"team": "x"}}))),
        {"b"},
    ),
    "first reason only, sorted as text": (
        [*(node(f"n{index}", unschedulable=True) for index in range(10)), A, B],
        pod(cpu="9"),
        "10 node(s) were unschedulable, 2 Insufficient cpu",
    ),
}


@pytest.mark.parametrize(("cluster", "new", "expected"), CASES.values(), ids=CASES)
def test_where_a_pod_fits(cluster, new, expected):
    assert outcome(cluster, new) == expected


@pytest.mark.parametrize(
    ("cluster", "new", "message"),
    [
        ([], pod(), "no nodes available to schedule pods"),
        ([A, B], pod(cpu="9"), "0/2 nodes are available: 2 Insufficient cpu."),
        (
            [A],
            pod(schedulingGates=[{"name": "wait"}]),
            "Scheduling is blocked due to non-empty scheduling gates",
        ),
    ],
)
def test_the_whole_message(cluster, new, message):
    decision = scheduler_of(*cluster).decide(read(new))
    assert (decision.node, decision.message) == (None, message)
