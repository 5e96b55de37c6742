"""Announcing a scheduler's profiles on its Lease, and finding the Leases that have some."""

import asyncio

import structlog

from berth.api.lease import Lease
from berth.kube.client import ApiError, Client
from berth.kube.errors import Forbidden
from berth.runtime.leader_election import Leadership
from berth.schedule.config.announcement import SCHEDULER_LABEL, announced_profiles, announcement
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.plugins.default import DEFAULT_PROFILE

LEASE_NAMESPACE = "kube-system"
"""Only here is an announcement believed. Elsewhere, any user with a namespace could write one."""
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
    """None for a client that may not list them."""
    try:
        return await client.list(Lease, LEASE_NAMESPACE, label_selector=SCHEDULER_LABEL)
    except Forbidden:
        return []


async def announced_settings(client: Client) -> SchedulerSettings:
    """What the cluster's schedulers run. The first profile is the default, for the pods of any other."""
    return SchedulerSettings({"": DEFAULT_PROFILE} | announced_profiles(await scheduler_leases(client)))
