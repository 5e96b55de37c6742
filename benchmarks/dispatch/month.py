"""`berth simulate` on a real month of jobs: its time, its memory, an audit of its runs, and its waits.

python -m benchmarks.dispatch.month [HUB]
"""

import csv
import hashlib
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.dispatch import waits
from tests.shared import SHARED
from tests.simulate.audit import impossible

MONTH = SHARED / "data" / "traces" / "philly-october"


def main(hub: str) -> None:
    flags = ["-f", MONTH / f"{hub}.json", "--cluster", MONTH / "clusters", "--trace", MONTH / "trace.csv"]
    started = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-m", "berth", "simulate", *map(str, flags), "-ojson"])
    seconds, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)

    nodes = {
        (file.stem, node["metadata"]["name"]): int(node["status"]["allocatable"]["nvidia.com/gpu"])
        for file in (MONTH / "clusters").iterdir()
        for node in json.loads(file.read_text())["items"]
    }
    rows, result = list(csv.DictReader((MONTH / "trace.csv").read_text().splitlines())), json.loads(printed)
    findings = list(impossible(rows, result["jobs"], nodes, sum(nodes.values())))
    print(
        f"{len(rows):,} jobs: {seconds:.1f} s, {usage.ru_utime:.1f} of CPU, {usage.ru_maxrss / 1024:.0f} MiB"
    )
    print(
        f"Digest {hashlib.sha256(printed).hexdigest()[:12]}; {len(findings)} impossible runs",
        *findings[:5],
        sep="\n",
    )
    gpus, total = [int(row["pods"]) * int(row["gpus"]) for row in rows], result["summary"]["all"]
    print(waits.waits(result["jobs"], gpus), waits.estimates(result["jobs"]), sep="\n")
    if len(quotas := _quotas(MONTH / f"{hub}.json")) > 1:
        print(waits.guarantees(result["jobs"], gpus, quotas))
        print(f"Preemption lost {total['lostGpuHours']:,.0f} of {total['gpuHours']:,.0f} GPU-hours")
    if findings or seconds > 120 or usage.ru_maxrss > 2**20:
        raise SystemExit("Missed a target: nothing impossible, 2 minutes, 1 GiB.")


def _quotas(hub: Path) -> dict[str, int]:
    """By LocalQueue, if each has a ClusterQueue of its own."""
    items = json.loads(hub.read_text())["items"]
    nominal = {
        each["metadata"]["name"]: each["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0][
            "nominalQuota"
        ]
        for each in items
        if each["kind"] == "ClusterQueue"
    }
    local = {
        each["spec"]["clusterQueue"]: each["metadata"]["name"]
        for each in items
        if each["kind"] == "LocalQueue"
    }
    return {local[name]: int(quota) for name, quota in nominal.items()}


if __name__ == "__main__":
    if MONTH.is_dir():
        main(*sys.argv[1:] or ["one-queue"])
    else:
        print(f"Skipped: there is no {MONTH}.")
