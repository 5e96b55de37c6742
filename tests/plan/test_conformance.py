import pytest

from benchmarks.plan import bound
from benchmarks.scheduler import trace
from benchmarks.scheduler.audit import violations
from tests.plan.builders import run
from tests.shared import SHARED, recorded_cases

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("case", recorded_cases("scheduler"))
def test_gives_kube_schedulers_answer(case):
    result, expect = run(case["objects"], "--explain"), case["expect"]
    assert (result.code, result.err, result.json["placements"]) == (0, "", [])
    [pod] = result.json["pods"]
    assert pod["node"] in (expect["best"] or [None])
    for key in ("feasible", "scores", "message"):
        assert pod[key] == expect[key]


@pytest.mark.parametrize("case", recorded_cases("placement"))
def test_gives_ocms_answer(case):
    result = run(case["objects"], "--now", case["now"])
    assert (result.code, result.json["pods"]) == (0, [])
    [placement] = result.json["placements"]
    assert {key: placement[key] for key in case["expect"]} == case["expect"]
    assert ("misconfigured: " in result.err) == case["name"].startswith("misconfigured-")


def test_the_alibaba_trace_fills_the_gpus_and_overcommits_no_node():
    folder = SHARED / "data" / "scheduler"
    nodes, pods = list(trace.nodes(folder)), trace.pods(folder)
    result = run(nodes + pods)
    placed = bound(pods, result.json["pods"])
    assert (result.code, len(nodes), len(result.nodes)) == (0, 1523, 8152)
    assert list(violations(nodes, placed)) == []
    limits = [pod["spec"]["containers"][0]["resources"].get("limits", {}) for pod in placed]
    assert sum(int(amount) for each in limits for amount in each.values()) > 0.95 * 6212
