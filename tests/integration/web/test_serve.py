"""One hub and one cluster, seen through `explain`, `doctor`, `snapshot`, the API and MCP."""

import asyncio
import json
import re
import shlex
import sys
from contextlib import asynccontextmanager

import aiohttp
import httpx2
import pytest
import pytest_asyncio
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import expect

from berth.api.batch import Job
from berth.api.kueue import QUEUE_LABEL
from berth.api.managed_clusters import AddOnPlacementScore, ManagedClusterSetBinding
from berth.api.optimize import PlacementBinding
from berth.api.pod import Pod
from berth.api.sizing import SizingPolicy
from berth.app.install import install
from berth.doctor.live import examine
from berth.explain.live import explain
from berth.kube import installer
from berth.kube.crds import Definition
from berth.sandbox.sandbox import together
from tests.integration.charts import deploy
from tests.integration.dispatch.fleet import SCORE, SCORES, DispatchEnv, pod_template
from tests.integration.membership import BerthProcess, berth, connect
from tests.integration.optimize.hub import load_example
from tests.integration.web.browser import chromium
from tests.waiting import eventually

module_fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")
pytestmark = pytest.mark.asyncio(loop_scope="module")
RBAC = "rbac.authorization.k8s.io/v1"


@module_fixture
async def env(sandbox, tmp_path_factory):
    """`sent` is on the cluster, and `wide` waits."""
    hub, spoke = await together(
        *(
            sandbox.add_cluster(name, controller_manager=False, kubelets=False)
            for name in ("seen-hub", "seen-spoke")
        )
    )
    async with connect(hub) as client:
        await install(client, standalone=True)
    async with DispatchEnv(hub, {"spoke1": spoke}, tmp_path_factory.mktemp("seen")) as env:
        await env.set_up({"spoke1": [4, 4]})
        async with env.dispatching():
            await env.reaches(await env.submit("sent", gpus=4), "Starting", "spoke1")
            await env.reaches(await env.submit("wide", gpus=8), "Waiting", saying="Insufficient")
        env.flags = [f"--kubeconfig={hub.kubeconfig}", f"--kueue-namespace={env.name}"]
        yield env
    for cluster in (hub, spoke):
        sandbox.remove_cluster(cluster.name)


@asynccontextmanager
async def serving(env, *, guarded):
    """As the chart runs it behind a proxy, except that the open one asks for no token."""
    serve = {"enabled": True, "allowWrites": guarded, "behindTLSProxy": True}
    values = {"kueueNamespace": env.name, "serve": serve}
    arguments = (await deploy(env.hub_cluster, "hub", **values))["serve"].arguments()
    if not guarded:
        arguments = [each for each in arguments if each not in ("--require-token", "--behind-tls-proxy")]
    log = env.folder / f"guarded-{guarded}.log"
    with BerthProcess(log, *arguments):
        yield (await eventually(lambda: re.search(r"http://127[.\d:]+", log.read_text())))[0]


@module_fixture
async def open_url(env):
    async with serving(env, guarded=False) as url:
        yield url


@module_fixture
async def guarded_url(env):
    async with serving(env, guarded=True) as url:
        yield url


async def call(method, url, body=None, **headers):
    async with aiohttp.request(method, url, json=body, headers=headers) as response:
        return response.status, await response.json()


async def run(*arguments):
    return await asyncio.to_thread(berth, *arguments)


async def token(env, name, role=""):
    await env.hub_cluster.kubectl("create", "serviceaccount", name, "-n", env.name)
    if role:
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": env.name}]
        binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects}
        await env.apply(
            {"apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": {"name": name}, **binding}
        )
    return "Bearer " + (await env.hub_cluster.kubectl("create", "token", name, "-n", env.name)).strip()


def without_ages(explanation):
    for section in explanation["now"]:
        if "Age" in section["columns"]:
            for row in section["rows"]:
                assert re.fullmatch(r"\d+[sm]", row.pop(section["columns"].index("Age")))
    return explanation


