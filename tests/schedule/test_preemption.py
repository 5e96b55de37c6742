import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.api.node import ZONE
from berth.api.pod import Pod
from berth.schedule.core.cluster import Change
from berth.schedule.core.preemption import NEVER, STILL_LEAVING
from tests.schedule.builders import (
    DELETING,
    apart,
    bound,
    budget,
    container,
    near,
    node,
    pod,
    read,
    scheduler_of,
    spread,
    taint,
    term,
)
from tests.schedule.worlds import Dice
from tests.shared import recorded_cases

PORT = [container("1", ports=[{"hostPort": 80}])]
PREEMPTED = {
    "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
}


def old(name, cpu, priority, hour=0, **fields):
    """On the node that its name begins with."""
    return pod(
        name,
        cpu,
        on=name[0],
        priority=priority,
        status={"startTime": f"2026-01-01T{hour:02}:00:00Z"},
        **fields,
    )


def new(cpu="2", **fields):
    return pod("new", cpu, **{"priority": 100, **fields})


def nominated_pod(name, cpu, priority, on, **fields):
    return pod(name, cpu, priority=priority, status={"nominatedNodeName": on}, **fields)


def preemption(cluster, incoming):
    return scheduler_of(*cluster, incoming).decide(read(incoming), preempt=True).preemption


A, B = node("a", "2", zone="east"), node("b", "2", zone="east")
CASES = {
    "only what is needed, sparing the higher": ([A, old("a1", "1", 1), old("a2", "1", 2)], new("1"), {"a1"}),
    "sparing the older": ([A, old("a1", "1", 1, hour=5), old("a2", "1", 1, hour=1)], new("1"), {"a1"}),
    "sparing what a budget protects": (
        [A, old("a1", "1", 1, app="db"), old("a2", "1", 2), budget("db", 0)],
        new("1"),
        {"a2"},
    ),
    "an eviction that the budget has counted is free": (
        [
            A,
            old("a1", "1", 1, app="db"),
            old("a2", "1", 2),
            budget("db", 0, disruptedPods={"a1": "2026-01-01T00:00:00Z"}),
        ],
        new("1"),
        {"a1"},
    ),
    "the node within budgets": (
        [A, B, old("a1", "2", 1, app="db"), old("b1", "2", 9), budget("db", 0)],
        new(),
        {"b1"},
    ),
    "the lowest top priority": (
        [A, B, old("a1", "2", 3), old("b1", "1", 2), old("b2", "1", 2)],
        new(),
        {"b1", "b2"},
    ),
    "the lowest sum": (
        [A, B, old("a1", "1", 3), old("a2", "1", 1), old("b1", "1", 3), old("b2", "1", 2)],
        new(),
        {"a1", "a2"},
    ),
    "negative priorities do not make many victims cheap": (
        [A, B, old("a1", "2", -3), old("b1", "1", -3), old("b2", "1", -3)],
        new(),
        {"a1"},
    ),
    "the latest start": ([A, B, old("a1", "2", 1, hour=1), old("b1", "2", 1, hour=2)], new(), {"b1"}),
    "a port": ([A, old("a1", None, 5, containers=PORT), old("a2", "0", 1)], new(containers=PORT), {"a1"}),
    "its anti-affinity": (
        [A, old("a1", "0", 5, app="x"), old("a2", "0", 1)],
        new(affinity=apart(term("x"))),
        {"a1"},
    ),
    "theirs": ([A, old("a1", "0", 5, affinity=apart(term("x"))), old("a2", "0", 1)], new(app="x"), {"a1"}),
    "a skew": (
        [A, node("c", "2", zone="west"), old("c1", "2", 200), old("a1", "0", 1, app="x")],
        new(app="x", topologySpreadConstraints=[spread("x")]),
        {"a1"},
    ),
    "a claim for one pod": (
        [A, *bound("x", "ReadWriteOncePod"), old("a1", "0", 1, claims=["x"])],
        new(claims=["x"]),
        {"a1"},
    ),
    "room for a nominee too": (
        [A, old("a1", "1", 1), old("a2", "1", 2), nominated_pod("n", "1", 100, "a")],
        new("1"),
        {"a1", "a2"},
    ),
}


