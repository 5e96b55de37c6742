"""The hub's side of the heartbeat: it sets a joined cluster's Available condition, then its taints."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from berth.api import conditions
from berth.api.lease import Lease
from berth.api.managed_clusters import ObservedCondition
from berth.api.registration import (
    HEARTBEAT_LEASE,
    JOINED_SELECTOR,
    PROBLEM_ANNOTATION,
    JoinedCluster,
    joined_by_berth,
    lease_seconds,
)
from berth.kube.client import Client, Conflict, NotFound
from berth.kube.paths import named
from berth.registration.core import liveness
from berth.registration.core.liveness import AVAILABLE, AvailableCondition, Heartbeat
from berth.runtime.events import EventRecorder
from berth.runtime.informer_set import InformerSet
from berth.runtime.permissions import Permission
from berth.runtime.runnables import Controller
from berth.runtime.workqueue import WorkQueue

_WORKERS = 8
_TICK_SECONDS = 0.25
_PAUSED_SECONDS = 2.0
_RECHECK_SECONDS = 1.0

log = structlog.get_logger()


class Availability:
    def __init__(self, client: Client, events: EventRecorder) -> None:
        self._client = client
        self._events = events
        self._queue = WorkQueue("availability", longest_retry=10)
        self._heartbeats: dict[str, Heartbeat] = {}
        self._informers = InformerSet(client)
        self._members = self._informers.add_stored(
            JoinedCluster,
            lambda member: self._queue.add(member.name),
            self._forget,
            label_selector=JOINED_SELECTOR,
        )
        self._leases = self._informers.add(
            Lease, self._hear, self._forget, field_selector=named(HEARTBEAT_LEASE)
        )
        self._listening_since = self._ticked_at = time.monotonic()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            await self._informers.start(group)
            self._listening_since = time.monotonic()
            group.create_task(self._queue.run(self._reconcile, _WORKERS))
            while True:
                self._tick()
                await asyncio.sleep(_TICK_SECONDS)

    def _tick(self) -> float:
        """Gives the time. A broken watch, or a pause of this process, starts every cluster's wait anew."""
        now = time.monotonic()
        if not self._leases.connected or now - self._ticked_at > _PAUSED_SECONDS:
            self._listening_since = now
        self._ticked_at = now
        return now

    def _hear(self, lease: Lease) -> None:
        cluster, stamp = lease.namespace, lease.spec.renew_time
        if (last := self._heartbeats.get(cluster)) and last.stamp == stamp:
            return
        heard_at = time.monotonic() if self._leases.synced.is_set() else None
        problem = lease.metadata.annotations.get(PROBLEM_ANNOTATION, "")
        self._heartbeats[cluster] = Heartbeat(stamp, problem, heard_at)
        self._queue.add(cluster)

    def _forget(self, key: str) -> None:
        """A member's last heartbeat outlives its Lease, whose deletion says nothing about the cluster."""
        if (cluster := key.partition("/")[0]) not in self._members.store:
            self._heartbeats.pop(cluster, None)

    async def _reconcile(self, name: str) -> float | None:
        member = self._members.store.get(name)
        if not member or not joined_by_berth(member.metadata):
            return None
        condition = member.condition(AVAILABLE)
        verdict = self._judge(member)
        if verdict == liveness.SILENT and not (condition and condition.status == verdict.status):
            # A watch can be dead for a while before that shows, and a taint evicts. So ask once more.
            with suppress(NotFound):
                self._hear(await self._client.get(Lease, HEARTBEAT_LEASE, name))
            verdict = self._judge(member)

        stated = condition and AvailableCondition(condition.status, condition.reason, condition.message)
        # Each write carries the version that was read, and queues the cluster for the next step.
        with suppress(Conflict, NotFound):
            if verdict and verdict != stated:
                await self._set_condition(member, verdict)
            elif stated:
                await self._set_taints(member, stated.status)

        if verdict and verdict.status == "Unknown":
            return None  # until a heartbeat comes
        lease_duration = lease_seconds(member.spec)
        deadline = liveness.deadline(self._heartbeats.get(name), self._listening_since, lease_duration)
        return max(deadline - time.monotonic(), 0) if self._leases.connected else _RECHECK_SECONDS

    def _judge(self, member: JoinedCluster) -> AvailableCondition | None:
        now = self._tick()
        return liveness.judge(
            self._heartbeats.get(member.name),
            listening_since=self._listening_since,
            lease_duration=lease_seconds(member.spec),
            judged_before=member.condition(AVAILABLE) is not None,
            now=now,
        )

    async def _set_condition(self, member: JoinedCluster, verdict: AvailableCondition) -> None:
        last = member.condition(AVAILABLE)
        merged = conditions.merged(
            member.status.conditions, [ObservedCondition(AVAILABLE, *verdict)], datetime.now(UTC)
        )
        await self._members.write_status(member, replace(member.status, conditions=merged))
        if not last or last.status != verdict.status:
            log.info("availability changed", cluster=member.name, available=verdict.status)
            warning = verdict != liveness.ALIVE
            self._events.record(member, verdict.reason, "CheckHeartbeat", verdict.message, warning=warning)

    async def _set_taints(self, member: JoinedCluster, status: str) -> None:
        taints = liveness.taints_for(status, member.spec.taints, datetime.now(UTC))
        if taints != member.spec.taints:
            await self._members.update(member, {"spec": {"taints": taints or None}})


CONTROLLER = Controller(
    lambda client, events: Availability(client, events).run(),
    (
        Permission(JoinedCluster.resource, ("list", "watch", "patch")),
        Permission(JoinedCluster.resource, ("patch",), "status"),
        Permission(Lease.resource, ("get", "list", "watch"), name=HEARTBEAT_LEASE),
    ),
)
