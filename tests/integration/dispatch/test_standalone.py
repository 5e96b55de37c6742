"""Standalone dispatch, from a Job on the hub to pods on real clusters and back."""

import asyncio
import json
import random
from collections import Counter
from pathlib import Path

import pytest
import pytest_asyncio

from berth.api.batch import Job
from berth.api.config import Secret
from berth.api.kueue import (
    QUEUE_LABEL,
    VERSION,
    AdmissionCheck,
    ClusterQueue,
    LocalQueue,
    MultiKueueConfig,
    Workload,
)
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.lifecycle import reporting
from berth.dispatch.queue import manager
from berth.errors import BerthError
from berth.runtime.events import EVENTS
from berth.runtime.informer import Reflector
from berth.sandbox.kubelet.statuses import EXIT_CODE, RUN_SECONDS
from tests.integration.dispatch.fleet import (
    SCORE,
    SCORES,
    DispatchEnv,
    manifest,
    pod_template,
    queue_spec,
    running_fleet,
)
from tests.integration.dispatch.kubelet_logs import serving_logs
from tests.integration.membership import running
from tests.waiting import eventually

EXAMPLE = Path(__file__).parents[3] / "examples" / "dispatch"


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox):
    async with running_fleet(sandbox, "dispatch") as clusters:
        yield clusters


@pytest.fixture
async def env(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "EXPLAIN_AGAIN_SECONDS", 0.25)
    monkeypatch.setattr(reporting, "MIRROR_SECONDS", 0.1)
    async with DispatchEnv(*fleet, tmp_path) as env:
        yield env


def priority_class(name, value):
    return {
        "apiVersion": VERSION,
        "kind": "WorkloadPriorityClass",
        "metadata": {"name": name},
        "value": value,
    }


async def test_the_example_runs_each_job_on_the_best_cluster_and_a_new_score_moves_none(env):
    kubectl, namespace = env.hub_cluster.kubectl, "openshift-kueue-operator"

    async def succeeds(*arguments):
        try:
            return await kubectl(*arguments)
        except BerthError as error:
            raise AssertionError(error) from None

    async def runs_on(cluster):
        name = (await kubectl("create", "-f", str(EXAMPLE / "job.yaml"), "-o", "name")).split("/")[1].strip()

        async def is_ready():
            return (await env.hub.get(Job, name, "default")).status.ready == 1

        await eventually(is_ready)
        [row] = [line for line in (await kubectl("get", "workload")).splitlines() if name in line]
        assert cluster in row.split()
        return await env.spokes[cluster].get(Job, name, "default")

    async def rescore(cluster, value):
        status = json.dumps({"status": {"scores": [{"name": SCORE, "value": value}]}})
        await kubectl(
            "patch",
            "addonplacementscore",
            SCORES,
            "-n",
            cluster,
            "--subresource=status",
            "--type=merge",
            "-p",
            status,
        )

    async def config_lists(*clusters):
        async def check():
            return [set(each.spec.clusters) for each in await env.hub.list(MultiKueueConfig)] == [{*clusters}]

        await eventually(check)

    await kubectl("apply", "-f", str(EXAMPLE / "placement.yaml"))
    await env.join("default", namespace)
    await env.add_nodes({name: [8] for name in env.spokes})
    await env.score({"spoke1": 80, "spoke2": 20, "spoke3": 95})
    with await env.start_hub(kueueNamespace=namespace):
        await eventually(lambda: succeeds("apply", "-f", str(EXAMPLE / "queue.yaml")), interval=0.5)
        await config_lists("spoke3")
        first = await runs_on("spoke3")
        await rescore("spoke3", 10)
        await runs_on("spoke1")
        await config_lists("spoke1", "spoke3")

        await kubectl("label", "managedcluster", "spoke2", "accelerator-")
        await rescore("spoke2", 100)
        await runs_on("spoke1")
        assert (await env.spokes["spoke3"].get(Job, first.name, "default")).metadata.uid == first.metadata.uid
        assert "managedBy" not in first.spec or first.spec["managedBy"] == "kubernetes.io/job-controller"

        header, *rows = (await env.berth("jobs")).stdout.splitlines()
        assert header.split() == ["NAME", "QUEUE", "CLUSTER", "STATE", "AGE", "REASON"]
        [row] = [row for row in rows if first.name in row]
        assert row.split()[1:4] == ["dynamic-gpu-queue", "spoke3", "Running"]
        assert "Sent to spoke3 (score 95)" in row


