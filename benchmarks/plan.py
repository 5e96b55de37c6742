"""Times `berth plan`, start-up included, on the example and on the Alibaba trace.

python -m benchmarks.plan FOLDER_WITH_THE_TRACE
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.scale import SCALE
from benchmarks.scheduler import trace
from benchmarks.scheduler.audit import violations
from benchmarks.scheduler.workloads import Manifest
from berth.manifests import yaml

EXAMPLE = Path(__file__).parents[1] / "examples" / "gpu-fleet"
RUNS = 5 if SCALE == 1 else 1


def measure(name: str, *arguments: str | Path) -> bytes:
    """Prints the median times, and returns the output."""
    elapsed, cpu = [], []
    for _ in range(RUNS):
        began, before = time.perf_counter(), os.times()
        output = subprocess.check_output([sys.executable, "-m", "berth", "plan", *arguments])
        after = os.times()
        elapsed.append(time.perf_counter() - began)
        cpu.append(
            after.children_user + after.children_system - before.children_user - before.children_system
        )
    print(f"{name:<16}{statistics.median(elapsed):>9.2f}{statistics.median(cpu):>9.2f}", flush=True)
    return output


def bound(pods: list[Manifest], answers: list[Manifest]) -> list[Manifest]:
    """The pods that got a node, with its name. Every pod must have an answer."""
    node_of = {answer["name"]: answer["node"] for answer in answers}
    placed = ((pod, node_of[pod["metadata"]["name"]]) for pod in pods)
    return [pod | {"spec": pod["spec"] | {"nodeName": node}} for pod, node in placed if node]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {trace.NODE_FILE} and {trace.POD_FILE}")
    folder = parser.parse_args().folder
    nodes, pods = list(trace.nodes(folder)), trace.pods(folder)
    dump = {"apiVersion": "v1", "kind": "List", "items": nodes + pods}

    print(f"{'median of ' + str(RUNS):<16}{'seconds':>9}{'CPU':>9}")
    measure("example, table", "-f", EXAMPLE, "--explain")
    measure("example, JSON", "-f", EXAMPLE, "-o", "json")
    with tempfile.TemporaryDirectory() as scratch:
        for suffix, text in (("yaml", yaml.dump(dump)), ("json", json.dumps(dump, indent=4))):
            (file := Path(scratch, f"trace.{suffix}")).write_text(text)
            answers = json.loads(measure(f"trace.{suffix}", "-f", file, "-o", "json"))["pods"]
            placed = bound(pods, answers)
            if broken := list(violations(nodes, placed)):
                sys.exit("\n".join(broken))
    print(f"{len(placed):,} of {len(pods):,} pods fit on {len(nodes):,} nodes, and none is overcommitted.")


if __name__ == "__main__":
    main()
