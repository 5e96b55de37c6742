"""Chromium drives each view, and its numbers are compared with what the API servers hold."""

import json
import os
import re
import signal
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from berth.api.batch import Job
from berth.api.codec import encode
from berth.api.gpu import DEVICE_ANNOTATION, GPU, GPU_SHARE
from berth.api.kueue import QUEUE_LABEL, TIME_LIMIT_LABEL, ClusterQueue
from berth.api.lease import Lease
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.meta import Namespace
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.api.topology import Topology
from berth.app.install import install
from berth.kube import installer
from berth.kube.crds import Definition
from berth.registration.accounts import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, SERVICE_ACCOUNTS
from berth.sandbox.nodes import node_manifest
from berth.sandbox.sandbox import together
from berth.usage.prices import PRICE_ANNOTATION
from berth.usage.records import Record, record_of
from berth.usage.runs import Run
from tests.integration.dispatch.fleet import OCM, DispatchEnv, manifest, pod_template, queue_spec
from tests.integration.dispatch.kubelet_logs import serving_logs
from tests.integration.membership import BerthProcess, connect
from tests.integration.web.browser import chromium
from tests.waiting import eventually

module_fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")
pytestmark = pytest.mark.asyncio(loop_scope="module")
AMD, LONG = "amd.com/gpu", "sweep-" + "x" * 57
UNKNOWN = "\N{EN DASH}"
GROUP = {"kind": "MachineSet", "namespace": "machines", "name": "gpu"}
VIEWS = "Overview", "Teams", "Jobs", "GPUs", "Usage", "Sizing", "Placements"


def ago(**duration):
    return f"{datetime.now(UTC) - timedelta(**duration):%Y-%m-%dT%H:%M:%SZ}"


async def add_nodes(env):
    """West has one node of each kind that is easily counted wrong."""
    west = env.spokes["west"]
    await installer.install(west, [Definition(Topology), Definition(SizingPolicy)])
    await west.apply(
        Topology.resource, {"metadata": {"name": "t"}, "spec": {"levels": [{"nodeLabel": "rack"}]}}
    )
    nodes = {
        name: node_manifest(name, gpus=gpus, labels={"rack": rack})
        for name, gpus, rack in [("big", 8, "r1"), ("shares", 2, "r1"), ("dead", 8, "r2"), ("amd", 0, "r2")]
    }
    nodes["dead"]["status"]["conditions"][0]["status"] = "Unknown"
    nodes["dead"]["spec"] = {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]}
    for amounts in ("capacity", "allocatable"):
        nodes["amd"]["status"][amounts][AMD] = "4"
    for node in nodes.values():
        await west.create(Node.resource, node)
    for index in range(3):
        container = {"name": "main", "image": "x", "resources": {"limits": {GPU_SHARE: 300}}}
        metadata = {"name": f"share-{index}", "annotations": {DEVICE_ANNOTATION: "0"}}
        spec = {"nodeName": "shares", "containers": [container]}
        await west.create(Pod.resource, {"metadata": metadata, "spec": spec}, env.name)


async def run_pod(env, job, cluster, node, gpus):
    """As the Job controller and a kubelet would have, an hour ago."""
    await env.reaches(job, "Starting", cluster)
    client = env.spokes[cluster]

    async def resumed():
        copy = await client.get_dict(Job.resource, job, env.name)
        return None if copy["spec"]["suspend"] else copy

    copy = await eventually(resumed)
    owner = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": job,
        "uid": copy["metadata"]["uid"],
        "controller": True,
    }
    metadata = {
        "name": f"{job}-0",
        "labels": copy["spec"]["selector"]["matchLabels"],
        "ownerReferences": [owner],
    }
    await client.create(
        Pod.resource, {"metadata": metadata, "spec": pod_template(gpus, nodeName=node)["spec"]}, env.name
    )
    status = {"phase": "Running", "startTime": ago(hours=1)}
    await client.patch(Pod.resource, f"{job}-0", {"status": status}, env.name, subresource="status")
    status = {"active": 1, "ready": 1, "startTime": ago(hours=1)}
    await client.patch(Job.resource, job, {"status": status}, env.name, subresource="status")
    await env.reaches(job, "Running", cluster)