async def test_a_burst_spreads_over_the_clusters_and_the_rest_waits_for_room(env):
    await env.set_up({"spoke1": [8], "spoke2": [4, 4], "spoke3": []}, overflow=True)
    async with env.dispatching():
        await asyncio.gather(*(env.submit(f"job-{index}") for index in range(16)))

        async def all_run():
            found = Counter((each.state, each.cluster) for each in (await env.job_summaries()).values())
            assert found == {("Running", "spoke1"): 8, ("Running", "spoke2"): 8}
            return True

        await eventually(all_run, interval=0.25)
        late = await env.submit()
        waiting = await env.reaches(late, "Waiting", saying="spoke1: 0/1 nodes are available: 1 Insufficient")
        assert "spoke2: 0/2 nodes" in waiting.reason
        assert "spoke3: no nodes available" in waiting.reason

        leaving = (await env.copies())["spoke2"][0]
        await env.hub.delete(Job.resource, leaving, env.name)
        await env.reaches(late, "Running", "spoke2")
        assert leaving not in (await env.copies())["spoke2"]
        assert len(await env.hub.list(Workload, env.name)) == 16


async def test_a_large_pod_passes_over_small_nodes_only_with_the_annotation(env):
    await env.set_up({"spoke1": [4, 4, 4], "spoke2": [8]})
    async with env.dispatching():
        job = await env.submit(gpus=8)
        waiting = await env.reaches(job, "Waiting", saying="3 Insufficient nvidia.com/gpu")
        assert "berth.dev/overflow" in waiting.reason
        assert not (await env.workload(job)).status.admission
        await env.hub_cluster.kubectl(
            "annotate", "placement", env.name, "-n", env.name, "berth.dev/overflow=true", "--overwrite"
        )
        await env.reaches(job, "Running", "spoke2", saying="Passed over: spoke1: 0/3 nodes")

        gang = await env.submit(pods=3, gpus=4)
        await env.reaches(gang, "Running", "spoke1")
        assert {pod.metadata.annotations["berth.dev/gang-size"] for pod in await env.pods("spoke1")} == {"3"}


async def test_outcomes_come_back_and_logs_stay_until_the_copy_is_tidied_away(env):
    await env.set_up({"spoke1": [8]}, gpus=1)
    failing = pod_template(seconds=0)
    failing["metadata"]["annotations"][EXIT_CODE] = "3"
    async with env.dispatching():
        good = await env.submit(seconds=0, job={"completions": 2, "ttlSecondsAfterFinished": 0})
        bad = await env.submit(job={"template": failing, "backoffLimit": 0})
        await env.reaches(good, "Succeeded", "spoke1")
        await env.reaches(bad, "Failed", "spoke1", saying="backoff limit")
        assert ((await env.job(good)).status.succeeded, (await env.job(bad)).status.failed) == (2, 1)

        async def reason():
            return (await env.workload(bad)).status.condition("Finished")

        assert (await eventually(reason)).reason == "Failed"
        async with serving_logs(env.spokes["spoke1"], env.folder):
            flags = "-n", env.name, f"--kueue-namespace={env.name}"
            one, two, followed, unknown = await asyncio.gather(
                env.berth("logs", bad, *flags),
                env.berth("logs", f"job/{good}", "--tail=1", *flags),
                env.berth("logs", bad, "-f", *flags),
                env.berth("logs", "other", *flags),
            )
        assert one.stdout == followed.stdout == "main starts\nmain ends\n"
        assert [line.partition("] ")[2] for line in two.stdout.splitlines()] == ["main ends"] * 2
        assert (unknown.returncode, "there is no Job" in unknown.stderr) == (2, True)
    async with env.dispatching(keep_finished=0):
        await env.until_copies({})


