"""The controller: it feeds the cache from watches, takes steps, and makes their requests."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from berth.api.batch import Job
from berth.api.config import Secret
from berth.api.dependencies import Dependency
from berth.api.kueue import MultiKueueCluster, Workload
from berth.api.meta import Object
from berth.api.placement import Placement
from berth.dispatch import configuration
from berth.dispatch.actions import Create, Event, Failure, Request, SetCheck, Task
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters import claims
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.controller import metrics
from berth.dispatch.controller.credentials import HandMadeCredentials
from berth.dispatch.controller.kinds import KindWatches
from berth.dispatch.controller.remote import Access, RemoteServer, access_to
from berth.dispatch.controller.server import Server
from berth.dispatch.controller.steps import take_steps
from berth.dispatch.controller.usage import UsageTracker
from berth.dispatch.controller.warnings import WarningRelay
from berth.dispatch.finish import finish
from berth.dispatch.settings import DispatchSettings
from berth.errors import InputError
from berth.kube.client import ApiError, Client, Unauthorized, Unreachable
from berth.runtime.events import EventRecorder
from berth.runtime.guard import Guard
from berth.runtime.informer_set import InformerSet

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, client: Client, events: EventRecorder, settings: DispatchSettings) -> None:
        self._cache, self._events, self._due = DispatchCache(settings), events, asyncio.Event()
        self._guard = Guard()
        self._hub = hub = Server(
            client, InformerSet(client, on_state=self._note_kinds), self._cache, self._guard, self._due.set
        )
        self._remotes: dict[str, tuple[RemoteServer, asyncio.Task[None]]] = {}
        self._accesses: dict[str, Access | str] = {}
        self._accesses_changed = True
        namespace, note = settings.kueue_namespace, self._note_access
        self._secrets = hub.informers.add_stored(Secret, note, note, namespace=namespace).store
        self._credentials = HandMadeCredentials(client, self._cache.configuration, self._secrets)
        jobs: list[type[Object]] = [*configuration.STANDALONE_KINDS, Job]
        kinds: list[type[Object]] = [*configuration.KINDS, *(jobs if settings.standalone else ())]
        self._usage = UsageTracker(client, self._cache, self._guard)
        hub.watch(Workload, first=self._usage.see)
        for kind in kinds:
            hub.watch(kind, note if kind is MultiKueueCluster else lambda: None)
        for kind in claims.HUB_KINDS if settings.standalone else ():
            hub.watch(kind, optional=True)
        hub.watch(Placement, namespace=namespace)
        self._kinds, self._warned = None, set[str]()
        if settings.standalone:
            hub.watch_dependencies()
            others = [each.model for each in self._cache.adapters.values() if each.model is not Job]
            self._kinds = KindWatches(hub, others, self._note_kinds)
        metrics.WAITING.set_function(lambda: self._cache.waiting)

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            if self._kinds:
                tasks.create_task(self._kinds.run())
            await self._hub.informers.start(tasks)
            tasks.create_task(self._credentials.run())
            tasks.create_task(self._usage.run())
            routes = self._cache.configuration.routes
            while True:
                self._due.clear()
                if self._accesses_changed:
                    self._connect(tasks)
                found, seconds = await take_steps(self._cache, self._guard)
                for task in found:
                    tasks.create_task(self._perform(task))
                if routes is not (routes := self._cache.configuration.routes):
                    self._credentials.debouncer.request()
                await asyncio.sleep(0)
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._due.wait()

    async def _perform(self, task: Task) -> None:
        failure = None
        try:
            for request, latest in task:
                task.succeeded(await self._request(request, latest))
        except ApiError as error:
            failure = Failure(str(error), error.status, error.outcome_unknown)
        except Exception as error:
            log.exception("a request of dispatch failed", object=str(task.key))
            failure = Failure(f"berth failed, with {error!r}; please report this", outcome_unknown=True)
        await self._guard.wait()
        if event := finish(self._cache, task, datetime.now(UTC), failure):
            log.warning("a request failed; trying again", object=str(task.key), error=event.message)
            self._record(event)
        self._due.set()

    async def _request(self, request: Request, latest: Object) -> object:
        if isinstance(request, Event):
            self._record(request)
            return None
        if not request.cluster:
            await self._usage.before(request)
            reply = await self._hub.request(request, latest)
            if isinstance(request, SetCheck) and request.is_first:
                metrics.SENT.labels(request.nominated).inc()
            return reply
        if request.cluster not in self._remotes:
            raise ApiError(f"the credential for {request.cluster} has gone")
        remote, _ = self._remotes[request.cluster]
        try:
            reply = await remote.request(request, latest)
        except (Unreachable, Unauthorized) as error:
            remote.note_silence(error)
            raise
        if isinstance(request, Create) and not isinstance(request.item, Dependency):
            metrics.SENT.labels(request.cluster).inc()
        return reply

    def _record(self, event: Event) -> None:
        self._events.record(event.item, event.reason, "Dispatching", event.message, warning=event.warning)
        if event.eviction:
            log.info("evicted a Job", job=event.item.key, reason=event.eviction, message=event.message)
            metrics.WITHDRAWN.labels(event.eviction).inc()

    async def _follow(self, remote: RemoteServer, access: Access) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._cache.settings.standalone:
                tasks.create_task(WarningRelay(remote, access.namespaces, self._cache, self._events).run())
            await remote.run()

    def _note_kinds(self) -> None:
        self._guard.call(self, self._tell_kinds)

    def _tell_kinds(self) -> None:
        """Once a kind has been listed, a watch that lags is no worse than that of Jobs."""
        if not (kinds := self._kinds):
            return
        unread = kinds.unread("grant it list, watch and patch on them, and patch on their status")
        unread = {
            kind: each for kind, each in unread.items() if not (each.is_absent or kinds.was_listed(kind))
        }
        for kind in {kind for kind, each in unread.items() if each.is_forbidden} - self._warned:
            self._warned.add(kind)
            log.warning("a kind is not dispatched", kind=kind, error=unread[kind].reason)
        self._cache.set_unread_kinds(unread)
        self._due.set()

    def _note_access(self, *_: object) -> None:
        self._accesses_changed = True
        self._credentials.debouncer.request()
        self._due.set()

    def _connect(self, tasks: asyncio.TaskGroup) -> None:
        """A cluster is read anew when its credential changes, unless a token was only renewed."""
        cache, settings, self._accesses_changed = self._cache, self._cache.settings, False
        clusters = cache.configuration.all(MultiKueueCluster)
        before = self._accesses
        self._accesses = {
            name: access_to(each, self._secrets, settings.kueue_namespace) for name, each in clusters.items()
        }
        for name in before.keys() | self._accesses.keys():
            if (access := self._accesses.get(name)) == before.get(name):
                continue
            if name in self._remotes:
                if isinstance(access, Access) and self._remotes[name][0].take_renewed(access):
                    continue
                remote, watching = self._remotes.pop(name)
                remote.is_closed = True
                watching.cancel()
            if access is None:
                cache.remove_cluster(name)
                continue
            cache.add_cluster(name, FitChecker(clusters[name].namespaces, sets_scheduler=settings.standalone))
            try:
                if isinstance(access, str):
                    raise InputError(access)
                cache.remotes[name].fit.dependencies.are_taken = access.takes_dependencies
                remote = RemoteServer(name, access, cache, self._guard, self._due.set)
                self._remotes[name] = remote, tasks.create_task(self._follow(remote, access))
            except InputError as error:
                cache.set_unavailable(name, Unavailable(str(error)))
