import json

import msgspec
import pytest

from berth.api.codec import FieldError, encode
from berth.api.meta import ObjectMeta
from berth.api.placement import GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PLACEMENT_LABEL
from berth.place.core.cache import ClusterCache
from berth.place.core.decide import decide
from tests.place.builders import (
    EVERYWHERE,
    NOW,
    at,
    built_in,
    cluster,
    cluster_set,
    exact,
    placement,
    predicate,
    requirement,
    run,
    score,
    selector,
    sized,
    strategy,
    taint,
)

FIVE = [
    cluster(name, {"ring": ring}, claims={"ring": ring}) for name, ring in zip("abcde", "21212", strict=True)
]


def numbered(count):
    return [cluster(f"c{number:03}") for number in range(count)]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({}, [":abcde"]),
        (strategy(2), [":ab", ":cd", ":e"]),
        (strategy(0), [":abcde"]),
        (strategy("50%"), [":abc", ":de"]),
        (strategy(canary=selector({"ring": "1"})), ["canary:bd", ":ace"]),
        (strategy(2, late=selector(claims=[requirement("ring", "In", "2")])), ["late:ac", "late:e", ":bd"]),
        (strategy(no=selector({"ring": "9"}), one=selector({"ring": "1"}), rest={}), ["one:bd", "rest:ace"]),
    ],
)
def test_groups(groups, expected):
    found = run(FIVE, decisionStrategy=groups).groups
    assert [f"{group.name}:{''.join(group.clusters)}" for group in found] == expected
    assert [group.index for group in found] == list(range(len(expected)))


def test_a_percentage_is_exact():
    assert len(run(numbered(100), decisionStrategy=strategy("7%")).groups[0].clusters) == 7


def test_pages_are_numbered_across_groups():
    groups = run(numbered(230), decisionStrategy=strategy(201)).groups
    assert [[(each.name, len(each.clusters)) for each in group.decisions] for group in groups] == [
        [("web-decision-1", 100), ("web-decision-2", 100), ("web-decision-3", 1)],
        [("web-decision-4", 29)],
    ]


def test_nothing_selected_is_published_as_one_empty_decision():
    decision = run([], decisionStrategy=strategy(canary={}))
    [page] = json.loads(encode(decision.placement_decisions()))
    assert page["status"] == {"decisions": []}
    status = json.loads(encode(decision.status(NOW)))
    assert status["numberOfSelectedClusters"] == 0
    assert status["decisionGroups"] == [
        {"decisionGroupIndex": 0, "decisionGroupName": "", "decisions": ["web-decision-1"], "clusterCount": 0}
    ]


