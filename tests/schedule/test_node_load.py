import json
import subprocess
import sys
from collections import Counter
from datetime import datetime

import pytest

from berth.api.codec import convert
from berth.api.node_scores import NodeScores
from berth.api.pod import Pod
from berth.errors import InputError
from berth.schedule.config.api import API_VERSION, KIND
from berth.schedule.config.settings import load_settings
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.scheduler import Scheduler
from tests.schedule.builders import container, node, pod, read

NOON, NOW, EXPIRY = (f"2026-01-01T12:{minute}:00Z" for minute in ("00", "01", "05"))
NODES = [node(name, "10", has={"nvidia.com/gpu": "2"}) for name in "abc"]


def write_config(folder, **args):
    profile = {
        "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeLoad"}]}},
        "pluginConfig": [{"name": "NodeLoad", "args": args}],
    }
    (file := folder / "config.yaml").write_text(
        json.dumps({"apiVersion": API_VERSION, "kind": KIND, "profiles": [profile]})
    )
    return file


def sample(at=NOON, until=EXPIRY, **scores):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": "dynamic-scoring", "name": "node-scores.load"},
        "data": {"sample": json.dumps({"sampledAt": at, "validUntil": until, "scores": scores})},
    }


@pytest.fixture
def loaded(tmp_path):
    def loaded(given, *pods, **args):
        cluster = Cluster([*map(read, (*NODES, *pods)), convert(given, NodeScores)])
        cluster.now = datetime.fromisoformat(NOW).timestamp()
        return Scheduler(
            cluster, load_settings(write_config(tmp_path, score="load", **args)).profiles["berth"]
        )

    return loaded


def scores(scheduler):
    ranked = scheduler.decide(read(pod("new", "1")), explain=True).explanation.feasible
    return {each.node: each.scores["NodeLoad"] for each in ranked if each.scores}


def started(name, time):
    return pod(name, "2", on=name, status={"startTime": f"2026-01-01T{time}Z"})


def test_a_score_is_less_the_pod_itself_and_a_node_that_is_missing_gets_the_median(loaded):
    assert scores(loaded(sample(a=100, b=-100, gone=60))) == {"a": 90, "b": 0, "c": 70}


def test_pods_count_until_a_sample_can_show_them(loaded):
    pods = started("a", "11:58:59"), started("b", "11:59:01"), pod("c", "2", on="c")
    scheduler = loaded(sample(a=0, b=0, c=0), *pods)
    assert scores(scheduler) == {"a": 40, "b": 20, "c": 20}
    scheduler.cluster.put(convert(sample(NOW, a=0, b=-20, c=0), NodeScores))
    assert scores(scheduler) == {"a": 40, "b": 30, "c": 20}
    scheduler.cluster.delete(Pod, "default/c")
    assert scores(scheduler)["c"] == 40


def test_a_burst_does_not_all_go_to_the_best_node(loaded):
    scheduler = loaded(sample(a=100, b=60, c=-60))
    assert Counter(scheduler.schedule(read(pod(f"p{n}", "1"))).node for n in range(8)) == {"a": 5, "b": 3}


@pytest.mark.parametrize("cpu", [None, "0", "10m"])
def test_a_burst_of_small_pods_spreads_too(loaded, cpu):
    scheduler = loaded(sample(a=100, b=0, c=0))
    assert Counter(scheduler.schedule(read(pod(f"p{n}", cpu))).node for n in range(40))["a"] in (24, 25)


def test_shares_count_for_a_score_of_gpus(loaded):
    share = pod("a", on="a", containers=[container(needs={"berth.dev/gpu-milli": "500"})])
    assert scores(loaded(sample(a=0), share, resource="nvidia.com/gpu")) == {"a": 25, "b": 50, "c": 50}


@pytest.mark.parametrize(
    "unusable",
    [sample(until=NOON, a=1), sample(), sample(a=101), sample("noon", a=1), sample() | {"data": {}}],
)
def test_a_stale_empty_or_broken_sample_is_no_opinion(loaded, unusable):
    scheduler = loaded(sample(a=1))
    assert scores(scheduler)
    scheduler.cluster.put(convert(unusable, NodeScores))
    assert not scores(scheduler)


def test_a_deleted_sample_is_no_opinion(loaded):
    scheduler = loaded(sample(a=1))
    scheduler.cluster.delete(NodeScores, "dynamic-scoring/node-scores.load")
    assert not scores(scheduler)


@pytest.mark.parametrize(
    ("args", "field"),
    [({}, "score"), ({"score": "CPU load"}, "score"), ({"score": "a", "namespace": "a/b"}, "namespace")],
)
def test_bad_arguments_are_named(tmp_path, args, field):
    with pytest.raises(InputError, match=rf"pluginConfig\[0\]\.args.*{field}"):
        load_settings(write_config(tmp_path, **args))


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ([sample(a=0, b=80, c=0)], ""),
        ([sample(until=NOON, a=0)], "has expired"),
        ([sample(a=0.5)], "data.sample"),
        ([], "not found"),
    ],
)
def test_plan_uses_a_sample_or_says_why_not(tmp_path, given, warning):
    flags = (
        "-f",
        "-",
        "--config",
        write_config(tmp_path, score="load"),
        "--now",
        NOW,
        "--explain",
        "-o",
        "json",
    )
    text = "\n".join(map(json.dumps, [*NODES, *given, pod("new", "1")]))
    done = subprocess.run(
        [sys.executable, "-m", "berth", "plan", *flags], input=text, capture_output=True, text=True
    )
    [answer] = json.loads(done.stdout)["pods"]
    assert (done.returncode, bool(done.stderr), warning in done.stderr) == (0, bool(warning), True)
    assert answer["scores"].get("b") == (None if warning else {"NodeLoad": 80})