async def add_record(env):
    now = int(time.time())
    runs = [
        Run(
            uid,
            "Job",
            "other",
            uid,
            "",
            "other",
            "other",
            "east",
            now - 9000,
            now - start,
            now - end,
            outcome,
            {"any": 4},
        )
        for uid, start, end, outcome in [("a", 7200, 3600, "Preempted"), ("b", 8400, 1200, "Succeeded")]
    ]
    await env.hub.create(Record.resource, json.loads(encode(record_of("runs", env.name, runs))), env.name)


async def sign_in_as(env, name, role, binding=ROLE_BINDINGS):
    await env.hub.apply(SERVICE_ACCOUNTS, {"metadata": {"name": name}}, env.name)
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": env.name}]
    body = {
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": subjects,
    }
    await env.hub.apply(binding, body, env.name * binding.namespaced)
    reply = await env.hub.create(SERVICE_ACCOUNTS, {"spec": {}}, env.name, name=name, subresource="token")
    return json.loads(reply)["status"]["token"]


def gpu_utilization(namespace):
    """As Prometheus answers. `train` uses four of its six GPUs."""
    user = {"exported_namespace": namespace, "exported_pod": "train-0"}
    labels = [{"Hostname": "big", "gpu": str(gpu), **(user if gpu < 6 else {})} for gpu in range(8)]
    result = [{"metric": each, "value": [0, "90" if gpu < 4 else "0"]} for gpu, each in enumerate(labels)]

    async def answer(_):
        return web.json_response({"status": "success", "data": {"resultType": "vector", "result": result}})

    return answer


@module_fixture
async def env(sandbox, tmp_path_factory):
    """`small` runs on east and `train` on west. `unbound` was sent to west and has no pod. Three wait."""
    hub, east, west = clusters = await together(
        *(sandbox.add_cluster(f"shown-{name}", controller_manager=False, kubelets=False) for name in "hew")
    )
    async with connect(hub) as client:
        await install(client, standalone=True)
    async with DispatchEnv(hub, {"east": east, "west": west}, tmp_path_factory.mktemp("shown")) as env:
        await env.set_up({"east": [2], "west": []}, overflow=True, gpus=8, cohortName="lab")
        await add_nodes(env)
        await env.hub.apply(Namespace.resource, {"metadata": {"name": "other"}})
        await env.apply(
            manifest("ResourceFlavor", "any", annotations={PRICE_ANNOTATION: "2.50"}),
            manifest("ClusterQueue", "other", queue_spec([env.name], 2, cohortName="lab")),
            manifest("LocalQueue", "other", {"clusterQueue": "other"}, "other"),
        )
        await add_record(env)
        limit = {TIME_LIMIT_LABEL: "36000"}
        async with env.dispatching():
            [east_node] = await env.spokes["east"].list(Node)
            await run_pod(env, await env.submit("small", gpus=2, labels=limit), "east", east_node.name, 2)
            await run_pod(env, await env.submit("train", gpus=6, labels=limit), "west", "big", 6)
            await env.reaches(await env.submit("unbound", gpus=2, labels=limit), "Starting", "west")
            for name in ("next-12", LONG):
                await env.reaches(await env.submit(name, gpus=2), "Waiting", saying="quota")
                # Times are whole seconds, and within one the line is in the order of the server's list.
                second = int(time.time())
                await eventually(lambda second=second: time.time() >= second + 1)
            metadata = {"name": "foreign", "labels": {QUEUE_LABEL: "other"}}
            await env.hub.create(
                Job.resource, {"metadata": metadata, "spec": {"template": pod_template()}}, "other"
            )

            async def counted():
                return [each.status.pending_workloads for each in await env.hub.list(ClusterQueue)] == [1, 2]

            await eventually(counted, interval=0.2)
        env.token = await sign_in_as(env, "owner", "cluster-admin", CLUSTER_ROLE_BINDINGS)
        yield env
    for cluster in clusters:
        sandbox.remove_cluster(cluster.name)


