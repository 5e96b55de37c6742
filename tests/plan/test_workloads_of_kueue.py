"""Workloads without a job are decided by quota alone, as Kueue decides them."""

import pytest

from tests.plan.builders import run
from tests.shared import recorded_cases


@pytest.mark.conformance
@pytest.mark.parametrize("case", recorded_cases("queues"))
def test_the_answer_is_kueues(case):
    result = run(case["objects"], *["--fair-sharing"] * case["fairSharing"])
    [found] = result.json["workloads"]
    shares = {each["name"]: each["weightedShare"] for each in result.json["queues"]}
    assert (f"{found['namespace']}/{found['name']}", result.err) == (case["pending"], "")
    assert {key: found[key] for key in ("outcome", "flavors", "victims")} | {"shares": shares} == case[
        "expect"
    ]
