"""One cluster, as dispatch sees it through its MultiKueueCluster's credential. Only watches feed it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog

from berth.api.lease import Lease
from berth.api.meta import Object
from berth.api.multikueue import FIT_KINDS, NAMED_KINDS, OPTIONAL_FIT_KINDS, ORIGIN_LABEL
from berth.api.pod import UNFINISHED, Pod
from berth.backoff import backoff
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.clusters.pods import PodWithContainerStates
from berth.dispatch.controller.ended import EndedJobRecords
from berth.dispatch.jobs.batch_job import Job
from berth.dispatch.jobs.workload_info import SCHEDULER_NAME
from berth.errors import BerthError
from berth.kube.client import ApiError, Client
from berth.kube.connection import Connection
from berth.runtime.informer import Informer, Reflector

REQUEST_SECONDS = 10.0
LOADING_SECONDS = 60.0
"""How long Jobs wait for a cluster's first lists before they pass it over."""
_HEARD_LATELY_SECONDS = 1.0
_RECONNECT_SECONDS = 2.0

log = structlog.get_logger()


class RemoteClient:
    """`on_room` says that a waiting Job might fit. `on_job` names one whose copy or pods changed."""

    def __init__(
        self,
        connection: Connection,
        namespaces: Sequence[str] | None,
        on_room: Callable[[], object],
        on_job: Callable[[str], object],
    ) -> None:
        self.client = Client(connection, timeout=REQUEST_SECONDS)
        self.room = FitChecker(namespaces, berth_schedules=self._may_share)
        self.copies: dict[str, Job] = {}
        self._on_room, self._on_job = on_room, on_job
        self._namespaces, self._awaits_scheduler = namespaces, False
        self._created = self._heard = time.monotonic()
        self._failures: dict[object, str] = {}
        self._optional_failures: dict[object, str] = {}
        self._silence = ""
        self._fell_silent = asyncio.Event()
        self.ended = EndedJobRecords(self.client)
        self._reflectors: list[Reflector[Any]] = [self._follow(kind) for kind in FIT_KINDS if kind is not Pod]
        self._reflectors.append(
            Reflector(
                self.client,
                PodWithContainerStates,
                self._put,
                partial(self._delete, Pod),
                field_selector=UNFINISHED,
            )
        )
        for namespace in ("",) if namespaces is None else namespaces:
            self._reflectors += [
                Reflector(self.client, Job, self._put_copy, self._delete_copy, namespace, ORIGIN_LABEL),
                self.ended.reflector(namespace),
                *(self._follow(kind, namespace, metadata_only=True) for kind in NAMED_KINDS),
            ]
        lease = f"metadata.name={SCHEDULER_NAME}-scheduler"
        self._scheduler_lease = Informer(
            self.client, Lease, self._lease_renewed, namespace="kube-system", field_selector=lease
        )
        self._optional = [self._scheduler_lease, *map(self._follow, OPTIONAL_FIT_KINDS)]
        """Not every cluster has these, nor may every credential read them."""

    @property
    def unknown(self) -> Unavailable | None:
        """None while all that it holds is current."""
        if problem := self._silence or next(iter(self._failures.values()), ""):
            return Unavailable(problem)
        tried = all(each.synced.is_set() or each in self._optional_failures for each in self._optional)
        if tried or self.age > LOADING_SECONDS:
            if not (stale := [each for each in self._reflectors if not each.connected]):
                return None
            if all(each.synced.is_set() for each in stale):
                if all(map(_is_catching_up, stale)):
                    return Unavailable("its watches are being opened again", loading=True)
                return Unavailable("it is unreachable")
        return Unavailable("its nodes and pods are being read", self.age < LOADING_SECONDS)

    @property
    def age(self) -> float:
        return time.monotonic() - self._created

    def is_open(self, namespace: str) -> bool:
        return self._namespaces is None or namespace in self._namespaces

    @property
    def berth_schedules(self) -> bool:
        """Whether berth's scheduler runs there."""
        return any(lease.seems_held(datetime.now(UTC)) for lease in self._scheduler_lease.store.values())

    async def answers(self) -> bool:
        """A watch can look alive for a minute after the network is cut, so ask before sending anything."""
        if time.monotonic() - self._heard > _HEARD_LATELY_SECONDS and not self._silence:
            try:
                await self.client.request("GET", "/version")
                self._heard = time.monotonic()
            except ApiError as error:
                self.note_silence(error)
        return not self._silence

    def note_silence(self, error: ApiError) -> None:
        self._silence = f"it is unreachable: {error}"
        self._fell_silent.set()

    async def run(self) -> None:
        """Runs until cancelled."""
        async with self.client, asyncio.TaskGroup() as group:
            for reflector in self._reflectors:
                group.create_task(self._keep_up(reflector, self._failures))
            for reflector in self._optional:
                group.create_task(self._keep_up(reflector, self._optional_failures))
            group.create_task(self._await_answers())

    async def _keep_up(self, reflector: Reflector[Any], failures: dict[object, str]) -> None:
        """A Reflector gives up if it cannot even start. Here that is only one cluster's trouble."""

        async def forgive() -> None:
            await reflector.synced.wait()
            while not reflector.connected:  # noqa: ASYNC110 - it has no event for this
                await asyncio.sleep(0.1)
            failures.pop(reflector, None)

        for attempt in range(1, 2**63):
            forgiving = asyncio.create_task(forgive())
            try:
                await reflector.run()
            except BerthError as error:
                failures[reflector] = f"it cannot be read: {error}"
            except Exception:  # A bug that one cluster's object brings out must not stop the others.
                log.exception("a watch of a cluster crashed", server=self.client.connection.server)
            finally:
                forgiving.cancel()
            await asyncio.sleep(backoff(attempt, 0.25, 10.0))

    async def _await_answers(self) -> None:
        while await self._fell_silent.wait():
            await asyncio.sleep(0.5)
            with suppress(ApiError):
                await self.client.request("GET", "/version")
                self._fell_silent.clear()
                self._silence = ""

    def _may_share(self) -> bool:
        self._awaits_scheduler = not self.berth_schedules
        return not self._awaits_scheduler

    def _lease_renewed(self, _: Lease) -> None:
        """That happens every few seconds, and is news only to a Job that was refused for want of it."""
        if self._awaits_scheduler:
            self._awaits_scheduler = False
            self._on_room()

    def _follow(self, kind: type[Object], namespace: str = "", **options: Any) -> Reflector[Any]:
        return Reflector(self.client, kind, self._put, partial(self._delete, kind), namespace, **options)

    def _put(self, item: Object) -> None:
        more_room = self.room.put(item)
        self._report(more_room, self.room.pods.job_of(item.key) if isinstance(item, Pod) else "")

    def _delete(self, kind: type[Object], key: str) -> None:
        job = self.room.pods.job_of(key) if kind is Pod else ""
        self._report(self.room.delete(kind, key), job)

    def _put_copy(self, copy: Job) -> None:
        self.copies[copy.key] = copy
        self._report(False, copy.key)

    def _delete_copy(self, key: str) -> None:
        del self.copies[key]
        self._report(False, key)

    def _report(self, more_room: bool, job: str) -> None:
        self._heard = time.monotonic()
        if job:
            self._on_job(job)
        if more_room:
            self._on_room()


def _is_catching_up(reflector: Reflector[Any]) -> bool:
    """A server ends watches in the course of things: when it compacts its history, or a proxy restarts."""
    return reflector.stale_seconds < (LOADING_SECONDS if reflector.is_relisting else _RECONNECT_SECONDS)
