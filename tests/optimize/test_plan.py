import json
import re
from collections import Counter

import pytest
from msgspec import to_builtins

from berth.api.codec import FieldError, convert
from berth.api.optimize import OptimizeRequest
from berth.errors import InputError
from tests.optimize.builders import inputs_of, manifest, planned, policy, workload
from tests.shared import SHARED

TWINS = {"a": [policy("on-a", 1)], "b": [policy("on-b", 1)]}


def test_each_workload_that_is_left_out_has_its_reason():
    workloads = [
        workload("first"),
        workload("second"),
        workload("large", 2),
        workload("tensor", kind="tpu"),
        workload("new"),
        workload("odd", "x"),
        workload("gone"),
    ]
    request, objects = inputs_of(
        {"a": [policy("one", 1)]}, workloads, {"a": {"first;all": -5, "second;all": -9}}
    )
    plan = planned(request, [each for each in objects if each["metadata"]["name"] != "gone"])
    assert [(each.workload, each.score) for each in plan.placed] == [("first", -5)]
    reasons = {each.workload: each.reason for each in plan.unplaced}
    assert "'x' is not a quantity" in reasons.pop("odd")
    assert reasons == {
        "gone": "ManifestWorkReplicaSet default/gone does not exist",
        "second": "the gpu that it could use went to other workloads",
        "large": "it needs 2 gpu, and no policy supplies more than 1",
        "tensor": "no policy supplies tpu",
        "new": "no cluster has a score for new on a device of a policy that is large enough",
    }


@pytest.mark.parametrize(
    ("template", "scores", "expected"),
    [
        ("${app}-${device}", {"my-app-2g-a": 7, "my-app-other": 99}, 7),
        ("${node}/${device}/${app}", {"n1/2g-a/my-app": 10, "n2/2g-a/my-app": 20}, 15),
        ("(${app}).${device}", {"(my-app).2g-a": 7, "(my-app)x2g-a": 99}, 7),
    ],
)
def test_scores_are_found_by_the_format(template, scores, expected):
    assert (
        planned(
            *inputs_of({"a": [policy("p", 1, "2g-a")]}, [workload("my-app")], {"a": scores}, template)
        ).score
        == expected
    )


def test_a_format_without_a_device_is_refused():
    with pytest.raises(InputError, match="needs both"):
        planned(*inputs_of(TWINS, [workload("w")], {}, "${app}"))


def test_nothing_usable_is_an_empty_plan():
    assert planned(*inputs_of({"a": []}, [], {})).objects == []
    assert planned(*inputs_of({}, [workload("w")], {})).unplaced[0].reason == "no policy supplies gpu"


@pytest.mark.parametrize("first", ["a", "b"])
def test_a_tie_keeps_the_plan_in_force_and_a_better_one_replaces_it(first):
    def with_scores(**scores):
        return inputs_of(TWINS, [workload("w")], {name: {"w;all": value} for name, value in scores.items()})

    in_force = planned(*with_scores(**{"a": 1, "b": 1, first: 2})).objects
    request, objects = with_scores(a=5, b=5)
    same = planned(request, objects + in_force)
    assert (same.objects, same.obsolete, same.obstacles) == (in_force, [], [])
    request, objects = with_scores(**{"a": 5, "b": 5, first: 1})
    moved = planned(request, objects + in_force)
    assert [re.sub("-[0-9a-f]{8}$", "", each) for each in moved.obsolete] == [
        f"Placement/placement-{first}",
        f"PlacementBinding/binding-{first}",
    ]


def test_missing_input_never_takes_a_workload_away_and_another_owners_object_is_never_replaced():
    request, objects = inputs_of(TWINS, [workload("w")], {"a": {"w;all": 9}, "b": {"w;all": 1}})
    in_force = planned(request, objects).objects
    objects[-2]["status"]["validUntil"] = "2025-01-01T00:00:00Z"
    assert "whose scores are unknown" in planned(request, objects + in_force).obstacles[0]
    request, objects = inputs_of(TWINS, [workload("other")], {"a": {"other;all": 9}})
    assert "the plan lacks its workload" in planned(request, objects + in_force).obstacles[0]
    assert (
        "is not the optimiser's"
        in planned(request, [*objects, manifest("Placement", "other-placement", spec={})]).obstacles[0]
    )