@module_fixture
async def url(env):
    """It is not told the Kueue namespace."""
    prometheus, log = web.Application(), env.folder / "serve.log"
    prometheus.router.add_route("*", "/api/v1/query", gpu_utilization(env.name))
    async with (
        TestServer(prometheus, host="127.0.0.1") as server,
        serving_logs(env.spokes["west"], env.folder),
    ):
        flags = (
            f"--kubeconfig={env.hub_cluster.kubeconfig}",
            f"--prometheus=west=http://127.0.0.1:{server.port}",
        )
        with BerthProcess(log, "serve", "--port=0", "--require-token", *flags):
            yield (await eventually(lambda: re.search(r"http://127[.\d:]+", log.read_text())))[0]
    assert "Traceback" not in log.read_text()


@module_fixture
async def tab(url):
    async with chromium() as browser:
        page = await browser.new_page()
        page.crashes = []
        page.on("pageerror", lambda error: page.crashes.append(error))
        await page.goto(url)
        yield page


async def sign_in(page, token):
    await expect(page.locator("#sign-out:visible, #login:visible")).to_have_count(1)
    if await page.locator("#sign-out").is_visible():
        await page.locator("#sign-out").click()
    await page.get_by_label("Kubernetes token").fill(token)
    await page.keyboard.press("Enter")


@pytest_asyncio.fixture(loop_scope="module")
async def page(env, tab):
    if await tab.evaluate("sessionStorage.getItem('token')") != env.token:
        await sign_in(tab, env.token)
        await expect(tab.get_by_role("link", name="Teams")).to_be_visible()
    yield tab
    assert tab.crashes == []


async def visit(page, address):
    await page.evaluate("address => { location.hash = address }", address)


def row(page, name):
    return page.locator("tbody tr").filter(
        has=page.locator("td:first-child", has_text=re.compile(f"^{name}"))
    )


def cell(page, name, title):
    return row(page, name).locator(f"td[data-label='{title}']")


def tile(page, label):
    return page.locator(".tiles > div").filter(has=page.get_by_text(label, exact=True)).locator(".value")


def names(page):
    return page.locator("tbody td:first-child a")


@contextmanager
def frozen(cluster):
    os.kill(pid := cluster.pids["kube-apiserver"], signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


async def counted_by_hand(env, cluster):
    """From the API server's own documents, with none of berth's arithmetic."""
    client, found, devices = env.spokes[cluster], Counter(), set()
    for node in await client.list_dicts(Node.resource):
        is_ready = node["status"]["conditions"][0]["status"] == "True"
        found["Free" if is_ready else "Unusable"] += sum(
            int(node["status"]["allocatable"].get(each, 0)) for each in (GPU, AMD)
        )
    pods = await client.list_dicts(Pod.resource)
    for pod in pods:
        found["Used"] += int(pod["spec"]["containers"][0]["resources"]["limits"].get(GPU, 0))
        if device := pod["metadata"].get("annotations", {}).get(DEVICE_ANNOTATION):
            devices.add((pod["spec"]["nodeName"], device))
    for job in await client.list_dicts(Job.resource):
        if not job["status"].get("active"):
            found["Held"] += int(job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][GPU])
    found["Used"] += len(devices)
    found["Free"] -= found["Used"] + found["Held"]
    return found


async def test_the_overview_counts_each_gpu_as_the_api_servers_have_it(env, page):
    await visit(page, "clusters")
    counted = {name: await counted_by_hand(env, name) for name in env.spokes}
    assert counted["west"] == {"Used": 7, "Held": 2, "Free": 5, "Unusable": 8}
    for title in counted["west"]:
        for name, expected in counted.items():
            await expect(cell(page, name, title)).to_have_text(str(expected[title]))
        total = sum(each[title] for each in counted.values())
        await expect(tile(page, f"GPUs {title.lower()}")).to_have_text(str(total))
    states = Counter(each["status"].get("ready", 0) for each in await env.hub.list_dicts(Job.resource))
    await expect(tile(page, "Jobs running")).to_have_text(str(states[1]))
    await expect(cell(page, "west", "Health")).to_contain_text("No agent")
    await expect(page.get_by_role("status")).to_contain_text("No berth hub is running")


