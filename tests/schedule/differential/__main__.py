"""Compares berth with the real kube-scheduler on seeded scenarios. Exits 1 if any answer differs."""

import argparse
import asyncio
import sys

from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.sandbox.sandbox import Sandbox
from tests.schedule.differential.claims import TAINT_RULES, Claiming, ClaimReferee, Partitioning, Sharing
from tests.schedule.differential.referee import Referee
from tests.schedule.differential.scenarios import Preempting, Scheduling

AT_ONCE = 50


async def main(kind, seeds):
    flags = [f"--feature-gates={kind.gates}"] if issubclass(kind, Claiming) and kind.gates else []
    async with Sandbox() as sandbox:
        cluster = await sandbox.add_cluster(
            "differential",
            controller_manager=False,
            kubelets=False,
            api_server_flags=[*flags, TAINT_RULES] if flags else [],
        )
        async with Client(load_connection(cluster.kubeconfig)) as client:
            referee = (ClaimReferee if issubclass(kind, Claiming) else Referee)(
                sandbox, cluster, client, flags
            )
            for start in range(0, len(seeds), AT_ONCE):
                known = len(referee.differences)
                await referee.compare([kind(seed).scenario() for seed in seeds[start : start + AT_ONCE]])
                sys.stdout.writelines(f"{each}\n" for each in referee.differences[known:])
                print(
                    f"{referee.compared.total()} of {len(seeds)}: {len(referee.differences)} differ",
                    file=sys.stderr,
                )
    print(f"{dict(referee.compared)}: {len(referee.differences)} differ")
    return referee.differences


if __name__ == "__main__":
    kinds = {
        "scheduling": Scheduling,
        "preemption": Preempting,
        "claims": Claiming,
        "partitions": Partitioning,
        "sharing": Sharing,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("scenarios", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    flags = parser.parse_args()
    seeds = range(flags.first_seed, flags.first_seed + flags.scenarios)
    sys.exit(bool(asyncio.run(main(kinds[flags.kind], seeds))))
