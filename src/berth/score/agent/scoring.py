"""Follows the ConfigMap, and runs one loop for each score in it."""

import asyncio
import random
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import structlog

from berth.api import scoring as api
from berth.api.config import ConfigMap
from berth.api.meta import object_key
from berth.api.node_scores import NodeSample
from berth.errors import InputError
from berth.http.client import HttpClient, Token
from berth.kube.paths import named
from berth.prometheus.settings import PrometheusSettings
from berth.runtime.debounce import Debouncer
from berth.runtime.informer_set import InformerSet
from berth.runtime.runnables import AgentContext
from berth.score.agent import metrics
from berth.score.agent.nodes import NodePublisher
from berth.score.agent.publisher import Publisher, Target
from berth.score.agent.rounds import Rounds
from berth.score.agent.secrets import TypedSecret, token_in
from berth.score.core.entries import Entry, ScorerEntry, interval_of, read_entries, secrets_of
from berth.score.core.publication import VALID_INTERVALS, LatestScore
from berth.score.core.results import ScoreProblem, ScoringError, check_storable

_SCORER, _METRIC = api.DynamicScorer.resource.kind, api.MetricScore.resource.kind

log = structlog.get_logger()


async def run(context: AgentContext, settings: PrometheusSettings, accounts: Collection[str] = ()) -> None:
    """`accounts` are the names of berth's own ServiceAccounts, whose tokens no score may send."""
    async with HttpClient(settings.ca_file) as http:
        await _Scoring(context, http, settings, accounts).run()


@dataclass(frozen=True)
class _Loop:
    entry: Entry
    task: asyncio.Task[None]
    wake: asyncio.Event


class _Scoring:
    def __init__(
        self, context: AgentContext, http: HttpClient, settings: PrometheusSettings, accounts: Collection[str]
    ) -> None:
        self._context = context
        self._accounts = accounts
        self._rounds = Rounds(http, context.cluster, settings, self._token_of)
        self._publisher = Publisher(context.hub, context.cluster, (_SCORER, _METRIC))
        self._nodes = NodePublisher(context.local, context.namespace)
        self._loops: dict[str, _Loop] = {}
        self._reloads = Debouncer("scoring config", 0)
        self._informers = InformerSet(context.local)
        reload, namespace = self._reloads.request, context.namespace
        self._config = self._informers.add_stored(
            ConfigMap, reload, reload, namespace=namespace, field_selector=named(api.CONFIG_NAME)
        )
        self._secrets = self._informers.add_stored(
            TypedSecret, lambda secret: self._wake(secret.key), self._wake, namespace=namespace
        )

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._publisher.run())
                group.create_task(self._nodes.run())
                await self._informers.start(group)
                await self._reloads.run(lambda: self._follow_config(group))
        finally:
            for loop in self._loops.values():
                metrics.forget(self._context.cluster, loop.entry.name)

    async def _follow_config(self, group: asyncio.TaskGroup) -> None:
        key = object_key(self._context.namespace, api.CONFIG_NAME)
        config = self._config.store.get(key)
        try:
            entries, problems = read_entries(config.data if config else {})
        except InputError as error:
            log.error("cannot read the ConfigMap; keeping the last one", key=key, error=str(error))
            return
        for problem in problems:
            log.warning("passing over a score", key=key, error=problem)
        names = {entry.name for entry in entries.values()}
        for name, loop in list(self._loops.items()):
            if entries.get(name) != loop.entry:
                loop.task.cancel()
                await asyncio.wait([loop.task])
                del self._loops[name]
                if loop.entry.name not in names:
                    metrics.forget(self._context.cluster, loop.entry.name)
        self._publisher.expect({name: _target(entry) for name, entry in entries.items()})
        self._nodes.expect(entries)
        for name, entry in entries.items():
            if name not in self._loops:
                wake = asyncio.Event()
                self._loops[name] = _Loop(entry, group.create_task(self._keep_scoring(entry, wake)), wake)
        log.info("scoring", scores=sorted(names))

    async def _keep_scoring(self, entry: Entry, wake: asyncio.Event) -> None:
        problem = None
        # Loops start together. A shorter first pause spreads them, so that none queues behind the others.
        pause = interval_of(entry) * random.uniform(0.5, 1)
        while True:
            wake.clear()
            due, pause = time.monotonic() + pause, interval_of(entry)
            outcome = await self._round(entry)
            self._publisher.put(entry.resource_name, outcome)
            if outcome.problem != problem:
                if problem := outcome.problem:
                    log.warning("a score is failing", score=entry.name, **problem._asdict())
                else:
                    log.info("a score has recovered", score=entry.name)
            with suppress(TimeoutError):
                await asyncio.wait_for(wake.wait(), due - time.monotonic())

    async def _round(self, entry: Entry) -> LatestScore:
        started, now = time.monotonic(), datetime.now(UTC)
        try:
            scores = await self._rounds.score(entry, now.timestamp())
            # A slow scorer's scores must last until its next ones.
            lifetime = VALID_INTERVALS * max(interval_of(entry), time.monotonic() - started)
            metrics.GAUGES.set(self._context.cluster, entry.name, scores.gauges, lifetime)
            valid_for = timedelta(seconds=lifetime)
            if scores.nodes:
                self._nodes.put(entry.resource_name, NodeSample(now, now + valid_for, dict(scores.nodes)))
            if _target(entry).publishes:
                check_storable(scores.items)
        except ScoringError as error:
            problem = ScoreProblem(error.reason, str(error))
        except Exception:  # A bug that one scorer brings out must not stop the others.
            log.exception("a round crashed", score=entry.name)
            problem = ScoreProblem("AgentFailed", "the round crashed; the agent's log has the traceback")
        else:
            metrics.ROUNDS.labels(entry.name, "success").inc()
            metrics.CLAMPED.labels(entry.name).inc(scores.clamped)
            return LatestScore(scores.items, datetime.now(UTC), valid_for, scores.problem, scores.clamped)
        metrics.ROUNDS.labels(entry.name, "failure").inc()
        return LatestScore(None, datetime.now(UTC), timedelta(), problem)

    def _wake(self, secret_key: str) -> None:
        for loop in self._loops.values():
            if secret_key.rpartition("/")[2] in secrets_of(loop.entry):
                loop.wake.set()

    def _token_of(self, reference: api.SecretRef, url: str, default_host: str) -> Token:
        key = object_key(self._context.namespace, reference.name)
        if not (secret := self._secrets.store.get(key)):
            return Token(absence=f"the cluster has no Secret {key}")
        return token_in(secret, reference.key, url, default_host, self._accounts)


def _target(entry: Entry) -> Target:
    if isinstance(entry, ScorerEntry):
        return Target(_SCORER, entry.name, entry.summary.score_destination == api.TO_PLACEMENT_SCORE)
    return Target(_METRIC, entry.name)
