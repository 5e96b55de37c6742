import random
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.api.gang import OLD_GANG_LABEL, OLD_GANG_SIZE_LABEL, PodGroup
from berth.api.pod import Pod
from berth.schedule.core import preemption
from berth.schedule.core.cluster import Change
from berth.schedule.core.gangs import FailedPod, SucceededPod
from berth.schedule.core.node_dry_run import NodeDryRun
from berth.schedule.core.quorum import MemberCounts, Quorum, quorum
from berth.schedule.core.schedule_one import schedule_one
from tests.schedule.builders import (
    DELETING,
    budget,
    member,
    named,
    node,
    node_affinity,
    owned_by,
    pod,
    pod_group,
    read,
    scheduler_of,
)


def gang(name, size, cpu="1", *, on=(), **spec):
    """The first members are on the nodes `on`."""
    return [
        member(name, index, cpu, size=size, on=on[index] if index < len(on) else None, **spec)
        for index in range(size)
    ]


def turn(scheduler, manifest):
    return {each.pod.name: each.decision for each in schedule_one(scheduler, read(manifest))}


def placed(decisions):
    return {name for name, decision in decisions.items() if decision.node}


def victims(decisions):
    preemptions = [each.preemption for each in decisions.values() if each.preemption]
    return {victim.key.removeprefix("default/") for each in preemptions for victim in each.victims}


@pytest.mark.parametrize(
    ("member_counts", "expected"),
    [
        (MemberCounts(4, waiting=1), Quorum(4)),
        (MemberCounts(4, waiting=2, wanted=2, waited=3600), Quorum(4)),
        (MemberCounts(0, waiting=1, running=4), Quorum(0)),
        (MemberCounts(3, waiting=2, done=1), Quorum(0)),
        (MemberCounts(2, waiting=2, running=2, failed=2, wanted=4), Quorum(1)),
        (MemberCounts(3, waiting=2, running=1), Quorum(2)),
        (MemberCounts(3, waiting=2, running=1, wanted=4), Quorum(3)),
        (MemberCounts(4, waiting=1, failed=4, wanted=4, waited=3600), Quorum(4)),
        (MemberCounts(4, waiting=1, failed=4, wanted=2), Quorum(2)),
        (MemberCounts(4, waiting=2, failed=4), Quorum(4, expires=True)),
        (MemberCounts(4, waiting=4, failed=4), Quorum(4)),
        (MemberCounts(4, waiting=2, failed=4, waited=30), Quorum(2)),
    ],
)
def test_how_many_must_be_placed_at_once(member_counts, expected):
    assert quorum(member_counts) == expected


def test_all_or_none():
    members = gang("g", 3)
    scheduler = scheduler_of(node("a", "2"), *members)
    decisions = turn(scheduler, members[0])
    assert (len(decisions), placed(decisions), scheduler.cluster.placed_pods) == (3, set(), {})
    assert decisions["g-2"].message == (
        "gang default/g needs 3 pods at once, and found room for 2: "
        "0/1 nodes are available: 1 Insufficient cpu."
    )
    assert scheduler.cluster.put(read(node("b", "1"))) & decisions["g-0"].retry_on
    assert placed(turn(scheduler, members[1])) == {"g-0", "g-1", "g-2"}


def test_the_largest_member_chooses_first():
    members = [member("g", 0, "1", size=2), member("g", 1, "4", size=2)]
    assert len(placed(turn(scheduler_of(node("a", "4"), node("b", "1"), *members), members[0]))) == 2


def test_it_waits_for_its_members_and_a_gated_one_is_none():
    members = [member("g", 0, size=2), member("g", 1, size=2, schedulingGates=[{"name": "wait"}])]
    assert (
        turn(scheduler_of(node("a"), *members), members[0])["g-0"].message
        == "gang default/g waits until it has 2 pods."
    )


def test_a_pod_group_says_the_size_and_members_beyond_it_are_ordinary():
    members = [member("g", index) for index in range(3)]
    scheduler = scheduler_of(node("a", "2"), *members)
    waiting = turn(scheduler, members[2])["g-2"]
    assert waiting.message.startswith("PodGroup default/g not found; create it")
    assert scheduler.cluster.put(read(pod_group("g", 2))) & waiting.retry_on
    decisions = turn(scheduler, members[2])
    assert placed(decisions) == {"g-0", "g-1"}
    assert decisions["g-2"].message == "0/1 nodes are available: 1 Insufficient cpu."
    assert scheduler.cluster.delete(PodGroup, "default/g") is Change.GANG


def test_the_older_labels():
    members = [
        pod(f"p{index}", "1", labels={OLD_GANG_LABEL: "g", OLD_GANG_SIZE_LABEL: "2"}) for index in range(2)
    ]
    assert not placed(turn(scheduler_of(node("a", "1"), *members), members[0]))
    assert len(placed(turn(scheduler_of(node("a", "2"), *members), members[0]))) == 2


