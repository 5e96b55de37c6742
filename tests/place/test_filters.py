import pytest

from berth.api.managed_clusters import CLUSTER_SET_LABEL
from berth.place.core.cache import ClusterCache
from berth.place.core.decide import decide
from tests.place.builders import (
    NOW,
    at,
    binding,
    cluster,
    cluster_set,
    decided,
    placement,
    predicate,
    requirement,
    run,
    taint,
)

CLUSTERS = [
    cluster("ams", {CLUSTER_SET_LABEL: "eu", "env": "prod"}, claims={"cloud": "aws"}),
    cluster("fra", {CLUSTER_SET_LABEL: "eu", "env": "dev"}, claims={"cloud": "gcp"}),
    cluster("iad", {CLUSTER_SET_LABEL: "us", "env": "prod"}),
    cluster("nrt"),
    cluster("old", {CLUSTER_SET_LABEL: "eu", "env": "prod"}, deleting=True),
]
SETS = [
    cluster_set("eu"),
    cluster_set("us"),
    cluster_set("prod", selectorType="LabelSelector", labelSelector={"matchLabels": {"env": "prod"}}),
    cluster_set("all", selectorType="LabelSelector", labelSelector={}),
    cluster_set("none", selectorType="LabelSelector"),
    cluster_set("broken", selectorType="LabelSelector", labelSelector={"matchLabels": {"a b": "c"}}),
]


def with_bindings(bound, **spec):
    fleet = ClusterCache([*CLUSTERS, *SETS, binding("all", "elsewhere"), *map(binding, bound.split())])
    return decide(placement(**spec), fleet, NOW)


@pytest.mark.parametrize(
    ("bound", "asked", "expected"),
    [
        ("eu", [], "ams fra"),
        ("eu prod", [], "ams fra iad"),
        ("eu us", ["us", "all"], "iad"),
        ("all", [], "ams fra iad nrt"),
        ("us none broken gone", [], "iad"),
    ],
)
def test_candidates(bound, asked, expected):
    assert with_bindings(bound, clusterSets=asked).clusters == tuple(expected.split())


@pytest.mark.parametrize(
    ("bound", "spec", "reason", "message"),
    [
        ("", {}, "NoManagedClusterSetBindings", "No valid ManagedClusterSetBindings found in placement"),
        ("gone", {"numberOfClusters": -1}, "NoManagedClusterSetBindings", "No valid"),
        ("eu", {"clusterSets": ["us", "x"]}, "NoIntersection", "None of ManagedClusterSets [us,x] is bound"),
        ("none", {}, "AllManagedClusterSetsEmpty", "All ManagedClusterSets [none] have no member"),
        ("eu", {"numberOfClusters": 0}, "NoManagedClusterMatched", "No ManagedCluster matches any"),
        ("eu", {"numberOfClusters": 2}, "AllDecisionsScheduled", "All cluster decisions scheduled"),
        ("eu", {"numberOfClusters": 5}, "NotAllDecisionsScheduled", "3 cluster decisions unscheduled"),
    ],
)
def test_reasons(bound, spec, reason, message):
    decision = with_bindings(bound, **spec)
    assert (decision.reason, decision.satisfied) == (reason, reason == "AllDecisionsScheduled")
    assert decision.message.startswith(message)


def test_a_broken_set_is_named():
    [warning] = with_bindings("broken").warnings
    assert warning.startswith(
        "ManagedClusterSet 'broken' selects no cluster: spec.clusterSelector.labelSelector"
    )


@pytest.mark.parametrize(
    ("predicates", "expected"),
    [
        ([predicate({"env": "x"}), {}], "ams fra iad nrt"),
        ([predicate({"env": "prod"})], "ams iad"),
        ([predicate(expressions=[requirement("env", "NotIn", "prod")])], "fra nrt"),
        ([predicate(claims=[requirement("cloud", "NotIn", "aws")])], "fra iad nrt"),
        ([predicate({"env": "prod"}, claims=[requirement("cloud", "Exists")])], "ams"),
        ([predicate({"env": "dev"}), predicate(claims=[requirement("cloud", "In", "aws")])], "ams fra"),
        ([predicate({"env": "prod"}, cel=["managedCluster.metadata.name > 'b'", "true"])], "iad"),
    ],
)
def test_predicates(predicates, expected):
    assert run(CLUSTERS, predicates=predicates).clusters == tuple(expected.split())


