"""What is written for a pod's reservations before its Binding."""

from collections.abc import Awaitable, Callable
from typing import Any

from berth.kube.client import Client
from berth.schedule.controller.claims import ClaimBinder
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.decision import Decision
from berth.schedule.core.reservation import Reservation
from berth.schedule.plugins.volume_binding import VolumeReservation


class PreBinder:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._claims = ClaimBinder(client, cluster.storage)
        self._steps: dict[type[Reservation], Callable[[Any], Awaitable[None]]] = {
            VolumeReservation: lambda each: self._claims.bind(each.claims, each.timeout_seconds)
        }

    def notice(self, key: str) -> None:
        """An object with this key has changed, which a step may be waiting for."""
        self._claims.notice(key)

    async def run(self, decision: Decision) -> None:
        """Returns when the cache shows all that was written. Raises BerthError if it will not."""
        for reservation in decision.reservations:
            if reservation.needs_pre_bind:
                await self._steps[type(reservation)](reservation)