def test_placement_decisions():
    decision = run(FIVE, decisionStrategy=strategy(canary=selector({"ring": "1"})))
    first, second = json.loads(encode(decision.placement_decisions()))
    assert first["status"]["decisions"] == [
        {"clusterName": name, "reason": "total 100 (Steady 0, Balance 100)", "score": 100} for name in "bd"
    ]
    assert second["metadata"]["labels"] == {
        PLACEMENT_LABEL: "web",
        GROUP_NAME_LABEL: "",
        GROUP_INDEX_LABEL: "1",
    }
    [owner] = second["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["uid"], owner["controller"]) == ("Placement", "u-1", True)


def test_a_condition_keeps_its_time_until_it_flips():
    before = msgspec.structs.replace(placement(), status=run([]).status(NOW))
    conditions = decide(before, ClusterCache([*EVERYWHERE, *FIVE]), at(60)).status(at(60)).conditions
    assert [(c.type, c.status, c.reason, c.last_transition_time) for c in conditions] == [
        ("PlacementMisconfigured", "False", "Succeedconfigured", NOW),
        ("PlacementSatisfied", "True", "AllDecisionsScheduled", at(60)),
    ]


ADD_ON = {"resourceName": "usage", "scoreName": "cpu"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"numberOfClusters": -1}, "spec.numberOfClusters: is negative"),
        ({"predicates": [{}, predicate(expressions=[requirement("a", "In")])]}, "spec.predicates[1]."),
        ({"predicates": [predicate(claims=[requirement("a", "In", "https://b")])]}, "is not a label value"),
        ({"predicates": [predicate(claims=[requirement("a", "Gt", "1")])]}, "matchExpressions[0].operator"),
        ({"tolerations": [{"value": "a"}]}, "spec.tolerations[0].key: is empty"),
        ({"tolerations": [{"operator": "Exists", "value": "a"}]}, "[0].value: Exists takes no value"),
        ({"prioritizerPolicy": {"mode": "exact"}}, "mode: 'exact' is unknown; write Additive or Exact"),
        ({"prioritizerPolicy": exact(built_in("Stedy"))}, "builtIn: 'Stedy' is unknown; write one of Steady"),
        ({"prioritizerPolicy": exact({"scoreCoordinate": {"type": "AddOn"}})}, "addOn: is missing"),
        ({"prioritizerPolicy": exact({"scoreCoordinate": {"addOn": ADD_ON}})}, "write AddOn to use addOn"),
        ({"decisionStrategy": strategy("2")}, "clustersPerDecisionGroup: '2' is text"),
        (
            {"decisionStrategy": strategy(canary=selector({"a b": "c"}))},
            "decisionGroups[0].groupClusterSelector",
        ),
    ],
)
def test_a_misconfiguration_selects_nothing_and_names_the_field(spec, message):
    decision = run(FIVE, **spec)
    assert (decision.clusters, decision.reason) == ((), "NoManagedClusterMatched")
    assert message in decision.misconfiguration
    assert {outcome.lost_at for outcome in decision.explain()} == {"misconfigured"}
    condition = decision.status(NOW).conditions[0]
    assert (condition.status, condition.reason) == ("True", "Misconfigured")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: placement(prioritizerPolicy=exact(built_in("Steady", 11))),
            "[0]: weight cannot be 11; write",
        ),
        (
            lambda: placement(prioritizerPolicy=exact({"scoreCoordinate": {"type": "Addon"}})),
            "BuiltIn, AddOn",
        ),
        (lambda: placement(tolerations=[{"effect": "NoSchedule"}]), "spec.tolerations[0]: effect cannot be"),
        (lambda: placement(decisionStrategy=strategy("0%")), "a whole percentage from 1% to 100%"),
        (lambda: placement(decisionStrategy=strategy("101%")), "clustersPerDecisionGroup cannot be '101%'"),
        (lambda: placement(decisionStrategy=strategy(a={})), "groupName cannot be 'a'; write 2 to 63"),
        (lambda: placement(tolerations=[{"key": "gpu=a"}]), "key cannot be 'gpu=a'; write a name"),
        (lambda: placement(scoreRateLimit="1m30s"), "write a time such as 30s"),
        (lambda: placement(sortBy="score"), "write one of ClusterName, Score"),
        (
            lambda: score("a", cpu=-101),
            "status.scores[0]: value cannot be -101; write a whole number from -100",
        ),
        (lambda: cluster("a", taints=[taint(effect="NoSchedule")]), "write one of NoSelect, PreferNoSelect"),
        (lambda: sized("a", "4 cores"), "status: allocatable.cpu: '4 cores' is not a quantity"),
        (lambda: cluster_set("a", selectorType="Label"), "selectorType cannot be 'Label'"),
    ],
)
def test_what_the_crd_refuses_is_not_decoded(build, message):
    with pytest.raises(FieldError) as refusal:
        build()
    assert message in str(refusal.value)


def test_a_negative_steady_gets_a_warning():
    [warning] = run(FIVE, prioritizerPolicy=exact(built_in("Steady", -1))).warnings
    assert "set berth.dev/dwell-time" in warning


def test_a_name_that_no_label_can_hold_is_a_misconfiguration():
    long = msgspec.structs.replace(placement(), metadata=ObjectMeta("p" * 64, namespace="apps"))
    assert "metadata.name: is too long" in decide(long, ClusterCache(), NOW).misconfiguration
