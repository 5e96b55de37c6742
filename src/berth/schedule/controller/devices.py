"""Writing allocations and reservations to ResourceClaims, and taking them back.

The API server lets two claims hold one device, so these rules are all that prevents it:

1. Every write names the version of the claim that it changes, and is sent only while the Lease is held.
2. An allocation is held in the cache from before it is sent until the cache shows a later version of the
   claim, or the server has certainly refused. That does not end with the pod, nor with a time-out.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from hashlib import sha256
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import structlog

from berth.api.pod import ExtendedClaimStatus, Pod
from berth.api.resource import (
    API_VERSION,
    EXTENDED_CLAIM_ANNOTATION,
    FINALIZER,
    Allocation,
    Consumer,
    ResourceClaim,
)
from berth.backoff import backoff
from berth.errors import BerthError
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.runtime.guard import Guard
from berth.runtime.leader_election import Leadership
from berth.schedule.controller.changes import Changes
from berth.schedule.core.change import Change
from berth.schedule.core.loop import SchedulingLoop
from berth.schedule.core.schedule_one import PodDecision
from berth.schedule.plugins.dynamic_resources import DeviceReservation

CONCURRENT_WRITES = 64
TIMEOUT_SECONDS = 600
WATCH_LAG_SECONDS = 10

log = structlog.get_logger()


class DeviceBinder:
    """`on_freed` is called when the loop may be due."""

    def __init__(
        self,
        client: Client,
        leadership: Leadership,
        loop: SchedulingLoop,
        guard: Guard,
        changes: Changes,
        on_freed: Callable[[], object],
    ) -> None:
        self.writes: set[asyncio.Task[str]] = set()
        """They go on when the pod that asked for them has changed."""
        self.in_doubt = 0
        """Allocations that were sent and may yet land."""
        self._client, self._leadership, self._loop, self._guard = client, leadership, loop, guard
        self._changes, self._on_freed = changes, on_freed
        self._devices = loop.cluster.devices
        self._slots = asyncio.Semaphore(CONCURRENT_WRITES)
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    async def bind(self, assumed: PodDecision, reservation: DeviceReservation) -> None:
        """Returns when the cache shows every claim reserved for the pod. Raises BerthError if it will not."""
        pod = assumed.pod
        if reservation.extended_claim:
            await self._await(self._start(self._make_claim(pod, reservation)))
            await asyncio.sleep(WATCH_LAG_SECONDS)  # The pod has changed, and that news cancels this.
            raise BerthError(
                "the API server kept no status.extendedResourceClaimStatus; turn on DRAExtendedResource"
            )
        for key, allocation in reservation.allocations:
            await self._guard.wait()
            if allocation and self._is_current(assumed):
                uid = self._usable(key, allocation).metadata.uid
                self._devices.hold(key, allocation, 1)
                await self._await(self._start(self._reserve(assumed, key, uid, allocation)))

    def unreserve(self, pod: Pod, reservation: DeviceReservation) -> None:
        """The pod will not be bound. The allocations stay, for its next attempt."""
        for key, _ in reservation.allocations:
            if key:
                self._start(self._unreserve(pod, key))

    def deallocate(self, claim: ResourceClaim) -> None:
        self._start(self._deallocate(claim))

    def _start(self, write: Coroutine[Any, Any, None]) -> asyncio.Task[str]:
        async def problem() -> str:
            try:
                await write
            except BerthError as error:
                return str(error)
            return ""

        self.writes.add(task := asyncio.create_task(problem()))
        task.add_done_callback(self.writes.remove)
        task.add_done_callback(lambda _: write.close())  # It may be cancelled before it has begun.
        return task

    async def _await(self, write: asyncio.Task[str]) -> None:
        try:
            problem = await asyncio.wait_for(asyncio.shield(write), TIMEOUT_SECONDS)
        except TimeoutError:
            problem = f"no answer after {TIMEOUT_SECONDS} s"
        if problem:
            raise BerthError(f"allocating devices: {problem}")

    def _is_current(self, assumed: PodDecision) -> bool:
        return self._loop.assumed.get(assumed.pod.key) is assumed

    def _lock(self, key: str) -> asyncio.Lock:
        """Its holder leaves the cache showing what it wrote."""
        return self._locks.setdefault(key, asyncio.Lock())

    async def _reserve(self, assumed: PodDecision, key: str, uid: str, allocation: Allocation) -> None:
        pod = assumed.pod
        try:
            async with self._lock(key):
                while self._is_current(assumed):
                    claim = self._usable(key, allocation, uid)
                    if claim.is_reserved_for(pod.name, pod.metadata.uid):
                        return
                    async with self._slots:
                        if not self._is_current(assumed):
                            return
                        outdated = await self._write_reservation(claim, pod, allocation)
                    await self._until_past(key, outdated)
        finally:
            self._guard.call(object(), lambda: self._release(assumed, key, allocation))

    def _release(self, assumed: PodDecision, key: str, allocation: Allocation) -> None:
        self._devices.hold(key, allocation, -1)
        if not self._is_current(assumed) and self._loop.queue.notice(Change.DEVICES):
            self._on_freed()

    def _usable(self, key: str, allocation: Allocation, uid: str = "") -> ResourceClaim:
        claim = self._devices.claims.get(key)
        if claim is None or claim.metadata.deletion_timestamp or uid not in ("", claim.metadata.uid):
            raise BerthError(f"claim {key} was deleted")
        if (stored := claim.status.allocation) and stored.identity != allocation.identity:
            raise BerthError(f"claim {key} got allocated elsewhere in the meantime")
        if not stored and not self._guard.busy and self._devices.is_contested(allocation):
            raise BerthError(f"a device for claim {key} went to another claim in the meantime")
        return claim

    async def _write_reservation(self, claim: ResourceClaim, pod: Pod, allocation: Allocation) -> set[str]:
        """Gives the versions that the server no longer has."""
        outdated = {claim.metadata.resource_version}
        consumer = Consumer("", "pods", pod.name, pod.metadata.uid)
        status: dict[str, object] = {"reservedFor": (*claim.status.reserved_for, consumer)}
        with suppress(Conflict, NotFound):
            if not claim.status.allocation:
                status["allocation"] = allocation
                if FINALIZER not in (finalizers := claim.metadata.finalizers):
                    claim = await self._client.update(
                        claim, {"metadata": {"finalizers": (*finalizers, FINALIZER)}}
                    )
                    outdated.add(claim.metadata.resource_version)
            await self._write_status(claim, status)
        return outdated

    async def _write_status(self, claim: ResourceClaim, status: dict[str, object]) -> None:
        """Sends it until the outcome is certain. Raises ApiError, and BerthError without the Lease."""
        patch = {"metadata": {"resourceVersion": claim.metadata.resource_version}, "status": status}
        self.in_doubt += 1
        for attempt in count(1):
            if self._leadership.held:
                try:
                    await self._client.patch(
                        claim.resource, claim.name, patch, claim.namespace, subresource="status"
                    )
                except ApiError as error:
                    if isinstance(error, Conflict | NotFound) or (attempt == 1 and not error.outcome_unknown):
                        self.in_doubt -= 1
                        raise
                    log.warning("a write to a claim has not landed yet", claim=claim.key, error=str(error))
                else:
                    self.in_doubt -= 1
                    return
            await asyncio.sleep(backoff(attempt, 0.2, 10))

    async def _until_past(self, key: str, versions: set[str]) -> None:
        while (claim := self._devices.claims.get(key)) and claim.metadata.resource_version in versions:
            await self._changes.until_changed({key})

    async def _unreserve(self, pod: Pod, key: str) -> None:
        async with self._lock(key):
            while (claim := self._devices.claims.get(key)) and claim.is_reserved_for(
                pod.name, pod.metadata.uid
            ):
                others = [each for each in claim.status.reserved_for if each.uid != pod.metadata.uid]
                await self._take_back(claim, {"reservedFor": others})

    async def _deallocate(self, claim: ResourceClaim) -> None:
        async with self._lock(claim.key):
            for attempt in count(1):
                if self._devices.claims.get(claim.key) is not claim:
                    break
                with suppress(ApiError):
                    await self._take_back(claim, dict.fromkeys(("allocation", "reservedFor", "devices")))
                    break
                await asyncio.sleep(backoff(attempt, 1, 30))
        self._guard.call((Change.DEVICES, claim.key), self._wake)

    def _wake(self) -> None:
        if self._loop.queue.notice(Change.DEVICES):
            self._on_freed()

    async def _take_back(self, claim: ResourceClaim, status: dict[str, object]) -> None:
        try:
            async with self._slots:
                await self._write_status(claim, status)
        except (Conflict, NotFound):
            pass
        except ApiError as error:
            log.warning("cannot take back what a claim holds", claim=claim.key, error=str(error))
            raise
        await self._until_past(claim.key, {claim.metadata.resource_version})

    async def _make_claim(self, pod: Pod, reservation: DeviceReservation) -> None:
        """The pod is then decided again, with this claim as one of its own."""
        uid = pod.metadata.uid
        name = f"{pod.name[:200].rstrip('.')}-extended-resources-{sha256(uid.encode()).hexdigest()[:5]}"
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid, "controller": True}
        claim = {
            "apiVersion": API_VERSION,
            "kind": ResourceClaim.resource.kind,
            "metadata": {
                "name": name,
                "annotations": {EXTENDED_CLAIM_ANNOTATION: "true"},
                "ownerReferences": [owner],
            },
            "spec": {"devices": reservation.extended_claim},
        }
        status = {"extendedResourceClaimStatus": ExtendedClaimStatus(reservation.extended_requests, name)}
        async with self._slots:
            with suppress(Conflict):  # An earlier attempt made it.
                await self._client.create(ResourceClaim.resource, claim, pod.namespace)
            patch = {"metadata": {"uid": uid}, "status": status}
            await self._client.patch(Pod.resource, pod.name, patch, pod.namespace, subresource="status")
