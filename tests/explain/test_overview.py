import random

import pytest
from msgspec.structs import replace

from berth.api.codec import convert
from berth.api.conditions import condition
from berth.api.gpu import GPU
from berth.api.kueue import MultiKueueCluster, WorkloadStatus
from berth.api.managed_clusters import ManagedCluster
from berth.api.quantity import ResourceList
from berth.dispatch.lifecycle.maintenance import CORDON_ANNOTATION
from berth.explain import overview
from berth.explain.overview import GpuCount, Quota
from berth.registration.core.liveness import AVAILABLE
from berth.sandbox.nodes import node_manifest
from berth.schedule.core.nodes import NodeWithConditions
from berth.score.core.usage import ResourceUsageScores, UsageNode, score_of
from tests.dispatch.builders import fit_checker, hub, node, pod_of, queue_spec, verdicts, workload
from tests.schedule.builders import read, scheduler_of
from tests.schedule.test_gpus import host, task


def fleet_of(objects, flavors=None, gpus=100):
    fit = fit_checker()
    for item in objects:
        (fit.put_pod if item.resource.kind == "Pod" else fit.put)(item)
    return hub({"main": queue_spec({"any": gpus})}, flavors, {"a": fit})


def changed(spec=(), **status):
    manifest = node_manifest("n", gpus=8)
    return convert(manifest | {"spec": dict(spec), "status": manifest["status"] | status}, NodeWithConditions)


def taint(key):
    return {"taints": [{"key": key, "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("subject", "expected", "problem"),
    [
        (changed(), (2, 0, 6, 0), ""),
        (changed(conditions=[{"type": "Ready", "status": "Unknown"}]), (0, 0, 0, 8), "it is not Ready"),
        (changed({"unschedulable": True}), (2, 0, 0, 6), "it is cordoned"),
        (changed(taint("repair")), (2, 0, 0, 6), "it has the taint repair"),
        (changed(taint(GPU)), (2, 0, 6, 0), ""),
        (changed(taint("spot")), (2, 0, 6, 0), ""),
        (changed(allocatable={GPU: 7}), (2, 0, 5, 1), "its device plugin reports 1 as unhealthy"),
        (changed(allocatable={"amd.com/gpu": 4, GPU: 8}), (2, 0, 10, 0), ""),
    ],
)
def test_each_gpu_of_a_node_is_counted_once(subject, expected, problem):
    objects = [subject, pod_of("train", "train-0", "n", gpus=2), node("plain", 0)]
    cache = fleet_of(objects, {"any": {"tolerations": [{"key": "spot", "operator": "Exists"}]}})
    [found] = overview.node_gpus(cache, "a", objects)
    assert (found.gpus, found.problem) == (expected, problem)


@pytest.mark.parametrize("seed", range(10))
def test_the_overview_the_agent_and_the_scheduler_count_the_same_gpus_as_free(seed):
    dice = random.Random(seed)
    pods = [
        task(f"s{index}", 100, device=dice.choice([0, 1, 2, None]), on="n")
        for index in range(dice.randint(1, 7))
    ]
    manifests = [host("n", 8), task("whole", whole=1, on="n"), *pods]
    scheduler = scheduler_of(*manifests)
    free = sum(bool(scheduler.schedule(read(task(f"w{index}", whole=1))).node) for index in range(8))
    assert free < 7

    objects = list(map(read, manifests))
    [found] = overview.node_gpus(fleet_of(objects), "a", objects)
    assert (found.gpus, found.shared) == (GpuCount(used=8 - free, free=free), 7 - free)
    usage = ResourceUsageScores()
    usage.set_node(convert(manifests[0], UsageNode))
    for each in manifests[1:]:
        usage.set_pod(read(each))
    assert usage.scores()["gpuNodeAvailable"] == score_of(free, 20)
    for each in pods:
        usage.remove_pod(read(each).key)
    assert usage.scores()["gpuClusterAvailable"] == score_of(7, 20)


def test_room_for_a_job_on_its_way_and_a_node_for_a_large_job_are_held():
    objects = [node("n", 8)]
    cache = fleet_of(objects)
    verdicts(cache, [workload("first", gpus=2)])
    assert overview.node_gpus(cache, "a", objects)[0].gpus == GpuCount(held=2, free=6)

    said = verdicts(cache, [workload("large", gpus=8), workload("late", gpus=1)])["late"].message
    [real] = cache.queue.holds.by_key.values()
    assert overview.node_holds(cache) == []
    status = WorkloadStatus((condition("QuotaReserved", False, "Pending", said),))
    cache.put(replace(workload("late", gpus=1), status=status))
    [hold] = holds = overview.node_holds(cache)
    assert (hold.job, hold.nodes) == (real.job, real.nodes)
    [found] = overview.node_gpus(cache, "a", objects, holds)
    assert (found.gpus, found.held_for) == (GpuCount(held=8), "default/large")


def test_a_team_that_is_over_its_guarantee_borrows():
    cache = hub({name: queue_spec({"any": 4}, cohortName="lab") for name in ("main", "other")})
    verdicts(cache, [workload("six", gpus=6)])
    cache.put(workload("waits", gpus=8, queue="other"))
    main, other = overview.teams(cache)
    assert (main.cohort, main.problem, main.quotas) == (
        "lab",
        "",
        [Quota("any", GPU, 4000, 6000, 2000, 2000)],
    )
    assert (other.waiting, other.quotas) == (1, [Quota("any", GPU, 4000, 0, 0, 2000)])


def with_condition(model, kind, status, **metadata):
    conditions = [{"type": kind, "status": status, "reason": "Any", "message": "said"}] if status else []
    return convert({"metadata": {"name": "a", **metadata}, "status": {"conditions": conditions}}, model)


@pytest.mark.parametrize(
    ("available", "active", "marks", "failure", "expected"),
    [
        ("True", "True", {}, "", "Healthy"),
        ("True", "True", {}, "no answer", "Unreachable"),
        ("True", "False", {}, "", "Unreachable"),
        ("False", "True", {}, "", "Unreachable"),
        ("Unknown", "True", {}, "", "No agent"),
        ("", "", {}, "", "No agent"),
        ("True", "True", {CORDON_ANNOTATION: ""}, "", "Cordoned"),
    ],
)
def test_health(available, active, marks, failure, expected):
    managed = with_condition(ManagedCluster, AVAILABLE, available)
    access = with_condition(MultiKueueCluster, "Active", active, annotations=marks)
    assert overview.health(managed, access, failure).state == expected


@pytest.mark.parametrize(
    ("resource", "guarantee", "expected"),
    [(GPU, "1M", True), (GPU, "4096", False), ("memory", "1Pi", True), ("memory", "64Ti", False)],
)
def test_the_starter_queues_quota_is_no_limit(resource, guarantee, expected):
    amount = ResourceList.from_json({resource: guarantee})[resource]
    assert Quota("any", resource, amount, 0, 0, amount).is_unlimited is expected
