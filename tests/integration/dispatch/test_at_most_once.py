"""No Job is lost or runs twice, whatever happens to the hub, the network or a cluster's membership."""

import asyncio
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio

from berth.api.batch import Job
from berth.api.kueue import UNREACHABLE, LocalQueue, MultiKueueCluster, Workload
from berth.dispatch.cache import DispatchCache
from berth.registration import renewal
from berth.registration.accounts import SERVICE_ACCOUNTS
from berth.registration.credential import InSecret
from berth.sandbox.programs import program
from tests.integration.dispatch.backups import back_up, restore
from tests.integration.dispatch.fleet import DispatchEnv, running_fleet
from tests.integration.membership import running
from tests.integration.tokens import age_token, token_in
from tests.waiting import eventually

LOST_TIMEOUT = "berth.dev/lost-timeout"
BOTH = {"spoke1": [8], "spoke2": [8]}


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox):
    async with running_fleet(sandbox, "once", tuple(BOTH)) as clusters:
        yield clusters


@pytest.fixture
async def env(fleet, tmp_path):
    async with DispatchEnv(*fleet, tmp_path) as env:
        yield env


async def runs(env, job, cluster="spoke1"):
    """The name of its pod."""
    await env.reaches(job, "Running", cluster)
    return (await env.running_pods(cluster, job))[0]


async def until_complete_on(env, cluster, job):
    async def is_complete():
        return (await env.spokes[cluster].get(Job, job, env.name)).status.condition("Complete")

    await eventually(is_complete)


async def test_a_job_on_a_silent_cluster_moves_only_at_an_operators_word_or_its_owners_time_out(env):
    await env.set_up(BOTH, overflow=True)
    with await env.start_hub():
        await runs(env, await env.submit("patient"))
        await runs(env, await env.submit("hasty", annotations={LOST_TIMEOUT: "1s"}))
        refused = await env.berth("failover", "spoke1")
        assert (refused.returncode, "still reaches spoke1" in refused.stderr) == (1, True)

        env.links["spoke1"].cut()
        await runs(env, "hasty", "spoke2")
        await env.reaches("patient", "Unreachable", "spoke1", saying="`berth failover spoke1`")
        assert (await env.copies())["spoke2"] == ["hasty"]

        assert f"{env.name}/patient" in (await env.berth("failover", "spoke1")).stdout
        await runs(env, "patient", "spoke2")
        env.links["spoke1"].mend()
        await env.until_copies({"spoke2": ["hasty", "patient"]})


async def test_a_token_is_renewed_under_a_running_job_and_an_expired_one_leaves_it_alone(env, monkeypatch):
    await env.set_up(BOTH, overflow=True)
    cluster, store = env.spoke_clusters["spoke1"], InSecret(env.hub, env.name, "multikueue-spoke1")
    aged, read_anew = await age_token(store, cluster, days=2), []
    add_cluster = DispatchCache.add_cluster
    monkeypatch.setattr(
        DispatchCache, "add_cluster", lambda *given: (read_anew.append(given[1]), add_cluster(*given))
    )

    async def is_renewed(store, aged):
        return await token_in(store) != aged

    async with env.dispatching():
        pod = await runs(env, await env.submit("long", annotations={LOST_TIMEOUT: "1s"}))
        async with running(renewal.run_in_hub(env.hub, env.name)):
            await eventually(lambda: is_renewed(store, aged))
        await runs(env, await env.submit("next"))
    assert sorted(read_anew) == ["spoke1", "spoke2"]

    # The hub comes back too late for one token, and in time for the other.
    await age_token(store, cluster, days=8)
    other = InSecret(env.hub, env.name, "multikueue-spoke2")
    due = await age_token(other, env.spoke_clusters["spoke2"], days=6)
    with await env.start_hub():
        await eventually(lambda: is_renewed(other, due))
        await env.reaches(
            "long", "Unreachable", "spoke1", saying="token for it has expired; run `berth join`"
        )
        since = (await env.workload("long")).status.since(UNREACHABLE)
        await eventually(lambda: datetime.now(UTC) > since + timedelta(seconds=3))
        await runs(env, await env.submit("meanwhile"), "spoke2")
        await env.join_one("spoke1")
        assert await runs(env, "long") == pod
        assert await env.copies() == {"spoke1": ["long", "next"], "spoke2": ["meanwhile"]}
        await env.end_pod("spoke1", pod)
        await env.reaches("long", "Succeeded", "spoke1")