async def test_the_command_the_api_and_mcp_give_the_same_explanation(env, open_url):
    stdio = StdioServerParameters(
        command=sys.executable, args=["-m", "berth", "serve", "--stdio", *env.flags]
    )
    arguments = {"kind": "job", "name": "wide", "namespace": env.name}
    explanations = [
        json.loads((await run("explain", "job", "wide", "-n", env.name, "-o", "json", *env.flags)).stdout)
    ]
    explanations.append((await call("GET", f"{open_url}/api/v1/explain/job/{env.name}/wide"))[1])
    for server in (f"{open_url}/mcp", stdio):
        async with Client(server) as client:
            explanations.append((await client.call_tool("explain", arguments)).structured_content)
    explanation, *others = map(without_ages, explanations)
    assert others == [explanation] * 3
    assert explanation["advice"] == ["Create it again with 4 nvidia.com/gpu, not 8, and it goes to spoke1."]
    assert "2 Insufficient nvidia.com/gpu" in explanation["recorded"][0]["text"][0]
    assert explanation["now"][2]["rows"][0][:3] == ["spoke1", "selected", 90]


async def test_a_story_keeps_what_was_recorded_apart_from_what_holds_now(env):
    spoke = env.spokes["spoke1"]
    first, second = (
        each["metadata"]["name"] for each in await spoke.list_dicts(await spoke.discover("v1", "Node"))
    )
    kept = {"nodes": 2, "feasible": 2, "scores": {"Fit": 61}, "runnerUp": {"node": second, "total": 54}}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "sent", "uid": "any", "controller": True}
    metadata = {
        "name": "sent-0",
        "ownerReferences": [owner],
        "annotations": {"berth.dev/decision": json.dumps(kept)},
    }
    await spoke.create(
        Pod.resource, {"metadata": metadata, "spec": pod_template(4, nodeName=first)["spec"]}, env.name
    )
    await env.score({"spoke1": 7})
    text = (await run("explain", "job", "sent", "-n", env.name, *env.flags)).stdout
    recorded, now = text.split("If decided now")
    assert "Sent to spoke1 (score 90)" in recorded
    assert f"2 of 2 nodes fitted; it scored 61, and {second} 54" in recorded
    assert "It would go to spoke1 (score 7)" in now
    await env.score({"spoke1": 90})

    pod = await explain(spoke, "pod", "sent-0", env.name)
    assert (pod.verdict, len(pod.now[0].rows)) == (f"Pending on {first}.", 2)
    placement = await explain(env.hub, "placement", env.name, env.name)
    assert (placement.recorded[0].text, placement.now[1].rows[0][:2]) == (
        ["No controller has decided it."],
        ["spoke1", 90],
    )


async def test_a_story_knows_that_a_namespace_without_secrets_lacks_the_jobs_own(env):
    async with env.dispatching():
        job = await env.submit(volumes=[{"name": "key", "secret": {"secretName": "key"}}])
    explanation = await explain(env.hub, "job", job, env.name, env.name)
    assert explanation.advice == ["Create what is missing on spoke1: Secret key does not exist."]
    await env.hub.delete(Job.resource, job, env.name)


async def test_a_story_says_that_the_sizer_is_adding_nodes(env):
    spoke, group = env.spokes["spoke1"], {"kind": "MachineSet", "namespace": "machines", "name": "gpu"}
    await installer.install(spoke, [Definition(SizingPolicy)])
    await spoke.apply(
        SizingPolicy.resource,
        {"metadata": {"name": "p"}, "spec": {"mode": "Act", "groups": [group | {"maxReplicas": 3}]}},
    )
    counts = dict.fromkeys(("ready", "failed", "unusable", "leaving"), 0) | dict.fromkeys(
        ("replicas", "booting", "wanted", "desired"), 1
    )
    status = {"groups": [group | counts | {"decidedBy": "Pods", "message": "1 pod waits"}]}
    await spoke.patch(SizingPolicy.resource, "p", {"status": status}, subresource="status")
    job = await explain(env.hub, "job", "wide", env.name, env.name)
    assert job.advice[-1] == "On spoke1: The sizer is adding 1 to MachineSet machines/gpu: 1 pod waits"
    assert "should have 1, decided by Pods" in (await explain(spoke, "nodegroup", "gpu", "")).verdict
    await spoke.delete(SizingPolicy.resource, "p")


async def test_a_snapshot_plans_as_the_hub_decides_and_holds_no_secret(env):
    folder = env.folder / "snapshot"
    saved = await run("snapshot", str(folder), *env.flags)
    assert saved.returncode == 0, saved.stderr
    planned = await run(*shlex.split(saved.stdout.partition("berth ")[2]), "-o", "json")
    assert {each["name"]: each["cluster"] for each in json.loads(planned.stdout)["jobs"]} == {
        "sent": "spoke1",
        "wide": None,
    }
    kinds = {
        item["kind"] for file in folder.rglob("*.json") for item in json.loads(file.read_text())["items"]
    }
    assert {"Node", "Workload"} <= kinds
    assert not {"Secret", "ConfigMap"} & kinds


