"""What a team's members and the fleet's owner do, on a hub with its controller manager and two clusters."""

import asyncio
import json
from contextlib import suppress

import pytest
import pytest_asyncio
from prometheus_client import REGISTRY

from berth.api.batch import Job
from berth.api.events import CoreEvent
from berth.api.job_queries import JobQuery, JobQuerySpec
from berth.api.kueue import PRIORITY_LABEL, QUEUE_LABEL, USER_ANNOTATION, VERSION, MultiKueueCluster, Workload
from berth.api.meta import Namespace, ObjectMeta
from berth.api.pod import Pod
from berth.dispatch.jobs.priorities import CLASSES_ANNOTATION
from berth.dispatch.lifecycle import reporting
from berth.dispatch.queries import job_summaries
from berth.dispatch.queue import manager
from berth.errors import InputError
from berth.kube.client import ApiError, Forbidden
from berth.registration.job_access import JobAccess
from berth.registration.join import Membership, join
from berth.selfservice.answering import Answerer
from berth.selfservice.asking import Asker
from berth.selfservice.questions import AskLogs, hash_of, unpacked
from berth.usage.history import read_runs
from tests.integration.dispatch.fleet import DispatchEnv, manifest, pod_template, running_fleet
from tests.integration.dispatch.kubelet_logs import serving_logs
from tests.integration.dispatch.researchers import researcher
from tests.waiting import eventually


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox):
    async with running_fleet(sandbox, "teams", ("east", "west"), collects_garbage=True) as clusters:
        yield clusters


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


def torchrun(queue):
    """An Indexed Job of two pods, with its script, its token and its headless Service."""
    template = pod_template(gpus=4, subdomain="train")
    template["spec"]["volumes"] = [{"name": "script", "configMap": {"name": "train"}}]
    template["spec"]["containers"][0] |= {
        "command": ["torchrun", "--nnodes=2", "--rdzv-endpoint=train-0.train:29500", "/script/train.py"],
        "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "train", "key": "token"}}}],
        "volumeMounts": [{"name": "script", "mountPath": "/script"}],
    }
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": template}
    named = {"apiVersion": "v1", "metadata": {"name": "train"}}
    return [
        named | {"kind": "ConfigMap", "data": {"train.py": "print('training')"}},
        named | {"kind": "Secret", "stringData": {"token": "made-up"}},
        named | {"kind": "Service", "spec": {"clusterIP": "None", "selector": {"job-name": "train"}}},
        manifest("Job", "train", spec, api_version="batch/v1", labels={QUEUE_LABEL: queue}),
    ]


async def test_a_researcher_with_only_edit_runs_a_job_and_another_can_do_nothing_to_it(env):
    await env.set_up({"east": [8]}, gpus=8)
    east, other_name = env.spokes["east"], f"{env.name}-other"
    own, other = [await researcher(env.hub, each, env.folder) for each in (env.name, other_name)]
    await east.apply(Namespace.resource, {"metadata": {"name": other_name}})
    access = JobAccess((env.name, other_name), env.name, env.links["east"].address)
    await join(env.hub, east, Membership("east"), jobs=access)
    await env.apply(manifest("LocalQueue", env.name, {"clusterQueue": env.name}, other_name))
    for name, value in (env.name, 1), (other_name, 9):
        await add_priority_class(env, name, value)
    limit = {"metadata": {"annotations": {CLASSES_ANNOTATION: env.name}}}
    await env.hub.patch(Namespace.resource, env.name, limit)

    async def left_on_the_cluster():
        kinds = "configmaps", "secrets", "services", "jobs", "pods"
        listed = await env.spoke_clusters["east"].kubectl(
            "get", ",".join(kinds), "-n", env.name, "-o", "name"
        )
        return sorted(each for each in listed.split() if "/train" in each)

    async def nothing_is_left():
        return not await left_on_the_cluster()

    async def rival_runs():
        return [each.state for each in await job_summaries(env.hub, other_name)] == ["Running"]

    with await env.start_hub():
        async with own.connect() as mine, other.connect() as theirs, serving_logs(east, env.folder):
            await env.until_connected()
            labels = {QUEUE_LABEL: env.name}
            rival = manifest(
                "Job", "unpublished", {"template": pod_template(8)}, "", "batch/v1", labels=labels
            )
            await eventually(lambda: answered(theirs.apply_manifest(rival)))
            await eventually(rival_runs, interval=0.2)
            for each in torchrun(env.name):
                await mine.apply_manifest(each)
            await env.reaches("train", "Waiting", saying="quota")

            [listed] = json.loads(await own.says("jobs", "-o", "json"))["jobs"]
            assert listed["estimate"]["place"] == 1
            explained = await own.says("explain", "job", "train")
            assert "number 1 in line" in explained
            assert "Left out: 1 of other namespaces" in explained
            assert "unpublished" not in explained
            assert f"choose from {env.name} (1)" in (await own.berth("priority", "train", other_name)).stderr
            await own.says("priority", "train", env.name)

            await other.says("cancel", "unpublished")
            await env.reaches("train", "Running", "east")
            pods = await env.running_pods("east", "train", 2)
            assert (await env.workload("train")).spec.priority == 1
            assert await left_on_the_cluster() == sorted(
                [
                    "configmap/train",
                    "secret/train",
                    "service/train",
                    "job.batch/train",
                    *(f"pod/{each}" for each in pods),
                ]
            )
            await refuses_all_else(env, mine, theirs)
            for command in "logs train", "pause train", "cancel train", "explain job train":
                refused = await other.berth(*command.split(), "-n", env.name)
                assert (refused.returncode, refused.stdout, "forbidden" in refused.stderr) == (1, "", True)

            await own.says("pause", "train")
            await env.reaches("train", "Waiting", saying="paused")
            following = asyncio.create_task(own.berth("logs", "train", "-f"))
            await own.says("resume", "train")
            await env.reaches("train", "Running", "east")
            pods = await env.running_pods("east", "train", 2)
            assert await own.says("logs", "train", "--pod", pods[0], "--tail=1") == "main ends\n"
            for pod in pods:
                await env.end_pod("east", pod)
            followed = await following
            assert (followed.returncode, sorted(followed.stdout.splitlines())) == (
                0,
                [f"[{pod}] main {verb}" for pod in pods for verb in ("ends", "starts")],
            )
            await own.says("cancel", "train")
            await eventually(nothing_is_left, interval=0.3)
    assert await env.hub.list(JobQuery, env.name) == []


