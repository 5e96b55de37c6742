"""Beside a real Kueue, on a hub and two clusters, set up as docs/reference/dispatch-with-kueue.md says.

BERTH_KUEUE_BINARY names Kueue's binary, and BERTH_KUEUE_CONFIG the folder `config` of its source.
cluster1 has the credential of `berth join`, and cluster2 that of examples/beside-ocm/access.yaml.
"""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest
import pytest_asyncio

from berth.api.batch import Job
from berth.api.kueue import (
    PRIORITY_LABEL,
    QUEUE_LABEL,
    VERSION,
    ClusterQueue,
    MultiKueueCluster,
    MultiKueueConfig,
    Workload,
)
from berth.api.lease import Lease
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.node import Node
from berth.api.placement import PlacementDecision
from berth.api.pod import Pod
from berth.kube.client import NotFound
from berth.kube.paths import path_of
from berth.sandbox.kubelet.statuses import RUN_SECONDS
from berth.sandbox.nodes import GPU, node_manifest
from berth.sandbox.sandbox import together
from tests.integration.charts import deploy
from tests.integration.dispatch.fleet import OCM, SCORE, SCORES, manifest, pod_template, queue_spec
from tests.integration.dispatch.kueue import BINARY, CONFIG, NAMESPACE, start_kueue
from tests.integration.membership import BERTH, BerthProcess, Link, berth, connect
from tests.manual.pages import ROOT
from tests.waiting import eventually

pytestmark = [
    pytest.mark.skipif(not (BINARY and CONFIG), reason="BERTH_KUEUE_BINARY or BERTH_KUEUE_CONFIG is not set"),
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.timeout(600),
]
module_fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")

EXAMPLES = ROOT / "examples" / "beside-ocm"
CLUSTERS = ("cluster1", "cluster2")
QUEUE, PLACEMENT = "dynamic-gpu-queue", "dynamic-gpu-placement"
SCHEDULER_LEASE = "metadata.name=berth-scheduler"


async def until(check):
    return await eventually(check, seconds=45, interval=0.3)


