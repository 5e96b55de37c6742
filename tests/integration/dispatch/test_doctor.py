"""What `berth doctor`, `explain` and `serve` say of a standalone hub on which something is wrong."""

import json
import os
import sys

import pytest
import pytest_asyncio
from mcp import Client, StdioServerParameters

from berth.api.kueue import QUEUE_LABEL, UNKNOWN_JOBS, UNREACHABLE, MultiKueueCluster
from berth.app.install import install
from berth.registration.accounts import CLUSTER_ROLES
from berth.sandbox.sandbox import together
from tests.integration.dispatch.fleet import DispatchEnv, manifest, pod_template
from tests.integration.membership import connect

pytestmark = pytest.mark.asyncio(loop_scope="module")
LONG_AGO = "2020-01-01T00:00:00Z"
LABEL = {QUEUE_LABEL: "any"}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def env(sandbox, tmp_path_factory):
    """Three Jobs were sent, and then the hub stopped, so a status that a test writes stays."""
    hub, spoke = await together(
        *(
            sandbox.add_cluster(name, controller_manager=False, kubelets=False)
            for name in ("doctor-hub", "doctor-spoke")
        )
    )
    async with connect(hub) as client:
        await install(client, standalone=True)
    async with DispatchEnv(hub, {"spoke1": spoke}, tmp_path_factory.mktemp("doctor")) as env:
        await env.set_up({"spoke1": [8]})
        async with env.dispatching():
            for name in "half", "silent", "slow":
                await env.reaches(await env.submit(name), "Starting", "spoke1")
        yield env
    for cluster in hub, spoke:
        sandbox.remove_cluster(cluster.name)


async def mistakes(env):
    done = await env.berth("doctor", "-o", "json")
    assert done.returncode == 1, done.stderr
    return {
        each["subject"]: f"{each['problem']}: {each['fix']}" for each in json.loads(done.stdout)["mistakes"]
    }


async def set_condition(env, item, kind, status, reason, message):
    new = {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": LONG_AGO,
    }
    stored = await env.hub.get_dict(item.resource, item.name, item.namespace)
    kept = [each for each in stored["status"]["conditions"] if each["type"] != kind]
    body = {"status": {"conditions": [*kept, new]}}
    await env.hub.patch(item.resource, item.name, body, item.namespace, subresource="status")


async def test_a_queue_label_on_another_kind_is_found(env):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "ray.io",
        "scope": "Namespaced",
        "names": {"kind": "RayService", "plural": "rayservices"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    await env.apply(
        manifest("CustomResourceDefinition", "rayservices.ray.io", definition, "", "apiextensions.k8s.io/v1")
    )

    def labelled(kind, name, version, spec, **metadata):
        return manifest(kind, name, spec, "default", version, labels=LABEL, **metadata)

    pod = {"containers": [{"name": "main", "image": "server"}]}
    replicas = {"selector": {"matchLabels": LABEL}, "template": {"metadata": {"labels": LABEL}, "spec": pod}}
    job = {"spec": {"template": pod_template()}}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "inner", "uid": "1", "controller": True}
    dispatched = owner | {"kind": "Deployment"}
    await env.apply(
        labelled("DaemonSet", "server", "apps/v1", replicas),
        labelled("ReplicaSet", "held-1", "apps/v1", replicas, ownerReferences=[dispatched]),
        labelled("ReplicaSet", "inner-1", "apps/v1", replicas, ownerReferences=[owner]),
        labelled("StatefulSet", "store", "apps/v1", replicas),
        labelled("Pod", "bare", "v1", pod),
        labelled("RayService", "ray", "ray.io/v1", {}),
        labelled("Service", "harmless", "v1", {"ports": [{"port": 80}]}),
        labelled("CronJob", "wrong", "batch/v1", {"schedule": "@daily", "jobTemplate": job}),
        labelled(
            "CronJob",
            "right",
            "batch/v1",
            {"schedule": "@daily", "jobTemplate": job | {"metadata": {"labels": LABEL}}},
        ),
    )
    found = {subject: said for subject, said in (await mistakes(env)).items() if QUEUE_LABEL in said}
    assert list(found) == [
        "CronJob default/wrong",
        "DaemonSet default/inner, default/server",
        "Pod default/bare",
        "RayService default/ray",
        "StatefulSet default/store",
    ]
    assert "spec.jobTemplate" in found["CronJob default/wrong"]


async def test_stuck_jobs_unknown_jobs_and_missing_rights_are_found(env):
    for name, *condition in (
        ("half", "PodsReady", "False", "WaitForRecovery", "1 of 2 pods run"),
        ("silent", UNREACHABLE, "True", "NoAnswer", "no answer"),
        ("slow", "Evicted", "True", "Deactivated", "paused"),
    ):
        await set_condition(env, await env.workload(name), *condition)
    access = await env.hub.get(MultiKueueCluster, "spoke1")
    await set_condition(env, access, UNKNOWN_JOBS, "True", "LeftRunning", "default/old is left running")
    found = await mistakes(env)
    assert "delete them on spoke1" in found["MultiKueueCluster spoke1"]
    assert "finalizer" in found[f"Job {env.name}/slow"]
    for name, command in ("half", "berth pause half"), ("silent", "berth failover spoke1"):
        assert command in found[f"Job {env.name}/{name}"]
        explained = await env.berth("explain", "job", name, "-n", env.name, "-o", "json")
        assert command in " ".join(json.loads(explained.stdout)["advice"])

    spoke = env.spokes["spoke1"]
    rules = (await spoke.get_dict(CLUSTER_ROLES, "berth:dispatch:spoke1"))["rules"]
    assert not {"jobs", "workloads", "secrets"} & {name for each in rules for name in each["resources"]}
    older = [each for each in rules if "resourcequotas" not in each["resources"]]
    await spoke.patch(CLUSTER_ROLES, "berth:dispatch:spoke1", {"rules": older})
    said = (await mistakes(env))["MultiKueueCluster spoke1"]
    assert "resourcequotas" in said
    assert "run `berth join spoke1` again" in said


async def test_serve_learns_the_kueue_namespace_from_the_hub(env):
    arguments = ["-m", "berth", "serve", "--stdio", f"--kubeconfig={env.hub_cluster.kubeconfig}"]
    environment = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments, env=environment)
    ) as client:
        answer = await client.call_tool("explain", {"kind": "job", "name": "half", "namespace": env.name})
    assert "It would go to spoke1" in answer.content[0].text
