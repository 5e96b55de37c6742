"""The statuses that Kueue would keep: of queues, of its own admission check, and of MultiKueueClusters."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import UTC, datetime

import msgspec
import structlog

from berth.dispatch.api import (
    MULTIKUEUE,
    UNKNOWN_JOBS,
    ClusterQueue,
    LocalQueue,
    MultiKueueCluster,
    QueueStatus,
    Workload,
)
from berth.dispatch.core.choice import Unknown
from berth.dispatch.core.copies import Copy
from berth.dispatch.core.failover import ABANDONED_PREFIX
from berth.dispatch.core.queues import Activity
from berth.dispatch.core.tally import statuses
from berth.dispatch.live.board import Board
from berth.dispatch.live.checks import each_of, set_active
from berth.dispatch.live.copies import Copies
from berth.dispatch.live.pacing import Sweep
from berth.dispatch.live.sites import Sites
from berth.kube.events import EventRecorder
from berth.objects import conditions
from berth.phrases import some_of

_NAMES_SHOWN = 100

log = structlog.get_logger()


class Reports:
    def __init__(
        self,
        board: Board,
        sites: Sites,
        workloads: Mapping[str, Workload],
        copies: Copies,
        is_known: Callable[[Copy], bool],
        events: EventRecorder,
    ) -> None:
        self.sweep = Sweep("statuses", 1.0)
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
            if not isinstance(state := self._sites.look_up(cluster.name), Unknown):
                yield self._report_connected(cluster)
            elif not state.loading:
                yield set_active(
                    board.client, cluster, Activity(False, "ClientConnectionFailed", state.reason)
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
        await set_active(self._board.client, cluster, Activity(True, "Active", "Connected"), *news)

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
