"""Evicting the victims of preemption: the DisruptionTarget condition, the deletion, and an Event."""

import time
from collections.abc import Callable

import structlog

from berth.api.meta import ObjectMeta, micro_time
from berth.api.pod import Pod
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership
from berth.runtime.workqueue import WorkQueue
from berth.schedule.controller import metrics
from berth.schedule.core.cluster import PREEMPTED
from berth.schedule.core.loop import Evict

WRITERS = 16

log = structlog.get_logger()


class Evictor:
    """`on_failure` is given the eviction and the problem."""

    def __init__(
        self,
        client: Client,
        leadership: Leadership,
        events: EventRecorder,
        on_failure: Callable[[Evict, str], None],
    ) -> None:
        self._client = client
        self._leadership = leadership
        self._events = events
        self._on_failure = on_failure
        self._evictions: dict[str, Evict] = {}
        self._queue = WorkQueue("evictions")

    def evict(self, eviction: Evict) -> None:
        self._evictions[eviction.key] = eviction
        self._queue.add(eviction.key)

    async def run(self) -> None:
        await self._queue.run(self._evict, WRITERS)

    async def _evict(self, key: str) -> float | None:
        if not self._leadership.held:
            return 0.1
        if (eviction := self._evictions.pop(key, None)) is None:
            return None
        namespace, _, name = key.partition("/")
        victim, preemptor = Pod(ObjectMeta(name, namespace=namespace, uid=eviction.uid)), eviction.preemptor
        try:
            await self._mark(victim, preemptor)
            await self._client.delete(Pod.resource, name, namespace, uid=eviction.uid)
        except (NotFound, Conflict):
            return None  # It has gone, and perhaps another has its name.
        except ApiError as error:
            self._on_failure(eviction, f"cannot preempt pod {key}: {error}")
            return None
        metrics.VICTIMS.inc()
        log.info("preempted a pod", pod=key, node=eviction.node, preemptor=preemptor.key)
        note = f"Preempted by pod {preemptor.metadata.uid} on node {eviction.node}"
        self._events.record(victim, "Preempted", "Preempting", note)
        return None

    async def _mark(self, victim: Pod, preemptor: Pod) -> None:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": PREEMPTED,
            "message": f"{preemptor.spec.scheduler_name}: preempting to accommodate a higher priority pod",
            "lastTransitionTime": micro_time(time.time()),
        }
        # With the uid, which cannot change, so that it cannot land on a successor of the same name.
        patch = {"metadata": {"uid": victim.metadata.uid}, "status": {"conditions": [condition]}}
        await self._client.patch(
            Pod.resource, victim.name, patch, victim.namespace, subresource="status", strategy="strategic"
        )
