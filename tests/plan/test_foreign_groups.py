"""Three pods of a group that another product defines, and room for two."""

import pytest

from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.plan.scrub import scrubbed
from tests.plan.builders import node, pod, run

KUEUE = "kueue.x-k8s.io/pod-group-name"


def answers(meta, **spec):
    """A snapshot must give the same."""
    objects = [node("a", "2"), *(pod(f"p{index}", "1", meta, **spec) for index in range(3))]
    answer = run(objects).json
    assert run(map(scrubbed, objects)).json == answer
    return answer["pods"]


@pytest.mark.parametrize(
    ("meta", "spec", "named"),
    [
        ({"labels": {KUEUE: "g"}}, {}, "'g' of Kueue"),
        ({"annotations": {KUEUE: "g"}}, {}, "'g' of Kueue"),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, {}, "Volcano"),
        ({"annotations": {"gang.scheduling.koordinator.sh/name": "g"}}, {}, "Koordinator"),
        ({}, {"schedulingGroup": {"podGroupName": "g"}}, "spec.schedulingGroup"),
        ({}, {"workloadRef": {"name": "w", "podGroup": "g"}}, "spec.workloadRef"),
    ],
)
def test_none_is_placed_and_the_fix_is_named(meta, spec, named):
    pods = answers(meta, **spec)
    assert [each["node"] for each in pods] == [None] * 3
    assert all(named in each["message"] and GANG_LABEL in each["message"] for each in pods)


@pytest.mark.parametrize(
    "meta",
    [
        {"labels": {KUEUE: "g", "kueue.x-k8s.io/managed": "true"}},
        {"labels": {KUEUE: "g"}, "annotations": {"kueue.x-k8s.io/pod-group-total-count": "1"}},
        {"labels": {KUEUE: "g", GANG_LABEL: "g"}, "annotations": {GANG_SIZE_ANNOTATION: "2"}},
    ],
    ids=["Kueue has admitted it", "it has one pod", "it is a gang too"],
)
def test_some_groups_are_placed(meta):
    assert [each["node"] for each in answers(meta)] == ["a", "a", None]
