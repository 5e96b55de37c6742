"""Failures in the middle of a backlog that fills the nodes exactly, so one miscounted pod shows."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest
import pytest_asyncio

from berth.api.node_scores import NodeScores
from berth.api.pod import Pod
from berth.kube.client import Client, Conflict, Forbidden
from berth.kube.kubeconfig import load_connection
from berth.runtime.informer import Informer
from berth.schedule.controller.fence import EPOCH_ANNOTATION
from tests.integration.schedule.cluster import least_privileged, staged
from tests.schedule.builders import node, pod
from tests.schedule.test_node_load import write_config
from tests.waiting import eventually

ROOM = {f"n{index}": 10 * (1 + index % 4) for index in range(24)}
PODS = sum(ROOM.values())


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def own_cluster(sandbox):
    cluster = await sandbox.add_cluster("scheduler-failures", controller_manager=False, kubelets=False)
    yield cluster, await least_privileged(cluster)
    sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def stage(own_cluster):
    async with staged(*own_cluster) as stage:
        await stage.add(*(node(name, str(cores)) for name, cores in ROOM.items()))
        yield stage


async def backlog(stage):
    await stage.add(*(pod(f"p{index}", "1") for index in range(PODS)))


async def cordon(stage, closed):
    await asyncio.gather(*(stage.patch("Node", name, spec={"unschedulable": closed}) for name in ROOM))


async def first_binds(stage):
    bound = Informer(stage.client, Pod, namespace=stage.name, field_selector="spec.nodeName!=")
    watching = asyncio.create_task(bound.run())
    try:
        await eventually(lambda: len(bound.store) >= 20, interval=0.005)
    finally:
        watching.cancel()


async def pending(stage):
    return await stage.client.list(Pod, stage.name, field_selector="spec.nodeName=")


async def drained(stage):
    """The pods, which must all be bound and fill every node to the brim."""

    async def none_left():
        return not await pending(stage)

    await eventually(none_left, interval=0.5)
    pods = await stage.client.list(Pod, stage.name)
    assert Counter(each.spec.node_name for each in pods) == ROOM
    return pods


async def test_a_killed_leader_is_fenced_off_and_its_backlog_finished(stage):
    await backlog(stage)
    await stage.add(pod("huge", "1000"))
    leader = stage.start()
    await first_binds(stage)
    leader.kill()
    await stage.shorten_lease()
    assert len(await pending(stage)) > 1
    huge = (await stage.get("Pod", "huge")).metadata

    await stage.start().logged("scheduling")
    assert EPOCH_ANNOTATION in (await stage.get("Pod", "huge")).metadata.annotations
    late = {"metadata": {"name": "huge", "resourceVersion": huge.resource_version}, "target": {"name": "n0"}}
    with pytest.raises(Conflict):
        await stage.client.create(Pod.resource, late, stage.name, name="huge", subresource="binding")
    await stage.delete("Pod", "huge")
    await drained(stage)


async def test_sigterm_hands_over_to_a_standby_with_no_wait_and_no_fence(stage):
    await backlog(stage)
    await cordon(stage, True)
    leader = stage.start()
    await leader.logged("scheduling")
    standby = stage.start()
    await standby.logged("waiting for the leader")
    assert (await standby.get("/readyz"))[0] == 200
    assert "berth_scheduler_leader 0.0" in (await standby.get("/metrics"))[1]

    await cordon(stage, False)
    await first_binds(stage)
    assert await leader.terminate() == 0
    assert not (await standby.logged("leading"))["took_over"]
    assert not any(EPOCH_ANNOTATION in each.metadata.annotations for each in await drained(stage))


@pytest.mark.parametrize("until", ["cannot watch", "standing for the Lease again"], ids=["short", "long"])
async def test_the_same_process_carries_on_after_an_api_server_restart(stage, until):
    await backlog(stage)
    scheduler = stage.start()
    await first_binds(stage)
    await stage.cluster.stop_api_server()
    try:
        await scheduler.logged("cannot watch")
        status, _ = await scheduler.get("/readyz")
        metrics = (await scheduler.get("/metrics"))[1]
        await scheduler.logged(until)
    finally:
        await stage.cluster.start_api_server()
    assert status == 503
    assert "berth_scheduler_pending_pods 0.0" not in metrics
    await drained(stage)
    assert await scheduler.terminate() == 0


async def test_pods_are_bound_when_node_scores_may_no_longer_be_read(own_cluster, tmp_path):
    cluster, _ = own_cluster
    async with staged(*own_cluster) as stage:
        flag = f"--config={write_config(tmp_path, score='load', namespace=stage.name)}"
        kubeconfig = await least_privileged(cluster, flag)
        reader = Client(load_connection(kubeconfig))

        async def may_read():
            with suppress(Forbidden):
                return await reader.list_dicts(NodeScores.resource, stage.name) == []

        async def may_not_read():
            return not await may_read()

        async with reader:
            await eventually(may_read)
            leader = stage.start()
            await leader.logged("scheduling")
            standby = stage.start(flag, kubeconfig=kubeconfig)
            await standby.logged("serving")
            await cluster.kubectl("delete", "rolebindings", "--all", "-n", stage.name)
            await eventually(may_not_read)
        await leader.terminate()
        await stage.add(node("only"), pod("new"))
        assert await stage.bound("new") == "only"
        assert "node-scores.load" in (await standby.logged("cannot list"))["error"]
