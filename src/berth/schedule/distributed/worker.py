"""The worker process: it watches the cluster, answers one queue, and writes nothing to Kubernetes."""

import asyncio
import time
from functools import partial

import structlog

from berth.api.meta import Object
from berth.api.pod import UNFINISHED, Pod
from berth.kube.client import Client
from berth.runtime.informer_set import InformerSet
from berth.runtime.permissions import Permission, require
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.controller import node_scores
from berth.schedule.core.cluster import OPTIONAL_KINDS, WATCHED_KINDS
from berth.schedule.distributed import metrics
from berth.schedule.distributed.broker import Broker, Session
from berth.schedule.distributed.messages import Batch, Proposals, ProposedNode, read_work
from berth.schedule.distributed.proposer import Proposer
from berth.schedule.distributed.publisher import ANSWER_SECONDS
from berth.schedule.distributed.queues import SHORT_JOBS, for_short_jobs

PREFETCH = 2
WATCH_LAG_SECONDS = 0.25
AWAKE_SECONDS, NAP_SECONDS = 0.008, 0.05
PROPOSAL_LIFETIME_SECONDS = 60

log = structlog.get_logger()


class Worker:
    """It answers the broker's default queue."""

    def __init__(self, client: Client, settings: SchedulerSettings, broker: Broker) -> None:
        self._client = client
        self._settings = settings
        self._broker = broker
        self._queue = broker.queues.default
        profiles = settings.profiles
        if self._queue == SHORT_JOBS:
            profiles = {name: for_short_jobs(profile) for name, profile in profiles.items()}
        self._proposer = proposer = Proposer(profiles, seed=time.time_ns())
        self._changed = asyncio.Event()
        self._informers = InformerSet(client)
        for kind in WATCHED_KINDS + OPTIONAL_KINDS:
            delete, fields = partial(proposer.on_delete, kind), UNFINISHED if kind is Pod else ""
            self._informers.add(
                kind, self._on_update, delete, field_selector=fields, optional=kind in OPTIONAL_KINDS
            )
        self._needed = [
            Permission(kind.resource, ("list", "watch")) for kind in WATCHED_KINDS + OPTIONAL_KINDS
        ]
        self._needed += node_scores.permissions(settings)

    def ready(self) -> bool:
        return self._broker.connected and self._informers.connected

    async def check_permissions(self) -> None:
        await require(self._client, self._needed)

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as group:
            proposer = self._proposer
            await node_scores.follow(
                group, self._client, self._settings, proposer.on_update, proposer.on_delete
            )
            await self._informers.start(group)
            log.info("proposing", queue=self._queue, pending=len(proposer.pending))
            group.create_task(self._batch_slow_events())
            await self._broker.keep(self._serve)

    def _on_update(self, item: Object) -> None:
        self._proposer.on_update(item)
        self._changed.set()

    async def _batch_slow_events(self) -> None:
        """Waking for each bound pod costs more than reading it, and only blocking prevents that."""
        while await self._changed.wait():
            self._changed.clear()
            used = time.process_time()
            await asyncio.sleep(AWAKE_SECONDS)
            if self._changed.is_set() and time.process_time() - used < AWAKE_SECONDS * 0.75:
                time.sleep(NAP_SECONDS)  # noqa: ASYNC251

    async def _serve(self, session: Session) -> None:
        await session.consume(self._queue, partial(self._answer, session), prefetch=PREFETCH)

    async def _answer(self, session: Session, body: bytes) -> None:
        work, started = read_work(body), time.monotonic()
        if isinstance(work, Batch):
            keys = work.pods
            await self._catch_up(keys, until=started + WATCH_LAG_SECONDS)
        elif work.key in self._proposer.pending:
            keys = [work.key]
        else:
            return  # It is bound, gone or another scheduler's; or so new that its first cycle is still ahead.
        deadline = started + (ANSWER_SECONDS if self._informers.connected else 0)
        proposals = Proposals(1, "Proposals", {key: self._propose(key, deadline) for key in keys})
        await session.publish(self._broker.queues.proposals, proposals, lifetime=PROPOSAL_LIFETIME_SECONDS)
        metrics.PROPOSED.inc(sum(map(bool, proposals.pods.values())))

    async def _catch_up(self, keys: list[str], until: float) -> None:
        """The coordinator's watch may be a little ahead of this one."""
        while not all(map(self._proposer.knows, keys)) and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    def _propose(self, key: str, deadline: float) -> list[ProposedNode]:
        now, self._proposer.cluster.now = time.monotonic(), time.time()
        try:
            return self._proposer.propose(key, now) if now < deadline else []
        except Exception:  # The coordinator then tries, and tells the pod if it fails too.
            log.exception("cannot propose a node", pod=key)
            return []
