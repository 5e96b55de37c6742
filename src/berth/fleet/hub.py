"""The hub process: every controller that works on the hub's objects, under one Lease."""

import asyncio
from collections.abc import Collection, Mapping
from functools import partial

import structlog
from prometheus_client import Gauge

from berth.errors import InputError
from berth.kube.access import Permission, require
from berth.kube.client import Client
from berth.kube.events import EVENTS, EventRecorder
from berth.kube.installer import require_served
from berth.kube.lease import Leadership, Lease, lead_repeatedly
from berth.kube.parts import Controller, keep_running
from berth.members import availability
from berth.score.hub import distribution, health

NAME = "berth-hub"

CONTROLLERS: dict[str, Controller] = {
    "availability": availability.CONTROLLER,
    "scorer-health": health.CONTROLLER,
    "score-distribution": distribution.CONTROLLER,
}

_LEADING = Gauge("berth_hub_leading", "1 while this replica holds the hub's Lease.")

log = structlog.get_logger()


def choose(controllers: Mapping[str, Controller], disabled: Collection[str]) -> dict[str, Controller]:
    if unknown := [name for name in disabled if name not in controllers]:
        raise InputError(
            f"--disable: no controller is called {unknown[0]!r}; choose from {', '.join(controllers)}"
        )
    if not (chosen := {name: each for name, each in controllers.items() if name not in disabled}):
        raise InputError("--disable: no controller is left to run")
    return chosen


class Hub:
    def __init__(self, client: Client, controllers: Mapping[str, Controller], lease_namespace: str) -> None:
        self._client = client
        self._controllers = controllers
        self._lease_namespace = lease_namespace

    async def check(self) -> None:
        """Says at once, and in one message, which CRDs or permissions are missing."""
        needed = [
            *(permission for each in self._controllers.values() for permission in each.permissions),
            Permission(EVENTS, ("create", "patch")),
            Permission(Lease.resource, ("create",), namespace=self._lease_namespace),
            Permission(Lease.resource, ("get", "patch"), namespace=self._lease_namespace, name=NAME),
        ]
        await require_served(self._client, (permission.resource for permission in needed))
        await require(self._client, dict.fromkeys(needed))

    async def run(self) -> None:
        """Runs until cancelled."""
        async with EventRecorder(self._client, NAME) as events:
            await lead_repeatedly(self._client, self._lease_namespace, NAME, partial(self._lead, events))

    async def _lead(self, events: EventRecorder, _: Leadership) -> None:
        log.info("running controllers", controllers=list(self._controllers))
        with _LEADING.track_inprogress():
            async with asyncio.TaskGroup() as group:
                for name, controller in self._controllers.items():
                    group.create_task(keep_running(name, partial(controller.run, self._client, events)))
