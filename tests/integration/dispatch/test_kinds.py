"""The other kinds of job, and what travels with one, on real API servers with no operators."""

import asyncio

import pytest
import pytest_asyncio

from berth.api.config import ConfigMap, Secret
from berth.api.dependencies import DEPENDENCY_LABEL, ServiceDependency
from berth.api.job_kind import JobKind
from berth.api.job_kinds import Deployment
from berth.api.kueue import QUEUE_LABEL, ClusterQueue
from berth.api.meta import Condition
from berth.api.patch import to_json
from berth.api.pod import Pod
from berth.dispatch.jobs.declared import adapters_of
from berth.dispatch.jobs.documents import with_value
from berth.dispatch.jobs.kinds import ADAPTERS, adapted
from berth.dispatch.lifecycle import reporting
from berth.dispatch.queue import manager
from berth.kube.client import ApiError
from berth.manifests.yaml import load_documents
from berth.plan.collect import of_custom_jobs
from tests.dispatch.builders import NOW
from tests.dispatch.kinds import SAMPLES, gpu_queue, runtime, sample, template
from tests.dispatch.test_kinds import declared
from tests.integration.dispatch.fleet import DispatchEnv, running_fleet
from tests.integration.dispatch.operators import lean
from tests.shared import SHARED
from tests.waiting import eventually

ENDINGS = [Condition(each, "True", "RecordedOnCluster", "It ended", NOW) for each in ("Complete", "Failed")]


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox):
    async with running_fleet(sandbox, "kinds", ("small", "large")) as clusters:
        yield clusters


@pytest.fixture
async def env(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "EXPLAIN_AGAIN_SECONDS", 0.25)
    monkeypatch.setattr(reporting, "MIRROR_SECONDS", 0.1)
    async with DispatchEnv(*fleet, tmp_path) as env:
        yield env


async def submit(env, manifest):
    """Again and again while no webhook answers."""

    async def created():
        return await env.hub.apply_manifest(manifest, env.name)

    await eventually(created, interval=0.2)


async def until_pods(env, cluster, count, prefix=""):
    """The names of those that run."""

    async def check():
        pods = [
            each for each in await env.pods(cluster) if each.name.startswith(prefix) and not each.finished
        ]
        assert [each.status.phase for each in pods] == ["Running"] * count
        return sorted(each.name for each in pods)

    return await eventually(check, interval=0.15)


async def sent(env, cluster):
    models = ConfigMap, Secret, ServiceDependency
    found = await asyncio.gather(
        *(env.spokes[cluster].list(each, env.name, DEPENDENCY_LABEL) for each in models)
    )
    return {item.name: item for items in found for item in items}


async def test_a_torchrun_job_takes_its_script_token_and_service_and_leaves_none_behind(env):
    await env.set_up({"large": [8]})
    script = {"metadata": {"name": "script"}, "data": {"train.py": "print(1)"}}
    service = {"clusterIP": "None", "selector": {"job-name": "ddp"}, "ports": [{"port": 29500}]}
    await env.hub.create(ConfigMap.resource, script, env.name)
    await env.hub.create(
        Secret.resource, {"metadata": {"name": "token"}, "stringData": {"t": "s3"}}, env.name
    )
    await env.hub.create(ServiceDependency.resource, {"metadata": {"name": "ddp"}, "spec": service}, env.name)
    volumes = [
        {"name": "a", "configMap": {"name": "script"}},
        {"name": "b", "secret": {"secretName": "token"}},
    ]

    async def holds(*names):
        assert sorted(await sent(env, "large")) == sorted(names)
        return True

    async with env.dispatching():
        await env.submit("ddp", pods=2, job={"completionMode": "Indexed"}, subdomain="ddp", volumes=volumes)
        await env.reaches("ddp", "Running", "large")
        there = await sent(env, "large")
        assert (there["token"].data, there["ddp"].spec["clusterIP"]) == ({"t": b"s3"}, "None")

        await env.hub.patch(ConfigMap.resource, "script", {"data": {"train.py": "print(2)"}}, env.name)
        await env.submit("next", volumes=volumes)
        await env.reaches("next", "Running", "large")
        there = await sent(env, "large")
        [second] = (name for name in there if name.startswith("script-"))
        assert [there[name].data["train.py"] for name in ("script", second)] == ["print(1)", "print(2)"]

        for pod in await env.running_pods("large", "ddp", 2):
            await env.end_pod("large", pod)
        await eventually(lambda: holds(second, "token"))
        await env.end_pod("large", *await env.running_pods("large", "next"))
        await eventually(holds)


async def test_a_deployment_is_held_on_the_hub_and_is_scaled_and_updated_where_it_runs(env):
    await env.set_up({"small": [8], "large": [8, 8]}, overflow=True, gpus=12)
    manifest = sample("Deployment", queue=env.name)
    async with env.dispatching():
        await submit(env, manifest)
        await env.reaches("train", "Running", "large", "3 of 3 replicas are ready")
        first = await until_pods(env, "large", 3)
        await submit(env, with_value(manifest, ("spec", "replicas"), 5))
        await env.reaches("train", "Running", "large", "insufficient unused quota")
        await env.hub.patch(
            Deployment.resource, "train", {"spec": {"replicas": 4}}, env.name, subresource="scale"
        )
        await env.reaches("train", "Running", "large", "4 of 4 replicas are ready")
        assert set(first) < set(await until_pods(env, "large", 4))

        # This replaces the whole template, and with it the gate.
        change = [{"op": "replace", "path": "/spec/template", "value": template(1)}]
        await env.hub.patch(Deployment.resource, "train", change, env.name, strategy="json")
        on_hub = await env.hub.get(Deployment, "train", env.name)
        assert on_hub.spec["template"]["spec"]["schedulingGates"] == [{"name": "berth.dev/dispatched"}]

        async def is_replaced():
            assert not set(first) & set(await until_pods(env, "large", 4))
            return True

        await eventually(is_replaced)
        listed = await env.berth("jobs", "-n", env.name)
        assert "deployment/train" in listed.stdout
        with pytest.raises(ApiError, match="cannot be removed"):
            await env.hub.patch(Deployment.resource, "train", {"metadata": {"labels": None}}, env.name)


