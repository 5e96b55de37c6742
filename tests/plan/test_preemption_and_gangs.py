import json

import pytest

from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION
from berth.schedule.config.api import API_VERSION, KIND
from tests.plan.builders import container, make, node, pod, run, workload

FULL = [
    node("a", "2"),
    pod("db", "1", {"labels": {"app": "db"}}, nodeName="a"),
    pod("web", "1", nodeName="a", priority=5),
]
URGENT = make("PriorityClass", "urgent", value=100), pod("new", "1", priorityClassName="urgent")


def job(name, size):
    made = workload("Job", name, {"containers": [container(requests={"cpu": "1"})]}, parallelism=size)
    made["spec"]["template"]["metadata"] = {
        "labels": {GANG_LABEL: name},
        "annotations": {GANG_SIZE_ANNOTATION: str(size)},
    }
    return made


def test_the_victims_are_shown_and_the_pod_has_no_node_yet():
    victim = {"namespace": "default", "name": "db", "node": "a", "priority": 0, "beyondBudget": False}
    assert run([*FULL, *URGENT]).json["pods"] == [
        {
            "namespace": "default",
            "name": "new",
            "node": None,
            "message": "0/1 nodes are available: 1 Insufficient cpu.",
            "preemption": {"node": "a", "victims": [victim]},
        }
    ]
    text = run([*FULL, *URGENT], output=()).out
    assert "Pod default/new would go to a by evicting:" in text
    assert text.endswith("0 of 1 pending pod fits, and 1 more after preemption.\n")


@pytest.mark.parametrize(
    ("rule", "victim"),
    [
        ({"minAvailable": 1}, "web"),
        ({"minAvailable": "1%"}, "web"),
        ({"maxUnavailable": "1%"}, "db"),
        ({"minAvailable": 0}, "db"),
    ],
)
def test_a_written_budget_gets_its_status(rule, victim):
    budget = make("PodDisruptionBudget", "db", spec={"selector": {"matchLabels": {"app": "db"}}, **rule})
    assert run([budget, *FULL, *URGENT]).json["pods"][0]["preemption"]["victims"][0]["name"] == victim


def test_a_bad_budget_is_named():
    result = run(
        [make("PodDisruptionBudget", "db", spec={"selector": {}, "minAvailable": "half"}), *FULL, *URGENT]
    )
    assert (
        result.code,
        "PodDisruptionBudget default/db: spec.minAvailable: cannot be 'half'" in result.err,
    ) == (2, True)


def test_a_priority_class_can_forbid_preemption():
    assert (
        "preemption" not in run([*FULL, URGENT[0] | {"preemptionPolicy": "Never"}, URGENT[1]]).json["pods"][0]
    )


def test_of_two_jobs_that_are_gangs_one_gets_the_room():
    nodes = run([node("a", "5"), job("first", 3), job("second", 3), pod("small", "1")]).nodes
    assert list(nodes.values()) == ["a"] * 3 + [None] * 3 + ["a"]


def test_each_pod_gets_the_profile_that_it_names_or_else_the_first(tmp_path):
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    profiles = [{"schedulerName": "spread"}, {"schedulerName": "pack", "pluginConfig": [packing]}]
    (file := tmp_path / "config").write_text(
        json.dumps({"apiVersion": API_VERSION, "kind": KIND, "profiles": profiles})
    )
    objects = [
        node("a"),
        node("b"),
        pod("old", "1", nodeName="a"),
        pod("packed", schedulerName="pack"),
        pod("other"),
    ]
    assert run(objects, "--config", file).nodes == {"packed": "a", "other": "b"}


def test_a_built_in_profile():
    [answer] = run([node("a"), pod("new")], "--profile", "epsilon").json["pods"]
    assert answer["message"] == "0/1 nodes are available: 1 node(s) not ready to accept pods."
