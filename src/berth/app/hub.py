"""The hub process: every controller that works on the hub's objects, under one Lease."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import structlog
from prometheus_client import Gauge

from berth.api.lease import Lease
from berth.api.multikueue import KUEUE_NAMESPACE_ANNOTATION
from berth.dispatch import crds
from berth.dispatch.controller import runnable as dispatch
from berth.dispatch.settings import Timeouts
from berth.dispatch.webhook.endpoint import Endpoint
from berth.dispatch.webhook.service import Webhooks
from berth.errors import InputError
from berth.kube.client import Client
from berth.kube.installer import require_served
from berth.place.controller import placements as placement
from berth.registration import availability, renewal
from berth.registration.kueue_namespace import HUB_LEASE
from berth.runtime.events import EventRecorder
from berth.runtime.leader_election import Leadership
from berth.runtime.permissions import require
from berth.runtime.runnables import Controller, keep_running
from berth.runtime.service import LeaderElectedService, leader_permissions
from berth.score.hub import distribution, health
from berth.selfservice import answering

NAME = HUB_LEASE

_LEADING = Gauge("berth_hub_leading", "1 while this replica holds the hub's Lease.")

log = structlog.get_logger()


@dataclass(frozen=True)
class HubSettings:
    disabled: tuple[str, ...] = ()
    lease_namespace: str = "kube-system"
    kueue_namespace: str = "kueue-system"
    beside_ocm: bool = False
    standalone: bool = False
    """Whether berth takes Kueue's place."""
    fair_sharing: bool = False
    webhooks: Endpoint = field(default_factory=Endpoint)
    timeouts: Timeouts = field(default_factory=Timeouts)


def controllers_for(settings: HubSettings) -> dict[str, Controller]:
    """All that --disable can name."""
    mode = (
        partial(dispatch.standalone, fair_sharing=settings.fair_sharing)
        if settings.standalone
        else dispatch.beside_kueue
    )
    return {
        "availability": availability.CONTROLLER,
        "dispatch": mode(settings.kueue_namespace, settings.timeouts),
        "placement": placement.controller(beside_ocm=settings.beside_ocm),
        "scorer-health": health.CONTROLLER,
        "score-distribution": distribution.CONTROLLER,
    }


def choose(controllers: Mapping[str, Controller], disabled: Collection[str]) -> dict[str, Controller]:
    if unknown := [name for name in disabled if name not in controllers]:
        raise InputError(
            f"--disable: no controller is called {unknown[0]!r}; choose from {', '.join(controllers)}"
        )
    if not (chosen := {name: each for name, each in controllers.items() if name not in disabled}):
        raise InputError("--disable: no controller is left to run")
    return chosen


class Hub(LeaderElectedService):
    def __init__(self, client: Client, settings: HubSettings) -> None:
        super().__init__(client, settings.lease_namespace, NAME, EventRecorder(client, NAME), _LEADING)
        self._controllers = choose(controllers_for(settings), settings.disabled)
        self._kueue_namespace = settings.kueue_namespace
        answers = settings.standalone and "dispatch" in self._controllers
        self._answerer = answering.Answerer(client, settings.kueue_namespace) if answers else None
        answer = self._answerer.answer if self._answerer else None
        self._webhooks = (
            Webhooks(client, settings.webhooks, settings.lease_namespace, answer)
            if settings.standalone
            else None
        )

    async def check(self) -> None:
        """Says at once, and in one message, which CRDs or permissions are missing."""
        needed = [
            *(permission for each in self._controllers.values() for permission in each.permissions),
            *(answering.permissions(self._kueue_namespace) if self._answerer else ()),
            *leader_permissions(self._namespace, NAME),
        ]
        kinds = [permission.resource for permission in needed]
        if self._webhooks:
            kinds += [definition.resource for definition in crds.DEFINITIONS]
            needed += self._webhooks.permissions
        await require_served(
            self._client, kinds, "berth install --standalone" if self._webhooks else "berth install"
        )
        await require(self._client, needed)
        if self._webhooks:
            await self._webhooks.check()

    def serving_webhooks(self) -> AbstractAsyncContextManager[None]:
        """Every replica does, whether it leads or not."""
        return self._webhooks.serving() if self._webhooks else nullcontext()

    async def lead(self, leadership: Leadership) -> None:
        announcement = {"metadata": {"annotations": {KUEUE_NAMESPACE_ANNOTATION: self._kueue_namespace}}}
        await self._client.patch(Lease.resource, NAME, announcement, self._namespace)
        log.info("running controllers", controllers=list(self._controllers))
        async with asyncio.TaskGroup() as group:
            if self._answerer:
                group.create_task(keep_running("job-queries", self._answerer.delete_expired))
            if "dispatch" in self._controllers:
                renew = partial(renewal.run_in_hub, self._client, self._kueue_namespace)
                group.create_task(keep_running("token-renewal", renew))
            for name, controller in self._controllers.items():
                group.create_task(keep_running(name, partial(controller.run, self._client, self._events)))
