import csv
import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from berth.cli import app
from berth.errors import InputError
from tests.shared import SHARED
from tests.simulate.audit import impossible

EXAMPLE = Path(__file__).parents[2] / "examples" / "simulate"
FLEET = ["-f", EXAMPLE / "hub.yaml", "--cluster", EXAMPLE / "clusters"]
NODES = {(name, f"{name}-{n + 1}"): 8 for name, count in (("east", 5), ("west", 3)) for n in range(count)}
HEADER = "name,queue,submit,duration,pods,gpus"


def berth(*arguments, **options):
    line = [sys.executable, "-m", "berth", "simulate", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=True, **options).stdout


def rows_of(trace):
    return list(csv.DictReader(trace.read_text().splitlines()))


@pytest.fixture
def simulate(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *flags, output="json"):
        (trace := tmp_path / "trace.csv").write_text(text)
        flags = [*FLEET, "--trace", trace, *flags, *["-o", output] * bool(output)]
        with pytest.raises(SystemExit, match="0"):
            app(["simulate", *map(str, flags)], exit_on_error=False)
        printed = capsys.readouterr().out
        return json.loads(printed) if output else printed

    return run


def periods(result):
    return {job["name"]: [(run["start"], run["end"]) for run in job["runs"]] for job in result["jobs"]}


def test_the_example_is_possible_and_the_same_in_every_process():
    flags = [*FLEET, "--trace", EXAMPLE / "trace.csv", "--start-up=45s", "-ojson"]
    first, second = (berth(*flags, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second
    rows, jobs = rows_of(EXAMPLE / "trace.csv"), json.loads(first)["jobs"]
    assert list(impossible(rows, jobs, NODES, 64, start_up=45)) == []
    assert any(job["runs"][0]["start"] > job["submit"] + 3600 for job in jobs)
    assert list(impossible(rows, jobs, NODES, 40, start_up=45)), "the audit sees an exceeded quota"


def test_most_jobs_that_wait_start_by_their_latest_estimate(simulate):
    jobs = simulate((EXAMPLE / "trace.csv").read_text())["jobs"]
    waited = [job for job in jobs if job["runs"][0]["start"] > job["submit"]]
    assert [job for job in jobs if "estimate" in job] == waited
    assert all(job["submit"] < job["estimate"]["likely"] <= job["estimate"]["latest"] for job in waited)
    by_then = [[job["runs"][0]["start"] <= time for time in job["estimate"].values()] for job in waited]
    likely, latest = (sum(each) / len(waited) for each in zip(*by_then, strict=True))
    assert (0.35 < likely < 0.7, 0.85 <= latest < 0.98) == (True, True)


@pytest.mark.conformance
def test_the_first_days_of_a_real_month_are_possible(tmp_path):
    month = SHARED / "data" / "traces" / "philly-october"
    (trace := tmp_path / "days.csv").write_text(
        "\n".join((month / "trace.csv").read_text().splitlines()[:3000])
    )
    result = berth(
        "-f", month / "one-queue.json", "--cluster", month / "clusters", "--trace", trace, "-ojson"
    )
    nodes = {
        (name, f"{name}{n}"): 8 for name, count in zip("abc", (32, 24, 16), strict=True) for n in range(count)
    }
    assert list(impossible(rows_of(trace), json.loads(result)["jobs"], nodes, 576)) == []


def test_priority_limits_and_jobs_that_cannot_start(simulate):
    result = simulate(
        f"""{HEADER},priority,limit
        first,vision,10,100,5,8,,
        low,vision,20,100,5,8,,
        high,vision,30,100,5,8,7,40
        huge,vision,40,100,1,9,,
        lost,typo,50,100,1,1,,"""
    )
    assert periods(result) == {
        "first": [(10, 110)],
        "high": [(110, 150)],
        "low": [(150, 250)],
        "huge": [],
        "lost": [],
    }
    huge, lost = (each["reason"] for each in result["jobs"][3:])
    assert ("Insufficient nvidia.com/gpu" in huge, lost) == (True, "LocalQueue default/typo does not exist")
    summary = result["summary"]
    assert (summary["all"]["mean"], summary["all"]["neverStarted"], summary["gpuUse"]) == (70, 2, 40 / 64)
    assert summary["all"]["lostGpuHours"] == pytest.approx(40 * 40 / 3600)


def test_a_trace_as_a_spreadsheet_saves_it(simulate):
    saved = "Jobs of May\n\nName;GPUs;Pods;Queue;Submit;Duration;Note\n"
    saved += "a;8;5;vision;13.05.2026 10:00;01:30:00;x\n;;;;;;\na;8;5;speech;13.05.2026 10:30;90,5;\n"
    clean = f"{HEADER}\na,vision,2026-05-13T10:00:00Z,5400,5,8\na,speech,2026-05-13T10:30:00Z,90.5,5,8\n"
    assert (result := simulate(saved)) == simulate(clean)
    assert periods(result) == {"a": [(1778671800, 1778671890.5)]}


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        (["--add-nodes", "west/west-1=2"], 0),
        (["--queues", EXAMPLE / "teams.yaml"], None),
        (["--lose", "west"], 100),
    ],
)
def test_what_if(simulate, flags, start):
    result = simulate(f"{HEADER}\na,language,0,100,4,8\nb,speech,0,100,{5 if start == 0 else 3},8", *flags)
    assert periods(result)["b"][0][0] == (100 if start == 0 else 0)
    assert periods(result["whatIf"])["b"] == ([] if start is None else [(start, start + 100)])


def test_people_get_both_outcomes_and_a_report_that_loads_nothing(simulate):
    trace = f"{HEADER}\na,vision,0,600,5,8\nb,speech,0,600,5,8\nc,<script>,0,1,1,1"
    printed = simulate(trace, "--add-nodes", "west/west-1=2", output=None)
    assert any(line.split()[:6] == ["speech", "1", "0", "10m", "→", "0s"] for line in printed.splitlines())
    assert "64 → 80" in printed

    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(Path("berth-simulation.html").read_text())
    assert (tags.count("svg"), tags.count("polyline")) == (4, 4)
    assert not {"script", "src", "href"} & set(tags)


@pytest.mark.parametrize(
    ("row", "flags", "said"),
    [
        ("a,vision,0,-5,1,1", [], "trace.csv: line 2, column 'duration'"),
        ("a,vision,0,5,0,1", [], "column 'pods'"),
        ("a,vision,0,5,1,0.5", [], "column 'gpus'"),
        ("a,vision,46146.375,5,1,1", [], "a spreadsheet's day number"),
        ("a,,0,5,1,1", [], "column 'queue'"),
        ("a,vision,0,5,1,1", ["--lose", "north"], "no ManagedCluster 'north'"),
        ("a,vision,0,5,1,1", ["--start-up", "soon"], "--start-up 'soon'"),
        ("a,vision,0,5,1,1", ["--report", "no/such.html"], "a folder that exists"),
    ],
)
def test_bad_input_is_named(simulate, row, flags, said):
    with pytest.raises(InputError, match=said):
        simulate(f"{HEADER}\n{row}", *flags)
