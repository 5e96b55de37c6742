import pytest

from berth.place.core.amounts import approximate_float
from berth.place.core.explain import Contribution
from tests.place.builders import (
    add_on,
    at,
    built_in,
    cluster,
    decided,
    exact,
    predicate,
    run,
    score,
    sized,
    taint,
)

ABC = [cluster("a"), cluster("b"), cluster("c")]


def totals(objects, policy):
    outcomes = run(objects, prioritizerPolicy=policy).explain()
    return [o.total for o in sorted(outcomes, key=lambda outcome: outcome.cluster) if o.rank]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, [100, 200, 100]),
        ({"mode": ""}, [100, 200, 100]),
        (exact(), [0, 0, 0]),
        ({"configurations": [built_in("Balance", 0), built_in("Typo", 0)]}, [0, 100, 0]),
        (exact(built_in("Steady", 5), built_in("Steady", -2)), [0, -200, 0]),
        (exact(add_on("cpu", 3), add_on("cpu", -1)), [20, -60, 0]),
        ({"configurations": [add_on("cpu", 10)]}, [200, -100, 100]),
    ],
)
def test_weights(policy, expected):
    assert totals([*ABC, decided("b"), score("a", cpu=10), score("b", cpu=-30)], policy) == expected


@pytest.mark.parametrize(
    ("decisions", "expected"),
    [
        ([decided("a", "b", "gone")], [100, 100, 100]),
        ([decided("a", namespace="other")], [-100, 100, 100]),
        ([decided("a", "b", by="x"), decided("a", "a", by=None, name="bare")], [-100, 32, 100]),
        ([decided("a", "gone", by="x"), decided("gone", by="y"), decided("gone")], [0, 100, 100]),
    ],
)
def test_balance(decisions, expected):
    assert totals([*ABC, *decisions], exact(built_in("Balance"))) == expected


@pytest.mark.parametrize(
    ("clusters", "expected"),
    [
        ([sized("a", 2), sized("b", "4000m"), sized("c", "8")], [-100, -33, 100]),
        ([sized("a", 2), sized("b", "2000m"), cluster("c")], [100, 100, 0]),
        ([sized("a", 2), sized("b", 4), cluster("c", allocatable={"cpu": 99})], [-100, 100, 0]),
        ([sized("a", 2), sized("b", 4), sized("c", 99, taints=[taint()])], [-100, 100]),
        ([sized("a", 0), sized("b", 6), sized("c", 10)], [-100, 19, 100]),  # 0.6 - 0.5 is just under 0.1
        (ABC, [0, 0, 0]),
    ],
)
def test_allocatable_cpu(clusters, expected):
    assert totals(clusters, exact(built_in("ResourceAllocatableCPU"))) == expected


def test_allocatable_memory():
    clusters = [sized("a", "1G", "memory"), sized("b", "1Gi", "memory"), sized("c", 9)]
    assert totals(clusters, exact(built_in("ResourceAllocatableMemory"))) == [-100, 100, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", 0),
        ("2k", 2000),
        ("700m", 700 * 0.001),
        ("0.7", 7 * 0.1),
        ("64Gi", 2**36),
        ("1.5Ki", 1536e9 * 1e-9),
    ],
)
def test_quantities_become_floats_as_in_kubernetes(text, expected):
    assert approximate_float(text) == expected


def test_ties_go_by_name_bytewise():
    clusters = [cluster(name) for name in ("c-2", "c-10", "c-1")]
    assert run(clusters, numberOfClusters=2).clusters == ("c-1", "c-10")


def test_explains_the_ranking():
    objects = [*ABC, score("a", cpu=-5), score("c", cpu=40)]
    best, unknown, _ = run(objects, numberOfClusters=1, prioritizerPolicy=exact(add_on("cpu", 2))).explain()
    assert (best.cluster, best.lost_at, best.rank, best.total) == ("c", None, 1, 80)
    assert best.scores == (Contribution("AddOn/usage/cpu", 2, 40),)
    assert (unknown.lost_at, unknown.reasons) == ("rank", ("ranks 2, and numberOfClusters is 1",))
    assert unknown.scores[0].note == "AddOnPlacementScore 'usage' is missing"


def test_a_score_counts_until_and_at_its_valid_until():
    objects = [*ABC, score("b", cpu=1, until=90), score("c", cpu=2, until=30), score("a", gpu=1, until=5)]
    spec = {"numberOfClusters": 1, "prioritizerPolicy": exact(add_on("cpu"))}
    last = run(objects, at(30), **spec)
    assert (last.clusters, last.look_again_at) == (("c",), at(30.000001))
    after = run(objects, last.look_again_at, **spec)
    assert (after.clusters, after.look_again_at) == (("b",), at(90.000001))


UNUSABLE = [
    *(cluster(name) for name in "abcdefghi"),
    cluster("tainted", taints=[taint()]),
    *(score("a", cpu=1), score("b"), score("c", gpu=1), score("d", cpu=1, until=-1)),
]


def test_warns_once_for_each_kind_of_unusable_score():
    assert run(UNUSABLE, prioritizerPolicy=exact(add_on("cpu"), add_on("cpu"))).warnings == (
        "AddOnPlacementScore 'usage' is missing for e, f, g and 2 more: 'cpu' counts as 0",
        "AddOnPlacementScore 'usage' has no status.scores for b: 'cpu' counts as 0. "
        "`kubectl apply` drops a status; use `kubectl patch --subresource=status`",
        "AddOnPlacementScore 'usage' has no entry 'cpu' for c: 'cpu' counts as 0",
        "AddOnPlacementScore 'usage' has expired for d: 'cpu' counts as 0",
    )
    assert run(UNUSABLE).warnings == ()


def test_warns_about_the_scores_that_cel_reads():
    decision = run(UNUSABLE, predicates=[predicate(cel=["managedCluster.scores('usage').size() > 0"])])
    missing, empty, expired = decision.warnings
    assert decision.clusters == ("a", "c", "d")
    assert missing.endswith("is missing for e, f, g and 3 more: scores() is an error in CEL")
    assert "has no status.scores for b: scores() is empty in CEL" in empty
    assert expired.endswith("has expired for d: CEL still reads it")
