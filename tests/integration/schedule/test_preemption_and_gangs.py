"""Preemption, gangs and profiles in a real `berth scheduler`, and berth beside the real kube-scheduler."""

import pytest
import pytest_asyncio

from berth.api.foreign_groups import KUEUE_GROUP, KUEUE_SIZE
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION, PodGroup
from berth.api.pod import Pod
from berth.app.install import DEFINITIONS
from berth.kube import installer
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.schedule.config.api import API_VERSION, KIND
from tests.integration.schedule.cluster import staged, until_refused
from tests.schedule.builders import member, node, pod, pod_group
from tests.schedule.differential.referee import Referee, start_kube_scheduler
from tests.schedule.differential.scenarios import Preempting, Scheduling, priority_classes
from tests.waiting import eventually


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def cluster(sandbox):
    """Its own, since a CRD appears in it and kube-scheduler sees every node."""
    cluster = await sandbox.add_cluster("preemption", controller_manager=False, kubelets=False)
    await cluster.apply(*priority_classes())
    yield cluster
    sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def stage(cluster):
    async with staged(cluster) as stage:
        yield stage


async def nodes_of(stage, prefix):
    return [
        each.spec.node_name
        for each in await stage.client.list(Pod, stage.name)
        if each.name.startswith(prefix)
    ]


async def evicted(stage, name):
    """With no kubelet it stays terminating, until the test deletes it."""

    async def terminating():
        return (victim := await stage.get("Pod", name)).metadata.deletion_timestamp and victim

    return (await eventually(terminating)).status.condition("DisruptionTarget")


async def nominated(stage, name):
    async def node():
        return (await stage.get("Pod", name)).status.nominated_node_name

    return await eventually(node)


async def test_a_pod_and_then_a_gang_preempt(stage):
    await stage.add(
        node("a", "3"), pod("low", "2", on="a"), pod("kept", "1", on="a", priorityClassName="low")
    )
    await stage.add(
        pod("polite", "3", priorityClassName="polite"), pod("urgent", "2", priorityClassName="middle")
    )
    stage.start()
    await stage.waiting("polite", "Insufficient cpu. preemption: not eligible due to preemptionPolicy=Never.")
    condition = await evicted(stage, "low")
    assert (condition.status, condition.reason) == ("True", "PreemptionByScheduler")
    uid = (await stage.get("Pod", "urgent")).metadata.uid
    assert (await stage.event("low", "Preempted"))["note"] == f"Preempted by pod {uid} on node a"
    assert await nominated(stage, "urgent") == "a"
    await stage.delete("Pod", "polite")
    await stage.delete("Pod", "low")
    assert await stage.bound("urgent") == "a"
    assert not (await stage.get("Pod", "kept")).metadata.deletion_timestamp

    await stage.add(*(member("g", index, "1500m", size=2, priorityClassName="top") for index in range(2)))
    for name in ("urgent", "kept"):
        await evicted(stage, name)
    await stage.delete("Pod", "urgent")
    await stage.add(pod("sneak", "1"))
    await stage.waiting("sneak", "Insufficient cpu")
    assert await nodes_of(stage, "g-") == ["", ""]
    await stage.delete("Pod", "kept")
    assert [await stage.bound(f"g-{index}") for index in range(2)] == ["a", "a"]


async def test_gangs_take_turns_and_a_pod_group_can_come_late(stage):
    await stage.add(node("a", "4"))
    scheduler = stage.start()
    await scheduler.logged("scheduling")
    await stage.add(*(member(name, index, size=3) for index in range(2) for name in "gh"))
    await stage.waiting("h-1", "waits until it has 3 pods")
    await stage.add(member("g", 2, size=3))
    await stage.add(member("h", 2, size=3))
    await stage.waiting("h-2", "needs 3 pods at once, and found room for 1")
    assert [await stage.bound(f"g-{index}") for index in range(3)] == ["a"] * 3

    await stage.client.patch(
        Pod.resource, "g-0", {"status": {"phase": "Succeeded"}}, stage.name, subresource="status"
    )
    await stage.delete("Pod", "h-2")
    await stage.delete("Pod", "g-1")
    await stage.add(member("g", 3, size=3))
    assert await stage.bound("g-3") == "a"
    assert await nodes_of(stage, "h-") == ["", ""]

    await stage.add(member("late", 0), member("late", 1))
    await stage.waiting("late-0", f"PodGroup {stage.name}/late not found")
    await installer.install(stage.client, [each for each in DEFINITIONS if each.model is PodGroup])
    await stage.add(pod_group("late", 2))
    assert [await stage.bound(f"late-{index}") for index in range(2)] == ["a", "a"]


