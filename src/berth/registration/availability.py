"""The hub's side of the heartbeat: it sets a joined cluster's Available condition, then its taints."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import structlog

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
from berth.registration.core import liveness
from berth.registration.core.liveness import AVAILABLE, AvailableCondition, Heartbeat
from berth.runtime.events import EventRecorder
from berth.runtime.informer import Informer, Reflector
from berth.runtime.permissions import Permission
from berth.runtime.runnables import Controller
from berth.runtime.workqueue import WorkQueue

_WORKERS = 8
_ATTEND_SECONDS = 0.25
_PAUSED_SECONDS = 2.0
_RECHECK_SECONDS = 1.0

log = structlog.get_logger()


class Availability:
    def __init__(self, client: Client, events: EventRecorder) -> None:
        self._client = client
        self._events = events
        self._queue = WorkQueue("availability", longest_retry=10)
        self._heartbeats: dict[str, Heartbeat] = {}
        self._members = Informer(
            client,
            JoinedCluster,
            lambda member: self._queue.add(member.name),
            self._forget,
            label_selector=JOINED_SELECTOR,
        )
        self._leases = Reflector(
            client, Lease, self._hear, self._forget, field_selector=f"metadata.name={HEARTBEAT_LEASE}"
        )
        self._listening_since = self._attended_at = time.monotonic()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for reflector in self._members, self._leases:
                group.create_task(reflector.run())
            await self._members.synced.wait()
            await self._leases.synced.wait()
            self._listening_since = time.monotonic()
            group.create_task(self._queue.run(self._reconcile, _WORKERS))
            while True:
                self._attend()
                await asyncio.sleep(_ATTEND_SECONDS)

    def _attend(self) -> float:
        """Gives the time. A broken watch, or a pause of this process, starts every cluster's wait anew."""
        now = time.monotonic()
        if not self._leases.connected or now - self._attended_at > _PAUSED_SECONDS:
            self._listening_since = now
        self._attended_at = now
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

        standing = condition and AvailableCondition(condition.status, condition.reason, condition.message)
        # Each write carries the version that was read, and its watch event brings the next step.
        with suppress(Conflict, NotFound):
            if verdict and verdict != standing:
                await self._set_condition(member, verdict)
            elif standing:
                await self._set_taints(member, standing.status)

        if verdict and verdict.status == "Unknown":
            return None  # until a heartbeat comes
        patience = lease_seconds(member.spec)
        deadline = liveness.deadline(self._heartbeats.get(name), self._listening_since, patience)
        return max(deadline - time.monotonic(), 0) if self._leases.connected else _RECHECK_SECONDS

    def _judge(self, member: JoinedCluster) -> AvailableCondition | None:
        now = self._attend()
        return liveness.judge(
            self._heartbeats.get(member.name),
            listening_since=self._listening_since,
            patience=lease_seconds(member.spec),
            judged_before=member.condition(AVAILABLE) is not None,
            now=now,
        )

    async def _set_condition(self, member: JoinedCluster, verdict: AvailableCondition) -> None:
        last = member.condition(AVAILABLE)
        since = last.last_transition_time if last and last.status == verdict.status else None
        new = ObservedCondition(AVAILABLE, *verdict, since or datetime.now(UTC).replace(microsecond=0))
        body = {
            "metadata": {"name": member.name, "resourceVersion": member.metadata.resource_version},
            "status": {"conditions": conditions.to_json([new])},
        }
        await self._client.apply(
            JoinedCluster.resource, body, subresource="status", field_manager="berth-hub"
        )
        if since is None:
            log.info("availability changed", cluster=member.name, available=verdict.status)
            warning = verdict != liveness.ALIVE
            self._events.record(member, verdict.reason, "CheckHeartbeat", verdict.message, warning=warning)

    async def _set_taints(self, member: JoinedCluster, status: str) -> None:
        taints = liveness.taints_for(status, member.spec.taints, datetime.now(UTC))
        if taints != member.spec.taints:
            version = {"resourceVersion": member.metadata.resource_version}
            body = {"metadata": version, "spec": {"taints": taints or None}}
            await self._client.patch(JoinedCluster.resource, member.name, body)


CONTROLLER = Controller(
    lambda client, events: Availability(client, events).run(),
    (
        Permission(JoinedCluster.resource, ("list", "watch", "patch")),
        Permission(JoinedCluster.resource, ("patch",), "status"),
        Permission(Lease.resource, ("get", "list", "watch"), name=HEARTBEAT_LEASE),
    ),
)