async def test_a_queues_time_out_holds_unless_the_job_says_never(env):
    await env.set_up(BOTH, overflow=True)
    with await env.start_hub():
        await runs(env, await env.submit("moves"))
        await runs(env, await env.submit("stays", annotations={LOST_TIMEOUT: "never"}))
        env.links["spoke1"].cut()
        await env.reaches("moves", "Unreachable", "spoke1")
        change = {"metadata": {"annotations": {LOST_TIMEOUT: "1s"}}}
        await env.hub.patch(LocalQueue.resource, env.name, change, env.name)
        await runs(env, "moves", "spoke2")
        await env.reaches("stays", "Unreachable", "spoke1")


async def test_a_copy_that_returns_after_the_time_out_is_adopted_and_a_success_counts(env):
    await env.set_up({"spoke1": [8]})
    with await env.start_hub(dispatch={"lost-timeout": "1s"}):
        pods = {job: await runs(env, await env.submit(job)) for job in ("ends", "goes-on")}
        env.links["spoke1"].cut()
        for job in pods:
            await env.reaches(job, "Waiting")
        await env.end_pod("spoke1", pods["ends"])
        await until_complete_on(env, "spoke1", "ends")
        env.links["spoke1"].mend()
        await env.reaches("ends", "Succeeded", "spoke1")
        assert await runs(env, "goes-on") == pods["goes-on"]
        assert {pod.name for pod in await env.pods("spoke1")} == set(pods.values())


async def test_a_hub_that_is_restored_from_a_backup_stops_no_job_and_repeats_none(env, sandbox):
    await env.set_up({"spoke1": [8]})
    keys = f"/clusters/{env.hub_cluster.name}"
    with await env.start_hub(dispatch={"keep-finished": "1s"}):
        done = await runs(env, await env.submit("done"))
        await env.reaches(await env.submit("waited", nodeSelector={"pool": "late"}), "Waiting", saying="fits")
        backup = await back_up(
            sandbox, f"{keys}/jobs/{env.name}/", f"{keys}/kueue.x-k8s.io/workloads/{env.name}/"
        )
        await env.add_nodes({"spoke1": [8]}, labels={"pool": "late"})
        pods = {
            "waited": await runs(env, "waited"),
            "later": await runs(env, await env.submit("later")),
        }
        await env.end_pod("spoke1", done)
        await env.until_copies({"spoke1": ["later", "waited"]})
    await restore(sandbox, backup)
    with await env.start_hub():
        await env.reaches("done", "Succeeded", "spoke1")
        assert await runs(env, "waited") == pods["waited"]

        async def names_the_unknown_job():
            cluster = await env.hub.get(MultiKueueCluster, "spoke1")
            return f"{env.name}/later" in cluster.status.message_if("UnknownJobs", "True")

        await eventually(names_the_unknown_job)
        assert "later" in (await env.berth("jobs", "-n", env.name)).stderr
        await env.reaches(await env.submit("later"), "Waiting", saying="the hub does not know")
        assert await env.running_pods("spoke1", "later") == [pods["later"]]
        assert await env.copies() == {"spoke1": ["later", "waited"]}


async def test_a_copy_that_the_clusters_ttl_removes_while_the_hub_is_down_has_still_succeeded(env):
    await env.set_up({"spoke1": [8]})
    cluster = env.spokes["spoke1"]
    with await env.start_hub():
        pod = await runs(env, job := await env.submit())
    await cluster.patch(Job.resource, job, {"spec": {"ttlSecondsAfterFinished": 0}}, env.name)
    await env.end_pod("spoke1", pod)

    async def is_deleted():
        return all(each.metadata.deletion_timestamp for each in await cluster.list(Job, env.name))

    await eventually(is_deleted)
    with await env.start_hub():
        await env.reaches(job, "Succeeded", "spoke1")
        await env.until_copies({})


