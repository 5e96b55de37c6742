"""What is written for a pod's reservations before its Binding."""

from collections.abc import Awaitable, Callable
from typing import Any

from berth.kube.client import Client
from berth.runtime.guard import Guard
from berth.runtime.leader_election import Leadership
from berth.schedule.controller.changes import Changes
from berth.schedule.controller.claims import ClaimBinder
from berth.schedule.controller.devices import DeviceBinder
from berth.schedule.core.loop import SchedulingLoop
from berth.schedule.core.reservation import Reservation
from berth.schedule.core.schedule_one import PodDecision
from berth.schedule.plugins.dynamic_resources import DeviceReservation
from berth.schedule.plugins.volume_binding import VolumeReservation


class PreBinder:
    """`on_freed` is called when the loop may be due."""

    def __init__(
        self,
        client: Client,
        leadership: Leadership,
        loop: SchedulingLoop,
        guard: Guard,
        on_freed: Callable[[], object],
    ) -> None:
        self.changes = Changes()
        self.devices = DeviceBinder(client, leadership, loop, guard, self.changes, on_freed)
        volumes = ClaimBinder(client, loop.cluster.storage, self.changes)
        self._steps: dict[type[Reservation], Callable[[PodDecision, Any], Awaitable[None]]] = {
            VolumeReservation: lambda _, each: volumes.bind(each.claims, each.timeout_seconds),
            DeviceReservation: self.devices.bind,
        }

    async def run(self, assumed: PodDecision) -> None:
        """Returns when the cache shows all that was written. Raises BerthError if it will not."""
        for reservation in assumed.decision.reservations:
            if reservation.needs_pre_bind:
                await self._steps[type(reservation)](assumed, reservation)

    def undo(self, assumed: PodDecision) -> None:
        """It is certain that the pod will not be bound. Volumes that were bound stay so."""
        if reservation := assumed.decision.reservation(DeviceReservation):
            self.devices.unreserve(assumed.pod, reservation)
