"""Storing the runs that have ended, many in one write.

A run's Workload is its first record, so there is no hurry until that is to be requeued or deleted. Such a
write waits for `until_stored`. Records are only added to, each by the hub that made it, and readers drop
repeats. So a hub that is killed loses no run, and none counts twice.
"""

import asyncio
import itertools
import secrets
import time
from contextlib import suppress

import structlog
from prometheus_client import Counter

from berth.api.codec import convert
from berth.api.patch import to_json
from berth.kube.client import ApiError, Client, NotFound
from berth.runtime.permissions import Permission
from berth.usage import records
from berth.usage.history import stored_runs
from berth.usage.records import KEPT_SECONDS, RUNS_IN_A_RECORD, Record
from berth.usage.runs import Run, RunKey

WRITE_SECONDS = 300.0
PAUSE_SECONDS = 0.25
"""Between two writes, so that those who wait share one."""
_LONGEST_WAIT_SECONDS = 2.0
_RETRY_SECONDS = 5.0
_TRIM_SECONDS = 3600.0
_RECORD_SECONDS = 86_400
"""A record goes whole, so it spans no more than this."""
_MAX_UNSTORED = 200_000

_DROPPED = Counter("berth_usage_dropped_runs", "Runs that were given up, as the hub refused their records.")

log = structlog.get_logger()


def permissions(namespace: str) -> tuple[Permission, ...]:
    return (Permission(Record.resource, ("list", "create", "patch", "delete"), namespace=namespace),)


class Recorder:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._unstored: dict[RunKey, Run] = {}
        self._name, self._runs = "", list[Run]()
        """Of the record that is being filled."""
        self._is_due, self._has_tried = asyncio.Event(), asyncio.Condition()
        self._is_failing = False

    def add(self, run: Run, *, urgent: bool = False) -> None:
        if len(self._unstored) >= _MAX_UNSTORED:
            _DROPPED.inc()
        elif run.end > time.time() - KEPT_SECONDS:
            self._unstored[run.key] = run
        if urgent or len(self._unstored) >= RUNS_IN_A_RECORD:
            self._is_due.set()

    def hasten(self, key: RunKey) -> None:
        if key in self._unstored:
            self._is_due.set()

    async def until_stored(self, key: RunKey) -> None:
        """It gives up soon: a record that cannot be written must not hold up the queues."""
        self.hasten(key)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS), self._has_tried:
                await self._has_tried.wait_for(lambda: self._is_failing or key not in self._unstored)

    async def run(self) -> None:
        """Runs until cancelled. Start it once the runs of the Workloads that exist have been added."""
        has_compared, trim_at = False, 0.0
        while True:
            self._is_due.clear()
            try:
                if not has_compared:
                    await self._drop_stored()
                    has_compared = True
                await self._store()
                if time.monotonic() >= trim_at:
                    trim_at = time.monotonic() + _TRIM_SECONDS
                    await self._trim()
                self._is_failing = False
            except ApiError as error:
                if not self._is_failing:
                    log.warning("cannot store the records of runs; trying again", error=str(error))
                self._is_failing = True
                self._is_due.set()
            async with self._has_tried:
                self._has_tried.notify_all()
            await asyncio.sleep(_RETRY_SECONDS if self._is_failing else PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(WRITE_SECONDS):
                    await self._is_due.wait()

    async def _drop_stored(self) -> None:
        since = min((each.end for each in self._unstored.values()), default=time.time())
        async for runs in stored_runs(self._client, self._namespace, since):
            for stored in runs:
                if (run := self._unstored.get(stored.key)) and not run.supersedes(stored):
                    del self._unstored[run.key]

    async def _store(self) -> None:
        waiting = sorted(self._unstored.values(), key=lambda each: each.end)
        while waiting:
            kept = self._runs
            if not 0 < len(kept) < RUNS_IN_A_RECORD or abs(waiting[0].end - kept[0].end) > _RECORD_SECONDS:
                self._name, kept = f"berth-usage-{waiting[0].end}-{secrets.token_hex(4)}", []
            added = _of_one_record(waiting, kept)
            # A write that fails may still land later, so none follows it under that name.
            self._runs, waiting = [], waiting[len(added) :]
            record = records.record_of(self._name, self._namespace, kept + added)
            await self._client.apply(Record.resource, to_json(record))
            self._runs = kept + added
            for run in added:
                if self._unstored.get(run.key) is run:
                    del self._unstored[run.key]

    async def _trim(self) -> None:
        listed = self._client.scan_dicts(
            Record.resource, self._namespace, records.selector(), metadata_only=True
        )
        for record in records.expired([convert(each, Record) async for each in listed], time.time()):
            with suppress(NotFound):
                await self._client.delete(Record.resource, record.name, self._namespace)


def _of_one_record(waiting: list[Run], kept: list[Run]) -> list[Run]:
    last = (kept or waiting)[0].end + _RECORD_SECONDS
    return list(itertools.takewhile(lambda each: each.end <= last, waiting[: RUNS_IN_A_RECORD - len(kept)]))