def test_clusters_that_share_policies_each_keep_their_own():
    shared = [policy("whole", 1), policy("sliced", 2, "half")]

    def with_scores(**scores):
        return inputs_of(dict.fromkeys(scores, shared), [workload("x"), workload("y", 2)], scores)

    equal = {"x;all": 5, "y;half": 5}
    for first, second in ("ab", "ba"):
        in_force = planned(
            *with_scores(**{"a": equal, "b": equal, first: {"x;all": 9}, second: {"y;half": 9}})
        ).objects
        request, objects = with_scores(a=equal, b=equal)
        assert planned(request, objects + in_force).objects == in_force


@pytest.mark.parametrize(
    ("template", "missing", "name", "obstacle"),
    [
        ("${app}:${device}", "", "w", "has no score now"),
        ("${app};${device}", "on-a", "w", "policies cannot be read"),
        ("${app};${device}", "", "other", "the plan lacks its workload"),
    ],
)
def test_a_typo_takes_no_workload_down_whatever_its_placement_is_called(template, missing, name, obstacle):
    scores, dated = {"a": {"w;all": 9, "other;all": 9}}, workload("w") | {"placement": "placement-a-20260101"}
    in_force = planned(*inputs_of(TWINS, [dated], scores)).objects
    request, objects = inputs_of(TWINS, [dated if name == "w" else workload(name)], scores, template)
    remaining = [each for each in objects if each["metadata"]["name"] != missing]
    assert obstacle in planned(request, remaining + in_force).obstacles[0]


def recorded():
    path = SHARED / "cases" / "scoring" / "optimiser.json"
    cases = json.loads(path.read_text())["cases"] if SHARED.is_dir() else [{"name": "absent"}]
    return [pytest.param(case, id=case["name"]) for case in cases]


@pytest.mark.conformance
@pytest.mark.parametrize("case", recorded())
def test_recorded_cases(case):
    """Upstream maximises the score alone. Where that drops a workload that fits, berth's default differs."""
    request, objects = inputs_of(case["policies"], case["workloads"], case["scores"])
    plan, recorded = planned(request, objects), case["response"]
    corrected = {"negative scores": (2, -85), "one score missing": (2, 115), "kinds differ": (0, 0)}
    if case["name"] in corrected:
        assert (len(plan.placed), plan.score) == corrected[case["name"]]
    else:
        assert planned(request, objects, place_most=False).score == recorded["objective_value"]
        assert (len(plan.placed), plan.score) == (
            len(recorded["placements"]),
            recorded["objective_value"],
        ) or (len(recorded["placements"]) < len(plan.placed) == len(case["workloads"]))
    assert plan.status == "Optimal"
    assert len(plan.placed) + len(plan.unplaced) == len(case["workloads"])
    used, amounts = Counter(), {each["name"]: each["amount"] for each in case["workloads"]}
    for each in plan.placed:
        used[each.cluster, each.policy] += amounts[each.workload]
    assert used.keys() == plan.profiles.items()
    assert all(
        amount <= {each["name"]: each["amount"] for each in case["policies"][cluster]}[name]
        for (cluster, name), amount in used.items()
    )

    def unsuffixed(manifests):
        return sorted(re.sub('-[0-9a-f]{8}"', '"', json.dumps(each, sort_keys=True)) for each in manifests)

    if (
        "objects" in recorded
        and {each.workload[5:] + "-placement": each.cluster for each in plan.placed} == recorded["placements"]
    ):
        assert unsuffixed(plan.objects) == unsuffixed(recorded["objects"])


def test_a_wrong_namespace_is_blamed_on_the_request():
    request, _ = inputs_of(TWINS, [workload("w")], {})
    with pytest.raises(FieldError, match="namespace cannot be 'My Team'"):
        convert(to_builtins(request) | {"namespace": "My Team"}, OptimizeRequest)