async def test_the_server_plans_queued_jobs_as_the_command_does(env, open_url):
    def job(name, gpus):
        metadata = {"name": name, "namespace": env.name, "labels": {QUEUE_LABEL: env.name}}
        spec = {"template": pod_template(gpus)}
        return json.dumps({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})

    (added := env.folder / "added.json").write_text(job("x-fits", 4) + job("y-too-late", 4))
    status, served = await call("POST", f"{open_url}/api/v1/plan", {"manifests": added.read_text()})
    assert (status, served["errors"]) == (200, [])
    saved = await run("snapshot", str(env.folder / "for-plan"), *env.flags)
    planned = await run(*shlex.split(saved.stdout.partition("berth ")[2]), "-f", str(added), "-o", "json")
    expected = {"sent": "spoke1", "wide": None, "x-fits": "spoke1", "y-too-late": None}
    for answer in served, json.loads(planned.stdout):
        assert {each["name"]: each["cluster"] for each in answer["jobs"]} == expected
    assert (await call("POST", f"{open_url}/api/v1/plan", {"profile": "gpu-packing"}))[0] == 200
    assert (await call("POST", f"{open_url}/api/v1/plan", {"profile": "unknown"}))[0] == 422


async def test_the_doctor_finds_each_mistake(env):
    async def found():
        return [
            f"{each.subject}: {each.problem}; {each.fix}"
            async for each in examine(env.hub, env.name, "kube-system")
        ]

    [only] = await found()
    assert "run `berth hub`" in only
    elsewhere = [each.problem async for each in examine(env.hub, "default", "kube-system")]
    assert elsewhere[1:] == [f"the hub's Kueue namespace is {env.name}, not default"]
    await env.hub.patch(
        AddOnPlacementScore.resource,
        SCORES,
        {"status": {"scores": [{"name": f"{SCORE}s", "value": 1}]}},
        "spoke1",
        subresource="status",
    )
    await env.hub.apply(AddOnPlacementScore.resource, {"metadata": {"name": "applied"}}, "spoke1")
    rights = await env.spokes["spoke1"].discover(RBAC, "RoleBinding")
    [binding] = await env.spokes["spoke1"].list_dicts(rights, env.name)
    await env.spokes["spoke1"].delete(rights, binding["metadata"]["name"], env.name)

    async def names(*phrases):
        text = "\n".join(await found())
        assert [phrase for phrase in phrases if phrase not in text] == [], text
        return True

    await eventually(
        lambda: names(f"they have {SCORES}/{SCORE}s", "applied: it has no scores on spoke1", "forbidden to")
    )
    await env.hub.delete(ManagedClusterSetBinding.resource, "global", env.name)
    await names("create a ManagedClusterSetBinding", f"AdmissionCheck {env.name}: it is inactive")
    await env.set_up({"spoke1": []})


async def test_the_official_client_runs_scores_optimize_and_reset(env, open_url, guarded_url):
    request = await load_example(env.hub, env.name)
    status, shown = await call("POST", f"{open_url}/optimize", request)
    assert (status, shown["objective_value"], shown["applied"]) == (200, 205, False)
    assert (await call("POST", f"{open_url}/optimize", request | {"dry_run": True}))[0] == 422
    assert (await call("POST", f"{open_url}/reset", {"namespace": env.name}))[0] == 403
    assert await env.hub.list(PlacementBinding, env.name) == []

    headers = {"Authorization": await token(env, "admin", "cluster-admin")}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{guarded_url}/mcp", http_client=http)) as client,
    ):

        async def tool(name, **arguments):
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result.content
            return result.structured_content

        listed = await tool("get_addonplacementscores_addonplacementscores_get", namespace="tokyo")
        assert [each["metadata"]["name"] for each in listed["items"]] == ["throughput"]
        assert (await tool("scores", resource=SCORES))["items"][0]["value"] == 90
        applied = await tool("optimize_optimize_post", **request)
        assert (applied["applied"], applied["output_yaml"]) == (True, shown["output_yaml"])
        assert len(await env.hub.list(PlacementBinding, env.name)) == 2
        assert len((await tool("reset_reset_post", namespace=env.name))["deleted"]) == 7

        table = "timestamp,value\n" + "".join(f"2026-01-01T{hour:02}:00:00Z,5\n" for hour in range(12))
        assert (await tool("forecast", table=table, horizon=1))["series"]["value"][0]["value"] == 5
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "new"}, "spec": pod_template()["spec"]}
        assert "new" in [each["name"] for each in (await tool("plan", manifests=json.dumps(pod)))["pods"]]
        assert (
            "there is no Job"
            in (await client.call_tool("explain", {"kind": "job", "name": "other"})).content[0].text
        )


