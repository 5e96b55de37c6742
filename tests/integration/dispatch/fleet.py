"""A standalone hub with three real clusters. Each test has a namespace, a queue and nodes of its own."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from berth.api.batch import Job
from berth.api.kueue import QUEUE_LABEL, VERSION, MultiKueueCluster, Workload
from berth.api.lease import Lease
from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.api.manifest_work import AGENT_NAMESPACE
from berth.api.meta import Namespace
from berth.api.node import Node
from berth.api.pod import Pod
from berth.app.install import install
from berth.dispatch.controller import runnable
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.queries import job_summaries
from berth.dispatch.settings import Timeouts
from berth.dispatch.webhook.endpoint import endpoint_of
from berth.dispatch.webhook.service import Webhooks
from berth.kube.client import ApiError, NotFound
from berth.kube.paths import path_of
from berth.registration.job_access import JobAccess
from berth.registration.join import Membership, join
from berth.runtime.events import EVENTS, EventRecorder
from berth.sandbox.kubelet.statuses import EXIT_CODE, RUN_SECONDS
from berth.sandbox.nodes import GPU, node_manifest
from berth.sandbox.sandbox import together
from tests.integration.charts import as_chart, deploy, only
from tests.integration.conftest import unique_name
from tests.integration.membership import BERTH, BerthProcess, Link, berth, connect, running
from tests.waiting import eventually

OCM = "cluster.open-cluster-management.io"
SPOKES = ("spoke1", "spoke2", "spoke3")
SCORES, SCORE = "resource-usage-score", "gpuClusterAvailable"


async def start_scheduler(sandbox, cluster):
    """It runs until the cluster is removed."""
    command = [*BERTH, *(await deploy(cluster, "scheduler"))["scheduler"].arguments()]
    log = cluster.directory / "scheduler.log"
    cluster.processes["scheduler"] = sandbox.group.start("scheduler", command, log=log, cwd=cluster.directory)


@asynccontextmanager
async def running_fleet(sandbox, prefix, names=SPOKES, *, collects_garbage=False):
    async def spoke(name):
        await start_scheduler(sandbox, cluster := await sandbox.add_cluster(f"{prefix}-{name}"))
        return cluster

    hub, *spokes = await together(
        sandbox.add_cluster(f"{prefix}-hub", controller_manager=collects_garbage, kubelets=False),
        *map(spoke, names),
    )
    async with connect(hub) as client:
        await install(client, standalone=True)
        for name in names:  # Then `berth leave` keeps these, and the next join need not wait.
            await client.apply(Namespace.resource, {"metadata": {"name": name}})
    for cluster in spokes:  # A Job that is sent before that names no scheduler, and its pods get no nodes.
        async with connect(cluster) as client:
            await client.apply(Namespace.resource, {"metadata": {"name": AGENT_NAMESPACE}})
            await eventually(partial(_berth_schedules, client), interval=0.2)
    try:
        yield hub, dict(zip(names, spokes, strict=True))
    finally:
        for cluster in hub, *spokes:
            sandbox.remove_cluster(cluster.name)


async def _berth_schedules(client):
    return await client.list(Lease, "kube-system", field_selector="metadata.name=berth-scheduler")


async def _purge(client, resource, namespace):
    """No hub runs any more to remove the finalizers."""
    await client.request("DELETE", path_of(resource, namespace), body={"propagationPolicy": "Background"})
    for each in await client.list_dicts(resource, namespace):
        with suppress(NotFound):
            await client.patch(
                resource, each["metadata"]["name"], {"metadata": {"finalizers": None}}, namespace
            )


def manifest(kind, name, spec=None, namespace="", api_version=VERSION, **metadata):
    metadata |= {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec or {}}


def queue_spec(checks, gpus=1000, **more):
    quotas = [{"name": GPU, "nominalQuota": gpus}]
    return {
        "namespaceSelector": {},
        "admissionChecksStrategy": {"admissionChecks": [{"name": name} for name in checks]},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": [{"name": "any", "resources": quotas}]}],
        **more,
    }


def pod_template(gpus=1, seconds=3600, **spec):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {GPU: gpus}}}
    return {
        "metadata": {"annotations": {RUN_SECONDS: str(seconds)}},
        "spec": {"restartPolicy": "Never", "containers": [container], **spec},
    }


class DispatchEnv:
    """`name` is that of its namespace everywhere, of the Kueue namespace, the Placement and both queues."""

    def __init__(self, hub, spokes, folder):
        self.name = unique_name()
        self.hub_cluster, self.spoke_clusters, self.folder = hub, spokes, folder
        self.spokes, self.links = {}, {}
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        self.hub = await self._stack.enter_async_context(connect(self.hub_cluster))
        for name, cluster in self.spoke_clusters.items():
            self.spokes[name] = await self._stack.enter_async_context(connect(cluster))
            self.links[name] = await self._stack.enter_async_context(Link(cluster, self.folder / name))
        for client in (self.hub, *self.spokes.values()):
            await client.apply(Namespace.resource, {"metadata": {"name": self.name}})
        return self

    async def __aexit__(self, *_):
        for client in (self.hub, *self.spokes.values()):
            for namespace in (self.name, "default"):
                await _purge(client, Job.resource, namespace)
            await client.request("DELETE", "/api/v1/nodes")
        for namespace in (self.name, "default"):
            await _purge(self.hub, Workload.resource, namespace)
        for plural in ("admissionchecks", "clusterqueues"):
            await self.hub.request("DELETE", f"/apis/{VERSION}/{plural}")
        await self._stack.aclose()

    async def join(self, namespace="", kueue_namespace="", clusters=()):
        with suppress(NotFound):
            await self.hub.request("DELETE", f"/apis/{VERSION}/{MultiKueueCluster.resource.plural}")
        for name in clusters or self.spokes:
            await self.join_one(name, namespace, kueue_namespace)

    async def join_one(self, name, namespace="", kueue_namespace=""):
        access = JobAccess((namespace or self.name,), kueue_namespace or self.name, self.links[name].address)
        labels = {"accelerator": "a100", "env": self.name}
        await join(self.hub, self.spokes[name], Membership(name), labels=labels, jobs=access)
        await self.annotate(name, None)

    async def annotate(self, cluster, annotations):
        kept = (await self.hub.get(ManagedCluster, cluster)).metadata.annotations
        change = annotations or ({"berth.dev/elastic": None} if "berth.dev/elastic" in kept else {})
        await self.hub.patch(ManagedCluster.resource, cluster, {"metadata": {"annotations": change}})

    async def set_up(self, nodes, *, overflow=False, checks=(), **queue):
        """`nodes` has the GPUs of each node, by cluster, best first. Only those join, or with none, all."""
        await self.join(clusters=(order := list(nodes or self.spokes)))
        await self.add_nodes(nodes)
        await self.score(dict(zip(order, (90, 50, 10), strict=False)))
        name = self.name
        by_score = {
            "scoreCoordinate": {"type": "AddOn", "addOn": {"resourceName": SCORES, "scoreName": SCORE}}
        }
        policy = {"numberOfClusters": 1, "prioritizerPolicy": {"mode": "Exact", "configurations": [by_score]}}
        policy["tolerations"] = [{"key": f"{OCM}/unreachable", "operator": "Exists"}]  # No agent runs.
        policy["predicates"] = [
            {"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": name}}}}
        ]
        annotations = {"berth.dev/overflow": str(overflow).lower()}
        parameters = {"apiGroup": OCM, "kind": "Placement", "name": name}
        await self.apply(
            manifest("ManagedClusterSetBinding", "global", {"clusterSet": "global"}, name, f"{OCM}/v1beta2"),
            manifest("Placement", name, policy, name, f"{OCM}/v1beta1", annotations=annotations),
            manifest("ResourceFlavor", "any"),
            manifest(
                "AdmissionCheck",
                name,
                {"controllerName": "open-cluster-management.io/placement", "parameters": parameters},
            ),
            manifest("ClusterQueue", name, queue_spec([name, *checks], **queue)),
            manifest("LocalQueue", name, {"clusterQueue": name}, name),
        )

    async def apply(self, *manifests):
        for each in manifests:
            await self.hub.apply_manifest(each)

    async def add_nodes(self, nodes, **options):
        for cluster, sizes in nodes.items():
            for gpus in sizes:
                await self.spokes[cluster].create(
                    Node.resource, node_manifest(unique_name(), cpu=64, gpus=gpus, **options)
                )

    async def score(self, scores):
        for cluster, value in scores.items():
            body = {"metadata": {"name": SCORES}}
            await self.hub.apply(AddOnPlacementScore.resource, body, cluster)
            body["status"] = {"scores": [{"name": SCORE, "value": value}]}
            await self.hub.apply(AddOnPlacementScore.resource, body, cluster, subresource="status")

    @asynccontextmanager
    async def dispatching(self, *, connected=True, values=(), **timeouts):
        """The webhooks and the dispatcher, in this process, with the rights that the chart gives them."""
        part = runnable.standalone(self.name, Timeouts(**timeouts))
        async with (
            as_chart(
                self.hub, "hub", standalone=True, kueueNamespace=self.name, **only("dispatch"), **dict(values)
            ) as hub,
            Webhooks(hub, endpoint_of("127.0.0.1", 0, "", ""), "kube-system").serving(),
            EventRecorder(hub, "test") as events,
            running(part.run(hub, events)),
        ):
            if connected:
                await self.until_connected()
            yield

    async def start_hub(self, **values):
        """As a process, and without waiting for the Lease of one that was killed."""
        await self.hub.request("DELETE", path_of(Lease.resource, "kube-system"))
        values = {"kueueNamespace": self.name} | values
        containers = await deploy(self.hub_cluster, "hub", standalone=True, **values)
        return BerthProcess(self.folder / "hub.log", *containers["hub"].arguments())

    async def berth(self, *arguments):
        return await asyncio.to_thread(berth, *arguments, f"--kubeconfig={self.hub_cluster.kubeconfig}")

    async def membership(self, command, cluster, *flags):
        """`berth join` or `berth leave`."""
        hub, local = self.hub_cluster.kubeconfig, self.links[cluster].kubeconfig
        flags = (f"--kubeconfig={local}", f"--hub-kubeconfig={hub}", *flags)
        return await asyncio.to_thread(berth, command, cluster, *flags)

    async def until_connected(self):
        async def connected():
            return all(each.status.holds("Active") for each in await self.hub.list(MultiKueueCluster))

        await eventually(connected, interval=0.1)

    async def submit(self, name="", *, pods=1, labels=None, annotations=None, job=None, **template):
        """Again and again while no webhook answers."""
        metadata = {
            "name": (name := name or unique_name()),
            "labels": {QUEUE_LABEL: self.name, **(labels or {})},
            "annotations": annotations or {},
        }
        spec = {"parallelism": pods, "completions": pods, "template": pod_template(**template), **(job or {})}

        async def created():
            try:
                await self.hub.create(Job.resource, {"metadata": metadata, "spec": spec}, self.name)
            except ApiError as error:
                assert error.status == 409, error  # noqa: PT017
            return name

        return await eventually(created, interval=0.2)

    async def job_summaries(self):
        return {each.name: each for each in await job_summaries(self.hub, self.name)}

    async def reaches(self, job, state, cluster="", saying=""):
        async def check():
            found = (await self.job_summaries()).get(job)
            assert found
            assert (found.state, found.cluster) == (state, cluster), found
            assert saying in found.reason, found
            return found

        return await eventually(check, interval=0.15)

    async def job(self, name):
        return await self.hub.get(Job, name, self.name)

    async def workload(self, job):
        return await self.hub.get(Workload, adapted(await self.job(job)).workload_name, self.name)

    async def copies(self):
        """The names of the Jobs on each cluster that has any."""
        listed = await asyncio.gather(*(client.list(Job, self.name) for client in self.spokes.values()))
        return {
            name: sorted(job.name for job in jobs)
            for name, jobs in zip(self.spokes, listed, strict=True)
            if jobs
        }

    async def until_copies(self, expected):
        async def check():
            assert await self.copies() == expected
            return True

        await eventually(check, interval=0.15)

    async def pods(self, cluster):
        return await self.spokes[cluster].list(Pod, self.name)

    async def running_pods(self, cluster, job, count=1):
        """Their names, once there are that many."""

        async def check():
            pods = [pod for pod in await self.pods(cluster) if pod.metadata.labels["job-name"] == job]
            names = sorted(pod.name for pod in pods if pod.status.phase == "Running")
            assert len(names) == count, pods
            return names

        return await eventually(check, interval=0.15)

    async def end_pod(self, cluster, pod, exit_code=0):
        change = {"metadata": {"annotations": {RUN_SECONDS: "0", EXIT_CODE: str(exit_code)}}}
        await self.spokes[cluster].patch(Pod.resource, pod, change, self.name)

    async def event(self, reason):
        """The message of such an Event on the hub, once there is one."""

        async def find():
            events = await self.hub.list_dicts(EVENTS, self.name)
            return next((each["note"] for each in events if each["reason"] == reason), None)

        return await eventually(find, interval=0.15)
