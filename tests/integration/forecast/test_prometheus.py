"""Forecasts of queries, with a real Prometheus."""

import asyncio
import json
import subprocess
import sys

import pytest

from tests.integration.conftest import session_fixture

WAVE = "0.5 + 0.3 * sin(vector(time() * 2 * pi() / 3600))"
UNTIL = "--until", "2026-01-01T00:00:00Z"


@session_fixture
async def prometheus(sandbox):
    cluster = await sandbox.add_cluster("forecast", controller_manager=False, kubelets=False)
    await cluster.start_prometheus()
    yield cluster.prometheus.url
    sandbox.remove_cluster("forecast")


async def berth(*arguments, stdin=None):
    command = [sys.executable, "-m", "berth", *arguments, *UNTIL, "-o", "json"]
    return await asyncio.to_thread(subprocess.run, command, input=stdin, capture_output=True, text=True)


async def test_a_query_longer_than_prometheus_allows_in_one_call(prometheus):
    done = await berth("forecast", "--prometheus", prometheus, "--query", WAVE, "--step=1m", "--horizon=15")
    last = json.loads(done.stdout)["forecast"][-1]
    assert (last["timestamp"], last["value"]) == ("2026-01-01T00:15:00Z", pytest.approx(0.8))


async def test_a_query_must_give_one_series(prometheus):
    two = 'vector(1) or label_replace(vector(2), "a", "b", "", "")'
    done = await berth("forecast", "--prometheus", prometheus, "--query", two)
    assert (done.returncode, "gives 2 series" in done.stderr) == (2, True)


async def test_a_metric_score_ranks_by_the_coming_peak(prometheus):
    spec = {"query": WAVE, "forecast": {"seconds": 1800}, "worst": 1, "best": 0}
    score = {
        "apiVersion": "berth.dev/v1alpha1",
        "kind": "MetricScore",
        "metadata": {"name": "a"},
        "spec": spec,
    }
    done = await berth("score", "try", "-f", "-", "--prometheus", prometheus, stdin=json.dumps(score))
    assert json.loads(done.stdout)["rounds"][0]["scores"] == {"a": -60}