class Fleet:
    def __init__(self, clusters, clients, link, log):
        self.clusters, self.clients, self.link, self.log = clusters, clients, link, log
        self.hub = clients["hub"]

    async def berth(self, *arguments, on="hub"):
        return await asyncio.to_thread(berth, *arguments, f"--kubeconfig={self.clusters[on].kubeconfig}")

    async def set_up(self):
        hub = self.clusters["hub"]
        joining = f"--hub-kubeconfig={hub.kubeconfig}"
        for arguments, on in (
            (["install"], "hub"),
            (
                [
                    "join",
                    "cluster1",
                    joining,
                    "--job-namespace=default",
                    f"--cluster-server={self.link.address}",
                ],
                "cluster1",
            ),
            (["join", "cluster2", joining], "cluster2"),
        ):
            done = await self.berth(*arguments, on=on)
            assert done.returncode == 0, done.stderr
        await self.clusters["cluster2"].kubectl("apply", "-f", str(EXAMPLES / "access.yaml"))
        await self.give_credential()

        by_score = {"type": "AddOn", "addOn": {"resourceName": SCORES, "scoreName": SCORE}}
        policy = {
            "numberOfClusters": 1,
            "prioritizerPolicy": {"mode": "Exact", "configurations": [{"scoreCoordinate": by_score}]},
            "tolerations": [{"key": f"{OCM}/unreachable", "operator": "Exists"}],  # No agent runs.
        }
        binding = {"clusterSet": "global"}
        await hub.apply(
            manifest("ManagedClusterSetBinding", "global", binding, NAMESPACE, f"{OCM}/v1beta2"),
            manifest("Placement", PLACEMENT, policy, NAMESPACE, f"{OCM}/v1beta1"),
        )
        await hub.kubectl("apply", "-f", str(EXAMPLES / "queue.yaml"))
        for name, client in self.clients.items():
            urgent = {"apiVersion": VERSION, "kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}}
            await client.apply_manifest(urgent | {"value": 100})
            if name != "hub":
                await client.create(Node.resource, node_manifest("node", cpu=64, gpus=8))
                await client.apply_manifest(manifest("ResourceFlavor", "any"))
                spec = queue_spec([])
                del spec["admissionChecksStrategy"]
                await client.apply_manifest(manifest("ClusterQueue", QUEUE, spec))
                await client.apply_manifest(manifest("LocalQueue", QUEUE, {"clusterQueue": QUEUE}, "default"))
            preemption = {"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}}
            await client.patch(ClusterQueue.resource, QUEUE, preemption)

    async def give_credential(self):
        """A new token each time, which makes Kueue connect again."""
        cluster = self.clusters["cluster2"]
        file = await cluster.service_account_kubeconfig("kube-system", "berth-dispatch")
        secret = manifest("Secret", "multikueue-cluster2", None, NAMESPACE, "v1")
        del secret["spec"]
        await self.hub.apply_manifest(secret | {"stringData": {"kubeconfig": file.read_text()}})

    async def set_quota(self, cluster, gpus):
        client = self.clients[cluster]
        groups = (await client.get(ClusterQueue, QUEUE)).spec["resourceGroups"]
        groups[0]["flavors"][0]["resources"][-1] = {"name": GPU, "nominalQuota": gpus}
        await client.patch(ClusterQueue.resource, QUEUE, {"spec": {"resourceGroups": groups}})

    async def prefer(self, best):
        for name in CLUSTERS:
            body = {"metadata": {"name": SCORES}}
            await self.hub.apply(AddOnPlacementScore.resource, body, name)
            body["status"] = {"scores": [{"name": SCORE, "value": 90 if name == best else 10}]}
            await self.hub.apply(AddOnPlacementScore.resource, body, name, subresource="status")

        async def decided():
            decisions = await self.hub.list(PlacementDecision, NAMESPACE)
            return [each.cluster_name for decision in decisions for each in decision.entries] == [best]

        await until(decided)

    async def submit(self, name, *, on="hub", urgent=False, scheduler="berth", **template):
        labels = {QUEUE_LABEL: QUEUE} | ({PRIORITY_LABEL: "urgent"} if urgent else {})
        spec = {"template": pod_template(2, schedulerName=scheduler, **template)}
        body = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        await self.clients[on].create(Job.resource, body, "default")

    async def running(self):
        """The Job of each pod that runs, with its cluster."""
        return sorted(
            [
                (pod.metadata.labels["job-name"], name)
                for name in CLUSTERS
                for pod in await self.clients[name].list(Pod, "default")
                if pod.status.phase == "Running"
            ]
        )

    async def until_running(self, *expected):
        async def check():
            running = await self.running()
            if len(dict(running)) < len(running):
                pytest.fail(f"a Job runs twice: {running}")
            assert running == sorted(expected), await self.hub.list(Workload, "default")
            return True

        await until(check)

    async def start(self, name, cluster):
        await self.submit(name)
        await self.until_running((name, cluster))

        async def is_active():
            return (await self.hub.get(Job, name, "default")).status.active

        await until(is_active)

    async def until_check_says(self, text):
        async def check():
            workloads = await self.hub.list(Workload, "default")
            assert text in " ".join(each.message for w in workloads for each in w.status.admission_checks)
            return True

        await until(check)

    async def until_active(self, cluster, status="True"):
        async def check():
            with suppress(NotFound):
                active = (await self.hub.get(MultiKueueCluster, cluster)).status.condition("Active")
                assert getattr(active, "status", "") == status, active
                return True

        await until(check)

    async def until_listed(self, *clusters):
        async def check():
            assert [set(each.spec.clusters) for each in await self.hub.list(MultiKueueConfig)] == [
                {*clusters}
            ]
            return True

        await until(check)

    async def until_no_copy(self, cluster):
        async def check():
            return not await self.clients[cluster].list(Workload, "default")

        await until(check)

    @asynccontextmanager
    async def without_kueues_rights(self):
        """On cluster2, whose other rights are all that berth needs."""
        cluster = self.clusters["cluster2"]
        rules = json.loads(await cluster.kubectl("get", "clusterrole", "berth-dispatch", "-ojson"))["rules"]
        kept = [each for each in rules if each["resources"] not in (["jobs"], ["workloads"])]
        await cluster.kubectl("patch", "clusterrole", "berth-dispatch", "-p", json.dumps({"rules": kept}))
        try:
            await self.give_credential()
            await self.until_active("cluster2", "False")
            yield
        finally:
            await cluster.kubectl("apply", "-f", str(EXAMPLES / "access.yaml"))
            await self.give_credential()
            await self.until_active("cluster2")

    async def clear(self):
        async def is_empty():
            left = []
            for client in self.clients.values():
                for kind in Job, Workload:
                    background = {"propagationPolicy": "Background"}
                    await client.request("DELETE", path_of(kind.resource, "default"), body=background)
                for kind in Workload, Pod:
                    left += await client.list(kind, "default")
            assert not left
            return True

        await until(is_empty)


@module_fixture
async def whole_fleet(sandbox, tmp_path_factory):
    async def start(name):
        cluster = await sandbox.add_cluster(
            f"kueue-{name}", kubelets=name != "hub", api_server_flags=["--watch-cache=false"]
        )
        await start_kueue(sandbox, cluster)
        if name != "hub":
            command, folder = (
                [*BERTH, "scheduler", f"--kubeconfig={cluster.kubeconfig}", "--port=0"],
                cluster.directory,
            )
            cluster.processes["scheduler"] = sandbox.group.start(
                "scheduler", command, log=folder / "scheduler.log", cwd=folder
            )
        return name, cluster

    folder = tmp_path_factory.mktemp("kueue")
    clusters = dict(await together(*map(start, ("hub", *CLUSTERS))))
    async with AsyncExitStack() as stack:
        for cluster in clusters.values():
            stack.callback(sandbox.remove_cluster, cluster.name)
        clients = {name: await stack.enter_async_context(connect(each)) for name, each in clusters.items()}
        link = await stack.enter_async_context(Link(clusters["cluster1"], folder / "link"))
        fleet = Fleet(clusters, clients, link, folder / "hub.log")
        await fleet.set_up()
        for name in CLUSTERS:
            await until(lambda name=name: clients[name].list(Lease, "kube-system", "", SCHEDULER_LEASE))
        hub = (await deploy(clusters["hub"], "hub"))["hub"]
        stack.enter_context(
            BerthProcess(fleet.log, *hub.arguments("--unschedulable-timeout=8s", "--log-level=debug"))
        )
        yield fleet


@pytest_asyncio.fixture(loop_scope="module")
async def fleet(whole_fleet):
    for name in whole_fleet.clients:
        await whole_fleet.set_quota(name, 8)
    await whole_fleet.prefer("cluster1")
    yield whole_fleet
    await whole_fleet.clear()


@pytest.mark.parametrize("cluster", CLUSTERS)
async def test_either_credential_suffices_for_kueue(fleet, cluster):
    await fleet.until_active(cluster)


@pytest.mark.parametrize("cluster", CLUSTERS)
async def test_a_job_runs_on_the_best_cluster_with_either_credential(fleet, cluster):
    await fleet.prefer(cluster)
    await fleet.start("first", cluster)
    done = await fleet.berth("doctor")
    assert done.stdout == "Found no mistakes.\n"


async def test_a_cluster_stays_listed_until_the_copy_of_a_finished_job_is_gone(fleet):
    await fleet.start("ending", "cluster1")
    await fleet.prefer("cluster2")
    [pod] = await (cluster := fleet.clients["cluster1"]).list(Pod, "default")
    await cluster.patch(Pod.resource, pod.name, {"metadata": {"annotations": {RUN_SECONDS: "0"}}}, "default")
    await fleet.until_no_copy("cluster1")
    await fleet.until_listed("cluster2")
    assert (await fleet.hub.get(Job, "ending", "default")).status.succeeded == 1


async def test_a_withdrawn_job_leaves_no_copy_and_runs_once(fleet):
    await fleet.set_quota("cluster1", 0)
    await fleet.submit("withdrawn")
    await fleet.until_check_says("did not admit")
    await fleet.until_no_copy("cluster1")
    await fleet.until_check_says("insufficient quota")
    await fleet.set_quota("cluster1", 8)
    await fleet.prefer("cluster2")
    await fleet.until_running(("withdrawn", "cluster2"))
    await fleet.until_listed("cluster2")


async def test_a_preemption_on_the_hub_ends_after_the_score_has_moved(fleet):
    await fleet.set_quota("hub", 2)
    await fleet.start("low", "cluster1")
    await fleet.prefer("cluster2")
    await fleet.submit("high", urgent=True)
    await fleet.until_running(("high", "cluster2"))
    await fleet.until_no_copy("cluster1")
    await fleet.until_listed("cluster2")


async def test_a_preemption_on_a_cluster_moves_the_job_after_the_score_has_moved(fleet):
    await fleet.set_quota("cluster1", 2)
    await fleet.start("low", "cluster1")
    await fleet.prefer("cluster2")
    await fleet.submit("local", on="cluster1", urgent=True)
    await fleet.until_running(("local", "cluster1"), ("low", "cluster2"))
    assert len(await fleet.clients["cluster1"].list(Workload, "default")) == 1


async def test_a_preemption_ends_though_kueue_deletes_the_copy_before_it_has_stopped(fleet):
    """The policy holds cluster1's Kueue at the very moment at which a slow one loses the race."""
    version, cluster = "admissionregistration.k8s.io/v1", fleet.clusters["cluster1"]
    rule = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["workloads/status"],
    }
    refusal = "!object.status.conditions.exists(each, each.type == 'Evicted')"
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": refusal}]}
    binding = {"policyName": "slow", "validationActions": ["Deny"]}
    await cluster.apply(
        manifest("ValidatingAdmissionPolicy", "slow", policy, "", version),
        manifest("ValidatingAdmissionPolicyBinding", "slow", binding, "", version),
    )
    try:
        await fleet.set_quota("hub", 2)
        await fleet.start("low", "cluster1")
        await fleet.submit("high", urgent=True)
        await fleet.until_running(("high", "cluster1"))
    finally:
        await cluster.kubectl("delete", "validatingadmissionpolicybinding", "slow")


async def test_a_paused_job_frees_its_quota_and_resumes_on_the_best_cluster(fleet):
    await fleet.start("paused", "cluster1")
    await fleet.prefer("cluster2")
    [workload] = await fleet.hub.list(Workload, "default")
    await fleet.hub.patch(Workload.resource, workload.name, {"spec": {"active": False}}, "default")

    async def has_no_quota():
        return not (await fleet.hub.get(Workload, workload.name, "default")).status.admission

    await until(has_no_quota)
    await fleet.hub.patch(Workload.resource, workload.name, {"spec": {"active": True}}, "default")
    await fleet.until_running(("paused", "cluster2"))


async def test_another_cluster_stands_in_for_one_that_kueue_cannot_reach(fleet):
    await fleet.prefer("cluster2")
    async with fleet.without_kueues_rights():
        await fleet.start("passing", "cluster1")
        await fleet.until_check_says("cluster2: Kueue cannot reach it")


async def test_doctor_and_explain_know_a_cluster_that_kueue_cannot_reach(fleet):
    await fleet.prefer("cluster2")
    await fleet.set_quota("hub", 0)
    await fleet.submit("asked")
    async with fleet.without_kueues_rights():
        found = (await fleet.berth("doctor")).stdout
        assert "cluster2: its credential is forbidden to list, watch jobs.batch" in found
        assert "access.yaml" in found
        assert "is not active" in (await fleet.berth("explain", "job", "asked")).stdout


async def test_doctor_finds_a_copy_that_the_hub_does_not_know(fleet):
    await fleet.set_quota("hub", 0)
    await fleet.set_quota("cluster2", 0)
    await fleet.until_listed("cluster1")
    await fleet.submit("stray")
    [workload] = await until(lambda: fleet.hub.list_dicts(Workload.resource, "default"))
    labels, name = {"kueue.x-k8s.io/multikueue-origin": "multikueue"}, workload["metadata"]["name"]
    await fleet.clients["cluster2"].apply_manifest(
        manifest("Workload", name, workload["spec"], "default", labels=labels)
    )
    assert f"default/{name} on cluster2: the hub does not have it" in (await fleet.berth("doctor")).stdout


async def test_a_job_that_no_scheduler_takes_says_what_to_write(fleet):
    await fleet.submit("unnamed", scheduler="default-scheduler")
    await fleet.until_check_says("Its pods wait for default-scheduler")
    await fleet.until_check_says("has not looked at it; if berth's scheduler is the only one there, write")
    await fleet.until_no_copy("cluster1")


async def test_a_compaction_makes_no_cluster_unreachable(fleet, sandbox):
    await fleet.until_active("cluster2")
    start = len(fleet.log.read_text())
    await sandbox.etcd.compact()

    def has_relisted():
        lines = fleet.log.read_text()[start:].splitlines()
        if wrong := [each for each in lines if "cluster2" in each and "unreachable" in each]:
            pytest.fail(wrong[0])
        return sum("has expired" in each and "CSI" in each for each in lines) >= 6

    await eventually(has_relisted, seconds=120, interval=1)


async def test_a_job_that_kueue_evicts_from_a_silent_cluster_waits_for_an_operator(fleet):
    await fleet.start("cut-off", "cluster1")
    fleet.link.cut()
    try:

        async def names_the_command():
            listed = (await fleet.berth("jobs", "-o", "json")).stdout
            assert "berth failover cluster1" in listed
            return True

        await eventually(names_the_command, seconds=90, interval=3)
        assert await fleet.running() == [("cut-off", "cluster1")]
        await fleet.clients["cluster1"].delete(Job.resource, "cut-off", "default")
        done = await fleet.berth("failover", "cluster1")
        assert done.stdout == "Job default/cut-off is taken off cluster1.\n", done.stderr

        async def has_moved():
            return ("cut-off", "cluster2") in await fleet.running()

        await until(has_moved)
    finally:
        fleet.link.mend()
