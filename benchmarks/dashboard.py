"""`berth serve` with 1,000 clusters and 50,000 Jobs: how soon each view is drawn in Chromium.

All clusters are one API server, which is read through a credential for each. No hub runs: the Jobs and their
Workloads are stored as a hub would have left them.
"""

import argparse
import asyncio
import json
import re
import shutil
import statistics
import sys
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice

import psutil
from playwright.async_api import Page, async_playwright

from benchmarks.hub import create
from benchmarks.scale import SCALE
from benchmarks.scheduler.loading import for_each
from benchmarks.scheduler.workloads import Manifest
from berth.api.batch import Job
from berth.api.codec import convert, encode
from berth.api.config import Secret
from berth.api.gpu import GPU
from berth.api.kueue import (
    MULTIKUEUE,
    QUEUE_LABEL,
    TIME_LIMIT_LABEL,
    ClusterQueue,
    LocalQueue,
    MultiKueueCluster,
    ResourceFlavor,
    Workload,
)
from berth.api.managed_clusters import ManagedCluster
from berth.api.meta import Namespace
from berth.api.node import Node
from berth.api.pod import Pod
from berth.app.install import install
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.jobs.workloads import workload_for
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.registration.accounts import SERVICE_ACCOUNTS, Account
from berth.registration.credential import kubeconfig_for
from berth.runtime import process
from berth.sandbox.cluster import Cluster
from berth.sandbox.etcd import ENDPOINT
from berth.sandbox.nodes import node_manifest
from berth.sandbox.programs import program
from berth.sandbox.sandbox import Sandbox

TARGET_SECONDS = 2.0
PUTS_AT_ONCE = 128
TEAMS, NODES, RUNNING_ON_EACH, VISITS = 50, 8, 5, 5
VIEWS = "clusters", "teams", "jobs", "jobs?order=place", "jobs?filter=777", "gpus/cluster7", "usage", "sizing"
POD = {"containers": [{"name": "main", "image": "trainer", "resources": {"limits": {GPU: 8}}}]}


async def load_member(member: Cluster) -> bytes:
    """Gives a credential for it."""
    await member.kubectl("create", "serviceaccount", "hub")
    await member.kubectl(
        "create", "clusterrolebinding", "hub", "--clusterrole=cluster-admin", "--serviceaccount=default:hub"
    )
    async with Client(load_connection(member.kubeconfig)) as client:
        for index in range(NODES):
            await client.create(Node.resource, node_manifest(f"node{index}", gpus=8))
        request = {"spec": {"expirationSeconds": 86_400}}
        reply = await client.create(SERVICE_ACCOUNTS, request, "default", name="hub", subresource="token")
        for index in range(RUNNING_ON_EACH):
            await create(
                client,
                Pod.resource,
                "default",
                {"name": f"pod{index}"},
                spec=POD | {"nodeName": f"node{index}"},
            )
        return kubeconfig_for(
            client.connection, "member", Account("default", "hub", {}), json.loads(reply)["status"]["token"]
        )


