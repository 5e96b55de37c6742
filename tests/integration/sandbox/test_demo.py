import os
import re
import subprocess
import sys

import psutil
import pytest


@pytest.mark.timeout(600)
def test_the_demo_shows_every_step_and_leaves_nothing(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("d")
    environment = os.environ | {"TMPDIR": str(scratch)}
    demo = subprocess.run(
        [sys.executable, "-m", "berth", "demo"], env=environment, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert demo.stdout.count("GPUs) runs on oregon-gpu") == 2
    assert demo.stdout.index("*  oregon") < demo.stdout.index("*  tokyo")
    assert re.search(r"evaluate +dynamic-gpu-queue +tokyo +Running", demo.stdout)
    assert re.findall(r"(\d) pods are wanted\. Node \1 has been Ready", demo.stdout) == ["2", "3", "4"]
    assert re.search(r"speech-\d and speech-\d were preempted", demo.stdout)
    assert re.search(r"small +speech +- +Waiting +\S+ +2 .* held for default/large", demo.stdout)
    assert "the group shrank to" in demo.stdout
    assert list(scratch.iterdir()) == []
    commands = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if str(scratch) in command] == []