async def answered(request):
    """False while no webhook answers."""
    with suppress(ApiError):
        return await request


async def refuses_all_else(env, mine, theirs):
    workload = await env.workload("train")
    for change, subresource in [
        ({"status": {"admission": None}}, "status"),
        ({"spec": {"priority": 99}}, ""),
        ({"spec": {"maximumExecutionTimeSeconds": 1}}, ""),
        ({"metadata": {"finalizers": None}}, ""),
        ({"metadata": {"annotations": {USER_ANNOTATION: None}}}, ""),
    ]:
        with pytest.raises(Forbidden):
            await mine.patch(Workload.resource, workload.name, change, subresource=subresource)
    for request in mine.delete(Workload.resource, workload.name), mine.list(MultiKueueCluster):
        with pytest.raises(Forbidden):
            await request
    async with Asker(theirs, theirs.connection.namespace) as asker:
        with pytest.raises(InputError, match="there is no Job"):
            await asker.ask(AskLogs("train"), object)
        [stored] = await env.hub.list(JobQuery, theirs.connection.namespace)
    # As the webhook gets it from a caller that is not the API server: the key opens only what is stored.
    spec = JobQuerySpec(hash_of("guess"), "guess", '{"type": "logs", "job": "train"}')
    await mine.apply(JobQuery.resource, {"metadata": {"name": "own"}, "spec": {"keyHash": hash_of("right")}})
    for name in "own", stored.name:
        answer = await Answerer(env.hub, env.name).answer(JobQuery(ObjectMeta(name, "", env.name), spec))
        assert "the key is not" in unpacked(answer).error
    await mine.delete(JobQuery.resource, "own")


async def test_neither_a_nodes_drain_nor_a_clusters_spends_a_retry(env):
    await env.set_up({"east": [4, 4], "west": [4]})
    east = env.spokes["east"]

    async def lose_pod_of(job):
        [name] = await env.running_pods("east", job)
        await east.create(
            Pod.resource,
            {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}},
            env.name,
            name=name,
            subresource="eviction",
        )

        async def is_replaced():
            return await env.running_pods("east", job) != [name]

        await eventually(is_replaced, interval=0.2)

    async def drain(*flags):
        done = await env.berth("drain", "east", f"--kueue-namespace={env.name}", "-o", "json", *flags)
        assert done.returncode == 0, done.stderr
        return {each["name"]: each["cluster"] for each in json.loads(done.stdout)["jobs"]}

    async with env.dispatching():
        await env.submit("once", gpus=4, job={"backoffLimit": 0})
        await env.reaches("once", "Running", "east")
        await env.submit("short", gpus=2, job={"activeDeadlineSeconds": 600})
        await env.reaches("short", "Running", "east")
        await lose_pod_of("once")
        assert await drain("--no-wait") == {"once": "west", "short": ""}
        await env.submit("later", gpus=4)
        await env.reaches("later", "Running", "west", saying="east: it is cordoned")
        await env.end_pod("east", *await env.running_pods("east", "short"))
        await env.reaches("short", "Succeeded", "east")
        assert await drain("--deadline=2s") == {"once": ""}
        assert await env.event("Evicted") == "east is being drained"
        await env.reaches("once", "Waiting", saying="east: it is cordoned")
        assert (await env.berth("uncordon", "east")).returncode == 0
        await env.reaches("once", "Running", "east")
        assert (await env.job("once")).status.failed == 0
