"""No Job is lost or runs twice, whatever happens to the hub, the network or a cluster's membership."""

import asyncio
import subprocess

import pytest
import pytest_asyncio

from berth.api.batch import Job
from berth.api.kueue import LocalQueue, MultiKueueCluster, Workload
from berth.registration.accounts import SERVICE_ACCOUNTS
from berth.sandbox.programs import program
from tests.integration.dispatch.backups import back_up, restore
from tests.integration.dispatch.fleet import Scene, start_fleet
from tests.waiting import eventually

LOST_TIMEOUT = "berth.dev/lost-timeout"
BOTH = {"spoke1": [8], "spoke2": [8]}


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox):
    hub, spokes = await start_fleet(sandbox, "once", tuple(BOTH))
    yield hub, spokes
    for cluster in (hub, *spokes.values()):
        sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def scene(fleet, tmp_path):
    async with Scene(*fleet, tmp_path) as scene:
        yield scene


async def runs(scene, job, cluster="spoke1"):
    """The name of its pod."""
    await scene.reaches(job, "Running", cluster)
    return (await scene.running_pods(cluster, job))[0]


async def until_complete_on(scene, cluster, job):
    async def is_complete():
        return (await scene.spokes[cluster].get(Job, job, scene.name)).status.condition("Complete")

    await eventually(is_complete)


async def test_a_job_on_a_silent_cluster_moves_only_at_an_operators_word_or_its_owners_time_out(scene):
    await scene.set_up(BOTH, overflow=True)
    with await scene.start_hub():
        await runs(scene, await scene.submit("patient"))
        await runs(scene, await scene.submit("hasty", annotations={LOST_TIMEOUT: "1s"}))
        refused = await scene.berth("failover", "spoke1")
        assert (refused.returncode, "still reaches spoke1" in refused.stderr) == (1, True)

        scene.links["spoke1"].cut()
        await runs(scene, "hasty", "spoke2")
        await scene.reaches("patient", "Unreachable", "spoke1", saying="`berth failover spoke1`")
        assert (await scene.copies())["spoke2"] == ["hasty"]

        assert f"{scene.name}/patient" in (await scene.berth("failover", "spoke1")).stdout
        await runs(scene, "patient", "spoke2")
        scene.links["spoke1"].mend()
        await scene.until_copies({"spoke2": ["hasty", "patient"]})


async def test_a_queues_time_out_holds_unless_the_job_says_never(scene):
    await scene.set_up(BOTH, overflow=True)
    with await scene.start_hub():
        await runs(scene, await scene.submit("moves"))
        await runs(scene, await scene.submit("stays", annotations={LOST_TIMEOUT: "never"}))
        scene.links["spoke1"].cut()
        await scene.reaches("moves", "Unreachable", "spoke1")
        change = {"metadata": {"annotations": {LOST_TIMEOUT: "1s"}}}
        await scene.hub.patch(LocalQueue.resource, scene.name, change, scene.name)
        await runs(scene, "moves", "spoke2")
        await scene.reaches("stays", "Unreachable", "spoke1")


async def test_a_copy_that_returns_after_the_time_out_is_adopted_and_a_success_counts(scene):
    await scene.set_up({"spoke1": [8]})
    with await scene.start_hub(dispatch={"lost-timeout": "1s"}):
        pods = {job: await runs(scene, await scene.submit(job)) for job in ("ends", "goes-on")}
        scene.links["spoke1"].cut()
        for job in pods:
            await scene.reaches(job, "Waiting")
        await scene.end_pod("spoke1", pods["ends"])
        await until_complete_on(scene, "spoke1", "ends")
        scene.links["spoke1"].mend()
        await scene.reaches("ends", "Succeeded", "spoke1")
        assert await runs(scene, "goes-on") == pods["goes-on"]
        assert {pod.name for pod in await scene.pods("spoke1")} == set(pods.values())


async def test_a_hub_that_is_restored_from_a_backup_stops_no_job_and_repeats_none(scene, sandbox):
    await scene.set_up({"spoke1": [8]})
    keys = f"/clusters/{scene.hub_cluster.name}"
    with await scene.start_hub(dispatch={"keep-finished": "1s"}):
        done = await runs(scene, await scene.submit("done"))
        await scene.reaches(
            await scene.submit("waited", nodeSelector={"pool": "late"}), "Waiting", saying="fits"
        )
        backup = await back_up(
            sandbox, f"{keys}/jobs/{scene.name}/", f"{keys}/kueue.x-k8s.io/workloads/{scene.name}/"
        )
        await scene.add_nodes({"spoke1": [8]}, labels={"pool": "late"})
        pods = {
            "waited": await runs(scene, "waited"),
            "later": await runs(scene, await scene.submit("later")),
        }
        await scene.end_pod("spoke1", done)
        await scene.until_copies({"spoke1": ["later", "waited"]})
    await restore(sandbox, backup)
    with await scene.start_hub():
        await scene.reaches("done", "Succeeded", "spoke1")
        assert await runs(scene, "waited") == pods["waited"]

        async def names_the_unknown_job():
            cluster = await scene.hub.get(MultiKueueCluster, "spoke1")
            return f"{scene.name}/later" in cluster.status.message_if("UnknownJobs", "True")

        await eventually(names_the_unknown_job)
        assert "later" in (await scene.berth("jobs", "-n", scene.name)).stderr
        await scene.reaches(await scene.submit("later"), "Waiting", saying="the hub does not know")
        assert await scene.running_pods("spoke1", "later") == [pods["later"]]
        assert await scene.copies() == {"spoke1": ["later", "waited"]}


