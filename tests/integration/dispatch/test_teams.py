"""What a team's members and the fleet's owner do, on a hub with its controller manager and two clusters."""

import json

import pytest
import pytest_asyncio
from prometheus_client import REGISTRY

from berth.api.batch import Job
from berth.api.events import CoreEvent
from berth.api.kueue import PRIORITY_LABEL, USER_ANNOTATION, VERSION, Workload
from berth.api.pod import Pod
from berth.dispatch.lifecycle import reporting
from berth.dispatch.queue import manager
from berth.usage.history import read_runs
from tests.integration.dispatch.fleet import DispatchEnv, start_fleet
from tests.waiting import eventually


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox):
    hub, spokes = await start_fleet(sandbox, "teams", ("east", "west"), collects_garbage=True)
    yield hub, spokes
    for cluster in (hub, *spokes.values()):
        sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def env(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "EXPLAIN_AGAIN_SECONDS", 0.25)
    monkeypatch.setattr(reporting, "MIRROR_SECONDS", 0.1)
    async with DispatchEnv(*fleet, tmp_path) as env:
        yield env


async def add_priority_class(env, name, value):
    metadata = {"name": name}
    await env.apply(
        {"apiVersion": VERSION, "kind": "WorkloadPriorityClass", "metadata": metadata, "value": value}
    )
    return {PRIORITY_LABEL: name}


async def test_each_run_counts_once_after_a_preemption_a_restart_and_the_deletion_of_its_job(env):
    await env.set_up({"east": [8]}, gpus=8, preemption={"withinClusterQueue": "LowerPriority"})
    urgent = await add_priority_class(env, env.name, 10)

    def metric(name, queue="cluster_queue", **labels):
        return REGISTRY.get_sample_value(
            f"kueue_{name}", {queue: env.name, "replica_role": "leader", **labels}
        )

    async def counts_the_queue():
        gpus = {"cohort": "", "flavor": "any", "resource": "nvidia.com/gpu"}
        assert (
            metric("cluster_queue_nominal_quota", **gpus)
            == metric("cluster_queue_resource_usage", **gpus)
            == 8
        )
        assert metric("pending_workloads", status="inadmissible") == metric("admitted_active_workloads") == 1
        return True

    async with env.dispatching():
        await env.submit("low", gpus=4, annotations={USER_ANNOTATION: "someone-else"})
        await env.reaches("low", "Running", "east")
        await env.hub.patch(Job.resource, "low", {"metadata": {"annotations": None}}, env.name)
        user = (await env.job("low")).metadata.annotations[USER_ANNOTATION]
        await env.submit("high", gpus=8, labels=urgent)
        await env.reaches("high", "Running", "east")
        await eventually(counts_the_queue)
        assert metric("preempted_workloads_total", "preempting_cluster_queue", reason="InClusterQueue") == 1
        assert metric("admission_wait_time_seconds_count", priority_class=env.name) == 1
        await env.end_pod("east", *await env.running_pods("east", "high"))
        await env.reaches("low", "Running", "east")
    before = await read_runs(env.hub, env.name)
    assert [(each.name, each.outcome) for each in before if each.name == "low"] == [
        ("low", "Preempted"),
        ("low", "Running"),
    ]

    async def no_workloads():
        return not await env.hub.list(Workload, env.name)

    async with env.dispatching():
        for name in "low", "high":
            await env.hub.delete(Job.resource, name, env.name)
        await eventually(no_workloads)
    runs = await read_runs(env.hub, env.name)
    assert sorted((each.name, each.outcome, each.gpus) for each in runs) == [
        ("high", "Succeeded", 8),
        ("low", "JobDeleted", 4),
        ("low", "Preempted", 4),
    ]
    flags = f"--kueue-namespace={env.name}", "--by=user,cluster", "--price=3600", "-o", "json"
    [row] = json.loads((await env.berth("usage", *flags)).stdout)["usage"]
    assert (
        user
        == json.loads(await env.hub_cluster.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"][
            "username"
        ]
    )
    assert (row["user"], row["cluster"], row["jobs"], row["runs"], row["preemptions"]) == (
        user,
        "east",
        2,
        3,
        1,
    )
    assert row["cost"] == sum(each.gpus * (each.end - each.start) for each in runs)


async def test_a_clusters_warnings_appear_once_on_the_hubs_job(env):
    await env.set_up({"east": [8]})
    east = env.spokes["east"]

    async def warn(pod, reason, message):
        subject = {"kind": "Pod", "name": pod, "namespace": env.name}
        event = {"type": "Warning", "reason": reason, "message": message, "involvedObject": subject}
        await east.create(CoreEvent.resource, {"metadata": {"generateName": "warning-"}} | event, env.name)

    async with env.dispatching():
        job = await env.submit(pods=2)
        pods = await env.running_pods("east", job, 2)
        await warn("someone-elses", "FailedMount", "not of a job")
        for pod in pods:
            await warn(pod, "FailedMount", 'MountVolume.SetUp failed for volume "data"')
        await warn(pods[1], "Failed", 'Failed to pull image "trainer"')
        assert await env.event("Failed") == f'Pod {pods[1]} on east: Failed to pull image "trainer"'
        killed = {"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
        status = {"phase": "Failed", "containerStatuses": [killed]}
        await east.patch(Pod.resource, pods[0], {"status": status}, env.name, subresource="status")
        assert "container main ran out of memory" in await env.event("OOMKilled")
        events = await env.hub.list(CoreEvent, env.name, "", f"involvedObject.name={job},reason=FailedMount")
        assert [each.message for each in events] == [
            f'Pod {pods[0]} on east: MountVolume.SetUp failed for volume "data"'
        ]
