"""The agent's side of membership: a heartbeat, and the cluster's size, version and claims.

All of it stops while the ManagedCluster is not one that berth joined, since a klusterlet then does the same.
"""

import asyncio
import time
from contextlib import suppress

import structlog

from berth.api.lease import Lease
from berth.api.managed_clusters import ClusterClaim, ManagedCluster
from berth.api.meta import Model, micro_time
from berth.api.registration import (
    HEARTBEAT_LEASE,
    JOINED,
    PROBLEM_ANNOTATION,
    JoinedCluster,
    joined_by_berth,
    lease_seconds,
)
from berth.kube.client import ApiError, Conflict, Forbidden, NotFound
from berth.kube.paths import named
from berth.registration.core.inventory import NodeSize, next_status
from berth.runtime.debounce import Debouncer
from berth.runtime.informer_set import InformerSet
from berth.runtime.runnables import AgentContext, keep_running

BEATS_PER_LEASE = 4
_FAILED_PROBES = 2
"""So many in a row make the cluster unavailable. One alone may be a restart, and must not evict."""
_REPORT_GAP_SECONDS = 1.0
_NOT_JOINED_RECHECK_SECONDS = 30.0

log = structlog.get_logger()


class _Version(Model):
    git_version: str = ""


async def run(context: AgentContext) -> None:
    if not await _is_joined(context):
        log.info("`berth join` did not register this cluster, so no heartbeat or status is sent for it")
        while not await _is_joined(context):  # noqa: ASYNC110 (such a credential may not be allowed to watch)
            await asyncio.sleep(_NOT_JOINED_RECHECK_SECONDS)
    await HeartbeatSender(context).run()


async def _is_joined(context: AgentContext) -> bool:
    with suppress(Forbidden, NotFound):
        return joined_by_berth((await context.hub.get(JoinedCluster, context.cluster)).metadata)
    return False


class HeartbeatSender:
    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._reports = Debouncer("cluster status", _REPORT_GAP_SECONDS)
        self._hub_changed = asyncio.Event()
        self._version = ""
        self._failed_probes = 0
        self._heard = True
        self._hub = InformerSet(context.hub)
        self._own = self._hub.add_stored(
            ManagedCluster, self._note_own, field_selector=named(context.cluster)
        )
        report = self._reports.request
        self._local = InformerSet(context.local, restart=True, on_state=report)
        self._nodes = self._local.add_stored(NodeSize, report, report)
        self._claims = self._local.add_stored(ClusterClaim, report, report)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            await self._hub.start(group)
            group.create_task(self._local.run())
            group.create_task(keep_running("heartbeat", self._keep_beating))
            group.create_task(keep_running("status", lambda: self._reports.run(self._report)))

    def _note_own(self, _: ManagedCluster) -> None:
        self._reports.request()
        self._hub_changed.set()

    def _joined(self) -> ManagedCluster | None:
        cluster = self._own.store.get(self._context.cluster)
        return cluster if cluster and joined_by_berth(cluster.metadata) else None

    def _interval(self) -> float | None:
        cluster = self._joined()
        return lease_seconds(cluster.spec) / BEATS_PER_LEASE if cluster else None

    async def _keep_beating(self) -> None:
        while True:
            interval, started = self._interval(), asyncio.get_running_loop().time()
            if interval:
                await self._beat(interval)
            # A shorter lease must bring the next beat forward, or the hub would find the cluster silent.
            with suppress(TimeoutError):
                async with asyncio.timeout_at(started + interval if interval else None):
                    while self._interval() == interval:
                        self._hub_changed.clear()
                        await self._hub_changed.wait()

    async def _beat(self, interval: float) -> None:
        problem = await self._probe(interval)
        metadata = {
            "name": HEARTBEAT_LEASE,
            "labels": JOINED,
            "annotations": {PROBLEM_ANNOTATION: problem} if problem else {},
        }
        lease = {"metadata": metadata, "spec": {"renewTime": micro_time(time.time())}}
        hub = self._context.hub
        try:
            async with asyncio.timeout(2 * interval):
                await hub.apply(Lease.resource, lease, self._context.cluster, field_manager="berth-agent")
        except (ApiError, TimeoutError) as error:  # No back-off: the next beat must come on time.
            if self._heard:
                log.warning("cannot send a heartbeat; trying again", error=str(error) or "timed out")
            self._heard = False
        else:
            if not self._heard:
                log.info("sending heartbeats again")
            self._heard = True

    async def _probe(self, seconds: float) -> str:
        """What is wrong with the local API server, if anything."""
        local = self._context.local
        try:
            async with asyncio.timeout(seconds):
                await local.request("GET", "/livez")
                version = local.read(await local.request("GET", "/version"), _Version).git_version
        except (ApiError, TimeoutError) as error:
            self._failed_probes += 1
            problem = str(error) or f"{local.connection.server} did not answer within {seconds:g} s"
            return problem if self._failed_probes >= _FAILED_PROBES else ""
        self._failed_probes = 0
        if version != self._version:
            self._version = version
            self._reports.request()
        return ""

    async def _report(self) -> None:
        if not (cluster := self._joined()):
            return
        nodes = self._nodes.store.values() if self._nodes.synced.is_set() else None
        claims = self._claims.store.values() if self._claims.synced.is_set() else None
        with suppress(Conflict):  # The newer version is on its way, and brings another report.
            await self._own.write_status(cluster, next_status(cluster.status, nodes, claims, self._version))