async def test_a_copy_that_the_clusters_ttl_removes_while_the_hub_is_down_has_still_succeeded(scene):
    await scene.set_up({"spoke1": [8]})
    cluster = scene.spokes["spoke1"]
    with await scene.start_hub():
        pod = await runs(scene, job := await scene.submit())
    await cluster.patch(Job.resource, job, {"spec": {"ttlSecondsAfterFinished": 0}}, scene.name)
    await scene.end_pod("spoke1", pod)

    async def is_deleted():
        return all(each.metadata.deletion_timestamp for each in await cluster.list(Job, scene.name))

    await eventually(is_deleted)
    with await scene.start_hub():
        await scene.reaches(job, "Succeeded", "spoke1")
        await scene.until_copies({})


async def test_a_copy_that_vanishes_unread_leaves_the_job_to_its_owner(scene):
    await scene.set_up({"spoke1": [8]})
    cluster = scene.spokes["spoke1"]
    with await scene.start_hub():
        await runs(scene, job := await scene.submit())
    await cluster.patch(Job.resource, job, {"metadata": {"finalizers": None}}, scene.name)
    await cluster.request(
        "DELETE",
        f"/apis/batch/v1/namespaces/{scene.name}/jobs/{job}",
        body={"propagationPolicy": "Background"},
    )
    with await scene.start_hub():
        await scene.reaches(job, "Waiting", saying=f"berth resume {job}")
        assert await scene.copies() == {}
        assert (await scene.berth("resume", job, "-n", scene.name)).returncode == 0
        await runs(scene, job)


async def test_a_job_that_is_deleted_during_an_outage_loses_its_copy_afterwards(scene):
    await scene.set_up({"spoke1": [8]})

    async def delete(job):
        await scene.hub.delete(Job.resource, job, scene.name)
        await scene.reaches(job, "Unreachable", "spoke1", saying="It was deleted")

    async def no_workload_is_left():
        return not await scene.hub.list(Workload, scene.name)

    with await scene.start_hub():
        for job in ("given-up", "awaited"):
            await runs(scene, await scene.submit(job))
        scene.links["spoke1"].cut()
        await delete("given-up")
        await delete("awaited")
    with await scene.start_hub():
        workload = next(
            each for each in await scene.hub.list(Workload, scene.name) if "given-up" in each.name
        )
        await scene.reaches("given-up", "Unreachable", "spoke1", saying="berth failover spoke1")
        assert workload.metadata.finalizers
        await scene.berth("failover", "spoke1")
        await eventually(no_workload_is_left)
    scene.links["spoke1"].mend()
    with await scene.start_hub():
        await scene.until_copies({})


async def test_joining_again_keeps_the_namespaces_and_leaving_waits_for_the_jobs(scene):
    await scene.set_up(BOTH, overflow=True)
    with await scene.start_hub(dispatch={"lost-timeout": "5m"}):
        pod = await runs(scene, job := await scene.submit())
        await scene.spokes["spoke1"].delete(SERVICE_ACCOUNTS, "berth-dispatch", "dynamic-scoring")
        assert (await scene.membership("join", "spoke1")).returncode == 0
        assert (await scene.hub.get(MultiKueueCluster, "spoke1")).namespaces == (scene.name,)

        refused = await scene.membership("leave", "spoke1")
        assert (refused.returncode, f"{scene.name}/{job}" in refused.stderr) == (1, True)
        await scene.end_pod("spoke1", pod)
        await scene.reaches(job, "Succeeded", "spoke1")

        pod = await runs(scene, job := await scene.submit())
        assert (await scene.membership("leave", "spoke1", "--force")).returncode == 0
        await scene.reaches(job, "Unreachable", "spoke1", saying="berth failover spoke1")
        assert await scene.running_pods("spoke1", job) == [pod]
        assert not (await scene.spokes["spoke1"].get(Job, job, scene.name)).metadata.finalizers


async def test_pause_frees_the_quota_and_a_bare_suspend_only_gets_a_warning(scene):
    await scene.set_up({"spoke1": [8]}, gpus=1)
    with await scene.start_hub():
        pod = await runs(scene, await scene.submit("first"))
        await scene.reaches(await scene.submit("second"), "Waiting", saying="quota")

        kubectl = [await program("kubectl"), f"--kubeconfig={scene.hub_cluster.kubeconfig}", "-n", scene.name]
        kubectl += ["patch", "job", "first", "-p", '{"spec": {"suspend": true}}']
        patched = await asyncio.to_thread(subprocess.run, kubectl, capture_output=True, text=True, timeout=60)
        assert "berth pause first" in patched.stderr
        assert "berth pause first" in await scene.event("SuspendIgnored")
        assert await runs(scene, "first") == pod

        assert "holds no quota" in (await scene.berth("pause", "first", "-n", scene.name)).stdout
        pod = await runs(scene, "second")
        await scene.reaches("first", "Waiting", saying="berth resume first")
        assert "queued again" in (await scene.berth("resume", "first", "-n", scene.name)).stdout
        await scene.reaches("first", "Waiting", saying="quota")
        await scene.end_pod("spoke1", pod)
        await runs(scene, "first")