async def test_a_job_says_what_it_lacks_and_starts_when_that_appears(env):
    await env.set_up({"spoke1": [8]})
    volumes = [{"name": "key", "secret": {"secretName": "key"}}]
    async with env.dispatching():
        labels = {"kueue.x-k8s.io/queue-name": "later", "kueue.x-k8s.io/priority-class": env.name}
        job = await env.submit(volumes=volumes, labels=labels)

        async def shows_as_suspended():
            return (await env.job(job)).status.condition("Suspended")

        await eventually(shows_as_suspended)
        await env.apply(priority_class(env.name, 1))
        await env.reaches(job, "Waiting", saying=f"LocalQueue {env.name}/later does not exist")
        await env.apply(manifest("LocalQueue", "later", {"clusterQueue": env.name}, env.name))
        await env.reaches(job, "Waiting", saying="spoke1: Secret key does not exist")
        assert await shows_as_suspended()
        await env.spokes["spoke1"].create(Secret.resource, {"metadata": {"name": "key"}}, env.name)
        await env.reaches(job, "Running", "spoke1")
        assert not (await env.job(job)).status.conditions


async def test_quota_priority_and_drain(env):
    await env.set_up({"spoke1": [8]}, gpus=1, admissionScope={"admissionMode": "Usage"})
    await env.apply(priority_class("urgent", 10))

    async def stop(policy):
        await env.hub.patch(ClusterQueue.resource, env.name, {"spec": {"stopPolicy": policy}})

    async def counts():
        for queue in (
            await env.hub.get(ClusterQueue, env.name),
            await env.hub.get(LocalQueue, env.name, env.name),
        ):
            assert (queue.status.pending_workloads, queue.status.admitted_workloads) == (1, 1)
            assert queue.status.flavors_usage[0].resources[0].total == "1"
        return await env.hub.get(ClusterQueue, env.name)

    async with env.dispatching():
        first = await env.submit()
        await env.reaches(first, "Running", "spoke1")
        urgent = await env.submit(labels={"kueue.x-k8s.io/priority-class": "urgent"})
        await env.reaches(urgent, "Waiting", saying="insufficient unused quota")
        active = (await eventually(counts)).status.condition("Active")
        assert "does not honour spec.admissionScope.admissionMode" in active.message

        await stop("HoldAndDrain")
        await env.reaches(first, "Waiting", saying="stopPolicy is HoldAndDrain")
        assert await env.copies() == {}
        stopped = await env.job(first)
        assert (stopped.spec["suspend"], stopped.status.active, stopped.status.start_time) == (True, 0, None)
        await stop("None")
        await env.reaches(urgent, "Running", "spoke1")

        workload = await env.workload(urgent)
        await env.hub.patch(Workload.resource, workload.name, {"spec": {"active": False}}, env.name)
        await env.reaches(first, "Running", "spoke1")
        assert await env.copies() == {"spoke1": [first]}


async def test_a_team_takes_its_gpus_back_only_if_that_lets_its_job_start(env):
    await env.set_up({"spoke1": [4], "spoke2": [4]}, overflow=True, gpus=0, cohortName="teams")
    reclaims = {"cohortName": "teams", "preemption": {"reclaimWithinCohort": "Any"}}
    await env.apply(
        manifest("Cohort", "teams"),
        manifest("ClusterQueue", "owner", queue_spec([], 8, **reclaims)),
        manifest("LocalQueue", "owner", {"clusterQueue": "owner"}, env.name),
    )
    async with env.dispatching():
        for number, cluster in enumerate(["spoke1", "spoke1", "spoke2", "spoke2"]):
            await env.reaches(await env.submit(f"borrower-{number}", gpus=2), "Running", cluster)
        too_wide = await env.submit(gpus=6, labels={QUEUE_LABEL: "owner"})
        await env.reaches(too_wide, "Waiting", saying="no preemption would give it both quota and nodes")
        assert sum(map(len, (await env.copies()).values())) == 4

        await env.submit("owner", gpus=2, labels={QUEUE_LABEL: "owner"})
        assert "due to reclamation within the cohort" in await env.event("Preempted")

        async def has_moved_one():
            states = {
                name: each.state for name, each in (await env.job_summaries()).items() if name != too_wide
            }
            assert (states.pop("owner"), sorted(states.values())) == (
                "Running",
                ["Running"] * 3 + ["Waiting"],
            )
            return True

        await eventually(has_moved_one, interval=0.2)