async def test_the_map_has_racks_a_dead_node_shares_idle_gpus_and_every_score(env, page):
    scores = [{"name": f"s{index}", "value": index} for index in range(9)]
    await env.hub.apply(AddOnPlacementScore.resource, body := {"metadata": {"name": "many"}}, "west")
    await env.hub.apply(
        AddOnPlacementScore.resource, body | {"status": {"scores": scores}}, "west", subresource="status"
    )
    await visit(page, "gpus/west")
    for rack, node, said in [
        ("r1", "shares", "1 used, 1 free, 1 in shares"),
        ("r1", "big", "6 used, 2 held, 2 idle"),
        ("r2", "dead", "8 unusable"),
        ("r2", "amd", "4 free"),
    ]:
        found = page.get_by_role("group", name=rack).get_by_role("listitem", name=node)
        await expect(found.get_by_role("img")).to_have_accessible_name(said)
    await expect(tile(page, "GPUs idle")).to_have_text("2")
    await expect(row(page, "many/").locator("[data-label=Value]")).to_have_text(
        [str(each["value"]) for each in scores]
    )
    await page.get_by_role("combobox", name="Cluster").select_option("east")
    await expect(tile(page, "GPUs idle")).to_have_text(UNKNOWN)
    await expect(page.locator("main")).to_contain_text("Idle GPUs are not known")


async def test_the_map_names_pods_only_to_those_who_may_list_them(env, page, url):
    kinds = ["managedclusters", "addonplacementscores", "multikueueclusters", "jobs", "workloads"]
    rules = [{"apiGroups": ["*"], "resources": kinds, "verbs": ["list"]}]
    await env.hub.apply(CLUSTER_ROLES, {"metadata": {"name": "fleet"}, "rules": rules})
    headers = {"Authorization": f"Bearer {await sign_in_as(env, 'fleet', 'fleet', CLUSTER_ROLE_BINDINGS)}"}

    async def users():
        answer = await page.request.get(f"{url}/api/v1/dashboard/gpus?cluster=west", headers=headers)
        return {user["pod"] for node in (await answer.json()).get("rows", ()) for user in node["users"]}

    assert await eventually(users, interval=0.5) == {"another pod", f"{env.name}/train"}
    await visit(page, "gpus/west")
    await expect(page.get_by_role("listitem", name="shares")).to_contain_text(f"{env.name}/share-0")


async def test_teams_have_the_quota_and_the_counts_that_the_hub_wrote(env, page):
    await visit(page, "teams")
    for queue in await env.hub.list_dicts(ClusterQueue.resource):
        team, status = page.get_by_role("region", name=queue["metadata"]["name"]), queue["status"]
        [quota], [usage] = (
            queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"],
            status["flavorsReservation"][0]["resources"],
        )
        borrowed = f", {usage['borrowed']} borrowed" * (usage["borrowed"] != "0")
        said = f"any {GPU}{usage['total']} of {quota['nominalQuota']}{borrowed}, no more available"
        await expect(team.get_by_role("group")).to_have_text(said)
        await expect(team.get_by_role("link")).to_have_text(
            [str(status["reservingWorkloads"]), str(status["pendingWorkloads"])]
        )
    await expect(page.locator("main")).to_contain_text("10 of 8, 2 borrowed")
    other = page.get_by_role("region", name="other")
    await expect(other.get_by_role("img").first).to_have_accessible_name(
        re.compile(r"^used: at most 2\. above: at most 6\.")
    )
    await other.get_by_role("link").last.click()
    await expect(names(page)).to_have_text(["foreign"])


