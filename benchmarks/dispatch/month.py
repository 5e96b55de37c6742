"""`berth simulate` on a real month of jobs: its time, its memory, and an audit of its runs.

python -m benchmarks.dispatch.month [HUB]
"""

import csv
import hashlib
import json
import resource
import subprocess
import sys
import time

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
    print(
        json.dumps({"all": result["summary"]["all"], "large": result["summary"]["bySize"]["16 GPUs or more"]})
    )
    if findings or seconds > 60 or usage.ru_maxrss > 2**20:
        raise SystemExit("Missed a target: nothing impossible, 60 s, 1 GiB.")


if __name__ == "__main__":
    if MONTH.is_dir():
        main(*sys.argv[1:] or ["one-queue"])
    else:
        print(f"Skipped: there is no {MONTH}.")
