"""Repeating a cluster's warnings about a copy or its pods as Events on the hub's job."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from cachetools import TTLCache

from berth.api.container_states import PodWithContainerStates
from berth.api.events import CoreEvent
from berth.api.kueue import JobKey
from berth.dispatch.cache import DispatchCache
from berth.dispatch.controller.server import Server
from berth.dispatch.jobs.kinds import owner_of
from berth.dispatch.lifecycle.copies import Copy
from berth.kube.client import ApiError
from berth.kube.paths import named
from berth.runtime.events import EventRecorder

_OUT_OF_MEMORY = "OOMKilled"
_SAID_OTHERWISE = ("FailedScheduling", "FailedCreate")
"""The Event PodsNotReady has these, once they last."""
_REPEAT_SECONDS = 300
_MAX_WAITING, _MAX_REMEMBERED = 1000, 10_000
_MOST_OF_A_JOB = 10
"""In `_REPEAT_SECONDS`."""
_PAUSE_SECONDS = 0.05


class WarningRelay:
    """It adds its watches to the cluster's. What their first lists bring is old, and is passed over."""

    def __init__(
        self, remote: Server, namespaces: Sequence[str] | None, cache: DispatchCache, events: EventRecorder
    ) -> None:
        self._remote, self._cache, self._events = remote, cache, events
        self._of_pods = asyncio.Queue[CoreEvent](_MAX_WAITING)
        self._said: TTLCache[str, set[tuple[str, str]]] = TTLCache(_MAX_REMEMBERED, _REPEAT_SECONDS)
        """By the uid of the job."""
        add = remote.informers.add
        self._watches = {
            each: add(
                CoreEvent, self._see, bool, optional=True, namespace=each, field_selector="type=Warning"
            )
            for each in (("",) if namespaces is None else namespaces)
        }
        self._failed_pods = add(
            PodWithContainerStates,
            self._see_failed,
            bool,
            optional=True,
            field_selector="status.phase=Failed",
        )

    async def run(self) -> None:
        """Runs until cancelled. An Event does not say whose pod it is about, so that is read."""
        while event := await self._of_pods.get():
            if not (name := named(event.involved_object.name)):
                continue
            with suppress(ApiError):
                for pod in await self._remote.client.list(PodWithContainerStates, event.namespace, "", name):
                    self._tell_of_memory(pod)
                    if owner := owner_of(pod):
                        self._tell(owner[0], event.reason, f"Pod {pod.name}", event.message)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _see(self, event: CoreEvent) -> None:
        watch, subject = self._watches.get(event.namespace) or self._watches[""], event.involved_object
        if not watch.synced.is_set() or event.reason in _SAID_OTHERWISE:
            return
        if subject.kind != "Pod":
            key = JobKey(subject.kind, event.namespace, subject.name)
            self._tell(key, event.reason, f"{subject.kind} {subject.name}", event.message)
        elif not self._of_pods.full():
            self._of_pods.put_nowait(event)

    def _see_failed(self, pod: PodWithContainerStates) -> None:
        if self._failed_pods.synced.is_set() and not pod.metadata.deletion_timestamp:
            self._tell_of_memory(pod)

    def _tell_of_memory(self, pod: PodWithContainerStates) -> None:
        """Kubernetes has no Event for it."""
        for each in pod.container_states:
            endings = each.state.terminated, each.last_state.terminated
            if any(ending and ending.reason == _OUT_OF_MEMORY for ending in endings) and (
                owner := owner_of(pod)
            ):
                message = f"container {each.name} ran out of memory; raise its limit, or have it use less"
                self._tell(owner[0], _OUT_OF_MEMORY, f"Pod {pod.name}", message)

    def _tell(self, key: JobKey, reason: str, subject: str, message: str) -> None:
        """The pods of a job fail alike, so the first stands for all."""
        cluster, job = self._remote.name, self._cache.jobs.get(key)
        copy = remote.copies.get(key) if (remote := self._cache.remotes.get(cluster)) else None
        if not (job and copy and reason and Copy(cluster, copy).belongs_to(job, None)):
            return
        said, gist = self._said.setdefault(job.metadata.uid, set()), (reason, message[:24])
        if gist not in said and len(said) < _MOST_OF_A_JOB:
            said.add(gist)
            note = f"{subject} on {cluster}: {message}"
            self._events.record(job.item, reason[:128], "Dispatching", note, warning=True)