async def test_one_refused_member_leaves_its_gang_unbound(stage):
    await stage.refuse_bindings("object.metadata.name != 'g-2'", "not this one")
    await stage.add(node("a", "3"), *(member("g", index, size=3) for index in range(3)))
    await until_refused(stage, "g-2", "not this one")
    stage.start()
    await stage.waiting("g-0", "g-2 cannot be bound, so none of its gang is", reason="SchedulerError")
    assert await nodes_of(stage, "g-") == [""] * 3

    await stage.refuse_bindings("request.dryRun || object.metadata.name != 'g-2'", "not for real")
    await stage.waiting("g-2", "not for real", reason="SchedulerError")
    assert await nominated(stage, "g-2") == "a"
    await stage.add(pod("sneak", "1"))
    await stage.waiting("sneak", "Insufficient cpu")
    await stage.allow_bindings()
    assert [await stage.bound(f"g-{index}") for index in range(3)] == ["a"] * 3


async def test_a_gang_that_was_left_half_bound_is_finished_first(stage):
    await stage.add(node("a", "2"), pod("earlier", "1"))
    await stage.add(member("g", 0, size=2, on="a"), member("g", 1, size=2))
    stage.start()
    assert await stage.bound("g-1") == "a"


async def test_a_pod_group_of_kueues_is_bound_whole(stage):
    marked = {"labels": {KUEUE_GROUP: "g"}, "annotations": {KUEUE_SIZE: "2"}}
    await stage.add(node("a"), pod("p0", metadata=marked))
    stage.start()
    await stage.waiting("p0", f"gang {stage.name}/g of Kueue waits until it has 2 pods")
    await stage.add(pod("p1", metadata=marked))
    assert [await stage.bound(name) for name in ("p0", "p1")] == ["a", "a"]


async def test_a_pod_of_another_products_group_waits_until_it_is_a_gang_or_in_none(stage):
    koordinator = "gang.scheduling.koordinator.sh/name"
    marked = {"annotations": {koordinator: "g", GANG_SIZE_ANNOTATION: "2"}}
    await stage.add(node("a"), *(pod(f"p{index}", metadata=marked) for index in range(3)))
    stage.start()
    for index in range(3):
        await stage.waiting(f"p{index}", f"give the group's pods the label {GANG_LABEL}")
    await stage.patch("Pod", "p2", metadata={"annotations": {koordinator: None}})
    assert await stage.bound("p2") == "a"
    for name in ("p0", "p1"):
        await stage.patch("Pod", name, metadata={"labels": {GANG_LABEL: "g"}})
    assert [await stage.bound(name) for name in ("p0", "p1")] == ["a", "a"]


async def test_it_shares_a_cluster_with_kube_scheduler(stage, sandbox):
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    profiles = [{"schedulerName": stage.name}, {"schedulerName": "pack", "pluginConfig": [packing]}]
    await stage.deploy(config={"apiVersion": API_VERSION, "kind": KIND, "profiles": profiles})
    theirs = {"schedulerName": "default-scheduler"}
    await stage.add(node("a", "4"), node("b", "3"), pod("theirs-1", "2", **theirs))
    scheduler = stage.start()
    kube = await start_kube_scheduler(sandbox, stage.cluster, stage.name)
    try:
        assert await stage.bound("theirs-1") == "a"
        await scheduler.logged("scheduling")
        await stage.add(pod("packed", "1", schedulerName="pack"))
        assert await stage.bound("packed") == "a"
        await stage.add(pod("ours-1", "2"))
        assert await stage.bound("ours-1") == "b"
        await stage.add(pod("ours-2", "2"), pod("theirs-2", "2", **theirs))
        for name in ("ours-2", "theirs-2"):
            await stage.waiting(name, "2 Insufficient cpu")
        await stage.delete("Pod", "theirs-2")
        await stage.delete("Pod", "theirs-1")
        assert await stage.bound("ours-2") == "a"
    finally:
        kube.kill()


async def test_it_gives_kube_schedulers_answers(sandbox, cluster):
    scenarios = [
        *(Scheduling(seed).scenario() for seed in range(9)),
        *(Preempting(seed).scenario() for seed in range(10, 16)),
    ]
    async with Client(load_connection(cluster.kubeconfig)) as client:
        referee = Referee(sandbox, cluster, client)
        await referee.compare(scenarios)
    assert referee.differences == []
    assert referee.compared.keys() == {"placed", "preempting", "unschedulable"}
