"""The alert rules and the Grafana dashboard, in a real Prometheus that scrapes berth's own metrics."""

import importlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import yaml
from aiohttp import web
from prometheus_client import REGISTRY

from berth.http.server import listening
from tests.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "monitoring"
MODULES = ("app.hub", "schedule.distributed.coordinator", "size.controller.metrics")
LEADING = "berth_hub_leading", "berth_scheduler_leader"
LABELS = '{reason="ClusterLost",condition="Ready"}'


def test_only_a_scheduler_has_a_schedulers_metrics():
    """Or the alert for a scheduler without a leader would fire on every hub, sizer and worker."""
    modules = "app.hub", "size.controller.service", "cli.distributed", "schedule.distributed.worker"
    others = ", ".join(f"berth.{each}" for each in modules)
    code = f"import {others}, prometheus_client as p; print(p.generate_latest())"
    exposed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "berth_hub_leading" in exposed
    assert "berth_scheduler_" not in exposed


async def test_each_alert_is_quiet_when_all_is_well_and_fires_when_not(cluster):
    groups = yaml.safe_load((EXAMPLE / "alerts.yaml").read_text())["spec"]["groups"]
    rules = groups[0]["rules"]
    panels = json.loads((EXAMPLE / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    for name in MODULES:
        importlib.import_module(f"berth.{name}")
    used = set(re.findall(r"berth_\w+", " ".join([*queries, *(rule["expr"] for rule in rules)])))
    assert {re.sub("_(total|bucket)$", "", name) for name in used} <= {
        each.name for each in REGISTRY.collect()
    }

    ill_since, gone = None, False

    async def metrics(_):
        def value(name):
            if name.endswith("_total"):
                return 100 * (time.monotonic() - ill_since) if ill_since else 0
            if name.endswith("_timestamp_seconds"):
                return time.time() + 86400 * (4 if ill_since else 6)
            return int(bool(ill_since) == name.endswith("_pods"))

        lines = [f"{name}{LABELS} {value(name)}\n" for name in used]
        lines += [f'{name}{LABELS[:-1]},pod="standby"}} 0\n' for name in (*LEADING, "berth_broker_connected")]
        return web.Response(text="" if gone else "".join(lines))

    async def ask(path, **query):
        async with aiohttp.request("GET", f"{prometheus.url}/api/v1/{path}", params=query) as response:
            assert response.status == 200, await response.text()
            return (await response.json())["data"]

    async def alerting():
        return {each["labels"]["alertname"] for each in (await ask("alerts"))["alerts"]}

    async def judged_twice():
        scrapes = await ask("query", query="count_over_time(berth_hub_leading[1m]) > 2")
        return scrapes["result"] and {
            rule["health"] for rule in (await ask("rules"))["groups"][0]["rules"]
        } == {"ok"}

    async def all_alert():
        return await alerting() == {rule["alert"] for rule in rules}

    async def nothing_is_exported():
        return not (await ask("query", query=" or ".join(LEADING)))["result"]

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    async with listening(app, "127.0.0.1", 0) as port:
        prometheus = await cluster.start_prometheus(targets=[f"127.0.0.1:{port}"], rules=groups)
        try:
            await eventually(judged_twice, interval=0.5)
            assert await alerting() == set()
            ill_since = time.monotonic()
            await eventually(all_alert, interval=0.5)
            for query in queries:
                await ask("query", query=query)
            gone = True
            await eventually(nothing_is_exported, interval=0.5)
            for rule in rules[: len(LEADING)]:
                assert (await ask("query", query=rule["expr"]))["result"]
        finally:
            for name in (prometheus.name, f"{prometheus.name}-feed"):
                cluster.processes[name].kill()
