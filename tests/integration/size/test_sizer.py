"""The sizer against a real API server. One cluster has the simulated provider."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import pytest_asyncio
import yaml

from berth.api.config import ConfigMap
from berth.api.machines import APIS, CLUSTER_API, MACHINE_POOLS, OPENSHIFT, OWN_MARK, MachineApi
from berth.api.node import Node
from berth.api.placeholders import POD_TEMPLATES, CapacityBuffer, PlaceholderDeployment, is_placeholder
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.app.install import install
from berth.forecast.table import TableOptions, read_table
from berth.kube.client import ApiError, Client, Conflict, Forbidden, NotFound
from berth.kube.crds import CRDS
from berth.kube.kubeconfig import load_connection
from berth.kube.paths import path_of
from berth.prometheus.settings import PrometheusSettings
from berth.runtime.events import EVENTS
from berth.runtime.informer import Reflector
from berth.sandbox.machines.manifests import crd, group_manifest
from berth.sandbox.nodes import node_manifest
from berth.size.controller.history_store import KEY
from berth.size.controller.service import SizerService
from berth.size.controller.sources import Sources
from berth.size.controller.writer import Writer
from berth.size.core.eviction import SAFE_TO_EVICT
from tests.integration.charts import as_chart, deploy, provide
from tests.integration.dispatch.fleet import DispatchEnv, start_scheduler
from tests.integration.membership import BerthProcess, connect, running
from tests.shared import SHARED
from tests.size.builders import condition
from tests.size.test_feed import answering, sine
from tests.waiting import eventually

EXAMPLE = Path(__file__).parents[3] / "examples" / "sizing"


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def sized(sandbox):
    cluster = await sandbox.add_cluster("sized")
    await start_scheduler(sandbox, cluster)
    async with connect(cluster) as client:
        await asyncio.gather(cluster.start_machines(), install(client, sizer=True))
    yield cluster
    sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def client(sized):
    async def no_nodes():
        return not await client.list(Node)

    async with connect(sized) as client:
        yield client
        for resource in (SizingPolicy.resource, Pod.resource, *(api.resource(api.kind) for api in APIS)):
            await client.request("DELETE", path_of(resource, "default"))
        for api in APIS:
            await client.request("DELETE", path_of(api.resource("Machine"), "default"))
        await eventually(no_nodes)


@asynccontextmanager
async def sizing(admin, **sources):
    async with (
        as_chart(admin, "sizer") as client,
        running(SizerService(client, "berth", Sources(**sources)).run()),
    ):
        yield


async def apply_policy(client, api, *groups, name="policy", **spec):
    usual = {"kind": api.kind, "namespace": "default", "maxReplicas": 20}
    named = [usual | (each if isinstance(each, dict) else {"name": each}) for each in groups]
    spec = {"mode": "Act", "groups": named, "holdSeconds": 0, "bootSeconds": 1} | spec
    await client.apply(SizingPolicy.resource, {"metadata": {"name": name}, "spec": spec})


async def status_once(client, holds, name="policy"):
    async def check():
        status = (await client.get(SizingPolicy, name)).status
        assert status.groups or status.pool
        assert holds(status), status
        return status

    return await eventually(check, seconds=30)


async def replicas(client, api):
    groups = await client.list_dicts(api.resource(api.kind))
    return {each["metadata"]["name"]: each["spec"].get("replicas", 0) for each in groups}


async def marks(client, api):
    machines = await client.list_dicts(api.resource("Machine"))
    notes = {each["metadata"]["name"]: each["metadata"].get("annotations", {}) for each in machines}
    return sorted(name for name, each in notes.items() if api.delete_mark in each or OWN_MARK in each)


async def nodes_once(client, count):
    async def check():
        names = [node.name for node in await client.list(Node)]
        assert len(names) == count
        return names or True

    return await eventually(check, seconds=30)


async def pin(client, node):
    metadata = {"generateName": "pinned-", "annotations": {SAFE_TO_EVICT: "false"}}
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "app"}]}
    await client.create(Pod.resource, {"metadata": metadata, "spec": spec}, "default")


async def test_a_gpu_job_from_the_hub_grows_one_group_from_zero_which_shrinks_again(
    sized, client, new_cluster, tmp_path
):
    shapes = {"cpu": (0, 0.1), "small": (1, 1), "large": (8, 20), "dear": (8, 30)}
    await sized.apply(
        *(
            group_manifest(CLUSTER_API, name, gpus=gpus, boot_seconds=1.5)
            for name, (gpus, _) in shapes.items()
        )
    )
    async with connect(hub := await new_cluster()) as hub_client:
        await install(hub_client, standalone=True)
    await apply_policy(
        client, CLUSTER_API, *({"name": name, "price": price} for name, (_, price) in shapes.items())
    )
    async with DispatchEnv(hub, {"sized": sized}, tmp_path) as env, sizing(client):
        await env.set_up({})
        async with env.dispatching():
            job = await env.submit(pods=2, gpus=8, seconds=2)
            await env.reaches(job, "Succeeded", "sized")
            await status_once(client, lambda status: status.replicas == 0)
            await nodes_once(client, 0)

            async def resizes():
                events = await client.list_dicts(EVENTS, "default")
                found = [
                    each["note"].split(":")[0]
                    for each in events
                    if each.get("reason", "").startswith("Scaled")
                ]
                assert any(note.endswith("to 0") for note in found)
                return found

            notes = await eventually(resizes)
    assert [note for note in notes if "from 0" in note or "to 3" in note] == [
        "MachineDeployment default/large from 0 to 2"
    ]
    assert {note.split()[1] for note in notes} == {"default/large"}


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.kind)
async def test_after_a_stop_between_marking_and_scaling_the_marks_are_repaired(
    sized, client, api, monkeypatch
):
    patch, unsent = Writer._patch, []

    async def stop_before_scaling(self, resource, item, body, subresource=""):
        if subresource == "scale":
            unsent.append(body | {"metadata": {"resourceVersion": item.metadata.resource_version}})
            await asyncio.Event().wait()
        return await patch(self, resource, item, body, subresource)

    await sized.apply(group_manifest(api, "w", replicas=2))
    first, second = await nodes_once(client, 2)
    await pin(client, first)
    await apply_policy(client, api, "w")
    with monkeypatch.context() as patched:
        patched.setattr(Writer, "_patch", stop_before_scaling)
        async with sizing(client):
            await eventually(lambda: unsent)
    assert await marks(client, api) == [second]
    await pin(client, second)

    async def unmarked():
        return not await marks(client, api)

    async with sizing(client):
        await eventually(unmarked)
        with pytest.raises(Conflict):
            await client.patch(api.resource(api.kind), "w", unsent[0], "default", subresource="scale")
        assert await replicas(client, api) == {"w": 2}
        await client.request(
            "DELETE", path_of(Pod.resource, "default"), query={"fieldSelector": f"spec.nodeName={second}"}
        )
        assert await nodes_once(client, 1) == [first]


async def test_a_machine_pool_at_zero_grows_by_the_capacity_of_its_machine_template(sized, client):
    provider = MachineApi("infrastructure.cluster.x-k8s.io", "", ("v1beta2",))
    templates, pools = provider.resource("AWSMachineTemplate"), MACHINE_POOLS.resource("MachinePool")
    await client.apply_manifest(crd(provider, templates.kind))
    await client.apply_manifest(crd(MACHINE_POOLS, pools.kind))
    await client.apply(templates, {"metadata": {"name": "gpus"}}, "default")
    capacity = {"status": {"capacity": {"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "4"}}}
    await client.patch(templates, "gpus", capacity, "default", subresource="status")
    ref = {"apiGroup": provider.prefix, "kind": templates.kind, "name": "gpus"}
    spec = {"replicas": 0, "template": {"spec": {"infrastructureRef": ref}}}
    await client.apply(pools, {"metadata": {"name": "p"}, "spec": spec}, "default")
    container = {"name": "main", "image": "app", "resources": {"limits": {"nvidia.com/gpu": "3"}}}
    for name in "ab":
        await client.create(
            Pod.resource, {"metadata": {"name": name}, "spec": {"containers": [container]}}, "default"
        )
    await apply_policy(client, MACHINE_POOLS, "p")
    async with sizing(client):
        await status_once(client, lambda status: (status.replicas, status.desired) == (2, 2))
    await client.delete(pools, "p", "default")


async def test_a_watch_that_misses_a_pod_does_not_cost_that_pod_its_node(sized, client, monkeypatch):
    await sized.apply(group_manifest(OPENSHIFT, "w", replicas=2))
    first, second = await nodes_once(client, 2)
    await apply_policy(client, OPENSHIFT, "w", mode="Recommend")
    monkeypatch.setattr(Reflector, "_watch", lambda _: asyncio.Event().wait())
    async with sizing(client):
        await status_once(client, lambda status: status.desired == 0)
        assert (await replicas(client, OPENSHIFT), await marks(client, OPENSHIFT)) == ({"w": 2}, [])
        await pin(client, first)
        await apply_policy(client, OPENSHIFT, "w")
        assert await nodes_once(client, 1) == [first]
        await status_once(client, lambda status: (status.replicas, status.desired) == (1, 1))
    assert second not in [node.name for node in await client.list(Node)]


async def test_a_pod_that_is_bound_just_before_the_taint_keeps_its_node(sized, client, monkeypatch):
    taint = Writer.taint

    async def bind_first(self, node):
        await pin(client, node.name)
        await taint(self, node)

    async def untainted():
        return not (await client.get(Node, node)).spec.taints

    monkeypatch.setattr(Writer, "taint", bind_first)
    await sized.apply(group_manifest(OPENSHIFT, "w", replicas=1))
    [node] = await nodes_once(client, 1)
    await apply_policy(client, OPENSHIFT, "w")
    async with sizing(client):
        status = await status_once(client, lambda status: status.groups[0].decided_by == "Pods")
        await eventually(untainted)
    assert (status.groups[0].last_scale_time, await replicas(client, OPENSHIFT)) == (None, {"w": 1})


async def test_history_comes_from_prometheus_and_observations_outlast_a_restart(sized, client):
    async def stored():
        try:
            table = (await client.get(ConfigMap, "berth-demand-kept", "berth")).data[KEY]
        except NotFound:
            return []
        return read_table(table.encode(), TableOptions()).times.tolist()

    async def grown():
        return len(times := await stored()) > len(before) and times

    await sized.apply(group_manifest(OPENSHIFT, "w"))
    prometheus = await sized.start_prometheus()
    history = {"stepSeconds": 1, "queries": {"cpu": "vector(7)", "memory": "vector(2^30)"}}
    await apply_policy(client, OPENSHIFT, "w", name="kept", history=history, forecast=False)
    async with sizing(client, prometheus=PrometheusSettings(prometheus.url)):
        status = await status_once(client, lambda status: status.replicas == 2, "kept")
        assert [each.current for each in status.resources] == [7000, 1024]
        before = await eventually(stored)
    before = await stored()
    await eventually(lambda: time.time() > before[-1])
    async with sizing(client):
        assert (await eventually(grown))[: len(before)] == before
        status = await status_once(
            client, lambda status: condition(status, "DemandKnown")[1] == "HistoryFailed", "kept"
        )
    assert status.desired == 2


async def test_the_command_recommends_for_the_example(sized, client, tmp_path):
    history = await provide(sized, "ConfigMap", "history", {"demand.csv": sine()})
    containers = await deploy(sized, "sizer", historyConfigMap=history)
    await sized.kubectl("apply", "-f", str(EXAMPLE))
    with BerthProcess(tmp_path / "log", *containers["sizer"].arguments()) as sizer:
        await sizer.logged("sizing")
        await status_once(
            client, lambda status: condition(status, "Ready") == ("True", "Recommending"), "example"
        )
        assert (await sizer.get("/readyz"))[0] == 200
        assert 'berth_sizer_replicas{figure="desired",group="gpus"' in (await sizer.get("/metrics"))[1]
        assert "Recommend   1" in await sized.kubectl("get", "sizingpolicies")
    await client.request("DELETE", "/apis/coordination.k8s.io/v1/namespaces/berth/leases/berth-sizer")


async def test_a_wrong_set_up_is_refused(sized, client):
    async with Client(load_connection(sized.user_kubeconfig("nobody"))) as nobody:
        with pytest.raises(Forbidden, match=r"patch machinesets\.machine\.openshift\.io/scale"):
            await SizerService(nobody, "kube-system", Sources()).check()
    with pytest.raises(ApiError, match="minReplicas is above maxReplicas"):
        await apply_policy(client, OPENSHIFT, {"name": "w", "minReplicas": 21})
    with pytest.raises(ApiError, match=r"spec\.history\.file"):
        await apply_policy(client, OPENSHIFT, "w", history={"file": "../demand.csv"})


def upstream_group(api, name, replicas):
    labels = {"set": name}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}},
    }
    if api is CLUSTER_API:
        spec["clusterName"], spec["template"]["spec"] = "c", machine_spec(api)
    return {"metadata": {"name": name}, "spec": spec}


def machine_spec(api):
    reference = {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "Template", "name": "t"}
    return (
        {"clusterName": "c", "bootstrap": {"dataSecretName": "s"}, "infrastructureRef": reference}
        if api is CLUSTER_API
        else {}
    )


@pytest.mark.conformance
async def test_the_published_example_gives_eleven_replicas_on_the_real_crds(new_cluster):
    async def add_machines(api):
        for index in range(13):
            metadata = {"name": f"w-{index}", "labels": {"set": "w"}}
            await client.apply(
                api.resource("Machine"), {"metadata": metadata, "spec": machine_spec(api)}, "default"
            )
            if index < 12:
                body = {"status": {"nodeRef": {"name": f"worker-{index}"}}}
                await client.patch(
                    api.resource("Machine"), f"w-{index}", body, "default", subresource="status"
                )

    async with connect(await new_cluster()) as client:
        with pytest.raises(NotFound, match="berth install --sizer"):
            await SizerService(client, "kube-system", Sources()).check()
        await install(client, sizer=True)
        for file in (SHARED / "data/sizing/crds").glob("*.yaml"):
            await client.apply_manifest(yaml.load(file.read_text(), yaml.CSafeLoader))
        for index in range(12):
            memory = 193115464 // 12 + (193115464 % 12 if index == 0 else 0)
            await client.create(Node.resource, node_manifest(f"worker-{index}", cpu=4, memory=f"{memory}Ki"))
        await client.create(
            Node.resource, node_manifest("master", labels={"node-role.kubernetes.io/master": ""})
        )
        async with (
            answering('{"cpu": 39702, "memory": 158808}') as predictor,
            answering('{"error": "unfitted"}', 500) as broken,
            sizing(client),
        ):
            for api, has_machines in (OPENSHIFT, False), (OPENSHIFT, True), (CLUSTER_API, True):
                await client.apply(api.resource(api.kind), upstream_group(api, "w", 13), "default")
                if has_machines:
                    await add_machines(api)
                await apply_policy(client, api, "w", headroom=0, predictor=broken)
                await status_once(
                    client, lambda status: condition(status, "DemandKnown")[1] == "PredictorFailed"
                )
                assert await replicas(client, api) == {"w": 13}
                await apply_policy(client, api, "w", headroom=0, predictor=predictor)
                status = await status_once(client, lambda status: status.replicas == 11)
                assert (status.desired, await replicas(client, api)) == (11, {"w": 11})
                assert len(await marks(client, api)) == 2 * has_machines
                for resource in SizingPolicy.resource, api.resource(api.kind), api.resource("Machine"):
                    await client.request("DELETE", path_of(resource, "default"))


PLACEHOLDERS = "berth-placeholders"
POOL = {
    "nodeSelector": {"pool": "auto"},
    "requests": {"cpu": "2"},
    "maxPlaceholders": 9,
    "schedulerName": "berth",
}


async def apply_pool(client, predictor, mode="Act", **pool):
    spec = {"mode": mode, "pool": POOL | pool, "predictor": predictor, "headroom": 0, "bootSeconds": 1}
    await client.apply(SizingPolicy.resource, {"metadata": {"name": "policy"}, "spec": spec})


async def autoscale(client, added):
    """A node of 4 CPUs at a time, for unschedulable pods that are not below Cluster Autoscaler's cutoff."""
    while True:
        pods = [pod for pod in await client.list(Pod) if pod.awaits_node and (pod.spec.priority or 0) >= -10]
        waiting = [
            pod for pod in pods if pod.status.condition("PodScheduled") and not pod.status.nominated_node_name
        ]
        if waiting and len(added) < 3:
            await client.create(
                Node.resource, node_manifest(f"auto-{len(added)}", cpu=4, labels={"pool": "auto"})
            )
            added.append(all(map(is_placeholder, waiting)))
            await asyncio.sleep(1)
        await asyncio.sleep(0.2)