@pytest.mark.parametrize(("cluster", "incoming", "victims"), CASES.values(), ids=CASES)
def test_victims(cluster, incoming, victims):
    found = preemption(cluster, incoming)
    assert {each.key.removeprefix("default/") for each in found.victims} == victims
    assert found.node == min(victims)[0]


def test_a_budget_gives_way_when_nothing_else_helps():
    cluster = [A, old("a1", "1", 2, app="db"), old("a2", "1", 1, app="db"), budget("db", 1)]
    assert [each.beyond_budget for each in preemption(cluster, new()).victims] == [False, True]


REMARKS = {
    "equal priority": ([A, old("a1", "2", 100)], new(), "1 No preemption victims found for incoming pod"),
    "too large": ([A, old("a1", "2", 1)], new("3"), "1 Preemption is not helpful for scheduling"),
    "a taint": (
        [node("a", taints=[taint("t")]), old("a1", "4", 1)],
        new(),
        "1 Preemption is not helpful for scheduling",
    ),
    "too little to gain": ([A, old("a1", "1", 1), old("a2", "1", 200)], new(), "1 Insufficient cpu"),
    "its partner": (
        [A, old("a1", "2", 1, app="x")],
        new(affinity=near(term("x"))),
        "1 node(s) didn't match pod affinity rules",
    ),
    "never across nodes": (
        [A, B, old("a1", "0", 1), old("b1", "0", 1, app="x"), old("b2", "2", 200)],
        new(affinity=apart(term("x", ZONE))),
        "1 Insufficient cpu, 1 node(s) didn't match pod anti-affinity rules",
    ),
}


@pytest.mark.parametrize(("cluster", "incoming", "reasons"), REMARKS.values(), ids=REMARKS)
def test_why_there_are_no_victims(cluster, incoming, reasons):
    found = preemption(cluster, incoming)
    assert (found.node, found.victims, found.remark.partition(": ")[2]) == ("", (), f"{reasons}.")


def test_nothing_is_preempted_unless_that_is_asked_for_and_allowed():
    cluster = [A, old("a1", "2", 1)]
    assert scheduler_of(*cluster).schedule(read(new())).preemption is None
    assert preemption(cluster, new(preemptionPolicy="Never")) == ("", (), NEVER)


def test_it_waits_for_its_victims_but_not_for_other_terminating_pods():
    incoming, leaving = nominated_pod("new", "2", 100, "a"), pod("a1", "2", on="a", metadata=DELETING)
    assert preemption([A, leaving | {"status": PREEMPTED}], incoming) == ("a", (), STILL_LEAVING)
    assert preemption([A, leaving], incoming).victims
    cordoned = node("a", "2", unschedulable=True)
    assert preemption([cordoned, leaving | {"status": PREEMPTED}, B, old("b1", "2", 1)], incoming).node == "b"


@pytest.mark.parametrize(("priority", "fits"), [(49, False), (50, False), (51, True)])
@pytest.mark.parametrize(
    "rival", [nominated_pod("n", "2", 50, "a"), nominated_pod("n", "0", 50, "a", affinity=apart(term("x")))]
)
def test_a_nominee_holds_its_room_against_all_but_higher_priorities(rival, priority, fits):
    scheduler, incoming = scheduler_of(A, rival), read(new("1", priority=priority, app="x"))
    decision = scheduler.decide(incoming)
    assert (decision.node == "a") == fits
    if not fits:
        assert scheduler.cluster.delete(Pod, "default/n") & decision.retry_on is Change.POD_LEFT
        assert scheduler.decide(incoming).node == "a"


def test_a_nominee_is_no_partner_yet():
    assert (
        scheduler_of(A, nominated_pod("n", "1", 200, "a", app="x"))
        .decide(read(new("1", affinity=near(term("x")))))
        .node
        is None
    )


