"""Announcing a scheduler's profiles on its Lease, and finding the Leases that have some."""

import asyncio

import structlog

from berth.api.lease import Lease
from berth.kube.client import ApiError, Client
from berth.kube.errors import Forbidden
from berth.runtime.leader_election import Leadership
from berth.schedule.config.announcement import SCHEDULER_LABEL, announcement
from berth.schedule.config.settings import SchedulerSettings

RETRY_SECONDS = 30

log = structlog.get_logger()


async def announce(
    client: Client, leadership: Leadership, namespace: str, name: str, settings: SchedulerSettings
) -> None:
    """Returns once that is written. No pod waits for it."""
    while leadership.held:
        try:
            await client.patch(Lease.resource, name, {"metadata": announcement(settings.profiles)}, namespace)
        except ApiError as error:
            log.warning("cannot announce the profiles on the Lease; trying again", error=str(error))
            await asyncio.sleep(RETRY_SECONDS)
        else:
            return


async def scheduler_leases(client: Client) -> list[Lease]:
    """None for a client that may not list Leases."""
    try:
        return await client.list(Lease, label_selector=SCHEDULER_LABEL)
    except Forbidden:
        return []
