"""`berth sizer` does no harm. The tests are the provider and the scheduler, so they choose what comes when.

Each has its own groups, policy and node pool, in one cluster with one sizer.
"""

import asyncio
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import pytest
import pytest_asyncio

from berth.api.lease import Lease
from berth.api.machines import OPENSHIFT
from berth.api.meta import Resource
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.kube.client import NotFound
from berth.kube.paths import path_of
from berth.sandbox.machines.manifests import crd, group_manifest
from berth.sandbox.nodes import node_manifest
from tests.integration.charts import deploy
from tests.integration.conftest import unique_name
from tests.integration.membership import BERTH, BerthProcess, connect, running
from tests.waiting import eventually

SETS, MACHINES, JOBS = (
    *map(OPENSHIFT.resource, ("MachineSet", "Machine")),
    Resource("batch/v1", "Job", "jobs"),
)
TAINT = {"key": "berth.dev/scale-in", "effect": "NoSchedule"}
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


class Sizer:
    def __init__(self, cluster, arguments, folder):
        self.cluster, self._arguments, self._folder, self._running = cluster, arguments, folder, ExitStack()

    async def start(self):
        process = BerthProcess(self._folder / unique_name(), *self._arguments)
        await self._running.enter_context(process).logged("sizing")

    async def kill(self):
        """And spare its successor the wait for the Lease."""
        self._running.close()
        async with connect(self.cluster) as client:
            await client.request("DELETE", path_of(Lease.resource, "berth"))


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def sizer(sandbox, tmp_path_factory):
    cluster = await sandbox.add_cluster("harm", controller_manager=False, kubelets=False)
    await cluster.apply(crd(OPENSHIFT, "MachineSet"), crd(OPENSHIFT, "Machine"))
    install = await asyncio.create_subprocess_exec(
        *BERTH, "install", "--sizer", f"--kubeconfig={cluster.kubeconfig}"
    )
    assert await install.wait() == 0
    arguments = (await deploy(cluster, "sizer"))["sizer"].arguments()
    await (sizer := Sizer(cluster, arguments, tmp_path_factory.mktemp("sizer"))).start()
    yield sizer
    await sizer.kill()
    sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def client(sizer):
    async with connect(sizer.cluster) as client:
        yield client
        for resource in SizingPolicy.resource, SETS, MACHINES, Node.resource:
            await client.request("DELETE", path_of(resource, "default"))
        await client.request("DELETE", path_of(Pod.resource, "default"), query={"gracePeriodSeconds": 0})


