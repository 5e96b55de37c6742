import random

import pytest

from berth.api.gpu import GPU, GPU_SHARE
from berth.schedule.core.cluster import Change
from berth.schedule.core.fit import PodSet, check, place
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.transaction import Transaction
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.schedule.plugins.node_resources_fit import FitArgs, NodeResourcesFit
from tests.schedule.builders import (
    claim,
    container,
    near,
    node,
    pod,
    read,
    scheduler_of,
    storage_class,
    taint,
    term,
    volume,
)


def gpu_node(name, gpus, **fields):
    return node(name, "64", has={GPU: str(gpus)}, **fields)


def gpu_pod(name, gpus, resource=GPU, **fields):
    return read(pod(name, containers=[container(needs={resource: str(gpus)})], **fields))


def state(cluster):
    nodes = cluster.nodes
    free = {name: (nodes.free["cpu"][row], nodes.present[row]) for name, row in nodes.row_of.items()}
    placed = {key: (nodes.names[each.row], each.footprint) for key, each in cluster.placed_pods.items()}
    return free, placed, dict(cluster.nominated_pods), nodes.count


def test_a_refusal_or_an_undo_leaves_nothing():
    scheduler = scheduler_of(node("a", "2"), storage_class(), claim("x"), volume("x"))
    pods = [read(pod("first", "1", claims=["x"])), read(pod("second", "1")), read(pod("third", "500m"))]
    cluster, storage = scheduler.cluster, scheduler.cluster.storage
    cluster.nominate(pods[0], "a")
    cluster.nominate(pods[2], "a")
    before = state(cluster)
    assert not place(scheduler, pods).fits
    assert state(cluster) == before
    with place(scheduler, pods, at_least=2) as fit:
        assert (fit.fits, len(cluster.placed_pods), storage.is_taken(storage.volumes["x"])) == (True, 2, True)
    assert (state(cluster), storage.is_taken(storage.volumes["x"])) == (before, False)


def test_a_pod_may_need_the_company_of_a_later_one():
    pods = [read(pod("worker", affinity=near(term("chief")))), read(pod("chief", app="chief"))]
    assert place(scheduler_of(node("a")), pods).fits


@pytest.mark.parametrize("seed", range(5))
def test_a_small_head_does_not_take_the_only_node_of_a_large_worker(seed):
    cluster = scheduler_of(gpu_node("large", 8), gpu_node("small", 1)).cluster
    pod_sets = [PodSet(gpu_pod("head", 1), 1), PodSet(gpu_pod("worker", 8), 1)]
    fit = check(Scheduler(cluster, DEFAULT_PROFILE, seed), pod_sets)
    nodes = {key: each.node for key, each in fit.placed.items()}
    assert (nodes, cluster.placed_pods) == ({"default/head#0": "small", "default/worker#0": "large"}, {})


def test_a_hopeless_pod_set_is_refused_without_placing_a_pod():
    scheduler = scheduler_of(gpu_node("a", 8), gpu_node("b", 5), gpu_node("c", 8, taints=[taint("other")]))
    changes = scheduler.cluster.nodes.clock
    fit = check(scheduler, [PodSet(gpu_pod("worker", 2), 10**9)])
    assert (fit.fits, fit.found, scheduler.cluster.nodes.clock) == (False, 6, changes)
    assert f"2 Insufficient {GPU}" in fit.message
    assert Change.POD_LEFT in fit.retry_on


@pytest.mark.parametrize("seed", range(40))
def test_the_bound_gives_the_answer_of_placing_alike_pods_one_by_one(seed):
    dice = random.Random(seed)
    nodes = [
        node(
            f"n{index}",
            str(dice.randint(1, 9)),
            f"{dice.randint(1, 9)}Gi",
            taints=dice.choice([[], [taint("x")]]),
        )
        for index in range(5)
    ]
    template, size = read(pod("p", str(dice.randint(1, 3)), f"{dice.randint(1, 3)}Gi")), dice.randint(1, 9)
    scheduler = scheduler_of(*nodes)
    fit = check(scheduler, [PodSet(template, size)])
    one_by_one = place(scheduler, [PodSet(template, size)], at_least=0)
    assert (fit.fits, fit.found, fit.message) == (
        one_by_one.found == size,
        one_by_one.found,
        one_by_one.message,
    )


def test_the_bound_counts_only_what_the_profile_checks():
    cluster = scheduler_of(gpu_node("a", 1)).cluster
    ignoring = DEFAULT_PROFILE._replace(
        args={NodeResourcesFit: FitArgs(ignored_resources=("x.example/key",))}
    )
    assert check(Scheduler(cluster, ignoring), [PodSet(gpu_pod("p", 1, "x.example/key"), 3)]).fits
    shares = [check(Scheduler(cluster, ignoring), [PodSet(gpu_pod("p", 250, GPU_SHARE), n)]) for n in (4, 5)]
    assert [each.fits for each in shares] == [True, False]


def test_a_lone_pod_is_not_scored():
    fit = check(scheduler_of(node("a"), node("b")), [read(pod())])
    assert (fit.fits, fit.placed["default/new"].chosen.scores) == (True, {})


def test_nodes_are_added_only_for_pods_that_fit_on_them():
    scheduler = scheduler_of(node("a", "2"))
    before, daemon = state(scheduler.cluster), read(pod("daemon", "1"))
    new_nodes = ((read(node(f"new-{index}", "5")), [daemon]) for index in range(9))
    pods = [read(pod("huge", "5")), PodSet(read(pod("p", "2")), 4)]
    with place(scheduler, pods, at_least=4, new_nodes=new_nodes) as fit:
        assert (fit.new_nodes, list(fit.refused)) == (["new-0", "new-1"], ["default/huge"])
    assert state(scheduler.cluster) == before


def test_a_drained_node_comes_back_with_its_pods():
    scheduler = scheduler_of(node("a"), node("b", "1"), pod("old", "3", on="a"))
    before = state(scheduler.cluster)
    with Transaction(scheduler.cluster) as transaction:
        transaction.drain("a")
        assert check(scheduler, [read(pod("old", "3"))]).message.startswith("0/1 nodes")
    assert state(scheduler.cluster) == before
