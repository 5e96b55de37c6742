"""The DynamicScorer controller: checks each scorer, and stores its health and its config.

Each scorer has a task of its own, so one that hangs delays no other. Until its first check ends, the status
that an earlier leader wrote stands.
"""

import asyncio
import time
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from berth.api.scoring import DynamicScorer, DynamicScorerSpec, SyncedConfig
from berth.errors import InputError
from berth.http.client import CallError, HttpClient
from berth.kube.client import Client
from berth.runtime.events import EventRecorder
from berth.runtime.informer import Informer
from berth.runtime.permissions import Permission
from berth.runtime.runnables import Controller
from berth.runtime.workqueue import WorkQueue
from berth.score.core import resolve
from berth.score.core.findings import HEALTHY, Finding
from berth.score.hub.status import FindingsReporter

INTERVAL_SECONDS = 30.0
DEADLINE_SECONDS = 10.0
_RETRIES = 3
"""Of an Active scorer whose check fails. Inactive withdraws its scores, which one lost call must not do."""
_RETRIES_IN_AN_INTERVAL = 6
_WRITERS = 4

log = structlog.get_logger()


class Health(NamedTuple):
    finding: Finding
    config: SyncedConfig | None = None


async def check(http: HttpClient, spec: DynamicScorerSpec) -> Health:
    reason = "InvalidSpec"
    try:
        answer = await http.call(resolve.check_address(spec), limit=resolve.MAX_CONFIG_BYTES)
        if not resolve.syncs(spec):
            return Health(Finding(HEALTHY, "True", "Active", "Its /healthz answers."))
        reason = "BadConfig"
        config = resolve.read_config(answer.body)
    except CallError as error:
        return Health(Finding(HEALTHY, "False", "CheckFailed", str(error)))
    except InputError as error:
        return Health(Finding(HEALTHY, "False", reason, str(error)))
    return Health(Finding(HEALTHY, "True", "Active", "Its config is synced."), config)


@dataclass
class _Probe:
    spec: DynamicScorerSpec
    task: asyncio.Task[None]
    health: Health | None = None


class ScorerHealth:
    def __init__(
        self,
        client: Client,
        events: EventRecorder,
        *,
        interval: float = INTERVAL_SECONDS,
        deadline: float = DEADLINE_SECONDS,
    ) -> None:
        self._interval = interval
        self._http = HttpClient(seconds=deadline, ca_setting="SSL_CERT_FILE")
        self._reporter = FindingsReporter(client, events, "CheckHealth", (HEALTHY,))
        self._queue = WorkQueue("scorer-health", longest_retry=interval)
        self._scorers = Informer(client, DynamicScorer, self._follow, self._forget)
        self._probes: dict[str, _Probe] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._http, self._tasks:
            self._tasks.create_task(self._scorers.run())
            await self._queue.run(self._reconcile, _WRITERS)

    def _follow(self, scorer: DynamicScorer) -> None:
        probe = self._probes.get(scorer.key)
        if probe and probe.spec == scorer.spec:
            self._queue.add(scorer.key)
            return
        if probe:
            probe.task.cancel()
        was_active = not probe and scorer.status is not None and scorer.status.health_status == "Active"
        task = self._tasks.create_task(self._keep_checking(scorer.key, was_active))
        self._probes[scorer.key] = _Probe(scorer.spec, task)

    def _forget(self, key: str) -> None:
        self._probes.pop(key).task.cancel()
        self._reporter.forget(f"{DynamicScorer.resource.kind} {key}")

    async def _keep_checking(self, key: str, is_active: bool) -> None:
        probe = self._probes[key]
        while True:
            due = time.monotonic() + self._interval
            try:
                probe.health = await self._check(probe.spec, _RETRIES if is_active else 0)
                is_active = probe.health.finding.status == "True"
            except Exception:  # A bug that one scorer brings out must not stop the others.
                log.exception("a health check crashed", scorer=key)
            self._queue.add(key)
            await asyncio.sleep(due - time.monotonic())

    async def _check(self, spec: DynamicScorerSpec, retries: int) -> Health:
        for _ in range(retries):
            if (health := await check(self._http, spec)).finding.status == "True":
                return health
            await asyncio.sleep(self._interval / _RETRIES_IN_AN_INTERVAL)
        return await check(self._http, spec)

    async def _reconcile(self, key: str) -> float | None:
        if not (probe := self._probes.get(key)) or not probe.health:
            return None
        scorer, (finding, config) = self._scorers.store[key], probe.health
        if not config and scorer.status and resolve.syncs(scorer.spec):
            config = scorer.status.last_synced_config
        health = "Active" if finding.status == "True" else "Inactive"
        return await self._reporter.write(scorer, [finding], health_status=health, last_synced_config=config)


CONTROLLER = Controller(
    lambda client, events: ScorerHealth(client, events).run(),
    (
        Permission(DynamicScorer.resource, ("list", "watch")),
        Permission(DynamicScorer.resource, ("patch",), "status"),
    ),
)