async def test_a_quota_beyond_any_fleet_is_shown_as_no_limit(env, page):
    flavors = [{"name": "any", "resources": [{"name": GPU, "nominalQuota": "1M"}]}]
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}]}
    await env.hub.apply(ClusterQueue.resource, {"metadata": {"name": "starter"}, "spec": spec})
    try:
        await visit(page, "teams")
        team = page.get_by_role("region", name="starter")
        await expect(team.get_by_role("group")).to_have_text(f"any {GPU}0, no limit")
        await expect(team).not_to_contain_text("guarantee now")
        assert re.search(r"starter +- +0, no limit", (await env.berth("status")).stdout)
    finally:
        await env.hub.delete(ClusterQueue.resource, "starter")


async def test_jobs_have_the_places_and_starts_of_the_command_and_keep_what_was_chosen(env, page):
    listed = json.loads((await env.berth("jobs", "-A", "-o", "json")).stdout)["jobs"]
    await visit(page, "jobs")
    await expect(names(page)).to_have_count(len(await env.hub.list(Job)))
    for job in listed:
        await expect(cell(page, job["name"], "State")).to_have_text(job["state"])
        await expect(cell(page, job["name"], "Cluster")).to_have_text(job["cluster"])
        await expect(cell(page, job["name"], "Place")).to_have_text(
            str((job["estimate"] or {}).get("place", ""))
        )
    await expect(cell(page, LONG, "Place")).to_have_text("2")
    await expect(cell(page, "next-12", "Starts in")).to_have_text(re.compile(r"^(9|10)h"))

    await page.keyboard.press("/")
    await page.keyboard.type("12")
    await expect(names(page)).to_have_text(["next-12"])
    await names(page).press("Enter")
    await expect(tile(page, "Place in line")).to_have_text("1")
    await expect(page.get_by_role("region", name="What would help")).to_contain_text("quota")
    await page.go_back()
    await expect(page.get_by_label("Filter by name")).to_have_value("12")
    await expect(names(page)).to_have_text(["next-12"])

    await cell(page, "next-12", "Why").locator("span").select_text()
    selected, updated = await page.evaluate("`${getSelection()}`"), page.locator("#updated")
    await expect(updated).not_to_have_text(await updated.inner_text())
    assert "quota" in selected
    assert await page.evaluate("`${getSelection()}`") == selected


async def test_a_job_has_its_timeline_and_its_logs(env, page):
    await visit(page, f"job/Job/{env.name}/train")
    await expect(page.get_by_role("log")).to_have_text("main starts\nmain ends")
    timeline = page.get_by_role("region", name="Timeline")
    await expect(timeline.locator("b")).to_have_text(["Submitted", "Admitted"])
    admitted = (await env.workload("train")).status.since("Admitted")
    await expect(timeline.locator("time").nth(1)).to_have_attribute(
        "datetime", f"{admitted:%Y-%m-%dT%H:%M:%SZ}"
    )
    await expect(page.get_by_role("region", name="As recorded")).to_contain_text("train-0")


async def test_usage_has_the_hours_and_the_cost_of_the_record(env, page):
    await visit(page, "usage")
    expected = {
        "GPU-hours": "12",
        "Cost": "30.00",
        "Jobs": "2",
        "Mean wait": "20m",
        "Preemptions": "1",
        "Lost GPU-hours": "4",
    }
    for title, text in expected.items():
        await expect(cell(page, "other", title)).to_have_text(text)
    await page.get_by_label("By", exact=True).select_option("cluster")
    await expect(cell(page, "east", "Jobs")).to_have_text("3")


async def test_an_unsatisfied_placement_opens_its_advice(env, page):
    await env.apply(manifest("Placement", "lost", {}, "other", f"{OCM}/v1beta1"))
    await visit(page, "placements")
    await expect(cell(page, env.name, "Best clusters")).to_have_text("✓ east 90west 50")
    await page.get_by_role("link", name="lost").click()
    await expect(page.get_by_role("region", name="What would help")).to_contain_text(
        "Create a ManagedClusterSetBinding"
    )


