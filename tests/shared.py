"""Answers recorded from upstream, and public data. They are not part of the repository."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


DELIBERATE_DIFFERENCES = {"quirk-prefer-no-select-not-demoted": {"clusters": ["fra-1"]}}
"""Where berth's answer is documented to differ: OCM declares PreferNoSelect, and ignores it."""


def recorded_cases(name):
    """Parameters for a conformance test. Without the folder there is one, so that the skip is reported."""
    if not SHARED.is_dir():
        return [None]
    cases = map(json.loads, (SHARED / "cases" / name / "cases.jsonl").read_text().splitlines())
    return [pytest.param(_as_berth_answers(case), id=case["name"]) for case in cases]


def _as_berth_answers(case):
    if difference := DELIBERATE_DIFFERENCES.get(case["name"]):
        return case | {"expect": case["expect"] | difference}
    return case