def test_the_nominated_node_comes_before_a_better_one():
    incoming = nominated_pod("new", "2", 100, "a")
    assert scheduler_of(A, node("big", "64"), incoming).decide(read(incoming)).node == "a"


def test_a_preemptor_chooses_once_and_displaces_lower_nominees():
    scheduler = scheduler_of(A, old("a1", "2", 1), nominated_pod("n", "2", 50, "a"))
    assert scheduler.schedule(read(new()), preempt=True).preemption.victims
    assert list(scheduler.cluster.nominated_pods) == ["default/new"]
    assert scheduler.schedule(read(new()), preempt=True).preemption == ("a", (), STILL_LEAVING)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_victims_are_lower_and_enough_and_the_search_changes_nothing(seed):
    dice = Dice(seed)
    objects = [*dice.start(), *(dice.pod() for _ in range(8))]
    for each in objects:
        if each["kind"] == "Pod":
            each["spec"]["priority"] = dice.one(0, 1, 2, 3)
    scheduler = scheduler_of(*objects)
    cluster = scheduler.cluster
    for _ in range(5):
        incoming = dice.pending("new", volumes=0.1)
        incoming["spec"]["priority"] = 3
        before = (
            scheduler.decide(read(incoming), explain=True).explanation.rejected,
            dict(cluster.placed_pods),
        )
        found = scheduler.decide(read(incoming), preempt=True).preemption
        assert (
            scheduler.decide(read(incoming), explain=True).explanation.rejected,
            cluster.placed_pods,
        ) == before
        if found and found.victims:
            assert all(each.priority < 3 and each.node == found.node for each in found.victims)
            for each in found.victims:
                cluster.delete(Pod, each.key)
            feasible = scheduler.decide(read(incoming), explain=True).explanation.feasible
            assert found.node in {each.node for each in feasible}


@pytest.mark.conformance
@pytest.mark.parametrize("case", recorded_cases("scheduler"))
def test_the_remark_is_kube_schedulers(case):
    *cluster, incoming = (each for each in case["objects"] if each["kind"] != "RuntimeClass")
    decision = scheduler_of(*cluster).decide(read(incoming), preempt=True)
    recorded = (case.get("condition") or "").replace(" no new claims to deallocate,", "")
    # After some pod-wide refusals a fault in its DynamicResources plugin replaces the remark.
    assert recorded in (decision.condition, f"{decision.message} not found")


@pytest.mark.parametrize("seed", range(10))
def test_comparing_nodes_at_once_chooses_the_victims_of_one_by_one(seed, monkeypatch):
    def preemptions():
        dice = random.Random(seed)
        cluster = [budget("kept", 1), *(node(f"n{index}", "6", "6Gi") for index in range(40))]
        for index in range(200):
            spec = {"priority": dice.choice([-1, 0, 5, 20]), "app": dice.choice(["kept", *[None] * 20])}
            status = {"startTime": f"2026-01-01T00:{dice.randrange(60):02}:00Z"}
            size = dice.choice([("1", "1Gi"), ("1200m", "512Mi"), ("1100m", "1200Mi")])
            cluster.append(pod(f"p{index}", *size, on=f"n{index % 40}", status=status, **spec))
        scheduler = scheduler_of(*cluster)
        for index in range(8):
            new = read(
                pod(
                    f"new{index}",
                    dice.choice("234"),
                    dice.choice(["1Gi", "3Gi"]),
                    priority=dice.choice([3, 10]),
                )
            )
            yield (found := scheduler.schedule(new, preempt=True).preemption)
            for each in found.victims[:1] if found else ():
                scheduler.cluster.delete(Pod, each.key)

    at_once = list(preemptions())
    monkeypatch.setattr("berth.schedule.core.preemption._WORTH_ARRAYS", 1000)
    assert at_once == list(preemptions())
    assert any(each and each.victims for each in at_once)
