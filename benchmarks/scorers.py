"""simple-prediction as a process: time to start, CPU for a request, and /healthz under a large one.

python -m benchmarks.scorers [REQUEST.json ...]
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil

from benchmarks.scale import SCALE

STARTS, REQUESTS = 5, 50
_open = build_opener(ProxyHandler({})).open


def cpu_load(pods: int) -> bytes:
    """An hour at 30 s steps for each pod."""
    random = np.random.default_rng(0)
    data = [
        {
            "metric": {"node": "n", "namespace": "apps", "pod": f"pod-{pod}"},
            "values": [
                [1_800_000_000 + 30 * step, str(cores)] for step, cores in enumerate(random.random(121))
            ],
        }
        for pod in range(pods)
    ]
    return json.dumps({"data": data}, separators=(",", ":")).encode()


def fetch(url: str, body: bytes | None = None) -> bytes:
    with _open(url, body, timeout=60) as response:
        return response.read()


@contextmanager
def scorer() -> Iterator[tuple[psutil.Process, str]]:
    command = [sys.executable, "-m", "berth", "scorer", "simple-prediction", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            url = f"http://127.0.0.1:{json.loads(process.stderr.readline())['port']}"
            fetch(f"{url}/healthz")
            yield psutil.Process(process.pid), url
        finally:
            process.terminate()
            process.communicate()


def start_seconds() -> float:
    began = time.perf_counter()
    with scorer():
        return time.perf_counter() - began


def report_cpu(name: str, body: bytes) -> None:
    with scorer() as (process, url):
        before = sum(process.cpu_times()[:2])
        for _ in range(REQUESTS):
            reply = fetch(f"{url}/scoring", body)
        milliseconds = (sum(process.cpu_times()[:2]) - before) / REQUESTS * 1000
        scores, mebibytes = len(json.loads(reply)["results"]), process.memory_info().rss / 2**20
    print(f"{name}: {scores} scores, {milliseconds:.1f} ms of CPU a request, {mebibytes:.0f} MiB")


def report_health(pods: int) -> None:
    body, slowest = cpu_load(pods), 0.0
    with scorer() as (process, url), ThreadPoolExecutor(1) as pool:
        began = time.perf_counter()
        reply = pool.submit(fetch, f"{url}/scoring", body)
        while not reply.done():
            asked = time.perf_counter()
            fetch(f"{url}/healthz")
            slowest = max(slowest, time.perf_counter() - asked)
            time.sleep(0.02)
        seconds, mebibytes = time.perf_counter() - began, process.memory_info().rss / 2**20
    print(
        f"{pods:,} pods ({len(body) >> 20} MiB): {len(json.loads(reply.result())['results']):,} scores in "
        f"{seconds:.1f} s, slowest /healthz {slowest * 1000:.0f} ms, {mebibytes:.0f} MiB afterwards"
    )


def main() -> None:
    starts = [start_seconds() for _ in range(STARTS)]
    print(f"start to /healthz: median {statistics.median(starts):.2f} s, slowest {max(starts):.2f} s")
    report_cpu(f"{32 * SCALE} pods", cpu_load(32 * SCALE))
    for file in map(Path, sys.argv[1:]):
        report_cpu(file.name, file.read_bytes())
    report_health(10_000)


if __name__ == "__main__":
    main()
