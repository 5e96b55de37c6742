"""A process of which several replicas run, and one at a time does the work."""

import asyncio
from abc import ABC, abstractmethod

import structlog
from prometheus_client import Gauge

from berth.api.lease import Lease
from berth.kube.client import ApiError, Client
from berth.runtime.cancellation import keeping_cancellation
from berth.runtime.events import EVENTS, EventRecorder
from berth.runtime.leader_election import Leadership, LeadershipLostError
from berth.runtime.permissions import Permission

STAND_AGAIN_SECONDS = 1.0

log = structlog.get_logger()


def leader_permissions(namespace: str, lease: str) -> list[Permission]:
    return [
        Permission(EVENTS, ("create", "patch")),
        Permission(Lease.resource, ("create",), namespace=namespace),
        Permission(Lease.resource, ("get", "patch"), namespace=namespace, name=lease),
    ]


class LeaderElectedService(ABC):
    """`leading` is 1 while this replica holds the Lease."""

    def __init__(
        self, client: Client, namespace: str, lease: str, events: EventRecorder, leading: Gauge
    ) -> None:
        self._client, self._namespace, self._lease = client, namespace, lease
        self._events, self._leading = events, leading

    @abstractmethod
    async def lead(self, leadership: Leadership) -> None:
        """One term. It lasts until it is cancelled."""

    async def run(self) -> None:
        """Stands for the Lease again after a loss or an ApiError, until it is cancelled.

        It fails only before its first term, where a failure means a wrong set-up.
        """
        identity = None
        async with self._events:
            while True:
                leadership = Leadership(self._client, self._namespace, self._lease)
                leadership.identity = identity or leadership.identity  # Our own Lease need not expire first.
                try:
                    async with leadership:
                        # Our own last term may have left writes on their way, as another holder's may.
                        leadership.took_over |= identity is not None
                        identity = leadership.identity
                        with self._leading.track_inprogress():
                            await keeping_cancellation(self.lead(leadership))
                except* (LeadershipLostError, ApiError) as failures:
                    if identity is None:
                        raise
                    log.warning("standing for the Lease again", error=str(failures.exceptions[0]))
                await asyncio.sleep(STAND_AGAIN_SECONDS)