async def test_sizing_has_each_resize_with_its_reason_and_says_when_the_sizer_has_stopped(env, page):
    west = env.spokes["west"]

    async def report(replicas, desired, message, scaled):
        counts = dict.fromkeys(("booting", "failed", "unusable", "leaving"), 0)
        group = (
            GROUP | counts | {"replicas": replicas, "ready": replicas, "wanted": desired, "desired": desired}
        )
        group |= {"decidedBy": "Pods", "message": message, "lastScaleTime": scaled}
        group["lastWrite"] = {"replicas": desired, "generation": 1}
        cpu = dict.fromkeys(("requested", "current", "wanted", "ready"), 12_100) | {
            "waiting": 0,
            "booting": 0,
        }
        cpu |= {"name": "cpu", "unit": "millicores", "outlook": "Forecast", "forecast": 0}
        await west.patch(
            SizingPolicy.resource,
            "p",
            {"status": {"groups": [group], "resources": [cpu]}},
            subresource="status",
        )

    await west.apply(
        SizingPolicy.resource,
        {"metadata": {"name": "p"}, "spec": {"mode": "Act", "groups": [GROUP | {"maxReplicas": 9}]}},
    )
    await report(1, 1, "enough", ago(hours=1))
    await visit(page, "sizing")
    policy = page.get_by_role("region", name="p on west")
    await expect(policy).to_contain_text("Forecast 0")
    await expect(policy).to_contain_text("Demand 12,100")
    await expect(policy).to_contain_text("No sizer runs on this cluster")
    role = await west.get_dict(CLUSTER_ROLES, "berth:dispatch:west")
    of_an_old_join = [each for each in role["rules"] if each["resources"] != ["leases"]]
    await west.patch(CLUSTER_ROLES, "berth:dispatch:west", {"rules": of_an_old_join})
    await expect(policy).to_contain_text("may have stopped")
    await report(1, 3, "2 pods wait", now := ago(seconds=0))
    await report(3, 3, "enough", now)
    await expect(policy.get_by_role("listitem")).to_have_text(
        [re.compile("^From 1 to 3 .*2 pods wait"), re.compile("^To 1 ")]
    )

    await west.patch(CLUSTER_ROLES, "berth:dispatch:west", {"rules": role["rules"]})
    await expect(policy).to_contain_text("No sizer runs on this cluster")
    spec = {"holderIdentity": "sizer", "renewTime": ago(hours=-1).replace("Z", ".000000Z")}
    await west.apply(Lease.resource, {"metadata": {"name": "berth-sizer"}, "spec": spec}, env.name)
    await expect(policy.get_by_role("heading").first).to_contain_text("Running")
    await policy.get_by_role("link", name="gpu").click()
    await expect(page.locator("main")).to_contain_text("It has 3 replicas and should have 3")


async def test_every_view_is_reached_by_keyboard_and_fits_a_phone(page):
    await page.set_viewport_size({"width": 360, "height": 740})
    await visit(page, "placements")
    for name in VIEWS:
        await page.locator("#skip").focus()
        for _ in range(VIEWS.index(name) + 1):
            await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator("nav [aria-current]")).to_have_text(name)
        await expect(page.locator("main .card").first).to_be_visible()
        is_too_wide = "boxes => boxes.filter(each => each.scrollWidth > each.clientWidth).length"
        assert await page.locator("html, .card").evaluate_all(is_too_wide) == 0, name
        if name == "Jobs":
            await row(page, LONG).scroll_into_view_if_needed()
            for title in ("Job", "State", "Place", "Why"):
                await expect(cell(page, LONG, title)).to_be_in_viewport(ratio=0.9)
    await page.set_viewport_size({"width": 1280, "height": 720})


