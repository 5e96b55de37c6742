"""The DynamicScoringConfig controller: sends scores to the clusters, and says how each one fares there.

Nothing is sent before every kind has been listed, and a scorer's health is read from its stored status.
So a new leader finds the works as it would write them, and withdraws nothing.
"""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from berth.api import scoring
from berth.api.managed_clusters import AddOnPlacementScore, ClusterMeta, ManagedCluster
from berth.api.manifest_work import ManifestWork
from berth.api.scoring import DynamicScorer, DynamicScoringConfig, MetricScore
from berth.kube.client import Client, Conflict, NotFound
from berth.runtime.debounce import Debouncer
from berth.runtime.events import EventRecorder
from berth.runtime.informer_set import InformerSet
from berth.runtime.permissions import Permission
from berth.runtime.runnables import Controller
from berth.runtime.workqueue import WorkQueue
from berth.score.core.catalogue import Catalogue, Source, title
from berth.score.core.findings import DISTRIBUTED, Finding, by_cause, not_sent, scored
from berth.score.hub import reports
from berth.score.hub.manifest_works import ManifestWorks
from berth.score.hub.status import FindingsReporter

_WRITERS = 4
_GATHER_SECONDS = 0.05
_REPORT_SECONDS = 1.0
"""News from the fleet rewrites one status at most this often, however many clusters bring it."""
_SENT = Finding(DISTRIBUTED, "True", "Sent", "It is sent to every cluster that no mask excludes.")


class _Config(DynamicScoringConfig):
    metadata: ClusterMeta