class Pool:
    """A MachineSet and a policy of the same name."""

    def __init__(self, client):
        self.client, self.name, self.bought = client, unique_name(), 0

    async def create(self, nodes=0, labels=None, promised=""):
        group = group_manifest(OPENSHIFT, self.name, replicas=nodes, labels=f"pool={self.name},{promised}")
        group["metadata"]["labels"] = labels or {}
        await self.client.apply_manifest(group)
        self.nodes = [await self.add_machine({}) for _ in range(nodes)]
        self.bought = 0
        return self

    async def act(self, **spec):
        groups = [{"kind": SETS.kind, "namespace": "default", "name": self.name, "maxReplicas": 9}]
        usual = {"mode": "Act", "forecast": False, "headroom": 0, "holdSeconds": 0, "bootSeconds": 1}
        spec = usual | {"groups": groups} | spec
        await self.client.apply(SizingPolicy.resource, {"metadata": {"name": self.name}, "spec": spec})

    async def add_machine(self, node):
        """`node` has what differs in its Node, or is None for a Machine that gets none."""
        name, self.bought = unique_name(), self.bought + 1
        owner = {"apiVersion": SETS.api_version, "kind": SETS.kind, "name": self.name, "uid": "1"}
        metadata = {"name": name, "labels": {"pool": self.name}, "ownerReferences": [owner]}
        await self.client.apply(MACHINES, {"metadata": metadata}, "default")
        if node is not None:
            manifest = node_manifest(name, cpu=4, memory="16Gi", labels={"pool": self.name})
            manifest["metadata"]["annotations"] = {"machine.openshift.io/machine": f"default/{name}"}
            parts = {part: manifest[part] | fields for part, fields in node.items()}
            await self.client.create(Node.resource, manifest | parts)
            status = {"status": {"nodeRef": {"name": name}}}
            await self.client.patch(MACHINES, name, status, "default", subresource="status")
        return name

    async def provide(self, node, replacing=False):
        """Until cancelled. A health check may replace each Machine long before it could time out."""
        while True:
            replicas, machines = await self.replicas(), await self.machines()
            going = sorted(machines, key=machines.get, reverse=True)[: max(len(machines) - replicas, 0)]
            for name in machines if replacing else going:
                await self.client.delete(MACHINES, name, "default")
                with suppress(NotFound):
                    await self.client.delete(Node.resource, name)
            for _ in range(replicas - (0 if replacing else len(machines))):
                await self.add_machine(node)
            await asyncio.sleep(1 if replacing else 0.2)

    async def pod(self, node="", owner=None, metadata=None, cpu=3, status=UNSCHEDULABLE, **spec):
        metadata = {"name": (name := unique_name())} | (metadata or {})
        if owner:
            metadata["ownerReferences"] = [{"name": "app", "uid": "1", "controller": True} | owner]
        container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}}
        spec = {"nodeName": node, "nodeSelector": {"pool": self.name}, "containers": [container]} | spec
        await self.client.create(Pod.resource, {"metadata": metadata, "spec": spec}, "default")
        if status and not node:
            await self.client.patch(Pod.resource, name, {"status": status}, "default", subresource="status")
        return name

    async def replicas(self):
        return (await self.client.get_dict(SETS, self.name, "default"))["spec"].get("replicas", 0)

    async def machines(self):
        """Whether each is marked."""
        found = (
            each["metadata"]
            for each in await self.client.list_dicts(MACHINES, "default", f"pool={self.name}")
        )
        return {each["name"]: OPENSHIFT.delete_mark in each.get("annotations", {}) for each in found}

    async def taints(self, node):
        return (await self.client.get_dict(Node.resource, node))["spec"].get("taints", [])

    async def reaches(self, replicas, saying="", **counts):
        """With a status that wants no other size, and has those words."""

        async def check():
            status = (await self.client.get_dict(SizingPolicy.resource, self.name)).get("status")
            assert status
            [group], said = status["groups"], [each["message"] for each in status["conditions"]]
            assert (await self.replicas(), group["replicas"], group["desired"]) == (replicas,) * 3
            assert saying in "; ".join([group["message"], *said])
            assert {name: group[name] for name in counts} == counts
            return True

        await eventually(check, interval=0.2)

    async def has_taints(self, node, taints):
        async def check():
            assert await self.taints(node) == taints
            return True

        await eventually(check)


def tainted(key):
    return {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}


async def test_pods_of_a_custom_controller_keep_their_nodes(client):
    pool = await Pool(client).create(nodes=2)
    for node in pool.nodes:
        await pool.pod(node, {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}, cpu=1)
    await pool.act()
    await pool.reaches(2, "belongs to a PyTorchJob")


async def test_a_victim_is_tainted_first_and_spared_if_work_reaches_it_before_a_slow_provider(client):
    pool = await Pool(client).create(nodes=2)
    stays, victim = pool.nodes
    other = {"key": "other", "effect": "PreferNoSchedule", "timeAdded": "2026-01-01T00:00:00Z"}
    await client.patch(Node.resource, victim, {"spec": {"taints": [other]}})
    await pool.pod(stays)
    await pool.act()
    await pool.reaches(1, leaving=1)
    assert (await pool.taints(stays), await pool.taints(victim)) == ([], [other, TAINT])
    await pool.pod(victim, {"apiVersion": "batch/v1", "kind": "Job"}, cpu=1)
    await pool.has_taints(victim, [other])
    assert (await pool.replicas(), await pool.machines()) == (2, {stays: False, victim: False})


async def test_a_successor_lifts_the_taint_of_a_node_that_is_needed_again_and_keeps_a_back_off(sizer, client):
    shrinking, failing = await Pool(client).create(nodes=1), await Pool(client).create()
    [victim] = shrinking.nodes
    await failing.pod()
    await failing.act()
    await failing.reaches(1)
    failed = {"status": {"phase": "Failed", "errorMessage": "out of stock"}}
    await client.patch(
        MACHINES, machine := await failing.add_machine(None), failed, "default", subresource="status"
    )
    await failing.reaches(0, "out of stock")
    await client.delete(MACHINES, machine, "default")
    await shrinking.act()
    await shrinking.has_taints(victim, [TAINT])
    await sizer.kill()
    await shrinking.pod()
    await sizer.start()
    await shrinking.has_taints(victim, [])
    await shrinking.reaches(1)
    await failing.reaches(0, "out of stock", leaving=0)