async def load_hub(hub: Client, kubeconfig: bytes, clusters: int) -> None:
    await install(hub, standalone=True)
    await hub.request("DELETE", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations")
    await hub.apply(Namespace.resource, {"metadata": {"name": "kueue-system"}})
    await create(hub, Secret.resource, "kueue-system", {"name": "member"}, data={"kubeconfig": kubeconfig})
    await create(hub, ResourceFlavor.resource, "", {"name": "any"})
    quota = [{"name": GPU, "nominalQuota": 8 * RUNNING_ON_EACH * clusters // TEAMS}]
    groups = [{"coveredResources": [GPU], "flavors": [{"name": "any", "resources": quota}]}]
    for team in (f"team{index}" for index in range(TEAMS)):
        await create(hub, Namespace.resource, "", {"name": team})
        spec = {"cohortName": "all", "namespaceSelector": {}, "resourceGroups": groups}
        await create(hub, ClusterQueue.resource, "", {"name": team}, spec=spec)
        await create(hub, LocalQueue.resource, team, {"name": "main"}, spec={"clusterQueue": team})

    async def add_cluster(index: int) -> None:
        metadata, source = {"name": f"cluster{index}"}, {"location": "member", "locationType": "Secret"}
        await create(hub, ManagedCluster.resource, "", metadata, spec={"hubAcceptsClient": True})
        await create(
            hub, MultiKueueCluster.resource, "", metadata, spec={"clusterSource": {"kubeConfig": source}}
        )

    await for_each(range(clusters), add_cluster)


async def first_job(hub: Client) -> tuple[Manifest, Manifest]:
    """With its Workload, as the API server stores them."""
    metadata = {"name": "job", "labels": {QUEUE_LABEL: "main", TIME_LIMIT_LABEL: "86400"}}
    spec = {"managedBy": MULTIKUEUE, "suspend": True, "template": {"spec": POD | {"restartPolicy": "Never"}}}
    reply = await hub.create(Job.resource, {"metadata": metadata, "spec": spec}, "default")
    made = workload_for(adapted(hub.read(reply, Job)), {}, {})
    header = {"apiVersion": made.resource.api_version, "kind": made.resource.kind}
    workload = await hub.create(Workload.resource, header | json.loads(encode(made)), "default")
    await hub.delete(Job.resource, "job", "default")
    await hub.patch(Workload.resource, made.name, {"metadata": {"finalizers": None}}, "default")
    await hub.delete(Workload.resource, made.name, "default")
    return json.loads(reply), json.loads(workload)


def copies(job: Manifest, workload: Manifest, clusters: int, jobs: int) -> Iterator[tuple[str, Manifest]]:
    """Each with its key in etcd."""
    for index in range(jobs):
        team, name, uid = f"team{index % TEAMS}", f"job{index}", str(uuid.uuid4())
        own, its_workload = (
            json.loads(json.dumps(each).replace(job["metadata"]["uid"], uid).replace('"job"', f'"{name}"'))
            for each in (job, workload)
        )
        for each in own, its_workload:
            each["metadata"] |= {"namespace": team, "resourceVersion": ""}
        workload_name = adapted(convert(own, Job)).workload_name
        its_workload["metadata"] |= {"name": workload_name, "uid": str(uuid.uuid4())}
        if index < RUNNING_ON_EACH * clusters:
            own["spec"]["suspend"], own["status"] = False, {"active": 1, "ready": 1}
            its_workload["status"] = admitted(team, f"cluster{index % clusters}")
        yield f"jobs/{team}/{name}", own
        yield f"{Workload.resource.group}/workloads/{team}/{workload_name}", its_workload


async def store(sandbox: Sandbox, objects: Iterator[tuple[str, Manifest]]) -> None:
    """Straight into etcd, since an API server would take ten times as long."""
    command = [str(await program("etcdctl")), f"--endpoints={ENDPOINT}", "--command-timeout=60s", "txn"]
    while batch := list(islice(objects, PUTS_AT_ONCE)):
        puts = "".join(
            f"put /clusters/hub/{key} {json.dumps(encode(each).decode())}\n" for key, each in batch
        )
        await sandbox.group.run(command, cwd=sandbox.directory / "etcd", env={}, stdin=f"\n{puts}\n\n")


def admitted(team: str, cluster: str) -> Manifest:
    since = (datetime.now(UTC) - timedelta(hours=1)).replace(microsecond=0)
    assignment = {"name": "main", "count": 1, "flavors": {GPU: "any"}, "resourceUsage": {GPU: "8"}}
    said = {
        "status": "True",
        "reason": "Admitted",
        "message": f"Sent to {cluster}.",
        "lastTransitionTime": since,
    }
    return {
        "admission": {"clusterQueue": team, "podSetAssignments": [assignment]},
        "clusterName": cluster,
        "conditions": [said | {"type": kind} for kind in ("QuotaReserved", "Admitted")],
    }


async def until_drawn(page: Page, view: str, selector: str = "main h1") -> float:
    started = time.monotonic()
    await page.evaluate(
        "view => { document.querySelector('main').replaceChildren(); location.hash = view }", view
    )
    await page.locator(selector).first.wait_for()
    return time.monotonic() - started


async def browse(page: Page, server: psutil.Process, clusters: int, jobs: int) -> float:
    """Gives the slowest median."""
    await until_drawn(page, "jobs", "tbody tr")
    print(f"First Jobs drawn {time.time() - server.create_time():.0f} s after the start")
    await until_drawn(page, "clusters", f".value:text-is('{8 * RUNNING_ON_EACH * clusters:,}')")
    print(f"Every cluster's GPUs counted {time.time() - server.create_time():.0f} s after the start")
    started, cpu = time.monotonic(), sum(server.cpu_times()[:2])
    seconds: dict[str, list[float]] = {view: [] for view in VIEWS}
    ages = []
    for _ in range(VISITS):
        for view, taken in seconds.items():
            taken.append(await until_drawn(page, view))
            answer = await page.request.get(page.url.partition("#")[0] + "api/v1/dashboard/jobs")
            ages.append(time.time() - (await answer.json())["updated"])
            await asyncio.sleep(2)
    share = (sum(server.cpu_times()[:2]) - cpu) / (time.monotonic() - started)
    memory = server.memory_info().rss / 2**20
    seconds["one Job"] = [await until_drawn(page, f"job/Job/team7/job{jobs - TEAMS + 7}")]
    for view, taken in seconds.items():
        print(f"{view}: median {statistics.median(taken):.2f} s, slowest {max(taken):.2f} s")
    print(f"Age of the figures: median {statistics.median(ages):.0f} s, most {max(ages):.0f} s")
    print(f"While browsing: {share:.2f} cores and {memory:,.0f} MiB")
    started = time.monotonic()
    await page.locator("[aria-label='As recorded'], [aria-label=Explanation] .warn").wait_for()
    outcome = "came" if await page.get_by_role("region", name="As recorded").count() else "failed"
    print(f"The Job's explanation {outcome} after {time.monotonic() - started:.0f} s more")
    return max(map(statistics.median, seconds.values()))


async def measure(clusters: int, jobs: int) -> None:
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise SystemExit("chromium is not on the PATH.")
    async with Sandbox() as sandbox:
        hub, member = [
            await sandbox.add_cluster(name, controller_manager=False, kubelets=False)
            for name in ("hub", "member")
        ]
        print(f"Loading {clusters:,} clusters and {jobs:,} Jobs...", file=sys.stderr)
        async with Client(load_connection(hub.kubeconfig)) as client:
            await load_hub(client, await load_member(member), clusters)
            job, workload = await first_job(client)
        await hub.stop_api_server()
        await store(sandbox, copies(job, workload, clusters, jobs))
        await hub.start_api_server()
        command = [sys.executable, "-m", "berth", "serve", "--port=0", f"--kubeconfig={hub.kubeconfig}"]
        server = sandbox.group.start(
            "serve", command, log=(log := sandbox.directory / "serve.log"), cwd=sandbox.directory
        )

        async def address() -> re.Match[str] | None:
            return re.search(r"http://127[.\d:]+", await asyncio.to_thread(log.read_text))

        async def is_serving() -> bool:
            return bool(await address())

        await server.wait_until(is_serving)
        found = await address()
        assert found
        async with async_playwright() as playwright:
            page = await (await playwright.chromium.launch(executable_path=chromium)).new_page()
            page.set_default_timeout(600_000 * SCALE)
            await page.goto(found[0])
            slowest = await browse(page, psutil.Process(server.pid), clusters, jobs)
    if slowest >= TARGET_SECONDS * SCALE:
        raise SystemExit(f"Missed the target: each view drawn in under {TARGET_SECONDS:g} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=1000 * SCALE)
    parser.add_argument("--jobs", type=int, default=50_000 * SCALE)
    arguments = parser.parse_args()
    process.run(measure(arguments.clusters, arguments.jobs))
