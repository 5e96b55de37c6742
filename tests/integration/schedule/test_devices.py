"""Device claims, with the real claim controller. The tests play the driver."""

import pytest

from berth.api.gpu import GPU
from berth.api.resource import FINALIZER, ResourceClaim
from berth.kube.client import Client, Conflict
from berth.kube.kubeconfig import load_connection
from berth.schedule.controller.fence import EPOCH_ANNOTATION
from tests.integration.schedule.cluster import staged, until_refused
from tests.schedule.builders import container, node, pod
from tests.schedule.devices import claim_template, device_claim, device_class, device_slice, exactly, using
from tests.schedule.differential.claims import Claiming, ClaimReferee
from tests.schedule.differential.scenarios import priority_classes
from tests.waiting import eventually


@pytest.fixture
async def stage(full_cluster):
    async with staged(full_cluster) as stage:
        config = [{"opaque": {"driver": "gpu.example.com", "parameters": {"mode": "fast"}}}]
        await stage.add(
            device_class(stage.name, config=config), node(stage.name), device_slice(stage.name, 2)
        )
        yield stage


async def test_claims_are_made_allocated_and_freed_for_a_preemptor(stage):
    await stage.cluster.apply(*priority_classes())
    await stage.add(claim_template("two", exactly(2, of=stage.name)), pod("low", **using(templates=["two"])))
    stage.start()
    await stage.bound("low")
    [claim] = await stage.client.list(ResourceClaim, stage.name)
    assert (claim.metadata.finalizers, claim.is_reserved_for("low")) == ((FINALIZER,), True)
    assert [each.device for each in claim.status.allocation.devices.results] == ["gpu-0", "gpu-1"]
    assert claim.status.allocation.devices.config[0].opaque["parameters"] == {"mode": "fast"}

    await stage.add(pod("equal", **using(templates=["two"])))
    await stage.waiting("equal", "1 cannot allocate all claims")
    await stage.add(pod("urgent", priorityClassName="high", **using(templates=["two"])))
    await stage.event("low", "Preempted")
    await stage.bound("urgent")


async def test_a_refused_binding_keeps_its_allocation_until_that_is_in_the_way(stage):
    await stage.refuse_bindings("object.metadata.name != 'refused'", "not this one")
    try:
        await stage.add(device_claim("c", exactly(of=stage.name)), pod("refused", **using("c")))
        await until_refused(stage, "refused", "not this one")
        stage.start()
        await stage.waiting("refused", "not this one", reason="SchedulerError")

        async def unreserved():
            status = (await stage.get("ResourceClaim", "c")).status
            return status.allocation and not status.reserved_for

        await eventually(unreserved)
        await stage.patch("Node", stage.name, spec={"unschedulable": True})
        await stage.add(node(other := f"{stage.name}-b"), device_slice(other, 1))
    finally:
        await stage.allow_bindings()
    assert await stage.bound("refused") == other


async def test_a_successor_voids_the_allocations_that_a_dead_leader_may_have_sent(stage):
    await stage.add(device_claim("c", exactly(of=stage.name)))
    seen, leader = await stage.get("ResourceClaim", "c"), stage.start()
    await leader.logged("scheduling")
    leader.kill()
    await stage.shorten_lease()
    await stage.start().logged("scheduling")
    assert EPOCH_ANNOTATION in (await stage.get("ResourceClaim", "c")).metadata.annotations
    with pytest.raises(Conflict):
        await stage.client.update(seen, {"status": {"allocation": {}}}, subresource="status")


async def test_a_claim_is_made_for_an_extended_resource(sandbox):
    flags = ["--feature-gates=DRAExtendedResource=true"]
    cluster = await sandbox.add_cluster(
        "extended", controller_manager=False, kubelets=False, api_server_flags=flags
    )
    try:
        async with staged(cluster) as stage:
            pods = [pod(name, containers=[container(needs={GPU: "2"})]) for name in ("first", "second")]
            await stage.add(device_class(extendedResourceName=GPU), node("a"), device_slice("a", 3), pods[0])
            stage.start()
            await stage.bound("first")
            made = (await stage.get("Pod", "first")).status.extended_resource_claim_status
            claim = await stage.get("ResourceClaim", made.resource_claim_name)
            requests = [each.request for each in claim.status.allocation.devices.results]
            assert requests == 2 * [made.request_mappings[0].request_name]
            await stage.add(pods[1])
            await stage.waiting("second", f"Insufficient {GPU}")
    finally:
        sandbox.remove_cluster(cluster.name)


async def test_it_allocates_as_kube_scheduler_does(sandbox, cluster):
    async with Client(load_connection(cluster.kubeconfig)) as client:
        referee = ClaimReferee(sandbox, cluster, client)
        await referee.compare([Claiming(seed).scenario() for seed in range(15)])
    assert referee.differences == []
    assert referee.compared.keys() == {"placed", "error", "unschedulable"}