async def test_nodes_that_do_not_help_are_named_and_given_back(client):
    async def fails(node, saying, pod=None, promised="", replacing=False):
        pool = await Pool(client).create(promised=promised)
        selector = {"pool": pool.name} | ({"disk": "ssd"} if promised else {})
        await pool.pod(nodeSelector=selector, **pod or {})
        async with running(pool.provide(node, replacing)):
            await pool.act(bootTimeoutSeconds=15)
            await pool.reaches(0, saying)
            assert replacing or pool.bought == 1
            await client.delete(SizingPolicy.resource, pool.name)

    await asyncio.gather(
        fails({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "is not Ready"),
        fails(tainted("example.com/setup"), "the taint example.com/setup"),
        fails({}, "lacks the label disk=ssd", promised="disk=ssd"),
        fails(None, "has no node", replacing=True),
        fails({}, "scheduler volcano did not bind it", {"schedulerName": "volcano"}),
    )


@pytest.mark.parametrize("key", ["ebs.csi.aws.com/agent-not-ready", "example.com/setup"])
async def test_a_node_with_a_startup_taint_is_awaited(client, key):
    pool = await Pool(client).create(nodes=1)
    await pool.pod(pool.nodes[0])
    await pool.pod()
    await pool.act()
    await pool.reaches(2)
    node = await pool.add_machine(tainted(key))
    await pool.pod(pool.nodes[0], cpu="1m")  # A status that counts this pod has seen the node too.

    async def seen():
        return (await client.get(SizingPolicy, pool.name)).status.resources[0].requested == 3001

    await eventually(seen)
    await pool.reaches(2, booting=1)
    await client.patch(Node.resource, node, {"spec": {"taints": None}})
    await pool.reaches(2, ready=2)


async def test_a_lasting_taint_that_its_pod_tolerates_is_no_fault(client):
    pool = await Pool(client).create()
    await client.patch(SETS, pool.name, {"spec": {"replicas": 1}}, "default")
    node = await pool.add_machine(tainted(key := "node.kubernetes.io/lifecycle"))
    await pool.pod(node, tolerations=[{"key": key, "operator": "Exists"}])
    await pool.act()
    await pool.reaches(1, ready=1)


async def test_a_pod_that_its_scheduler_holds_back_gets_no_node(client):
    pool = await Pool(client).create()
    pod = await pool.pod(schedulerName="volcano", status=None)
    await pool.act()
    await pool.reaches(0, f"pod default/{pod} is no demand")


async def test_the_last_retry_of_a_gang_gets_a_node(client):
    pool = await Pool(client).create()
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "run"}, "annotations": {"berth.dev/gang-size": "2"}}
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "app"}]}
    spec = {"parallelism": 2, "completions": 2, "template": {"metadata": gang, "spec": pod}}
    await client.create(JOBS, {"metadata": {"name": "app"}, "spec": spec}, "default")
    status = {"succeeded": 1, "failed": 1, "startTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
    await client.patch(JOBS, "app", {"status": status}, "default", subresource="status")
    uid = (await client.get_dict(JOBS, "app", "default"))["metadata"]["uid"]
    await pool.pod(owner={"apiVersion": "batch/v1", "kind": "Job", "uid": uid}, metadata=gang)
    await pool.act()
    await pool.reaches(1)


async def test_a_group_whose_replicas_another_controller_sets_is_left_alone(client):
    hive = await Pool(client).create(labels={"hive.openshift.io/managed": "true"})
    topology, unknown = await Pool(client).create(), await Pool(client).create()

    async def set_back(pool, manager):
        body = group_manifest(OPENSHIFT, pool.name) | {"metadata": {"name": pool.name}}
        path, query = f"{path_of(SETS, 'default')}/{pool.name}", {"fieldManager": manager, "force": "true"}
        await client.request(
            "PATCH", path, query=query, body=body, content_type="application/apply-patch+yaml"
        )

    await set_back(topology, "capi-topology")
    for pool in hive, topology, unknown:
        await pool.pod()
        await pool.act()
    await hive.reaches(0, "Hive sets its replicas")
    await topology.reaches(0, "topology sets its replicas")
    for _ in range(2):
        await eventually(unknown.replicas)
        await set_back(unknown, "gitops")
    await unknown.reaches(0, "gitops sets its replicas back to 0")
