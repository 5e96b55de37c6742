"""A new user's first commands: `berth sandbox fleet`, `kubectl create`, and a look at what happened."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.waiting import eventually


@pytest.fixture(scope="module")
def berth(tmp_path_factory):
    """On a fleet of 8 GPUs, with three Jobs of 4."""
    folder = tmp_path_factory.mktemp("first")
    environment = os.environ | {
        "BERTH_SANDBOX_DIR": str(folder),
        "KUBECONFIG": str(folder / "fleet/kubeconfig"),
    }

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "berth", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=400, env=environment)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    try:
        [arguments] = re.findall(r"kubectl (create -f .*)", run("sandbox", "fleet", "--clusters=1"))
        run.jobs = [
            run("sandbox", "kubectl", *arguments.split(), "-o", "jsonpath={.metadata.name}") for _ in range(3)
        ]
        yield run
    finally:
        run("sandbox", "down")


@pytest.fixture
async def status(berth):
    def settled():
        found = json.loads(berth("status", "-o", "json"))
        assert (found["jobs"], found["clusters"][0]["state"]) == ({"Running": 2, "Waiting": 1}, "Healthy")
        return found

    return await eventually(settled, interval=1)


def test_status_counts_the_gpus_and_the_quota(berth, status):
    assert status["clusters"][0]["gpus"] == {"used": 8, "held": 0, "free": 0, "unusable": 0}
    lines = [" ".join(line.split()) for line in berth("status").splitlines()]
    assert {"cluster1 Healthy 2 8 0 0 0", "default - 8 of 8 0 2 1", "Jobs: 2 Running, 1 Waiting."} < set(
        lines
    )


def test_doctor_finds_nothing_wrong_and_reads_the_use_of_the_gpus(berth, status):
    [url] = re.findall(r"PROMETHEUS_CLUSTER1=(.*)", berth("sandbox", "env"))
    assert berth("doctor", f"--prometheus={url}") == "Found no mistakes.\n"
    assert "its idle GPUs are not known" in berth("doctor", f"--prometheus={url}/elsewhere", status=1)


def test_jobs_are_chosen_by_name_or_label_and_shown_wide(berth, status):
    first, second, _ = berth.jobs
    berth("sandbox", "kubectl", "label", "job", second, "team=vision")
    header, row = (line.split() for line in berth("jobs", f"job.batch/{first}", "-o", "wide").splitlines())
    shown = dict(zip(header, row, strict=False))
    assert [shown[each] for each in ("NAME", "PODS", "GPUS", "PRIORITY", "USER")] == [
        first,
        "1",
        "4",
        "0",
        "admin",
    ]
    assert [line.split()[0] for line in berth("jobs", "-l", "team in (vision)").splitlines()] == [
        "NAME",
        second,
    ]
    assert "no Job named trian has a queue in namespace default" in berth("jobs", "trian", status=2)


def test_a_paused_job_is_counted_apart_and_cancel_goes_on_past_a_wrong_name(berth, status):
    *running, waiting = berth.jobs
    berth("pause", waiting)
    assert "Jobs: 2 Running, 1 Paused." in berth("status")
    said = berth("cancel", "trian", *running, status=2)
    assert (said.count("is deleted"), "there is no Job default/trian" in said) == (2, True)