@pytest.mark.parametrize("size", ["two", "-1", "", "1e3"])
def test_a_bad_size_is_named(size):
    only = member("g", 0, size=size)
    assert f"cannot have the size {size!r}" in turn(scheduler_of(node("a"), only), only)["g-0"].message


def test_a_replacement_needs_no_company_unless_all_others_are_leaving():
    members = gang("g", 3, on="aa")
    assert placed(turn(scheduler_of(node("a"), *members), members[2])) == {"g-2"}
    members[0]["metadata"] |= DELETING
    assert placed(turn(scheduler_of(node("a"), *members), members[2])) == {"g-2"}
    members[1]["metadata"] |= DELETING
    assert not placed(turn(scheduler_of(node("a"), *members), members[2]))


@pytest.mark.parametrize(("owner", "counts"), [("1", True), ("an earlier run", False)])
def test_members_that_succeeded_count(owner, counts):
    last = member("g", 1, size=2, metadata=owned_by("ReplicaSet", "job"))
    scheduler = scheduler_of(node("a"), last)
    done = read(member("g", 0, size=2, metadata=owned_by("ReplicaSet", "job", owner)))
    assert scheduler.cluster.put(SucceededPod(done.metadata)) is Change.GANG
    assert bool(placed(turn(scheduler, last))) == counts


def test_a_partial_gang_goes_before_older_pods():
    members, other = gang("g", 2, on="a"), pod("old", metadata={"creationTimestamp": "2020-01-01T00:00:00Z"})
    urgency = scheduler_of(node("a"), *members).cluster.gangs.urgency
    assert urgency(read(pod(priority=1))) < urgency(read(members[1])) < urgency(read(other))


def test_it_preempts_only_if_that_makes_it_whole_and_then_once():
    members = gang("g", 2, "2", priority=10)
    cluster = [node("a", "2"), node("b", "2"), pod("low", "2", on="a"), *members]
    blocked = scheduler_of(*cluster, pod("high", "2", on="b", priority=99))
    assert (victims(turn(blocked, members[0])), blocked.cluster.nominated_pods) == (set(), {})

    scheduler = scheduler_of(*cluster)
    assert victims(turn(scheduler, members[0])) == {"low"}
    assert not victims(turn(scheduler, members[0]))
    assert not placed(turn(scheduler, pod("sneak", "2")))
    scheduler.cluster.delete(Pod, "default/low")
    assert len(placed(turn(scheduler, members[0]))) == 2


def test_it_does_not_wait_for_victims_on_a_node_that_is_lost():
    members = gang("g", 2, priority=10)
    scheduler = scheduler_of(
        node("a", "2"), node("b", "2"), pod("a1", "2", on="a"), pod("b1", "2", on="b", priority=1), *members
    )
    assert victims(turn(scheduler, members[0])) == {"a1"}
    scheduler.cluster.put(read(node("a", "2", unschedulable=True)))
    assert victims(turn(scheduler, members[0])) == {"b1"}


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([pod("lone", "1", on="c", priority=50)], {"g-0", "g-1"}),
        ([pod("lone", "1", on="c")], {"lone"}),
        ([member("g", 2, size=2, on="c", priority=50)], {"g-0"}),
    ],
    ids=["a gang goes whole", "a lone pod goes first", "a spare member goes alone"],
)
def test_preempting_a_gang(others, expected):
    scheduler = scheduler_of(*(node(name, "1") for name in "abc"), *gang("g", 2, on="ab"), *others)
    incoming = pod("new", "1", priority=10, affinity=node_affinity(named("b", "NotIn")))
    assert victims(turn(scheduler, incoming)) == expected


@pytest.mark.parametrize("failed", ["", "gh"])
def test_of_two_partial_gangs_that_block_each_other_one_gives_way(failed):
    first, second = gang("g", 3, on="aa"), gang("h", 3, on="aa")
    scheduler = scheduler_of(node("a", "4"), *first, *second)
    for name in failed:
        scheduler.cluster.put(FailedPod(read(member(name, 9)).metadata))
    assert victims(turn(scheduler, first[2])) == {"h-0", "h-1"}
    assert not victims(turn(scheduler, second[2]))


