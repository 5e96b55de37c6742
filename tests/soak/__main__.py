"""Runs the whole loop on a sandbox under seeded faults, and audits every write. See docs/soak.md."""

import argparse
import asyncio
import os
import shutil
import sys
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from berth.runtime import process
from berth.sandbox.sandbox import Sandbox, together
from tests.soak import journal, vitals
from tests.soak.audit import AUDITED, BELOW_DEMAND, DUPLICATED, LOST, OVERCOMMITTED, Audit
from tests.soak.faults import RECOVERY, Faults
from tests.soak.fleet import MEMBERS, SIZED, WATCHED, Fleet
from tests.soak.load import Load

# As shares of the run. No process is killed between the two readings of its memory.
EARLY_KILLS_END, FIRST_READING, LAST_READING = 0.175, 0.25, 0.9
CHECKS = (LOST, DUPLICATED, OVERCOMMITTED, BELOW_DEMAND, vitals.MEMORY, vitals.CONDUCT, RECOVERY)
EVIDENCE = {
    "Jobs ended": LOST,
    "Jobs that waited out a cut": DUPLICATED,
    "binds that filled a node": OVERCOMMITTED,
    "scale-outs": BELOW_DEMAND,
    "scale-ins": BELOW_DEMAND,
    "watches that got 410 after a compaction": RECOVERY,
    "pages served": vitals.CONDUCT,
}
"""A check that was never put to the test has not passed."""


class Soak:
    def __init__(self, sandbox, seconds, seed):
        self.seconds, self.seed, self.start = seconds, seed, time.monotonic()
        self.audit = Audit()
        self.fleet = Fleet(sandbox, self.audit)

    def tell(self, text):
        minutes, seconds = divmod(int(time.monotonic() - self.start), 60)
        print(
            f"{time.strftime('%T', time.gmtime())} {minutes:2}:{seconds:02} {text}",
            file=sys.stderr,
            flush=True,
        )

    async def run(self):
        fleet, audit, load = self.fleet, self.audit, Load(self.fleet, self.seed)
        recorder = await fleet.sandbox.etcd.record(fleet.sandbox.directory / "journal.jsonl")
        async with AsyncExitStack() as stack:
            await fleet.build(stack)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            always = [
                journal.follow(
                    recorder, AUDITED + WATCHED, lambda *write: audit.see(time.monotonic(), *write)
                ),
                *(service.run(audit) for service in fleet.services.values()),
                self._keep_time(),
                load.tidy(),
            ]
            always = list(map(tasks.create_task, always))
            await fleet.open_queue()
            await together(fleet.until_reporting(), fleet.until_connected())
            self.tell("the fleet is up")
            self.start = time.monotonic()
            streams = [load.jobs(), load.wave(SIZED), load.browse(), *map(load.pods, MEMBERS)]
            streams = list(map(tasks.create_task, streams))
            await self._break_things()
            for task in streams:
                task.cancel()
            self.tell("the load has stopped; waiting for the rest to end")
            with suppress(AssertionError):
                await fleet.until(lambda: not any(audit.debts()) and not audit.objects["hub", "jobs"])
            audit.close()
            for task in always:
                task.cancel()

    async def _break_things(self):
        faults, end = Faults(self.fleet, self.seed, self.tell), self.start + self.seconds

        async def kills():
            await faults.kills(EARLY_KILLS_END * self.seconds)
            await asyncio.sleep(self.start + LAST_READING * self.seconds - time.monotonic())
            await faults.kills((1 - LAST_READING) * self.seconds)

        await together(kills(), faults.of_clusters(end), faults.of_servers(end), asyncio.sleep(self.seconds))
        try:
            await together(
                self.fleet.until_reporting(), self.fleet.until_connected(), self.fleet.until_workers_help()
            )
        except AssertionError as error:
            self.audit.fail(RECOVERY, "the last kills", str(error))

    async def _keep_time(self):
        told, last, progress = 0, time.monotonic(), time.monotonic()
        while True:
            await asyncio.sleep(1)
            now, findings, tally = time.monotonic(), list(self.audit.findings.items()), self.audit.tally
            self.audit.tick(now, now - last)
            for (_, subject), problem in findings[told:]:
                self.tell(f"FOUND: {subject} {problem}")
            told, last = len(findings), now
            if now - progress >= 30:
                progress = now
                self.tell(
                    f"{tally['Jobs ended']} Jobs ended, {tally['pods bound']} pods bound, {told} findings"
                )

    def verdict(self):
        """Prints it, and gives the exit status."""
        audit = self.audit
        readings = [self.start + share * self.seconds for share in (FIRST_READING, LAST_READING)]
        minutes = " and ".join(f"{share * self.seconds / 60:g}" for share in (FIRST_READING, LAST_READING))
        print(f"Resident MiB at minutes {minutes}:")
        for name, service in self.fleet.services.items():
            if found := vitals.levels(service.samples, *readings):
                print(
                    f"  {name:12}", *(f"{n / 2**20:6.1f}" for n in found), f"{found[1] / found[0] - 1:+6.1%}"
                )
            if problem := vitals.memory_problem(found):
                audit.fail(vitals.MEMORY, name, problem)
            logged = vitals.log_problems(service.log.read_text(), [self.fleet.broker.password])
            if problems := list(filter(None, [vitals.cpu_problem(service.samples), *logged])):
                audit.fail(vitals.CONDUCT, f"berth {name}", ", and ".join(problems))
        for what, check in EVIDENCE.items():
            if not audit.tally[what]:
                audit.fail(check, what, "never happened")
        print("Seen:", *(f"  {count:6} {what}" for what, count in sorted(audit.tally.items())), sep="\n")
        for check in CHECKS:
            found = [f"{subject} {text}" for (each, subject), text in audit.findings.items() if each == check]
            print(f"{'FAILED' if found else 'passed'}: {check}", *found[:10], sep="\n  ")
        return int(bool(audit.findings))


async def main(minutes, seed, keep):
    directory = Path(tempfile.mkdtemp(prefix="berth-soak-"))
    print(f"Seed {seed}, {minutes:g} minutes. Logs and the journal are in {directory}", file=sys.stderr)
    async with Sandbox(directory) as sandbox:
        soak = Soak(sandbox, 60 * minutes, seed)
        await soak.run()
    if not (status := soak.verdict()) and not keep:
        shutil.rmtree(directory)
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes too")
    options = parser.parse_args()
    if not options.minutes >= 2:
        parser.error("--minutes must be 2 or more")
    # The control planes would otherwise spend much of their CPU collecting garbage.
    os.environ["GOGC"] = "400"
    status = process.run(main(options.minutes, options.seed, options.keep))
    sys.exit(130 if status is None else status)
