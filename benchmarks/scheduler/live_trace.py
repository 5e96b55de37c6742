"""The Alibaba trace through `berth scheduler`, on a sandbox whose kubelets reject what does not fit."""

import argparse
import asyncio
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.scheduler import trace
from benchmarks.scheduler.audit import violations
from benchmarks.scheduler.live import BERTH, command
from benchmarks.scheduler.loading import load
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.runtime import process
from berth.runtime.informer import Reflector
from berth.sandbox.sandbox import Sandbox

DEADLINE_SECONDS = 600


def outcome(pod: Pod) -> str | None:
    if pod.status.phase != "Pending":
        return pod.status.reason or pod.status.phase
    scheduled = pod.status.condition("PodScheduled")
    return scheduled.reason if scheduled and scheduled.status == "False" else None


async def run(folder: Path) -> None:
    nodes, pods = list(trace.nodes(folder)), trace.pods(folder)
    outcomes, settled = {}, asyncio.Event()

    def note(pod: Pod) -> None:
        if result := outcome(pod):
            outcomes[pod.key] = result
        if len(outcomes) == len(pods):
            settled.set()

    async with Sandbox() as sandbox:
        cluster = await sandbox.add_cluster("trace", controller_manager=False)
        async with Client(load_connection(cluster.kubeconfig)) as client:
            print(f"Loading {len(nodes):,} nodes and {len(pods):,} pods...", file=sys.stderr)
            await load(client, nodes, pods)
            watch = asyncio.create_task(Reflector(client, Pod, note, outcomes.pop).run())
            started, log = time.monotonic(), sandbox.directory / "scheduler.log"
            sandbox.group.start("scheduler", await command(BERTH, cluster), log=log, cwd=sandbox.directory)
            await asyncio.wait_for(settled.wait(), DEADLINE_SECONDS)
            print(f"Settled in {time.monotonic() - started:.1f} s: {dict(Counter(outcomes.values()))}")
            watch.cancel()
            broken = list(violations(nodes, await client.list_dicts(Pod.resource)))
    if broken or set(outcomes.values()) - {"Running", "Unschedulable"}:
        raise SystemExit("\n".join(broken) or "some pods were rejected, or could not be bound")
    print("No node is overcommitted.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {trace.NODE_FILE} and {trace.POD_FILE}")
    process.run(run(parser.parse_args().folder))