def test_says_why_each_cluster_was_filtered():
    predicates = [predicate({"env": "dev"}), predicate(claims=[requirement("cloud", "DoesNotExist")])]
    outcomes = with_bindings("eu", predicates=predicates).explain()
    assert [(o.cluster, o.lost_at, *o.reasons) for o in outcomes] == [
        ("fra", None),
        (
            "ams",
            "predicates",
            "predicates[0]: label env is 'prod', and must be in (dev)",
            "predicates[1]: claim cloud is 'aws', and must not exist",
        ),
        ("iad", "sets", "is in no set that the Placement can use (eu)"),
        ("nrt", "sets", "is in no set that the Placement can use (eu)"),
        ("old", "sets", "is being deleted"),
    ]


def for_seconds(seconds):
    return {"key": "gpu", "tolerationSeconds": seconds}


NOT_TOLERATED = "taint gpu:NoSelect is not tolerated"


@pytest.mark.parametrize(
    ("taints", "tolerations", "reason"),
    [
        ([taint()], [], NOT_TOLERATED),
        ([taint()], [{"key": "gpu"}], None),
        ([taint()], [{"key": "cpu", "operator": "Exists"}], NOT_TOLERATED),
        ([taint()], [{"key": "gpu", "effect": "NoSelectIfNew"}], NOT_TOLERATED),
        ([taint()], [{"key": "gpu", "operator": "exists"}], NOT_TOLERATED),
        ([taint(value="a")], [{"key": "gpu"}], "taint gpu=a:NoSelect is not tolerated"),
        ([taint(value="a")], [{"key": "gpu", "value": "a", "effect": "NoSelect"}], None),
        ([taint(value="a"), taint("b")], [{"operator": "Exists"}], None),
        ([taint("b"), taint()], [{"key": "b"}], NOT_TOLERATED),
        ([taint(effect="PreferNoSelect")], [], None),
        ([taint(effect="NoSelectIfNew")], [], "taint gpu:NoSelectIfNew is not tolerated"),
        ([taint(added=-59)], [for_seconds(60)], None),
        ([taint(added=-60)], [for_seconds(60)], "the toleration of taint gpu:NoSelect ran out 0:00:00 ago"),
        ([taint(added=-90)], [for_seconds(60), for_seconds(100)], None),
        (
            [taint()],
            [for_seconds(60)],
            "taint gpu:NoSelect has no timeAdded, so its tolerationSeconds count as over",
        ),
    ],
)
def test_taints(taints, tolerations, reason):
    [outcome] = run([cluster("a", taints=taints)], tolerations=tolerations).explain()
    assert (outcome.lost_at, outcome.reasons) == (("taints", (reason,)) if reason else (None, ()))


@pytest.mark.parametrize(
    ("effect", "decision", "stays"),
    [
        ("NoSelectIfNew", decided("a"), True),
        ("NoSelectIfNew", decided("a", by="other"), False),
        ("NoSelectIfNew", decided("a", namespace="other"), False),
        ("NoSelect", decided("a"), False),
    ],
)
def test_only_its_own_decision_keeps_a_placement_on_a_tainted_cluster(effect, decision, stays):
    assert bool(run([cluster("a", taints=[taint(effect=effect)]), decision]).clusters) == stays


def test_looks_again_when_the_first_toleration_runs_out():
    clusters = [
        cluster(name, taints=[taint(added=added)]) for name, added in (("a", -10), ("b", -20), ("c", -99))
    ]
    assert run(clusters, tolerations=[for_seconds(60)]).look_again_at == at(40)
    assert run(clusters, at(40), tolerations=[for_seconds(60)]).clusters == ("a",)
    assert run(clusters, tolerations=[for_seconds(60), {"key": "gpu"}]).look_again_at is None
    assert run(clusters, tolerations=[for_seconds(2**63 - 1)]).look_again_at is None