async def bound(client, namespace, count):
    async def check():
        pods = await client.list(Pod, namespace)
        assert [bool(pod.spec.node_name) for pod in pods] == [True] * count
        return True

    await eventually(check, seconds=60)


async def test_a_wave_finds_its_nodes_ready_through_placeholders_alone(client):
    added, container = [], {"name": "main", "image": "app", "resources": {"requests": {"cpu": "4"}}}
    spec = {"containers": [container], "schedulerName": "berth", "nodeSelector": POOL["nodeSelector"]}
    async with answering('{"cpu": 12000, "memory": 0}') as predictor, sizing(client):
        await apply_pool(client, predictor)
        async with running(autoscale(client, added)):
            await bound(client, PLACEHOLDERS, 6)
        assert added == [True] * 3
        for index in range(3):
            await client.create(
                Pod.resource, {"metadata": {"name": f"work-{index}"}, "spec": spec}, "default"
            )
        await bound(client, "default", 3)
        status = await status_once(
            client, lambda status: status.pool.placeholders == status.pool.desired == 0
        )
        assert (status.resources[0].current, status.pool.nodes) == (12_000, 3)
        await apply_pool(client, predictor, mode="Recommend")

        async def removed():
            return not await client.list(PlaceholderDeployment, PLACEHOLDERS)

        await eventually(removed)
    await client.request("DELETE", path_of(Node.resource, ""))


