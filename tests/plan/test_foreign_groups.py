"""Three pods of a group that another product defines, and room for two."""

import pytest

from berth.api.foreign_groups import KUEUE_GROUP, KUEUE_SIZE
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.plan.scrub import scrubbed
from tests.plan.builders import node, pod, run, stored

MANAGED = {"kueue.x-k8s.io/managed": "true"}
VOLCANO = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
KUBERNETES = {"schedulingGroup": {"podGroupName": "g"}}


def answers(meta, *others, **spec):
    """A snapshot must give the same."""
    objects = [node("a", "2"), *(pod(f"p{index}", "1", meta, **spec) for index in range(3)), *others]
    answer = run(objects).json
    assert run(map(scrubbed, objects)).json == answer
    return answer["pods"]


def group(api_version, **spec):
    return {"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "g"}, "spec": spec}


def of_volcano(size):
    return group("scheduling.volcano.sh/v1beta1", minMember=size)


def of_kubernetes(size, version="v1alpha2"):
    return group(f"scheduling.k8s.io/{version}", schedulingPolicy={"gang": {"minCount": size}})


WAYS = {
    "Kueue": lambda size: answers({"labels": {KUEUE_GROUP: "g"}, "annotations": {KUEUE_SIZE: str(size)}}),
    "Kueue, admitted": lambda size: answers(
        {"labels": MANAGED, "annotations": {KUEUE_GROUP: "g", KUEUE_SIZE: str(size)}}
    ),
    # A group of another product that has the same name is no part of it.
    "Volcano": lambda size: answers(VOLCANO, of_volcano(size), of_kubernetes(5 - size)),
    "Kubernetes 1.36": lambda size: answers({}, of_kubernetes(size), of_volcano(5 - size), **KUBERNETES),
    "Kubernetes 1.37": lambda size: answers({}, of_kubernetes(size, "v1beta1"), **KUBERNETES),
}


@pytest.mark.parametrize("way", WAYS)
def test_it_is_a_gang(way):
    assert [each["node"] for each in WAYS[way](2)] == ["a", "a", None]
    refused = WAYS[way](3)
    assert [each["node"] for each in refused] == [None] * 3
    assert "needs 3 pods at once, and found room for 2" in refused[0]["message"]


@pytest.mark.parametrize(
    ("meta", "spec", "sized"), [(VOLCANO, {}, of_volcano), ({}, KUBERNETES, of_kubernetes)]
)
def test_a_member_that_runs_counts(meta, spec, sized):
    running = stored(pod("first", None, meta, nodeName="a", **spec))
    assert [each["node"] for each in answers(meta, running, sized(3), **spec)] == ["a", "a", None]


@pytest.mark.parametrize(
    ("meta", "spec", "named"),
    [
        ({"labels": {KUEUE_GROUP: "g"}}, {}, f"give its pods the annotation {KUEUE_SIZE}"),
        (VOLCANO, {}, "PodGroup default/g of Volcano not found"),
        ({}, KUBERNETES, "PodGroup default/g of Kubernetes not found"),
        ({"annotations": {"gang.scheduling.koordinator.sh/name": "g"}}, {}, "Koordinator"),
        ({}, {"workloadRef": {"name": "w", "podGroup": "g"}}, "spec.workloadRef"),
    ],
)
def test_without_a_size_none_is_placed_and_the_fix_is_named(meta, spec, named):
    pods = answers(meta, **spec)
    assert [each["node"] for each in pods] == [None] * 3
    assert all(named in each["message"] for each in pods)


@pytest.mark.parametrize(
    "meta",
    [
        {
            "labels": {KUEUE_GROUP: "g"} | MANAGED,
            "annotations": {KUEUE_SIZE: "3", "kueue.x-k8s.io/pod-group-fast-admission": "true"},
        },
        {
            "labels": {KUEUE_GROUP: "g", GANG_LABEL: "g"},
            "annotations": {GANG_SIZE_ANNOTATION: "2", KUEUE_SIZE: "3"},
        },
    ],
    ids=["its later pods may wait for the first", "berth's own label counts first"],
)
def test_some_groups_are_placed(meta):
    assert [each["node"] for each in answers(meta)] == ["a", "a", None]


def test_the_basic_policy_asks_for_no_gang():
    basic = group("scheduling.k8s.io/v1alpha2", schedulingPolicy={"basic": {}})
    assert [each["node"] for each in answers({}, basic, **KUBERNETES)] == ["a", "a", None]
