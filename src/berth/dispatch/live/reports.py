"""The statuses that Kueue would keep: of queues, of its own admission check, and of MultiKueueClusters."""

from collections.abc import Awaitable, Iterator, Mapping
from datetime import UTC, datetime

import msgspec

from berth.dispatch.api import MULTIKUEUE, ClusterQueue, LocalQueue, QueueStatus, Workload
from berth.dispatch.core.choice import Unknown
from berth.dispatch.core.queues import Activity
from berth.dispatch.core.tally import statuses
from berth.dispatch.live.board import Board
from berth.dispatch.live.checks import each_of, set_active
from berth.dispatch.live.pacing import Sweep
from berth.dispatch.live.sites import Sites
from berth.objects import conditions


class Reports:
    def __init__(self, board: Board, sites: Sites, workloads: Mapping[str, Workload]) -> None:
        self.sweep = Sweep("statuses", 1.0)
        self._board, self._sites, self._workloads = board, sites, workloads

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
                yield set_active(board.client, cluster, Activity(True, "Active", "Connected"))
            elif not state.loading:
                yield set_active(
                    board.client, cluster, Activity(False, "ClientConnectionFailed", state.reason)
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
