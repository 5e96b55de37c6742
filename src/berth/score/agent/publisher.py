"""Keeps the AddOnPlacementScores of one cluster in step with the latest rounds.

Rounds never wait for the hub. Each write names the version that it was decided on, so a value that someone
sets meanwhile is never lost.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from berth.api import scoring
from berth.api.managed_clusters import ScoreStatus
from berth.api.meta import object_key
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.paths import path_of
from berth.runtime.informer_set import InformerSet
from berth.runtime.status import write_status
from berth.runtime.workqueue import WorkQueue
from berth.score.agent import metrics
from berth.score.core.publication import LatestScore, Published, next_status, remainder
from berth.score.core.results import ScoreProblem

_WRITERS = 4
_AGAIN_SECONDS = 1.0

log = structlog.get_logger()


class Target(NamedTuple):
    kind: str
    score_name: str
    publishes: bool = True
    """False for a score whose destination is None."""


class Publisher:
    """Looks after the objects that are labelled with one of `kinds`. Its keys are their names."""

    def __init__(self, hub: Client, cluster: str, kinds: Collection[str]) -> None:
        self._hub = hub
        self._cluster = cluster
        self._kinds = kinds
        self._targets: Mapping[str, Target] | None = None
        self._reports: dict[str, str] = {}  # the name of a report -> that of its target
        self._outcomes: dict[str, LatestScore] = {}
        self._queue = WorkQueue("scores", longest_retry=5)
        self._informers = InformerSet(hub)
        self._objects = self._informers.add_stored(
            Published, lambda obj: self._enqueue(obj.key), self._enqueue, namespace=cluster
        )

    def expect(self, targets: Mapping[str, Target]) -> None:
        """The scores that there are. Nothing is deleted before the first call."""
        before = self._targets or {}
        self._outcomes = {
            name: kept for name, kept in self._outcomes.items() if targets.get(name) == before[name]
        }
        self._targets = targets
        self._reports = {scoring.report_name(name): name for name in targets}
        for key in self._objects.store:
            self._enqueue(key)

    def put(self, name: str, outcome: LatestScore) -> None:
        self._outcomes[name] = outcome
        self._queue.add(name)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            await self._informers.start(group)
            await self._queue.run(self._reconcile, _WRITERS)

    def _enqueue(self, key: str) -> None:
        name = key.rpartition("/")[2]
        self._queue.add(self._reports.get(name, name))

    async def _reconcile(self, name: str) -> float | None:
        if self._targets is None:
            return None
        try:
            if name not in self._targets and name not in self._reports:
                await self._withdraw(name)
            elif outcome := self._outcomes.get(name):
                await self._publish(name, self._targets[name], outcome)
        except Conflict:  # The watch is behind, and will bring the key back sooner than this.
            return _AGAIN_SECONDS
        except ApiError:
            if target := self._targets.get(name):
                metrics.ROUNDS.labels(target.score_name, "failure").inc()
            raise
        return None

    async def _publish(self, name: str, target: Target, outcome: LatestScore) -> None:
        current, problem = self._stored(name), None
        if not target.publishes:
            await self._withdraw(name)
            problem = outcome.problem
        elif not current or self._is_own(current):
            await self._write(name, target, outcome)
        elif current.metadata.labels.get(scoring.KIND_LABEL) == scoring.RESOURCE_USAGE_KIND:
            message = f"AddOnPlacementScore {name} holds the agent's resource scores; rename the score"
            problem = ScoreProblem("NameTaken", message)
        elif target.kind != scoring.RESOURCE_USAGE_KIND:  # That one is meant to give way to the add-on.
            fix = "delete it if that publisher is gone, or rename the score"
            problem = ScoreProblem("NameTaken", f"AddOnPlacementScore {name} is another publisher's; {fix}")
        if problem:
            await self._write(
                scoring.report_name(name), target, replace(outcome, items=None, problem=problem)
            )
        else:
            await self._withdraw(scoring.report_name(name))

    async def _write(self, name: str, target: Target, outcome: LatestScore) -> None:
        marks = {
            "labels": {scoring.KIND_LABEL: target.kind},
            "annotations": {scoring.SCORE_ANNOTATION: target.score_name},
        }
        with metrics.timing(metrics.SEND_SECONDS, target.score_name):
            if not (current := self._stored(name)):
                current = await self._objects.create({"metadata": {"name": name, **marks}}, self._cluster)
            elif not self._is_own(current):
                return
            elif not _is_marked(current, target):
                current = await self._hub.update(
                    current, {"metadata": marks}, field_manager=scoring.AGENT_MANAGER
                )
            await self._set_status(current, next_status(current, outcome, datetime.now(UTC)))

    async def _withdraw(self, name: str) -> None:
        if not (current := self._stored(name)) or not self._is_own(current):
            return
        if rest := remainder(current):
            await self._set_status(current, rest)
            return
        same = {"uid": current.metadata.uid, "resourceVersion": current.metadata.resource_version}
        try:
            path = path_of(Published.resource, self._cluster, name)
            await self._hub.request("DELETE", path, body={"preconditions": same})
        except NotFound:
            return
        log.info("deleted an AddOnPlacementScore that is no longer wanted", name=name)

    async def _set_status(self, current: Published, status: ScoreStatus) -> None:
        """Not an apply, which would drop an item that the agent began and someone else then changed."""
        self._objects.written(
            await write_status(self._hub, current, status, field_manager=scoring.AGENT_MANAGER)
        )

    def _stored(self, name: str) -> Published | None:
        return self._objects.store.get(object_key(self._cluster, name))

    def _is_own(self, current: Published) -> bool:
        return current.metadata.labels.get(scoring.KIND_LABEL) in self._kinds


def _is_marked(current: Published, target: Target) -> bool:
    meta = current.metadata
    marks = meta.labels.get(scoring.KIND_LABEL), meta.annotations.get(scoring.SCORE_ANNOTATION)
    return marks == (target.kind, target.score_name)