async def test_a_copy_that_vanishes_unread_leaves_the_job_to_its_owner(env):
    await env.set_up({"spoke1": [8]})
    cluster = env.spokes["spoke1"]
    with await env.start_hub():
        await runs(env, job := await env.submit())
    await cluster.patch(Job.resource, job, {"metadata": {"finalizers": None}}, env.name)
    await cluster.request(
        "DELETE",
        f"/apis/batch/v1/namespaces/{env.name}/jobs/{job}",
        body={"propagationPolicy": "Background"},
    )
    with await env.start_hub():
        await env.reaches(job, "Waiting", saying=f"berth resume {job}")
        assert await env.copies() == {}
        assert (await env.berth("resume", job, "-n", env.name)).returncode == 0
        await runs(env, job)


async def test_a_job_that_is_deleted_during_an_outage_loses_its_copy_afterwards(env):
    await env.set_up({"spoke1": [8]})

    async def delete(job):
        await env.hub.delete(Job.resource, job, env.name)
        await env.reaches(job, "Unreachable", "spoke1", saying="It was deleted")

    async def no_workload_is_left():
        return not await env.hub.list(Workload, env.name)

    with await env.start_hub():
        for job in ("given-up", "awaited"):
            await runs(env, await env.submit(job))
        env.links["spoke1"].cut()
        await delete("given-up")
        await delete("awaited")
    with await env.start_hub():
        workload = next(each for each in await env.hub.list(Workload, env.name) if "given-up" in each.name)
        await env.reaches("given-up", "Unreachable", "spoke1", saying="berth failover spoke1")
        assert workload.metadata.finalizers
        await env.berth("failover", "spoke1")
        await eventually(no_workload_is_left)
    env.links["spoke1"].mend()
    with await env.start_hub():
        await env.until_copies({})


async def test_joining_again_keeps_the_namespaces_and_leaving_waits_for_the_jobs(env):
    await env.set_up(BOTH, overflow=True)
    with await env.start_hub(dispatch={"lost-timeout": "5m"}):
        pod = await runs(env, job := await env.submit())
        await env.spokes["spoke1"].delete(SERVICE_ACCOUNTS, "berth-dispatch", "dynamic-scoring")
        assert (await env.membership("join", "spoke1")).returncode == 0
        assert (await env.hub.get(MultiKueueCluster, "spoke1")).namespaces == (env.name,)

        refused = await env.membership("leave", "spoke1")
        assert (refused.returncode, f"{env.name}/{job}" in refused.stderr) == (1, True)
        await env.end_pod("spoke1", pod)
        await env.reaches(job, "Succeeded", "spoke1")

        pod = await runs(env, job := await env.submit())
        assert (await env.membership("leave", "spoke1", "--force")).returncode == 0
        await env.reaches(job, "Unreachable", "spoke1", saying="berth failover spoke1")
        assert await env.running_pods("spoke1", job) == [pod]
        assert not (await env.spokes["spoke1"].get(Job, job, env.name)).metadata.finalizers


async def test_pause_frees_the_quota_and_a_bare_suspend_only_gets_a_warning(env):
    await env.set_up({"spoke1": [8]}, gpus=1)
    with await env.start_hub():
        pod = await runs(env, await env.submit("first"))
        await env.reaches(await env.submit("second"), "Waiting", saying="quota")

        kubectl = [await program("kubectl"), f"--kubeconfig={env.hub_cluster.kubeconfig}", "-n", env.name]
        kubectl += ["patch", "job", "first", "-p", '{"spec": {"suspend": true}}']
        patched = await asyncio.to_thread(subprocess.run, kubectl, capture_output=True, text=True, timeout=60)
        assert "berth pause first" in patched.stderr
        assert "berth pause first" in await env.event("SuspendIgnored")
        assert await runs(env, "first") == pod

        assert "holds no quota" in (await env.berth("pause", "first", "-n", env.name)).stdout
        pod = await runs(env, "second")
        await env.reaches("first", "Waiting", saying="berth resume first")
        assert "queued again" in (await env.berth("resume", "first", "-n", env.name)).stdout
        await env.reaches("first", "Waiting", saying="quota")
        await env.end_pod("spoke1", pod)
        await runs(env, "first")