async def test_a_large_job_is_not_overtaken_and_succeeded_pods_give_their_quota_back(env):
    await env.set_up({"spoke1": [4]}, gpus=4)
    async with env.dispatching():
        first = await env.submit("first", pods=3)
        pods = await env.running_pods("spoke1", first, 3)
        await env.reaches(await env.submit("large", gpus=3), "Waiting", saying="quota")
        await env.reaches(await env.submit("small"), "Waiting", saying=f"held for {env.name}/large")
        for pod in pods[:2]:
            await env.end_pod("spoke1", pod)
        await env.reaches("large", "Running", "spoke1")
        assert await env.copies() == {"spoke1": ["first", "large"]}


async def test_another_controllers_check_comes_first_and_can_retry_or_reject(env):
    await env.set_up({"spoke1": [8]}, checks=["budget"])
    await env.apply(manifest("AdmissionCheck", "budget", {"controllerName": "example.com/budget"}))
    active = {
        "type": "Active",
        "status": "True",
        "reason": "Up",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    await env.hub.patch(
        AdmissionCheck.resource, "budget", {"status": {"conditions": [active]}}, subresource="status"
    )

    async def answer(job, state):
        await env.reaches(
            job, *(("Waiting", "", "for the other checks") if state != "Retry" else ("Running", "spoke1"))
        )
        change = [{"op": "replace", "path": "/status/admissionChecks/1/state", "value": state}]
        name = adapted(await env.job(job)).workload_name
        await env.hub.patch(Workload.resource, name, change, env.name, subresource="status", strategy="json")

    async with env.dispatching():
        job = await env.submit()
        for state in ("Ready", "Retry", "Rejected"):
            await answer(job, state)
        await env.reaches(job, "Waiting", saying="deactivated")
        assert await env.copies() == {}


async def test_a_job_that_gets_no_nodes_or_is_refused_is_sent_elsewhere(env):
    await env.set_up({"spoke1": [8], "spoke2": [8]}, overflow=True)
    taken = {"metadata": {"name": "taken"}, "spec": {"template": pod_template(schedulerName="berth")}}
    await env.spokes["spoke1"].create(Job.resource, taken, env.name)

    async def stranger_runs():
        return any(pod.spec.node_name for pod in await env.pods("spoke1"))

    await eventually(stranger_runs)
    async with env.dispatching():
        await env.reaches(await env.submit("taken"), "Running", "spoke2", saying="already exists")
    async with env.dispatching(unschedulable=1):
        job = await env.submit(schedulerName="nobody")
        waiting = await env.reaches(job, "Waiting", saying="No cluster of")
        assert waiting.reason.count("there in 1 s") >= 1
        assert all(name in waiting.reason for name in ("spoke1", "spoke2"))
        await env.until_copies({"spoke1": ["taken"], "spoke2": ["taken"]})

        async def withdrawals():
            notes = [each["note"] for each in await env.hub.list_dicts(EVENTS, env.name)]
            return {note.split(":")[0] for note in notes} >= {
                "Withdrawn from spoke1",
                "Withdrawn from spoke2",
            }

        await eventually(withdrawals)


async def test_a_job_that_fits_nowhere_waits_on_one_elastic_cluster_until_it_grows(env):
    await env.set_up({"spoke1": [4], "spoke2": [], "spoke3": []}, overflow=True)
    for name in ("spoke2", "spoke3"):
        await env.annotate(name, {"berth.dev/elastic": "true"})
    async with env.dispatching(unschedulable=0.1):
        job = await env.submit(gpus=8)
        await env.reaches(job, "Starting", "spoke2", saying="to make it grow")
        await eventually(lambda: env.pods("spoke2"))
        await env.add_nodes({"spoke2": [8]})
        await env.reaches(job, "Running", "spoke2")
        assert await env.copies() == {"spoke2": [job]}


async def test_a_cut_off_cluster_is_passed_over_and_its_jobs_move_only_after_the_time_out(env):
    await env.set_up({"spoke1": [8], "spoke2": [8]})
    async with env.dispatching():
        early = await env.submit()
        await env.reaches(early, "Running", "spoke1")
        env.links["spoke1"].cut()
        await env.reaches(early, "Unreachable", "spoke1")
        late = await env.submit()
        await env.reaches(late, "Running", "spoke2", saying="spoke1: it is unreachable")
        assert await env.copies() == {"spoke1": [early], "spoke2": [late]}
    async with env.dispatching(lost=0.5, connected=False):
        await env.reaches(early, "Running", "spoke2")
        assert early in (await env.copies())["spoke1"]
        env.links["spoke1"].mend()
        await env.until_copies({"spoke2": sorted([early, late])})


async def test_a_job_that_is_deleted_without_its_dependents_frees_its_quota(env):
    await env.set_up({"spoke1": [8]}, gpus=1)
    async with env.dispatching():
        await env.reaches(first := await env.submit(), "Running", "spoke1")
    disowned = {"metadata": {"ownerReferences": None}}  # as the garbage collector leaves it
    await env.hub.patch(Workload.resource, adapted(await env.job(first)).workload_name, disowned, env.name)
    await env.hub.delete(Job.resource, first, env.name)
    async with env.dispatching():
        await env.reaches(second := await env.submit(), "Running", "spoke1")
        await env.until_copies({"spoke1": [second]})


async def test_an_indexed_job_moves_off_a_cluster_that_closes_its_namespace_and_still_ends(env):
    await env.set_up({"spoke1": [8], "spoke2": [8]}, overflow=True)

    async def end_a_pod(cluster, code):
        async def bound():
            return [pod for pod in await env.pods(cluster) if pod.spec.node_name]

        [pod] = await eventually(bound)
        change = {"metadata": {"annotations": {RUN_SECONDS: "0", EXIT_CODE: code}}}
        await env.spokes[cluster].patch(pod.resource, pod.name, change, env.name)

    async def one_succeeded():
        return (await env.job(job)).status.succeeded == 1

    async with env.dispatching():
        job = await env.submit(job={"completionMode": "Indexed", "completions": 3, "backoffLimit": 0})
        await end_a_pod("spoke1", "0")
        await eventually(one_succeeded)
    await env.join_one("spoke1", "default")
    async with env.dispatching(lost=0):
        await env.reaches(job, "Running", "spoke2")
        await end_a_pod("spoke2", "1")
        await env.reaches(job, "Failed", "spoke2")
    assert await one_succeeded()


async def test_each_job_runs_once_while_scores_change_and_the_hub_is_killed(env):
    await env.set_up({name: [8, 8] for name in env.spokes}, overflow=True)
    names, chance, made = [f"job-{index}" for index in range(200)], random.Random(4), []

    def record(cluster):
        return lambda job: made.append((job.name, cluster, job.metadata.uid))

    async def submit_all():
        for name in names:
            await env.submit(name, seconds=0)

    async def finished():
        return sum(bool(job.status.outcome) for job in await env.hub.list(Job, env.name))

    async def churn():
        while True:
            await env.score({chance.choice(list(env.spokes)): chance.randint(-100, 100)})
            await asyncio.sleep(0.5)

    async def until_sent(count):
        await eventually(lambda: len({name for name, _, _ in made}) >= count, interval=0.03)

    watches = [
        Reflector(client, Job, record(name), lambda _: None, env.name) for name, client in env.spokes.items()
    ]
    values = {"kueueNamespace": env.name, "dispatch": {"keep-finished": "1s"}}
    async with running(churn(), submit_all(), *(watch.run() for watch in watches)):
        for count in sorted(chance.sample(range(1, 200), 5)):
            with await env.start_hub(**values):
                await until_sent(count)
        with await env.start_hub(**values):

            async def all_finished():
                return await finished() == len(names)

            await eventually(all_finished, interval=1, seconds=400)
            await env.until_copies({})
    assert Counter(name for name, _, _ in set(made)) == dict.fromkeys(names, 1)
    assert len({cluster for _, cluster, _ in made}) > 1
    assert {job.status.succeeded for job in await env.hub.list(Job, env.name)} == {1}
    assert all(each.finished for each in await env.hub.list(Workload, env.name))