async def test_a_frozen_cluster_is_unknown_and_spoils_no_other(env, page):
    await visit(page, "clusters")
    await expect(cell(page, "east", "Used")).to_have_text("2")
    with frozen(env.spoke_clusters["east"]):
        await expect(cell(page, "east", "Health")).to_contain_text("Unreachable")
        for title in ("Used", "Free"):
            await expect(cell(page, "east", title)).to_have_text(UNKNOWN)
        await expect(tile(page, "GPUs used")).to_have_text("7")
        await expect(page.locator("main")).to_contain_text("The GPUs of 1 are not known")
        await visit(page, "sizing")
        await expect(page.locator("main")).to_contain_text("The policies of east are not known")
        await visit(page, "gpus/east")
        await expect(page.locator("main")).to_contain_text("The nodes of east are not known")
        await page.get_by_role("combobox", name="Cluster").select_option("west")
        await expect(tile(page, "GPUs free")).to_have_text("5")
    await visit(page, "clusters")
    await expect(cell(page, "east", "Used")).to_have_text("2")


async def test_a_cluster_that_is_cut_off_is_named_on_the_page_of_its_job(env, page):
    env.links["east"].cut()
    try:
        await visit(page, f"job/Job/{env.name}/small")
        for title in ("Logs", "As recorded"):
            await expect(page.get_by_role("region", name=title)).to_contain_text("east cannot be read")
    finally:
        env.links["east"].mend()


async def test_the_time_of_the_update_stops_with_the_hub(env, page):
    await visit(page, "teams")
    await expect(page.get_by_role("region", name="other")).to_be_visible()
    with frozen(env.hub_cluster):
        stopped = datetime.now(UTC).astimezone() + timedelta(seconds=1)
        await expect(page.get_by_role("status")).to_contain_text("This is from")
        shown = (await page.locator("#updated").inner_text()).removeprefix("Updated ")
        assert shown in {f"{stopped - timedelta(seconds=seconds):%H:%M:%S}" for seconds in range(120)}
    await expect(page.get_by_role("status")).not_to_contain_text("This is from")


async def test_a_user_of_one_namespace_sees_its_jobs_and_no_others_until_the_token_is_revoked(env, page, url):
    await visit(page, "")
    await sign_in(page, "eyJhbGciOi…")
    await expect(page.get_by_role("status")).to_contain_text("not a whole token")
    await page.reload()
    await sign_in(page, token := await sign_in_as(env, "researcher", "berth-researcher"))
    own = [each.name for each in await env.hub.list(Job, env.name)]
    await expect(names(page)).to_have_count(len(own))
    assert sorted(await names(page).all_inner_texts()) == own
    await expect(page.locator("nav a:visible")).to_have_text(["Jobs"])
    await expect(cell(page, LONG, "Place")).to_have_text("2")
    await page.get_by_role("link", name="train").click()
    await expect(page.get_by_role("log")).to_contain_text("main starts")
    await expect(page.get_by_role("region", name="As recorded")).to_be_visible()

    async def answer(token, path):
        return await page.request.get(f"{url}/api/v1/{path}", headers={"Authorization": f"Bearer {token}"})

    others = [
        "jobs",
        "jobs?namespace=other",
        "job/Job/other/foreign",
        "logs/Job/other/foreign",
        "teams",
        "gpus",
        "usage",
    ]
    for path in (*(f"dashboard/{each}" for each in others), "explain/job/other/foreign"):
        assert (await answer(token, path)).status == 403, path
    viewer = await sign_in_as(env, "viewer", "berth-job-viewer")
    rows = (await (await answer(viewer, f"dashboard/jobs?namespace={env.name}")).json())["rows"]
    assert [each["estimate"] for each in rows] == [None] * len(own)
    for path in (f"dashboard/logs/Job/{env.name}/train", f"explain/job/{env.name}/train"):
        assert (await answer(viewer, path)).status == 403, path

    await env.hub.delete(SERVICE_ACCOUNTS, "researcher", env.name)
    await expect(page.get_by_label("Kubernetes token")).to_be_visible()
    await expect(page.locator("main")).to_be_empty()