def bare_crd(resource):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{resource.group}"},
        "spec": spec | {"versions": [version | {"schema": {"openAPIV3Schema": schema}}]},
    }


async def test_a_kind_that_is_declared_and_installed_while_the_hub_runs(env):
    kind = declared()
    [adapter] = adapters_of([kind])
    resource = adapter.model.resource
    spec = {"head": template(1), "groups": [{"size": 2, "pod": template(4)}]}
    manifest = {"apiVersion": resource.api_version, "kind": resource.kind, "spec": spec}
    await env.set_up({"large": [8, 8]})
    async with env.dispatching(values={"jobKinds": ["teams.example.com"]}):
        await env.hub.apply_manifest(bare_crd(resource))
        await env.hub.apply(JobKind.resource, to_json(kind))
        manifest["metadata"] = {"name": "team", "labels": {QUEUE_LABEL: env.name}}

        async def is_held():
            return b'"stopped":true' in await env.hub.apply(resource, manifest, env.name, dry_run=True)

        await eventually(is_held)
        await submit(env, manifest)
        await env.reaches("team", "Waiting", saying="large: it has no kind Team in example.com/v1")
        saved = [each.kind async for each in of_custom_jobs(env.hub)]
        assert {"JobKind", "Team"} <= set(saved), "snapshot and plan --live read these"
        await env.spokes["large"].apply_manifest(bare_crd(resource))
        await env.reaches("team", "Waiting", saying="may not read Teams there; run `berth join`")
        await env.join_one("large")
        await env.reaches("team", "Starting", "large")
        ended = {"status": {"conditions": [{"type": "Failed", "status": "True", "message": "out of luck"}]}}
        await env.spokes["large"].patch(resource, "team", ended, env.name, subresource="status")
        await env.reaches("team", "Failed", "large", "out of luck")
        await env.hub.delete(JobKind.resource, kind.name)


@pytest.mark.conformance
async def test_under_its_real_crd_each_kind_goes_where_it_fits_and_its_end_or_readiness_returns(env):
    kinds = [kind for kind in SAMPLES if kind != "Deployment"]
    files = sorted((SHARED / "data/workloads/crds").glob("*.yaml"))
    crds = [lean(each) for file in files for each in load_documents(file.read_bytes()) if each]
    await env.set_up({"small": [3] * 4, "large": [16] * 5}, overflow=True)
    groups = {"spec": {"resourceGroups": gpu_queue(100)["resourceGroups"]}}
    await env.hub.patch(ClusterQueue.resource, env.name, groups)

    async def install(client):
        for each in (*crds, runtime()):
            await client.apply_manifest(each)

    async def run(kind):
        name, model, large = kind.lower(), ADAPTERS[kind].model, env.spokes["large"]

        async def report(status):
            await large.patch(model.resource, name, {"status": status}, env.name, subresource="status")

        await submit(env, sample(kind, name, env.name))
        await env.reaches(name, "Starting", "large", "small: only ")

        async def is_started():
            copy = adapted(await large.get(model, name, env.name))
            return not (copy.suspended or copy.is_dispatched)

        await eventually(is_started)
        await report(SAMPLES[kind].ready)
        for pod_set, count in SAMPLES[kind].counts.items():
            for index in range(count):
                marks = {"berth.dev/pod-set": f"{kind}/{name}/{pod_set}"}
                metadata = {"name": f"{name}-{pod_set}-{index}", "annotations": marks}
                spec = template(0, schedulerName="berth")["spec"]
                await large.create(Pod.resource, {"metadata": metadata, "spec": spec}, env.name)
        await env.reaches(name, "Running", "large")
        on_hub = adapted(await env.hub.get(model, name, env.name))
        if on_hub.is_mirrored:  # The statuses that berth makes up must pass the CRD too.
            statuses = [on_hub.suspended_status(NOW)]
            statuses += [on_hub.ended_as(ending, 0, 0).status for ending in ENDINGS if not on_hub.is_serving]
            for status in statuses:
                body = {"metadata": {"name": name}, "status": status}
                await env.hub.apply(model.resource, body, env.name, subresource="status", dry_run=True)
        if ended := SAMPLES[kind].ended:
            await report(ended)
            await env.reaches(name, "Succeeded", "large")

    # First, or one cluster's watch may bring the TrainJob's runtime after the job has been decided.
    await asyncio.gather(*map(install, (env.hub, *env.spokes.values())))
    async with env.dispatching(unschedulable=600):
        await asyncio.gather(*map(run, kinds))
    assert not any([await env.spokes["small"].list(ADAPTERS[kind].model, env.name) for kind in kinds])
