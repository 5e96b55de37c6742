"""The Dynamic Scoring Framework's own manifests and dashboard, served by berth's processes."""

import asyncio
import json
import re
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
import pytest_asyncio
from aiohttp import web

from berth.api.config import Secret
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.manifest_work import AGENT_NAMESPACE
from berth.app.install import DEFINITIONS
from berth.kube import installer
from berth.manifests.yaml import load_documents
from berth.registration.join import Membership, join
from berth.registration.leave import leave
from berth.sandbox.nodes import GPU, node_manifest
from berth.scorers.builtin import BUILT_IN
from tests.integration.charts import deploy
from tests.integration.conftest import unique_name
from tests.integration.membership import BerthProcess, connect
from tests.integration.score.hub import ScoringHub, documents_in, install_upstream_crds
from tests.shared import SHARED
from tests.waiting import eventually

pytestmark = pytest.mark.conformance

DATA = SHARED / "data/scoring"
EXAMPLES = Path(__file__).parents[3] / "examples/scores"
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "app01-0", "namespace": "default"},
    "spec": {
        "nodeName": "node",
        "containers": [{"name": "main", "image": "none", "resources": {"limits": {"cpu": "4", GPU: "1"}}}],
    },
}


async def forecast(_):
    return web.json_response({"choices": [{"text": "7.5"}]})


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def metered(sandbox):
    """A cluster with a pod that keeps 2 cores busy, its Prometheus, and every built-in scorer."""
    cluster = await sandbox.add_cluster(unique_name(), controller_manager=False, kubelets=False)
    await cluster.apply(node_manifest("node", gpus=1), POD)
    agent_port, model_port = sandbox.group.reserve_port(), sandbox.group.reserve_port()
    [rule] = documents_in(DATA / "monitoring/prometheusrule.yaml")
    groups = [group | {"interval": "1s"} for group in rule["spec"]["groups"]]
    prometheus = await cluster.start_prometheus(targets=[f"127.0.0.1:{agent_port}"], rules=groups)
    with ExitStack() as stack:
        scorers, flags = {}, ("--port=0", f"--prometheus={prometheus.url}")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("INFERENCE_ENDPOINT", f"http://127.0.0.1:{model_port}/v1/completions")
            for name in BUILT_IN:
                process = BerthProcess(cluster.directory / f"{name}.log", "scorer", name, *flags)
                scorers[name] = stack.enter_context(process)
        hosts = {
            name: f"127.0.0.1:{(await each.logged('serving'))['port']}" for name, each in scorers.items()
        }
        yield SimpleNamespace(
            cluster=cluster,
            prometheus=prometheus.url,
            hosts=hosts,
            agent_port=agent_port,
            model_port=model_port,
        )
    sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def language_model(metered):
    """Not part of `metered`, whose event loop stands still during a test."""
    runner = web.ServerRunner(web.Server(forecast))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", metered.model_port, reuse_port=True).start()
    yield
    await runner.cleanup()


def manifests_for(metered):
    hosts = {
        "${AI_WORKLOAD_SCORER_HOST}": metered.hosts["ai-workload"],
        "${EXTERNAL_SCORER_IP}:8000": metered.hosts["llm-forecast"],
        "<NodeIP>:30007": metered.hosts["sample"],
        "simple-prediction-scorer:8000": metered.hosts["simple-prediction"],
        "static-scorer:8000": metered.hosts["static"],
        "http://kube-prometheus-kube-prome-prometheus.monitoring.svc:9090": metered.prometheus,
    }
    for file in sorted((DATA / "manifests").iterdir()):
        text = re.sub("|".join(map(re.escape, hosts)), lambda found: hosts[found[0]], file.read_text())
        [manifest] = load_documents(text.encode())
        assert set(re.findall(r"https?://([^:/]+)", json.dumps(manifest))) <= {"127.0.0.1"}
        manifest["metadata"]["namespace"] = "default"
        yield manifest


async def query(metered, expression):
    async with aiohttp.ClientSession() as session:
        response = await session.get(f"{metered.prometheus}/api/v1/query", params={"query": expression})
        return (await response.json())["data"]["result"]


@pytest.mark.usefixtures("language_model")
@pytest.mark.parametrize("crds", ["berth", "upstream"])
async def test_the_frameworks_manifests_and_dashboard_work(metered, new_cluster, tmp_path, crds):
    hub, name, manifests = await new_cluster(), f"with-{crds}-crds", list(manifests_for(metered))
    async with connect(hub) as client, connect(metered.cluster) as local:
        fleet = ScoringHub(hub, client)
        if crds == "upstream":
            await install_upstream_crds(client)
            for manifest in manifests:  # That CRD refuses the lower-case type of its own sample.
                if "type" in manifest["spec"].get("source", {}):
                    manifest["spec"]["source"]["type"] = "Prometheus"
        else:
            await installer.install(client, DEFINITIONS)
        await join(client, local, Membership(name))
        for secret in "api-auth-secret", "source-query-secret":
            hosts = ",".join([metered.prometheus, *(f"http://{host}" for host in metered.hosts.values())])
            metadata = {"name": secret, "annotations": {"berth.dev/token-hosts": hosts}}
            body = {"metadata": metadata, "stringData": {"token": "token"}}
            await local.apply(Secret.resource, body, AGENT_NAMESPACE)
        await fleet.add_clusters("cluster2")
        await fleet.apply(*manifests, *documents_in(EXAMPLES / "idle-cpu.yaml"))

        async def published():
            objects = await client.list(AddOnPlacementScore, name)
            scores = {each.name: {item.name: item.value for item in each.status.scores} for each in objects}
            assert sum(map(bool, scores.values())) == 9, [each.status.conditions for each in objects]
            return scores

        async def charted():
            dashboard = json.loads((DATA / "monitoring/sample-dashboard.json").read_text())
            expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
            of_scores, of_rule = await asyncio.gather(*(query(metered, each) for each in expressions))
            assert {"ds_cluster": name} in [series["metric"] for series in of_scores]
            return [float(series["value"][1]) for series in of_rule]

        of_hub = await deploy(hub, "hub")
        of_agent = await deploy(
            metered.cluster, "agent", AGENT_NAMESPACE, prometheus={"url": metered.prometheus}
        )
        port = f"--port={metered.agent_port}"
        with (
            BerthProcess(tmp_path / "hub.log", *of_hub["hub"].arguments()) as hub_process,
            BerthProcess(tmp_path / "agent.log", *of_agent["agent"].arguments(port)) as agent,
        ):
            scores = await eventually(published)
            assert await eventually(charted) == [4]
            sample = next(each for each in manifests if each["metadata"]["name"] == "sample-scorer")
            await fleet.describes(sample, "Scored in 1 of 2 clusters")
            masked = str(await fleet.work("cluster2"))
        await leave(client, local, Membership(name), lambda _: None)

    assert "sample_my_score" in masked
    assert "llm_forecast_score" not in masked
    assert scores["example-performance-score"]["app01;3g.48gb"] == 60
    assert scores["example-powerconsumption-score"]["app02;2g.24gb"] == 90
    assert scores["ai-workload-perf-score"]["app01;all"] == 80
    assert "app01;all" in scores["ai-workload-power-score"]
    assert scores["llm-forecast-score"]["node;default;app01-0"] == 7
    assert scores["sample-my-score"]["node;default;app01-0"] in (1, 2)
    assert scores["simple-prediction-score"].keys() == {"default", "kube-system"}
    assert scores["idle-cpu"]["idle-cpu"] == pytest.approx(33, abs=8)
    assert "Traceback" not in hub_process.log + agent.log