async def test_without_a_token_or_the_right_nothing_is_read_or_changed(env, open_url, guarded_url):
    request, nobody = await load_example(env.hub, env.name), await token(env, "nobody")
    bodies = {"/optimize": request, "/api/v1/forecast": {"table": "", "horizon": 1}}
    for template, methods in (await call("GET", f"{open_url}/openapi.json"))[1]["paths"].items():
        path = re.sub(r"\{\w+\}", "job", template)
        for method in methods if path.startswith(("/api", "/optimize", "/reset", "/addon")) else ():
            body = bodies.get(path, {}) if method == "post" else None
            statuses = [
                (await call(method, guarded_url + path, body, **headers))[0]
                for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": nobody})
            ]
            assert statuses == [401, 401, 422 if "forecast" in path else 403], (
                path
            )  # A forecast reads nothing.
    assert (await call("POST", f"{guarded_url}/mcp", {}))[0] == 401
    async with (
        httpx2.AsyncClient(headers={"Authorization": nobody}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{guarded_url}/mcp", http_client=http)) as client,
    ):
        assert "forbidden" in (await client.call_tool("optimize_optimize_post", request)).content[0].text
    assert await env.hub.list(PlacementBinding, env.name) == []


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"Host": "site.example"}, 421),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
async def test_another_sites_page_cannot_reach_the_loopback_server(open_url, headers, expected):
    assert (await call("GET", f"{open_url}/api/v1/jobs", **headers))[0] == expected


@module_fixture
async def page():
    async with chromium() as browser:
        yield await browser.new_page()


async def test_a_job_appears_in_the_dashboard_and_opens_its_story_with_markup_as_text(env, open_url, page):
    markup, crashes = "<img src=x><b>bold</b>", []
    page.on("pageerror", crashes.append)
    await page.goto(f"{open_url}/#jobs")
    await expect(page.get_by_role("link", name="wide")).to_be_visible()
    async with env.dispatching():
        job = await env.submit(volumes=[{"name": "key", "secret": {"secretName": markup}}])
        await expect(page.get_by_role("row").filter(has_text=job)).to_contain_text(
            f"Secret {markup} does not exist"
        )
    await page.get_by_role("link", name=job).press("Enter")
    _, explanation = await call("GET", f"{open_url}/api/v1/explain/job/{env.name}/{job}")
    for title, part in (("As recorded", "recorded"), ("If decided now", "now")):
        region = page.get_by_role("region", name=title)
        await expect(region.locator("h3")).to_have_text([each["title"] for each in explanation[part]])
        await expect(region.locator("p")).to_have_text(
            [line for each in explanation[part] for line in each["text"]]
        )
    await expect(page.get_by_role("region", name="What would help")).to_contain_text(markup)
    assert await page.locator("main img, main b:text-is('bold')").count() == 0

    for view, text in (
        ("Overview", "spoke1"),
        ("Teams", "4 of 1,000"),
        ("Placements", "spoke1 90"),
        ("GPUs", "2 nodes, 4 GPUs free"),
        ("Sizing", "no SizingPolicy"),
    ):
        await page.get_by_role("link", name=view, exact=True).press("Enter")
        await expect(page.locator("main")).to_contain_text(text)
    assert crashes == []
    await env.hub.delete(Job.resource, job, env.name)


async def test_the_dashboard_asks_for_a_token_and_says_when_it_is_out_of_date(env, guarded_url, page):
    await page.goto(f"{guarded_url}/#gpus/%")  # An address that cannot be read gives the first view.
    await page.get_by_label("Kubernetes token").fill((await token(env, "viewer", "cluster-admin")).split()[1])
    await page.keyboard.press("Enter")
    await expect(page.locator("main")).to_contain_text("spoke1")
    await page.context.set_offline(True)
    await expect(page.get_by_role("status")).to_contain_text("does not answer. This is from")
    await page.context.set_offline(False)