async def test_the_server_refuses_a_policy_without_groups_or_a_pool(client):
    with pytest.raises(ApiError, match="give either groups or pool"):
        await client.apply(SizingPolicy.resource, {"metadata": {"name": "policy"}, "spec": {"mode": "Act"}})


@pytest.mark.conformance
async def test_the_real_crd_accepts_a_capacity_buffer(client):
    definition = yaml.safe_load(
        (SHARED / "data/sizing/crds/autoscaling.x-k8s.io_capacitybuffers.yaml").read_text()
    )
    await client.apply_manifest(definition)
    tolerations = [{"key": "spot", "operator": "Equal", "value": "true", "effect": "NoSchedule"}]
    async with answering('{"cpu": 7000, "memory": 0}') as predictor, sizing(client):
        for requests, count in ({"cpu": "2", "memory": "1Gi"}, 4), ({"nvidia.com/gpu": "8"}, 0):
            await apply_pool(client, predictor, requests=requests, tolerations=tolerations)
            await status_once(client, lambda status, n=count: status.pool.placeholders == status.desired == n)
            [buffer] = await client.list_dicts(CapacityBuffer.resource, PLACEHOLDERS)
            template = await client.get_dict(
                POD_TEMPLATES, buffer["spec"]["podTemplateRef"]["name"], PLACEHOLDERS
            )
            pod = template["template"]["spec"]
            assert (buffer["spec"]["replicas"], pod["tolerations"][0]) == (count, tolerations[0])
            assert pod["containers"][0]["resources"]["requests"] == requests
    await client.delete(CRDS, definition["metadata"]["name"])
