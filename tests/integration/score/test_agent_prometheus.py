"""The agent with a real Prometheus, served over TLS with a private authority."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from berth.api import scoring
from berth.api.manifest_work import AGENT_NAMESPACE, ManifestWork
from berth.api.node_scores import NodeScores
from berth.api.pod import Pod
from berth.http.client import CallError, HttpClient
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.prometheus.client import Prometheus
from berth.runtime.runnables import AgentContext
from berth.sandbox.nodes import GPU, node_manifest
from tests.integration.charts import as_chart, deploy, provide
from tests.integration.conftest import session_fixture, unique_name
from tests.integration.schedule.cluster import refusal, staged
from tests.integration.score.agents import Agent
from tests.schedule import builders
from tests.schedule.test_node_load import write_config
from tests.score.stand_ins import config_data, metric_entry, results, serving, summary
from tests.waiting import eventually

BERTH = sys.executable, "-m", "berth"
EXAMPLE = Path(__file__).parents[3] / "examples/scores/idle-cpu.yaml"


@session_fixture
async def metered(sandbox):
    """A cluster of 40 cores and 4 GPUs, whose Prometheus also scrapes `agent_port`."""
    cluster = await sandbox.add_cluster("metered", controller_manager=False, kubelets=False)
    await cluster.apply(node_manifest("small", cpu=8), node_manifest("large", cpu=32, gpus=4))
    cluster.agent_port = sandbox.group.reserve_port()
    await cluster.start_prometheus(tls=True, targets=[f"127.0.0.1:{cluster.agent_port}"])
    yield cluster
    sandbox.remove_cluster("metered")


async def berth(*arguments, stdin=None):
    command = [*BERTH, *map(str, arguments)]
    done = await asyncio.to_thread(subprocess.run, command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_the_client_trusts_only_a_given_authority(metered):
    url, now = metered.prometheus.url, time.time()
    async with HttpClient() as caller:
        with pytest.raises(CallError, match=r"certificate is not trusted.*--ca-file"):
            await Prometheus(caller, url).instant("1", now)
    async with HttpClient(ca_setting="SSL_CERT_FILE") as caller:
        with pytest.raises(CallError, match=r"give its authority with SSL_CERT_FILE$"):
            await Prometheus(caller, url).instant("1", now)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(metered.prometheus.ca_file))
        async with HttpClient() as caller:
            assert await Prometheus(caller, url).instant("1", now)
    async with HttpClient(metered.prometheus.ca_file) as caller:
        prometheus = Prometheus(caller, url)
        [series] = await prometheus.range("sum(machine_cpu_cores)", now - 600, now, 60)
        assert [value for _, value in series.points] == [40] * 11
        with pytest.raises(CallError, match=r"answered 400: .*parse error"):
            await prometheus.instant("sum(", now)
        with pytest.raises(CallError, match="gives a range"):
            await prometheus.instant("machine_cpu_cores[5m]", now)


async def test_scores_from_real_queries(metered, hub_client, hub_namespace):
    agent, url, cores = Agent(hub_client, hub_namespace), metered.prometheus.url, "machine_cpu_cores"
    source = {"sourceType": "Prometheus", "sourceEndpoint": f"{url}/api/v1/query_range"}
    query = f'{cores}{{node="small", x!="a;b"}}; sum({cores})'
    async with (
        serving(load=results(a=1)) as server,
        agent.scoring(prometheus=url, ca_file=metered.prometheus.ca_file),
    ):
        await agent.configure(
            summary("load", server.url, sourceQuery=query, **source),
            metrics=[
                metric_entry("mean", cores, destination={"resourceName": "size", "scoreName": "Cores"}),
                metric_entry(
                    "summed", cores, aggregation="Min", window={"seconds": 150, "aggregation": "Sum"}
                ),
                metric_entry("scalar", "3 + 4", prometheus={"url": url}),
                metric_entry("absent", "no_such_metric"),
                metric_entry("infinite", f"{cores} / 0"),
                metric_entry("misspelt", "sum("),
                metric_entry("flat", cores, worst=100),
            ],
        )
        await agent.shows("load", {"a": 1})
        await agent.shows("size", {"Cores": 20})
        await agent.shows("summed", {"summed": 24})
        await agent.shows("scalar", {"scalar": 7})
        troubles = {
            "absent": "NoData",
            "infinite": "NoData",
            "misspelt": "SourceFailed",
            "flat": "InvalidSpec",
        }
        for name, reason in troubles.items():
            await agent.shows(name, {}, reason)
    small, total = json.loads(server.calls["load"][0].body)["data"]
    assert (small["metric"]["node"], total["metric"]) == ("small", {})
    assert [value for _, value in total["values"]] == ["40"] * 7


async def test_trying_the_example_over_the_past(metered):
    flags = "--prometheus", metered.prometheus.url, "--ca-file", metered.prometheus.ca_file, "--since", "1h"
    printed = await berth("score", "try", "-f", "-", *flags, "-o", "json", stdin=EXAMPLE.read_text())
    rounds = json.loads(printed)["rounds"]
    assert [each["value"] for each in rounds] == pytest.approx([0.05] * 11, rel=0.2)
    assert all(each["scores"] == {"idle-cpu": round(100 - 200 * each["value"] / 0.9)} for each in rounds)


@pytest.fixture
async def joined(metered, hub, hub_client, tmp_path):
    """`berth agent` itself, with the credential of `berth join`, and one score that came by ManifestWork."""
    name = unique_name()
    where = name, "--kubeconfig", metered.kubeconfig, "--hub-kubeconfig", hub.kubeconfig
    await berth("join", *where)
    data = config_data(metrics=[metric_entry("cores", "sum(machine_cpu_cores)")])
    metadata = {"name": scoring.CONFIG_NAME, "namespace": AGENT_NAMESPACE}
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    work = {"metadata": {"name": scoring.WORK_NAME}, "spec": {"workload": {"manifests": [config]}}}
    await hub_client.apply(ManifestWork.resource, work, name)
    authority = {"ca.crt": metered.prometheus.ca_file.read_text()}
    prometheus = {
        "url": metered.prometheus.url,
        "caConfigMap": await provide(metered, "ConfigMap", "authority", authority, AGENT_NAMESPACE),
    }
    agent = (await deploy(metered, "agent", AGENT_NAMESPACE, prometheus=prometheus))["agent"]
    process = await asyncio.create_subprocess_exec(*BERTH, *agent.arguments(f"--port={metered.agent_port}"))
    yield Agent(hub_client, name)
    process.terminate()
    assert await process.wait() == 0
    await hub.kubectl("delete", "managedcluster", name, "--wait=false")


async def test_the_command_scores_a_joined_cluster(metered, joined):
    await joined.shows("cores", {"cores": 40})
    idle = {
        "memClusterAvailable": -87,
        "memNodeAvailable": -93,
        "tpuClusterAvailable": -100,
        "tpuNodeAvailable": -100,
    }

    async def has_free(cpu_in_cluster, cpu_on_node, gpus):
        free = {"cpuClusterAvailable": 2 * cpu_in_cluster, "cpuNodeAvailable": 2 * cpu_on_node}
        free |= {"gpuClusterAvailable": 10 * gpus, "gpuNodeAvailable": 10 * gpus}
        await joined.shows(scoring.RESOURCE_USAGE_NAME, idle | {name: n - 100 for name, n in free.items()})

    await has_free(40, 32, 4)
    async with Client(load_connection(metered.kubeconfig)) as local:
        container = {"name": "main", "image": "app", "resources": {"limits": {"cpu": "30", GPU: "2"}}}
        pod = {"metadata": {"name": "big"}, "spec": {"nodeName": "large", "containers": [container]}}
        await local.create(Pod.resource, pod, "default")
        await has_free(10, 8, 2)
        await local.patch(
            Pod.resource, "big", {"status": {"phase": "Succeeded"}}, "default", subresource="status"
        )
        await has_free(40, 32, 4)

    async with HttpClient(metered.prometheus.ca_file) as caller:
        query = 'sum by(ds_cluster) (dynamic_score{ds_score_name="cores"})'
        [series] = await eventually(
            lambda: Prometheus(caller, metered.prometheus.url).instant(query, time.time())
        )
        assert (series.labels, series.points[0][1]) == ({"ds_cluster": joined.cluster}, pytest.approx(40))
        exported = (await caller.call(f"http://127.0.0.1:{metered.agent_port}/metrics", limit=2**20)).body
        for counter in "requests", "fetch_seconds", "send_seconds":
            assert f"\ndynamic_scoring_{counter}_total{{score_name=".encode() in exported


async def test_scores_by_node_reach_the_scheduler_and_plan(metered, hub_client, hub_namespace, tmp_path):
    spec = yaml.safe_load(EXAMPLE.with_name("node-load.yaml").read_text())["spec"]
    async with staged(metered) as stage, as_chart(stage.client, "agent", stage.name) as local:
        agent = Agent(stage.client, stage.name)
        agent.context = AgentContext(hub_client, local, hub_namespace, stage.name)
        file = write_config(tmp_path, score="load", namespace=stage.name)
        config = f"--config={file}"
        await stage.deploy(config=file.read_text())
        async with agent.scoring(prometheus=metered.prometheus.url, ca_file=metered.prometheus.ca_file):
            await agent.configure(metrics=[{"name": "load", "spec": spec}])
            sample = (await eventually(lambda: agent.get("node-scores.load", NodeScores))).sample()
            assert sample.scores == pytest.approx({"small": 90, "large": 90}, abs=4)

            await stage.add(builders.pod("new", "4", nodeSelector={}))
            printed = await berth(
                "plan", "--kubeconfig", metered.kubeconfig, config, "--explain", "-o", "json"
            )
            [planned] = json.loads(printed)["pods"]
            scores = {node: each["NodeLoad"] for node, each in planned["scores"].items()}
            assert scores == pytest.approx({"small": 95 - 50, "large": 95 - 12.5}, abs=3)

            stage.start()
            message, _ = await refusal(f"--kubeconfig={metered.user_kubeconfig('nobody')}", config)
            assert f"list, watch configmaps in namespace {stage.name}" in message
            assert await stage.bound("new") == "large"
            decision = json.loads((await stage.get("Pod", "new")).metadata.annotations["berth.dev/decision"])
            assert decision["scores"]["NodeLoad"] == pytest.approx(scores["large"], abs=3)

            await agent.configure()
            await agent.lacks("node-scores.load", NodeScores)
