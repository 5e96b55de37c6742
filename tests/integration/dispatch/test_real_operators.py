"""JobSets and LeaderWorkerSets under their real operators, which run on the hub too."""

import asyncio

import pytest
import pytest_asyncio

from berth.api.batch import Job
from berth.api.job_kinds import JobSet, LeaderWorkerSet
from berth.api.pod import Pod
from berth.sandbox.sandbox import together
from tests.dispatch.kinds import replicated, sample
from tests.integration.dispatch.fleet import DispatchEnv, running_fleet
from tests.integration.dispatch.operators import ARE_GIVEN, start_operator
from tests.integration.dispatch.test_kinds import submit, until_pods
from tests.waiting import eventually

pytestmark = pytest.mark.skipif(not ARE_GIVEN, reason="the variables of operators.py are not set")


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox):
    async with running_fleet(sandbox, "operators", ("large",), collects_garbage=True) as (hub, spokes):
        for operator in "jobset", "lws":
            await together(*(start_operator(sandbox, each, operator) for each in (hub, *spokes.values())))
        yield hub, spokes


@pytest.fixture
async def env(fleet, tmp_path):
    async with DispatchEnv(*fleet, tmp_path) as env:
        await env.set_up({"large": [8, 8, 4]}, gpus=18)
        async with env.dispatching():
            yield env


async def test_a_job_set_runs_stage_after_stage_is_paused_and_ends(env):
    later = replicated("train", 1, 4, replicas=2, dependsOn=[{"name": "prepare", "status": "Complete"}])
    await submit(env, sample("JobSet", queue=env.name, replicatedJobs=[replicated("prepare", 1, 1), later]))
    await env.reaches("train", "Running", "large")
    assert (await env.berth("pause", "jobset/train", "-n", env.name, "--timeout=100s")).returncode == 0
    assert (await env.spokes["large"].list(JobSet, env.name), await env.pods("large")) == ([], [])
    assert (await env.berth("resume", "train", "-n", env.name)).returncode == 0

    await env.end_pod("large", *await until_pods(env, "large", 1, "train-prepare"))
    workers = await until_pods(env, "large", 2, "train-train")
    await env.reaches("train", "Running", "large", "3 of 3 Jobs")
    await asyncio.gather(*(env.end_pod("large", each) for each in workers))
    await env.reaches("train", "Succeeded", "large")
    assert (await env.hub.get(JobSet, "train", env.name)).status["terminalState"] == "Completed"
    assert await env.hub.list(Job, env.name) == []


async def test_a_leader_worker_set_becomes_ready_and_grows_within_its_quota(env):
    async def scale(replicas):
        change = {"spec": {"replicas": replicas}}
        await env.hub.patch(LeaderWorkerSet.resource, "train", change, env.name, subresource="scale")

    await submit(env, sample("LeaderWorkerSet", queue=env.name))
    await env.reaches("train", "Running", "large", "1 of 1 replicas are ready")
    first = await until_pods(env, "large", 3)
    await scale(3)
    await env.reaches("train", "Running", "large", "insufficient unused quota")
    await scale(2)
    await env.reaches("train", "Running", "large", "2 of 2 replicas are ready")
    uids = {each.name: each.metadata.uid for each in await env.pods("large")}
    assert set(first) < set(await until_pods(env, "large", 6))
    await scale(1)
    await env.reaches("train", "Running", "large", "1 of 1 replicas are ready")
    assert await until_pods(env, "large", 3) == first
    assert all(uids[each.name] == each.metadata.uid for each in await env.pods("large") if each.name in first)
    on_hub = await env.hub.list(Pod, env.name)
    assert on_hub
    assert all(each.spec.scheduling_gates for each in on_hub)

    await env.hub.delete(LeaderWorkerSet.resource, "train", env.name)

    async def is_gone():
        return not (await env.spokes["large"].list(LeaderWorkerSet, env.name) or await env.pods("large"))

    await eventually(is_gone)
