import re
from pathlib import Path

import pytest

from berth.errors import InputError
from berth.scorers.builtin import BUILT_IN
from berth.scorers.settings import Settings
from tests.scorers.serving import built_in, series

EXAMPLES = Path(__file__).parents[2] / "examples/scorers"
NO_PERFORMANCE = "\nstatic_score: {performance: []}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_each_static_table_is_a_scorer(tmp_path, encoding):
    (file := tmp_path / "t.yaml").write_text((EXAMPLES / "static.yaml").read_text(), encoding, newline="\r\n")
    async with built_in("static", file) as client:
        config = (await client.ask("GET", "/cost/config")).body
        reply = await client.ask("POST", "/cost/scoring")
    assert config["source"] == {"type": "None"}
    assert config["scoring"] == {"path": "/cost/scoring", "params": {"name": "cost_score", "interval": 30}}
    assert reply.body["results"][1] == {"metric": {"app": "chat", "device": "3g.40gb"}, "score": 65.5}


async def test_static_has_default_tables():
    async with built_in("static") as client:
        assert await client.scores(path="/performance/scoring") == [80, 80, 60, 55, 10, 15]
        assert await client.scores(path="/powerconsumption/scoring") == [20, 10, 30, 55, 80, 90]


async def test_applications_and_their_own_devices_come_from_the_file():
    gpu = series([100], exported_pod="vllm-0", GPU_I_PROFILE="3g.40gb")
    async with built_in("ai-workload", EXAMPLES / "ai-workload.yaml") as client:
        assert await client.scores(path="/performance/scoring") == [95, 50]
        assert await client.scores(gpu, path="/power/scoring") == [10, 55]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("static", "", "is empty"),
        ("static", "a: []\n---\nb: []", "has several documents"),
        ("static", "- 1", "write `NAME:`"),
        ("static", "a: [", "line 2"),
        ("static", "a: 1", "a: Expected `array`"),
        ("static", "a/b: []", "'a/b': a table's name"),
        ("static", "a: [{metric: {}, score: high}]", "a[0].score: Expected `float`"),
        ("static", "a: [{metric: {}, score: }]", "a[0]: Object missing required field `score`"),
        ("static", '{"a": [{"metric": {}, "score": NaN}]}', "a[0]: score is nan"),
        (
            "ai-workload",
            "applications: [{name: a, device_candidates: [' all']}]",
            "[0]: ' all' is empty or has",
        ),
        ("static", "a: [{metric: {gpu: 0}, score: 1}]", "gpu: 0 is not text; put it in quotes"),
        ("static", "a: [{metric: {}, score: 1}, {metric: {}, score: 2}]", "a[1].metric: the same as in a[0]"),
        ("ai-workload", "applications: []", "missing required field `static_score`"),
        (
            "ai-workload",
            "applications: [{name: a, podAlias: []}]" + NO_PERFORMANCE,
            "unknown field `podAlias`",
        ),
        (
            "ai-workload",
            "applications: [&a {name: a, device_candidates: []}, *a]" + NO_PERFORMANCE,
            "[1].name",
        ),
        pytest.param("llm-forecast", "x" * 20_000, "larger than 16 KiB", id="long background"),
        ("static", None, "No such file"),
    ],
)
def test_a_wrong_file_is_named_with_the_field(tmp_path, name, text, message):
    file = tmp_path / "t.yaml"
    if text is not None:
        file.write_text(text)
    with pytest.raises(InputError, match=f"t.yaml: .*{re.escape(message)}"):
        BUILT_IN[name].build(Settings(file=file))


@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [
        ("simple-prediction", "ALPHA", "0,5"),
        ("simple-prediction", "THRESHOLD", "nan"),
        ("simple-prediction", "HORIZON_LENGTH", "0"),
        ("simple-prediction", "MIN_LENGTH", "2.5"),
        ("ai-workload", "OFFSET", "101"),
        ("llm-forecast", "INFERENCE_ENDPOINT", "127.0.0.1/secret"),
        ("llm-forecast", "INFERENCE_ENDPOINT", "http://me:secret@127.0.0.1/"),
        ("llm-forecast", "INFERENCE_API_KEY", "secret\nmore"),
    ],
)
def test_a_wrong_variable_is_named(name, variable, value):
    with pytest.raises(InputError, match=variable) as caught:
        BUILT_IN[name].build(Settings({variable: value}))
    assert "secret" not in str(caught.value)
