"""Simulated kubelets, and the real controllers that depend on them."""

from contextlib import contextmanager

import psutil
import pytest

from berth.api.meta import Resource
from berth.api.node import Node
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.sandbox.kubelet.statuses import EXIT_CODE, RUN_SECONDS
from berth.sandbox.nodes import GPU, node_manifest
from tests.waiting import eventually


@pytest.fixture
def api(full_client):
    return full_client


@pytest.fixture
async def host(api, full_namespace):
    """A namespace, and a node of the same name."""
    await api.create(Node.resource, node_manifest(full_namespace, cpu=2, gpus=1))
    yield Site(api, full_namespace)
    await api.delete(Node.resource, full_namespace)


class Site:
    def __init__(self, api, name):
        self.api, self.name = api, name

    def template(self, requests=None, annotations=None, **spec):
        container = {"name": "main", "image": "app", "resources": {"limits": requests}}
        return {
            "metadata": {"labels": {"app": "x"}, "annotations": annotations},
            "spec": {"nodeName": self.name, "containers": [container], **spec},
        }

    async def run(self, name, requests=None, annotations=None, **spec):
        pod = self.template(requests, annotations, **spec)
        pod["metadata"]["name"] = name
        await self.api.create(Pod.resource, pod, self.name)

    async def create(self, api_version, kind, **spec):
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}, "spec": spec}
        await self.api.apply_manifest(manifest, self.name)
        return await self.api.discover(api_version, kind)

    async def until(self, resource, name, **expected):
        async def matches():
            status = (await self.api.get_dict(resource, name, self.name))["status"]
            assert {key: status.get(key) for key in expected} == expected
            return status

        return await eventually(matches)

    async def until_pods(self, expected):
        async def matches():
            pods = await self.api.list(Pod, self.name)
            assert {pod.name: pod.status.reason or pod.status.phase for pod in pods} == expected
            return True

        await eventually(matches)


async def test_a_users_node_becomes_ready_and_runs_the_pod_that_waited_for_it(api, host):
    name = f"{host.name}-late"
    await host.run("early", {"cpu": "1"}, nodeName=name)
    await api.create(Node.resource, {"metadata": {"name": name}, "status": {"capacity": {"cpu": "4"}}})
    status = await host.until(Node.resource, name, allocatable={"cpu": "4", "pods": "110"})
    assert [(each["type"], each["status"]) for each in status["conditions"]] == [("Ready", "True")]
    await host.until_pods({"early": "Running"})
    assert (await api.get(Node, name)).spec.taints == ()
    await api.delete(Node.resource, name)


async def test_pods_are_judged_in_arrival_order_and_leave_room_when_deleted(api, host):
    await host.run("z-first", {"cpu": "1500m", GPU: "1"})
    await host.run("b-cpu", {"cpu": "1"})
    await host.run("c-gpu", {GPU: "1"})
    await host.run("d-picky", nodeSelector={"disk": "ssd"})
    await host.run("a-small", {"cpu": "500m"})
    rejected = {"b-cpu": "OutOfcpu", "c-gpu": f"OutOf{GPU}", "d-picky": "NodeAffinity"}
    await host.until_pods(rejected | {"z-first": "Running", "a-small": "Running"})
    await host.until(Pod.resource, "b-cpu", phase="Failed")

    await api.delete(Pod.resource, "z-first", host.name)
    await host.until_pods(rejected | {"a-small": "Running"})
    await host.run("next", {"cpu": "1500m", GPU: "1"})
    await host.until_pods(rejected | {"a-small": "Running", "next": "Running"})


async def test_pods_finish_as_their_annotations_say(api, host):
    init = [{"name": "init", "image": "app"}, {"name": "sidecar", "image": "app", "restartPolicy": "Always"}]
    await host.run("long", None, {RUN_SECONDS: "3600"}, restartPolicy="Never")
    await host.run("server", None, {RUN_SECONDS: "0"})
    await host.run("good", {"cpu": "2"}, {RUN_SECONDS: "0.2"}, restartPolicy="OnFailure", initContainers=init)
    await host.run("bad", None, {RUN_SECONDS: "0", EXIT_CODE: "7"}, restartPolicy="Never")
    await host.run("typo", None, {RUN_SECONDS: "soon"}, restartPolicy="Never")
    phases = {"server": "Running", "good": "Succeeded", "bad": "Failed", "typo": "InvalidAnnotation"}
    await host.until_pods(phases | {"long": "Running"})
    assert (await host.until(Pod.resource, "bad"))["containerStatuses"][0]["state"]["terminated"][
        "exitCode"
    ] == 7

    await host.run("after", {"cpu": "2"})
    await api.patch(Pod.resource, "long", {"metadata": {"annotations": {RUN_SECONDS: "0"}}}, host.name)
    await host.until_pods(phases | {"long": "Succeeded", "after": "Running"})


async def test_a_deleted_batch_pod_goes_away(api, host):
    await host.run("batch", None, {RUN_SECONDS: "3600"}, restartPolicy="Never")
    await host.until_pods({"batch": "Running"})
    await api.delete(Pod.resource, "batch", host.name)
    await host.until_pods({})


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_replicas_become_ready_and_are_collected_with_their_owner(api, host, kind):
    selector = {"matchLabels": {"app": "x"}}
    resource = await host.create("apps/v1", kind, replicas=2, selector=selector, template=host.template())
    await host.until(resource, host.name, readyReplicas=2)
    await api.delete(resource, host.name, host.name)
    await host.until_pods({})


async def test_a_job_completes(host):
    template = host.template(None, {RUN_SECONDS: "0"}, restartPolicy="Never")
    jobs = await host.create("batch/v1", "Job", completions=2, parallelism=2, template=template)
    await host.until(jobs, host.name, succeeded=2)


async def test_a_claim_is_bound_to_a_volume(api, host):
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": host.name}
    await host.create(
        "v1", "PersistentVolume", capacity={"storage": "1Gi"}, hostPath={"path": "/x"}, **common
    )
    claims = await host.create(
        "v1", "PersistentVolumeClaim", resources={"requests": {"storage": "1Gi"}}, **common
    )
    await host.until(claims, host.name, phase="Bound")
    await api.delete(claims, host.name, host.name)
    await api.delete(Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False), host.name)


async def test_kubelets_catch_up_in_order_after_a_gap(new_cluster):
    cluster = await new_cluster(kubelets=True)
    await cluster.apply(node_manifest("default", cpu=2))
    async with Client(load_connection(cluster.kubeconfig)) as api:
        host = Site(api, "default")
        await host.run("y-stays", {"cpu": "1"})
        await host.run("z-leaves", {"cpu": "1"})
        await host.until_pods({"y-stays": "Running", "z-leaves": "Running"})

        with paused(cluster.pids["kubelets"]):
            await cluster.expire_history()
            await api.delete(Pod.resource, "z-leaves", host.name, grace_seconds=0)
            await host.run("b-first", {"cpu": "1"})
            await host.run("a-second", {"cpu": "1"})
        await host.until_pods({"y-stays": "Running", "b-first": "Running", "a-second": "OutOfcpu"})


@contextmanager
def paused(pid):
    process = psutil.Process(pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()
