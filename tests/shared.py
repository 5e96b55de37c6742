"""Answers recorded from upstream, and public data. They are not part of the repository."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def recorded_cases(name):
    """Parameters for a conformance test. Without the folder there is one, so that the skip is reported."""
    if not SHARED.is_dir():
        return [None]
    cases = map(json.loads, (SHARED / "cases" / name / "cases.jsonl").read_text().splitlines())
    return [pytest.param(case, id=case["name"]) for case in cases]
