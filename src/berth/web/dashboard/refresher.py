"""Working the figures out again and again, in a thread, for as long as somebody looks at them."""

import asyncio
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

from berth.api.batch import Job
from berth.api.kueue import (
    QUEUE_LABEL,
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    LocalQueue,
    MultiKueueCluster,
    MultiKueueConfig,
    ResourceFlavor,
    Workload,
)
from berth.api.meta import Object
from berth.dispatch.lookup import other_models
from berth.errors import BerthError
from berth.kube.client import Client, Forbidden, NotFound
from berth.runtime.memory import collected_afterwards
from berth.usage.history import stored_runs
from berth.usage.runs import Run
from berth.web.dashboard.figures import Figures, Inputs, figures_of
from berth.web.dashboard.members import Members
from berth.web.dashboard.watches import PLACEMENT_KINDS, Watches

LISTED_KINDS: tuple[type[Object], ...] = (
    LocalQueue,
    ResourceFlavor,
    AdmissionCheck,
    Cohort,
    MultiKueueConfig,
)
_WATCHED_KINDS: tuple[type[Object], ...] = (*PLACEMENT_KINDS, ClusterQueue, MultiKueueCluster)
_IDLE_SECONDS = 300.0
_AGAIN_SECONDS, _RUNS_AGAIN_SECONDS, _LIST_SECONDS, _FIRST_SECONDS = 1.5, 10.0, 10.0, 2.0


class Refresher:
    def __init__(self, hub: Client, watches: Watches, members: Members) -> None:
        self.figures: Figures | None = None
        self.as_of = 0.0
        """When the hub was last known to be as in the figures."""
        self.problem = self.runs_problem = ""
        self._hub, self._watches, self._members = hub, watches, members
        self._looked_at, self._wanted, self._ready = time.monotonic(), asyncio.Event(), asyncio.Event()
        self._listed, self._jobs, self._job_kinds = list[Object](), list[Object](), set[str]()
        self._runs, self._runs_due = list[Run](), -math.inf

    async def current(self) -> Figures | None:
        """None while the first are being worked out."""
        self._looked_at = time.monotonic()
        self._wanted.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ready.wait(), _FIRST_SECONDS)
        return self.figures

    async def run(self) -> None:
        """Runs until cancelled. It begins at once, so that the sizers are found before anyone looks."""
        while self._watches.is_loading:  # noqa: ASYNC110 - it follows from several watches and the time
            await asyncio.sleep(0.1)
        while True:
            async with asyncio.TaskGroup() as tasks:
                reading = tasks.create_task(self._members.run())
                await self._members.until_read(_FIRST_SECONDS / 2)
                while time.monotonic() - self._looked_at < _IDLE_SECONDS:
                    started = time.monotonic()
                    await self._refresh()
                    # It rests as long as it has worked, so a large fleet takes half a core.
                    await asyncio.sleep(max(_AGAIN_SECONDS, time.monotonic() - started))
                reading.cancel()
                self.figures, self._runs, self._runs_due = None, [], -math.inf
                self._ready.clear()
                self._wanted.clear()
            await self._wanted.wait()

    async def _refresh(self) -> None:
        watches = self._watches
        try:
            async with asyncio.timeout(_LIST_SECONDS):
                await self._list()
            self.problem = ""
            await self._read_runs()
        except (BerthError, TimeoutError) as error:
            self.problem = f"The hub's queues cannot be listed: {str(error) or 'it does not answer'}"
            if self.figures and not isinstance(error, Forbidden):
                return
        as_of = watches.answered_at
        inputs = Inputs(
            datetime.now(UTC),
            watches.kueue_namespace,
            [*(each for kind in _WATCHED_KINDS for each in watches.all(kind).values()), *self._listed],
            [*watches.all(Job).values(), *self._jobs],
            {Job.resource.kind, *self._job_kinds},
            list(watches.all(Workload).values()),
            self._runs,
            dict(self._members.readings),
        )
        with collected_afterwards():
            self.figures, self.as_of = await asyncio.to_thread(figures_of, inputs), as_of
        self._members.in_detail = self.figures.placing_on
        self._ready.set()

    async def _list(self) -> None:
        listed, jobs, job_kinds = list[Object](), list[Object](), set[str]()
        for kind in LISTED_KINDS:
            with suppress(NotFound):
                listed += await self._hub.list(kind)
        for kind in await other_models(self._hub):
            with suppress(NotFound, Forbidden):
                jobs += await self._hub.list(kind, label_selector=QUEUE_LABEL)
                job_kinds.add(kind.resource.kind)
        self._listed, self._jobs, self._job_kinds = listed, jobs, job_kinds

    async def _read_runs(self) -> None:
        if (started := time.monotonic()) < self._runs_due:
            return
        damaged = list[str]()
        try:
            records = stored_runs(self._hub, self._watches.kueue_namespace, 0, damaged.append)
            self._runs = [run async for runs in records for run in runs]
            self.runs_problem = damaged[0] if damaged else ""
        except Forbidden as error:
            self.runs_problem = f"The record of runs cannot be read, so deleted Jobs are missing: {error}"
        self._runs_due = time.monotonic() + max(_RUNS_AGAIN_SECONDS, 50 * (time.monotonic() - started))