@pytest.mark.parametrize(
    "cluster",
    [
        [node("a", "5"), pod("leaving", "1", on="a", metadata=DELETING), *gang("h", 3, on="aa")],
        [node("a", "4"), *gang("h", 2, on="aa")],
        [node("a", "4"), *gang("h", 3, on="aa", priority=1)],
        [node("a", "3500m"), *gang("h", 3, "500m", on="aa")],
    ],
    ids=["room is on its way", "the other is whole", "the other is higher", "the other can start"],
)
def test_no_gang_gives_way_without_a_deadlock(cluster):
    members = gang("g", 3, on="aa")
    decisions = turn(scheduler_of(*cluster, *members), members[2])
    assert (placed(decisions), victims(decisions)) == (set(), set())


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_gangs_that_each_fit_alone_all_get_to_run_whole(seed):
    dice = random.Random(seed)
    scheduler = scheduler_of(*(node(name, "2") for name in "abc"))
    cluster = scheduler.cluster
    gangs = {name: gang(name, dice.randint(2, 6), priority=dice.choice([0, 0, 5])) for name in "ghij"}
    unborn = [each for members in gangs.values() for each in members]
    dice.shuffle(unborn)
    for _ in range(60):
        if unborn:
            cluster.put(read(unborn.pop()))
        for waiting in [each for known in cluster.gangs.by_key.values() for each in known.pending]:
            if waiting.key not in cluster.placed_pods:
                schedule_one(scheduler, waiting)
        for name, members in list(gangs.items()):
            keys = {read(each).key for each in members}
            running = keys & cluster.placed_pods.keys()
            assert running in (set(), keys)
            assert keys & cluster.evicting in (set(), keys)
            if running and (keys <= cluster.evicting or not unborn or dice.random() < 0.2):
                if keys <= cluster.evicting:
                    unborn += members
                else:
                    del gangs[name]
                for key in keys:
                    cluster.delete(Pod, key)
    assert (gangs, cluster.gangs.by_key, cluster.nominated_pods, cluster.evicting) == ({}, {}, {}, set())


def of_job(uid, index, size=3, **spec):
    return member("g", index, size=size, metadata=owned_by("ReplicaSet", "job", uid), **spec)


def succeed(scheduler, *members):
    for each in members:
        scheduler.cluster.put(SucceededPod(read(each).metadata))


def test_an_earlier_run_does_not_let_replacements_go_alone():
    members = of_job("now", 0, on="a"), of_job("now", 1), of_job("now", 2)
    scheduler = scheduler_of(node("a", "2"), *members)
    succeed(scheduler, *(of_job("before", index) for index in (7, 8, 9)))
    assert not placed(turn(scheduler, members[1]))


def test_an_earlier_run_does_not_let_a_gang_be_preempted_in_part():
    scheduler = scheduler_of(node("a", "3"), *(of_job("now", index, on="a") for index in range(3)))
    succeed(scheduler, *(of_job("before", index) for index in (7, 8, 9)))
    assert victims(turn(scheduler, pod("new", "1", priority=10))) == {"g-0", "g-1", "g-2"}


def test_a_gang_of_several_jobs_goes_on_when_one_has_ended():
    members = of_job("workers", 0, on="a"), of_job("workers", 1)
    scheduler = scheduler_of(node("a"), *members)
    succeed(scheduler, of_job("loader", 2))
    assert placed(turn(scheduler, members[1])) == {"g-1"}


@pytest.mark.parametrize("sizes", sorted(set(permutations((2, 8, 8)))))
def test_the_largest_size_holds_in_any_order_until_its_pods_go(sizes):
    members = [member("g", index, size=size) for index, size in enumerate((*sizes, 2))]
    scheduler = scheduler_of(node("a"), *members)
    waiting = turn(scheduler, members[3])["g-3"]
    assert waiting.message == "gang default/g waits until it has 8 pods."
    changes = [scheduler.cluster.delete(Pod, f"default/g-{at}") for at, size in enumerate(sizes) if size == 8]
    assert changes[-1] & waiting.retry_on
    assert len(placed(turn(scheduler, members[3]))) == 2


def test_a_pod_that_came_and_went_leaves_a_running_gang_whole():
    scheduler = scheduler_of(node("a"), *gang("g", 2, on="aa"), member("g", 2, size=8))
    gangs = scheduler.cluster.gangs
    assert gangs.is_partial(gangs.by_key["default/g"])
    scheduler.cluster.delete(Pod, "default/g-2")
    assert not gangs.is_partial(gangs.by_key["default/g"])
    for index in range(2):
        scheduler.cluster.delete(Pod, f"default/g-{index}")
    assert not gangs.by_key


@pytest.mark.parametrize("unprotected", [0, 3])
def test_a_gang_that_must_break_a_budget_tries_each_node_about_once(unprotected, monkeypatch):
    tried = []
    monkeypatch.setattr(preemption, "NodeDryRun", lambda *each: tried.append(each) or NodeDryRun(*each))
    nodes = [node(f"n{index}", "1") for index in range(200)]
    low = [pod(f"low{n}", "1", on=f"n{n}", app="other" if n < unprotected else "web") for n in range(200)]
    members = [member("g", index, size=100, priority=9) for index in range(100)]
    decided = schedule_one(scheduler_of(*nodes, *low, *members, budget("web", 1)), read(members[0]))
    evicted = [victim for _, decision in decided for victim in decision.preemption.victims]
    assert (len(evicted), sum(each.beyond_budget for each in evicted)) == (100, 99 - unprotected)
    assert len(tried) <= 200 + 2 * 100 * preemption.FEWEST_CANDIDATES
