import json
import math
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from berth.cli import app
from berth.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "examples/forecast/sine.py"
END = 1_767_225_600  # 2026-01-01T00:00:00Z
NODE = "--node", "cpu=4000,memory=16Ki"


@pytest.fixture(scope="module")
def demand(tmp_path_factory):
    file = tmp_path_factory.mktemp("sine") / "demand.csv"
    file.write_bytes(subprocess.check_output([sys.executable, EXAMPLE, "--step=300", f"--end={END}"]))
    return file


@pytest.fixture
def berth(capsys):
    def run(*arguments):
        app(list(map(str, arguments)), exit_on_error=False, result_action="return_value")
        printed = capsys.readouterr().out
        return json.loads(printed) if "json" in arguments else printed

    return run


def test_the_contract():
    table = b"timestamp,value\n2025-12-31T23:55:00Z,1.5\n2026-01-01T00:00:00Z,1.5\n"
    command = [sys.executable, "-m", "berth", "forecast", "-", "--horizon=1", "--quantile=0.9", "-o", "json"]
    [row] = json.loads(subprocess.check_output(command, input=table))["forecast"]
    assert row == {"timestamp": "2026-01-01T00:05:00Z", "value": 1.5, "upper": pytest.approx(1.5)}


def test_each_column_of_the_example_is_forecast(berth, demand):
    answer = berth("forecast", demand, "--horizon", 12, "-o", "json")
    wave = [28_000 + 20_000 * math.sin(math.pi * lead / 6) for lead in range(1, 13)]
    for name, factor in ("cpu", 1), ("memory", 4):
        values = [row["value"] / factor for row in answer["forecast"] if row["column"] == name]
        assert values == pytest.approx(wave, abs=1)
    assert [model["periodsSeconds"] for model in answer["models"]] == [[3600], [3600]]


def test_a_report_for_people_keeps_a_name_as_text(berth, tmp_path):
    (file := tmp_path / "a.csv").write_text(
        "time,<b>\x1b[2J\n" + "".join(f"{60 * t},{t}\n" for t in range(20))
    )
    printed = berth("forecast", file, "--horizon", 2, "--backtest", "--chart", tmp_path / "a.svg")
    assert "\x1b" not in printed
    assert "1970-01-01T00:21:00Z  21" in printed
    assert "Backtest of 5 fits" in printed
    assert any("\u2800" < char <= "\u28ff" for char in printed)
    assert r"<b>\x1b[2J" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()


def test_replay_shows_that_the_forecast_is_ready_before_each_rise(berth, demand, tmp_path):
    answer = berth("replay", demand, *NODE, "--price", 2, "--chart", tmp_path / "a.svg", "-o", "json")
    policy, reactive, perfect = answer["sizings"]
    assert policy["shortSeconds"] == perfect["shortSeconds"] == 0
    assert reactive["shortShare"] > 0.3
    assert policy["cost"] == 2 * policy["nodeHours"] >= perfect["cost"]
    assert answer["node"] == {"cpu": 4000, "memory": 16_384}
    assert "— policy" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()


def test_replay_says_when_it_was_reactive(berth, demand):
    assert "the history was too short" in berth("replay", demand, "--warm-up", "0", "--column", "cpu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["forecast", "--horizon", 0], "horizon"),
        (["forecast", "--quantile", 90], "quantile"),
        (["forecast", "--chart", "a.png"], ".svg"),
        (["forecast", "--query", "up"], "either a FILE"),
        (["forecast", "--timezone", "Mars"], "Europe/Berlin"),
        (["replay", "--node", "4"], "no size for the column 'cpu'"),
        (["replay", "--node", "cpu=0"], "above 0"),
        (["replay", "--headroom", "nan"], "--headroom"),
        (["replay", "--warm-up", "9d"], "shorten --warm-up"),
        (["replay", "--min-nodes", 3, "--max-nodes", 2], "--min-nodes"),
    ],
)
def test_bad_flags(berth, demand, arguments, message):
    with pytest.raises(InputError, match=message):
        berth(*arguments, demand)
