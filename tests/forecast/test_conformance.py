import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shared import SHARED

# In a process of its own, where BLAS starts with one thread.
MEASURE = """
import json, pathlib, sys
from benchmarks.forecast import accuracy
each = [accuracy.measure(history) for history in accuracy.read_folder(pathlib.Path(sys.argv[1])).values()]
print(json.dumps([result._asdict() for result in (accuracy.overall(each), *each)]))
"""


@pytest.mark.conformance
def test_accuracy_on_public_traces():
    command = [sys.executable, "-c", MEASURE, SHARED / "data/sizing/series"]
    overall, *each = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert len(each) == 7
    assert overall["error"] <= 0.60
    assert overall["pinball"] <= 0.58
    assert 0.87 <= overall["coverage"] <= 0.93
    assert max(result["error"] for result in each) <= 0.85
    assert max(result["against_simple"] for result in each) <= 1.05
    assert min(result["coverage"] for result in each) >= 0.82