class Distribution:
    """The keys of its queue are `title`s."""

    def __init__(self, client: Client, events: EventRecorder) -> None:
        self._client = client
        self._reporter = FindingsReporter(client, events, "Distribute", (DISTRIBUTED, scoring.SCORED))
        self._queue = WorkQueue("score-status", longest_retry=30)
        self._objects: dict[str, Source | _Config] = {}
        self._edited: set[str] = set()  # since the catalogue was made
        # One `kubectl apply` often changes several.
        self._planning = Debouncer("score distribution", 0, gather=_GATHER_SECONDS)
        self._informers = InformerSet(client)
        models: tuple[Any, ...] = DynamicScorer, MetricScore, _Config
        for model in models:
            self._informers.add(model, self._put, partial(self._delete, model.resource.kind))
        self._catalogue = Catalogue((), ())
        self._titles: dict[reports.Subject, str] = {}
        self._works = ManifestWorks(client, self._informers, self._works_changed)
        self._reports = reports.AgentReports(client, self._report_changed)
        self._works_have_changed = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._reports.reflector.run())
            await self._informers.start(group)
            await self._plan()
            group.create_task(self._works.run())
            group.create_task(self._keep_reporting())
            await self._planning.run(self._plan)

    async def _keep_reporting(self) -> None:
        await self._reports.reflector.synced.wait()
        await self._queue.run(self._reconcile, _WRITERS)

    def _put(self, obj: Source | _Config) -> None:
        before, self._objects[title(obj)] = self._objects.get(title(obj)), obj
        if before and _inputs(before) == _inputs(obj):
            self._queue.add_after(title(obj), _REPORT_SECONDS)
        else:
            self._edited.add(title(obj))
            self._planning.request()

    def _delete(self, kind: str, key: str) -> None:
        del self._objects[f"{kind} {key}"]
        self._reporter.forget(f"{kind} {key}")
        self._planning.request()

    def _works_changed(self) -> None:
        self._works_have_changed = True
        self._planning.request()

    def _report_changed(self, subject: reports.Subject) -> None:
        if name := self._titles.get(subject):
            self._queue.add_after(name, _REPORT_SECONDS)

    async def _plan(self) -> None:
        configs = [obj for obj in self._objects.values() if isinstance(obj, _Config)]
        sources = [obj for obj in self._objects.values() if not isinstance(obj, _Config)]
        old, new = self._catalogue, Catalogue(configs, sources)
        self._catalogue = new
        self._titles = {
            (self._objects[name].resource.kind, each.name): name for name, each in new.sent.items()
        }
        self._works.send(new, delete_foreign=any(map(_awaits_cleanup, configs)))
        for name, obj in self._objects.items():
            verdicts = [(each.sent.get(name), each.refusals.get(name)) for each in (old, new)]
            if name in self._edited or verdicts[0] != verdicts[1] or obj.metadata.deletion_timestamp:
                self._queue.add(name)
            elif self._works_have_changed or isinstance(obj, _Config):
                self._queue.add_after(name, _REPORT_SECONDS)
        self._edited.clear()
        self._works_have_changed = False

    async def _reconcile(self, name: str) -> float | None:
        if name in self._edited or not (obj := self._objects.get(name)):
            return None
        if isinstance(obj, _Config):
            return await self._reconcile_config(obj)
        if refusal := self._catalogue.refusals.get(name):
            return await self._reporter.write(obj, [refusal])
        if not (listing := self._catalogue.sent.get(name)):
            return None
        if not self._reports.reflector.connected:  # Scores that were renewed meanwhile would look expired.
            return _REPORT_SECONDS
        now, clusters = datetime.now(UTC), self._works.clusters - listing.masked
        said = self._reports.about((obj.resource.kind, listing.name))
        findings = [
            self._undelivered(clusters) or _SENT,
            scored(clusters, said, now, publishes=listing.publishes),
        ]
        delays = [(each.valid_until - now).total_seconds() for each in said.values() if each.valid_until]
        delays.append(await self._reporter.write(obj, findings) or 0)
        return min((max(delay, _REPORT_SECONDS) for delay in delays if delay > 0), default=None)

    async def _reconcile_config(self, config: _Config) -> float | None:
        finalizers = config.metadata.finalizers
        if _awaits_cleanup(config) and self._works.settled:
            return await self._set_finalizers(
                config, [each for each in finalizers if each != scoring.FINALIZER]
            )
        acts = config.name == scoring.CONFIG_NAME
        if acts and scoring.FINALIZER not in finalizers and not config.metadata.deletion_timestamp:
            return await self._set_finalizers(config, [*finalizers, scoring.FINALIZER])
        failure = self._undelivered(set(self._works.failures)) if acts else None
        if config.metadata.deletion_timestamp and not failure:
            return None
        finding = failure or self._catalogue.judge_config(config, self._works.clusters)
        return await self._reporter.write(config, [finding])

    async def _set_finalizers(self, config: _Config, finalizers: list[str]) -> float:
        with suppress(Conflict, NotFound):
            await self._client.update(config, {"metadata": {"finalizers": finalizers}})
        return _REPORT_SECONDS

    def _undelivered(self, clusters: set[str]) -> Finding | None:
        if failures := {name: cause for name, cause in self._works.failures.items() if name in clusters}:
            return not_sent(
                "WorkFailed", f"Some clusters' ManifestWorks cannot be written.\n{by_cause(failures)}"
            )
        return None


def _inputs(obj: Source | _Config) -> object:
    """All that the catalogue reads, and so none of what this controller writes into a status."""
    status = obj.status if isinstance(obj, DynamicScorer) else None
    health = status and (status.health_status, status.last_synced_config)
    finalizers = obj.metadata.finalizers if isinstance(obj, _Config) else ()
    return obj.spec, obj.metadata.annotations, obj.metadata.deletion_timestamp, finalizers, health


def _awaits_cleanup(config: _Config) -> bool:
    return bool(config.metadata.deletion_timestamp) and scoring.FINALIZER in config.metadata.finalizers


CONTROLLER = Controller(
    lambda client, events: Distribution(client, events).run(),
    (
        Permission(DynamicScoringConfig.resource, ("list", "watch", "patch")),
        Permission(DynamicScoringConfig.resource, ("patch",), "status"),
        Permission(DynamicScorer.resource, ("list", "watch")),
        Permission(DynamicScorer.resource, ("patch",), "status"),
        Permission(MetricScore.resource, ("list", "watch")),
        Permission(MetricScore.resource, ("patch",), "status"),
        Permission(ManagedCluster.resource, ("list", "watch")),
        Permission(AddOnPlacementScore.resource, ("list", "watch")),
        Permission(ManifestWork.resource, ("create",)),
        Permission(ManifestWork.resource, ("list", "watch", "patch", "delete"), name=scoring.WORK_NAME),
    ),
)
