"""Reading the runs of a time range from the hub."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable

import structlog

from berth.api.kueue import Workload
from berth.errors import InputError
from berth.kube.client import ApiError, Client
from berth.usage import records
from berth.usage.runs import Run, each_once, run_of

log = structlog.get_logger()


def _log(problem: str) -> None:
    log.warning("passing over a record of runs", error=problem)


async def read_runs(
    hub: Client,
    kueue_namespace: str,
    since: float = 0,
    until: float = math.inf,
    warn: Callable[[str], object] = _log,
) -> list[Run]:
    """Those that overlap the range, each once, by their start. One that goes on is `Running`, and ends now.

    Workloads are read first. A run is stored before its Workload stops showing it, so none is missed.
    """
    now = int(time.time())
    runs = [run async for each in hub.scan(Workload) if (run := run_of(each, now))]
    async for stored in stored_runs(hub, kueue_namespace, since, warn):
        runs += stored
    return [each for each in each_once(runs) if each.end >= since and each.start < until]


async def recent_runs(hub: Client, kueue_namespace: str, since: float) -> list[Run]:
    """The stored ones, for an estimate. It can do without, so there are none if they cannot be read."""
    try:
        return each_once([run async for runs in stored_runs(hub, kueue_namespace, since) for run in runs])
    except ApiError:
        return []


async def stored_runs(
    hub: Client, namespace: str, since: float, warn: Callable[[str], object] = _log
) -> AsyncIterator[list[Run]]:
    """A record at a time. Some may have ended earlier, and a run may come twice."""
    async for record in hub.scan(records.Record, namespace, records.selector(since)):
        try:
            yield record.runs()
        except InputError as error:
            warn(str(error))
        await asyncio.sleep(0)
