import json
import os
import shutil
import subprocess
import sys

import pytest

from berth.cli import terminal
from berth.manifests.yaml import dump, load_documents
from tests.plan.builders import EXAMPLE, command, make, node, pod, run


def berth(*arguments, python=(), **options):
    line = [sys.executable, *python, "-m", "berth", "plan", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)


def test_the_example_needs_no_client_and_no_rich():
    done = berth("-f", EXAMPLE, python=("-X", "importtime"))
    assert done.returncode == 0
    assert "AllDecisionsScheduled  oregon" in done.stdout
    assert (
        "No node for ml/pretrain:\n  0/4 nodes are available: 4 Insufficient nvidia.com/gpu." in done.stdout
    )
    assert done.stdout.endswith("4 of 5 pending pods fit.\n")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"aiohttp", "rich"}
    assert "warning: " not in done.stderr


def test_the_output_is_the_same_in_every_process():
    seeds = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    first, second = (berth("-f", EXAMPLE, "--explain", "-ojson", env=env).stdout for env in seeds)
    assert first == second != ""


def test_standard_input_and_a_malformed_file(tmp_path):
    (bad := tmp_path / "bad.yaml").write_text("a: [\n")
    done = berth("-f", "-", bad, "-o", "json", "-n", "shop", input=dump(node("n")) + "---\n" + dump(pod("a")))
    answer = {"namespace": "shop", "name": "a", "node": "n", "message": ""}
    assert (done.returncode, json.loads(done.stdout)) == (2, {"pods": [answer], "placements": []})
    [line] = done.stderr.splitlines()
    assert line.startswith(f"error: {bad}: line 2")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-f"], "-f"),
        (["-f", EXAMPLE, "--now", "today"], "--now 'today'"),
        ([], "use -f"),
        ([EXAMPLE], "write -f"),
    ],
)
def test_bad_flags(arguments, said):
    done = berth(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count(said)) == (2, "", 1)


@pytest.mark.parametrize("path", ["", "x" * 5000], ids=["empty", "long"])
def test_a_path_that_cannot_exist(path):
    result = command("-f", path)
    assert (result.code, result.err.count("error: ")) == (2, 1)


def test_every_way_to_name_the_files(tmp_path):
    first, *rest = sorted(EXAMPLE.iterdir())
    expected = command("-f", EXAMPLE, "-o", "json")
    assert command("-ojson", "-f", first, *rest) == expected
    assert command(f"-f={first}", "--filename", *rest, "--output=json") == expected
    assert command("-ojson", "-f", ",".join(map(str, [first, *rest]))) == expected
    shutil.copytree(EXAMPLE, tmp_path / "in,ner")
    assert command("-ojson", "-f", tmp_path / "in,ner") == expected
    assert command("-R", "-f", tmp_path, "-o=json") == expected
    assert list(load_documents(command("-f", EXAMPLE, "-o", "yaml").out.encode())) == [expected.json]
    assert run([node("n")], output=["-oyaml"]).out == "pods: []\nplacements: []\n"


def test_a_placement_in_json():
    groups = [{"name": "", "index": 0, "clusters": ["oregon"]}]
    outcome = {"clusters": ["oregon"], "satisfied": True, "reason": "AllDecisionsScheduled", "groups": groups}
    plain, explained = (command("-f", EXAMPLE, "-ojson", *flags).json for flags in ([], ["--explain"]))
    assert plain["placements"] == [{"namespace": "ml", "name": "training", **outcome}]
    lost = {each["cluster"]: each["lostAt"] for each in explained["placements"][0]["candidates"]}
    assert lost == {"oregon": None, "frankfurt": "rank", "dublin": "predicates", "tokyo": "taints"}


def test_now_decides_whether_a_score_counts(tmp_path):
    status = {"scores": [{"name": "gpuAvailable", "value": 99}], "validUntil": "2026-01-01T00:00:00Z"}
    score = make("AddOnPlacementScore", "usage", {"namespace": "frankfurt"}, status=status)
    (file := tmp_path / "score.yaml").write_text(dump(score))
    before, after = (
        command("-f", EXAMPLE, file, "-ojson", "--now", f"2026-01-01T00:30:00{zone}")
        for zone in ("+01:00", "Z")
    )
    assert [each.json["placements"][0]["clusters"] for each in (before, after)] == [["frankfurt"], ["oregon"]]
    assert [each.err.count("has expired") for each in (before, after)] == [0, 1]


def test_one_feasible_node_has_no_scores():
    [answer] = run([node("a"), node("b", "1"), pod("p", "2")], "--explain").json["pods"]
    assert (answer["feasible"], answer["scores"]) == (["a"], {})
    assert answer["rejected"] == [
        {"plugin": "NodeResourcesFit", "reason": "Insufficient cpu", "nodes": ["b"]}
    ]


def test_an_explanation_stays_short_with_many_nodes():
    nodes = [node(f"n{index:04}", str(1 + index % 5)) for index in range(5000)]
    out = run([*nodes, pod("p", "2")], "--explain", output=()).out
    assert len(out.splitlines()) < 25
    assert "and 3,990 more, with totals" in out
    assert "and 995 more: Insufficient cpu (NodeResourcesFit)" in out


def test_names_stay_text_and_whole():
    name = "[red]\x1b[2J\n" + "x" * 200
    objects = [node(name), node(name), node("other"), pod(name), pod(name + "!", "99")]
    for flags in ([], ["--explain"]):
        result = run(objects, *flags, output=())
        assert "\x1b" not in result.out + result.err
        assert r"[red]\x1b[2J\n" + "x" * 200 in result.out


def test_progress_shows_only_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    for is_terminal, expected in ((False, ""), (True, "\r\x1b[K1,000 pods\r\x1b[K")):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        progress = terminal.Progress()
        progress.show("{:,} pods", 1000)
        progress.clear()
        assert capsys.readouterr().err == expected
