"""The statuses that Kueue would keep: of queues, of its own admission check, and of MultiKueueClusters."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import UTC, datetime

import msgspec
import structlog

from berth.api import conditions
from berth.api.kueue import (
    MULTIKUEUE,
    UNKNOWN_JOBS,
    ClusterQueue,
    LocalQueue,
    MultiKueueCluster,
    QueueStatus,
    Workload,
)
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.controller.checks import each_of, set_active
from berth.dispatch.controller.copies import Copies
from berth.dispatch.controller.hub_cache import HubCache
from berth.dispatch.controller.remotes import RemoteClients
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.lifecycle.failover import ABANDONED_PREFIX
from berth.dispatch.queue.queues import ActiveCondition
from berth.dispatch.queue.status import statuses
from berth.runtime.debounce import Debouncer
from berth.runtime.events import EventRecorder
from berth.text import some_of

_NAMES_SHOWN = 100

log = structlog.get_logger()


class Reports:
    def __init__(
        self,
        board: HubCache,
        sites: RemoteClients,
        workloads: Mapping[str, Workload],
        copies: Copies,
        is_known: Callable[[Copy], bool],
        events: EventRecorder,
    ) -> None:
        self.sweep = Debouncer("statuses", 1.0)
        self._board, self._sites, self._workloads = board, sites, workloads
        self._copies, self._is_known, self._events = copies, is_known, events

    async def run(self) -> None:
        await self.sweep.run(lambda: each_of(self._writes()))

    def _writes(self) -> Iterator[Awaitable[None]]:
        board = self._board
        queues, activity = board.queues, board.routes.activity
        everyone: list[ClusterQueue | LocalQueue] = [
            *board.cluster_queues.values(),
            *board.local_queues.values(),
        ]
        for queue, status in list(statuses(everyone, queues, self._workloads.values(), datetime.now(UTC))):
            if status != queue.status:
                yield self._write(queue, status)
        for check in queues.checks.values():
            if check.spec.controller_name == MULTIKUEUE:
                yield set_active(board.client, check, activity[check.name])
        for cluster in list(board.clusters.values()):
            if not isinstance(state := self._sites.look_up(cluster.name), Unavailable):
                yield self._report_connected(cluster)
            elif not state.loading:
                yield set_active(
                    board.client, cluster, ActiveCondition(False, "ClientConnectionFailed", state.reason)
                )

    async def _report_connected(self, cluster: MultiKueueCluster) -> None:
        if not (site := self._sites.get(cluster.name)):
            return
        copies = list(self._copies.on(cluster.name, site))
        unknown = sorted(
            (each.job for each in copies if each.is_live and not (each.is_abandoned or self._is_known(each))),
            key=lambda job: job.key,
        )
        said, news = cluster.status.message_if(UNKNOWN_JOBS, "True"), []
        if unknown:
            names = some_of([job.key for job in unknown], _NAMES_SHOWN)
            message = (
                f"Jobs that this hub sent, but no longer has, are left running on {cluster.name}: {names}"
            )
            news.append(conditions.condition(UNKNOWN_JOBS, True, "LeftRunning", message))
            if message != said:
                log.warning("leaving unknown Jobs running", cluster=cluster.name, jobs=names)
                for job in unknown[:_NAMES_SHOWN]:
                    note = f"The hub no longer has this Job. It runs on {cluster.name}, outside any quota"
                    self._events.record(job, "UnknownJob", "Dispatching", note, warning=True)
        elif said:
            news.append(
                conditions.condition(UNKNOWN_JOBS, False, "None", "The hub has every Job that it sent there")
            )
        await set_active(self._board.client, cluster, ActiveCondition(True, "Active", "Connected"), *news)

        present = {ABANDONED_PREFIX + each.workload_uid for each in copies}
        if gone := [
            mark
            for mark, job in cluster.metadata.annotations.items()
            if mark.startswith(ABANDONED_PREFIX)
            and mark not in present
            and self._sites.current(cluster.name, job.partition("/")[0])
        ]:
            await self._board.client.patch(
                cluster.resource, cluster.name, {"metadata": {"annotations": dict.fromkeys(gone)}}
            )

    async def _write(self, queue: ClusterQueue | LocalQueue, status: QueueStatus) -> None:
        fields = {"flavorsReservation": None, "flavorsUsage": None} | msgspec.to_builtins(status)
        body = {
            "metadata": {"resourceVersion": queue.metadata.resource_version},
            "status": fields | {"conditions": conditions.to_json(status.conditions)},
        }
        await self._board.client.patch(
            queue.resource, queue.name, body, queue.namespace, subresource="status"
        )
