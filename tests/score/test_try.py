import asyncio
import json
import subprocess
import sys
import threading

import pytest

from berth.cli.score_try import try_score
from berth.errors import BerthError, InputError
from berth.text import parse_seconds
from tests.score.stand_ins import REFUSING, answering, results, serving

METRIC = "apiVersion: berth.dev/v1alpha1\nkind: MetricScore\nmetadata: {name: m}\nspec: {query: up, %s}"
GOOD = METRIC % "worst: 0, best: 1"
SCORER = """
apiVersion: dynamic-scoring.open-cluster-management.io/v1alpha1
kind: DynamicScorer
metadata: {name: s}
spec:
  description: d
  configURL: %s/config
  configSyncMode: Full
  scoreDimensionFormat: ${cluster}/${app}
  scoring: {auth: {tokenSecretRef: {name: api, key: token}}}
"""


@pytest.fixture
def attempt(tmp_path):
    def attempt(text, **flags):
        (tmp_path / "score.yaml").write_text(text)
        try_score(filename=[str(tmp_path / "score.yaml")], **flags)

    return attempt


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (METRIC % "worst: 1, best: 1", {}, "score.yaml: MetricScore m: spec.worst and spec.best are both 1"),
        (METRIC % "worst: 1", {}, "MetricScore m: spec: .*`best`"),
        (METRIC % "worst: 0, best: 1, aggregation: avg", {}, "write one of Mean, Min, Max, Sum"),
        (METRIC % "worst: 0, best: 1, window: {seconds: 86400, stepSeconds: 1}", {}, "raise stepSeconds"),
        (METRIC % "worst: 0, best: 1, windw: {seconds: 60}", {}, "spec.windw is not a field"),
        (GOOD.replace("name: m", ""), {}, "metadata.name cannot be ''"),
        (GOOD.replace("name: m", "name: My Score"), {}, "write lower-case letters"),
        (GOOD.replace("MetricScore", "Pod"), {}, "there is no MetricScore"),
        ("words", {}, "^[^:]*score.yaml: document 1 is not a Kubernetes object"),
        (SCORER % "nowhere", {}, "DynamicScorer s: spec.configURL is not a URL"),
        (GOOD, {}, "give --prometheus"),
        (GOOD, {"prometheus": "prometheus:9090"}, "--prometheus: expected an address"),
        (GOOD, {"since": "5"}, "--since '5': write a duration"),
        (GOOD, {"since": "1h", "step": "0s"}, "--step '0s'"),
        (GOOD, {"since": "1h", "step": "1s"}, "over 1,000 steps"),
        (GOOD, {"since": "999999999w"}, "before 1970"),
        (GOOD, {"step": "1m"}, "give --since"),
        (GOOD, {"until": "today"}, "--until 'today'"),
    ],
)
def test_bad_input_names_its_cause(attempt, text, flags, message):
    with pytest.raises(InputError, match=message):
        attempt(text, **flags)


def test_durations():
    assert [parse_seconds("", text) for text in ("90s", "1h30m", "1.5h", "2d")] == [90, 5400, 5400, 172_800]


@pytest.fixture
def server():
    """In a thread of its own, as the command takes the main one."""
    loop, context = asyncio.new_event_loop(), serving()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield asyncio.run_coroutine_threadsafe(context.__aenter__(), loop).result()
    asyncio.run_coroutine_threadsafe(context.__aexit__(None, None, None), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_a_dynamic_scorer_over_a_past_range(attempt, server, tmp_path, capsys):
    source = {"host": f"http://{REFUSING}", "params": {"query": "up", "range": 60, "step": 10}}
    server.replies["config"] = {
        "source": source,
        "scoring": {"path": "/score", "params": {"name": "My Score"}},
    }
    server.replies |= {"api/v1/query_range": {"data": {"result": []}}, "score": results(a=12.9, b=None)}
    for name in "source", "scorer":
        (tmp_path / name).write_text(f"{name}-token\n")
    tokens = {"prometheus_token_file": tmp_path / "source", "scorer_token_file": tmp_path / "scorer"}
    times = {"since": "2h", "step": "1h", "until": "1970-01-02T00:00:00Z"}
    attempt(SCORER % server.url, prometheus=server.url, output="json", cluster_name="c", **tokens, **times)
    rounds = json.loads(capsys.readouterr().out)["rounds"]
    assert len(rounds) == 3
    assert rounds[0] == {
        "kind": "DynamicScorer",
        "name": "s",
        "resourceName": "my-score",
        "time": "1970-01-01T22:00:00Z",
        "value": None,
        "scores": {"c/a": 12},
        "reason": "NotANumber",
        "message": "1 of 2 results are NaN or not numbers",
    }
    assert [call.query["end"] for call in server.calls["api/v1/query_range"]] == ["79200", "82800", "86400"]
    assert {name: calls[0].authorization for name, calls in server.calls.items()} == {
        "config": None,
        "api/v1/query_range": "Bearer source-token",
        "score": "Bearer scorer-token",
    }


def test_one_scorers_token_is_not_handed_to_another(attempt, server, tmp_path):
    (tmp_path / "token").write_text("secret")
    other = (SCORER % f"http://{REFUSING}").replace("name: s}", "name: t}")
    with pytest.raises(InputError, match="different hosts of s, t; try one at a time"):
        attempt(f"{SCORER % server.url}---{other}", scorer_token_file=tmp_path / "token")
    assert not server.calls


def test_one_failure_does_not_hide_the_other_scores(attempt, server, capsys):
    server.replies["config"] = answering(503)
    server.replies["api/v1/query"] = {"data": {"resultType": "scalar", "result": [0, "0.75"]}}
    with pytest.raises(BerthError, match=r"no score came from s$"):
        attempt(f"{SCORER % server.url}---\n{GOOD}", prometheus=server.url, until="2026-01-01T00:00:00Z")
    assert capsys.readouterr().out.splitlines() == [
        "NAME  TIME                  ITEM  VALUE  SCORE  TROUBLE",
        f"s     2026-01-01T00:00:00Z  -     -          -  Inactive: {server.url}/config answered 503",
        "m     2026-01-01T00:00:00Z  m     0.75      50",
    ]


def test_the_agent_loads_neither_numpy_nor_cel():
    code = "import sys, berth.cli.agent, berth.app.agent; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "berth.score.agent.scoring" in modules
    assert not [name for name in modules if name.startswith(("numpy", "cel_", "berth.place"))]
