"""Examining a running hub, and each cluster through the hub's credential. It changes nothing."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from berth.dispatch.api import ClusterQueue, MultiKueueCluster
from berth.dispatch.core.queues import Queues
from berth.dispatch.live.inquiry import client_for, standings
from berth.dispatch.webhook import jobs as jobs_webhook
from berth.dispatch.webhook.registration import MUTATING
from berth.errors import BerthError
from berth.fleet import gather
from berth.fleet.doctor import rules
from berth.fleet.doctor.rules import Mistake
from berth.fleet.hub import NAME
from berth.fleet.plan.findings import some_of
from berth.fleet.plan.jobs import JobPlan
from berth.fleet.plan.snapshot import Snapshot
from berth.kube.access import require
from berth.kube.client import Client, Forbidden, NotFound
from berth.kube.installer import require_served
from berth.kube.lease import Lease
from berth.members import job_access
from berth.objects.fleet import AddOnPlacementScore
from berth.place import fleet
from berth.place.api import Placement
from berth.place.decide import decide

_CLUSTERS_AT_ONCE = 8
_NAMES_SHOWN = 5
_SILENCE = timedelta(minutes=1)


async def examine(
    client: Client,
    kueue_namespace: str,
    lease_namespace: str,
    progress: Callable[[str], object] = lambda _: None,
) -> AsyncIterator[Mistake]:
    try:
        await require_served(client, [each.resource for each in gather.PLACEMENT_KINDS])
    except NotFound as error:
        yield Mistake("The hub", str(error), "run `berth install`")
        return
    if not await _is_running(client, lease_namespace):
        yield Mistake(
            "The hub", f"nobody holds the Lease {lease_namespace}/{NAME}", "run `berth hub`, and read its log"
        )

    now, hub = datetime.now(UTC), Snapshot()
    plan = JobPlan(hub, "default", kueue_namespace)
    async for manifest in gather.of_kinds(client, gather.HUB_KINDS):
        plan.add(manifest)
    turn = plan.stage(now).turn
    known, scores = (
        fleet.Fleet(item for model in fleet.KINDS for item in hub.objects(model)),
        hub.objects(AddOnPlacementScore),
    )
    routes = {
        name: turn.route(check) for name, check in turn.queues.checks.items() if turn.queues.is_own(name)
    }
    jobs, accesses = [], {}
    with suppress(NotFound):
        jobs = await standings(client, "")
        accesses = {each.name: each for each in await client.list(MultiKueueCluster)}
    for mistake in (
        *(Mistake("An object", str(error), "correct it") for error in hub.findings.errors),
        *(
            each
            for placement in hub.objects(Placement)
            for each in rules.of_placement(decide(placement, known, now), scores)
        ),
        *rules.of_scores(scores),
        *rules.of_queues(
            turn.queues,
            ((name, route.problem) for name, route in routes.items() if route.problem),
            standalone=await _is_standalone(client),
        ),
    ):
        yield mistake
    if local := [f"{each.namespace}/{each.name}" for each in jobs if each.state == "Local"]:
        yield Mistake(
            f"Job {some_of(local, _NAMES_SHOWN)}",
            "it has a queue but no managedBy, so it is not dispatched",
            "create it again, now that the webhook is there",
        )
    if closed := sorted(
        {each.name for route in routes.values() for each in route.candidates} - accesses.keys()
    ):
        yield Mistake(
            f"Cluster {some_of(closed, _NAMES_SHOWN)}",
            "a queue may choose it, but it has no MultiKueueCluster",
            "run `berth join --job-namespace`",
        )

    slots = asyncio.Semaphore(_CLUSTERS_AT_ONCE)

    async def visit(access: MultiKueueCluster) -> list[Mistake]:
        async with slots:
            progress(access.name)
            return await _of_cluster(client, access, kueue_namespace, turn.queues)

    for found in await asyncio.gather(*map(visit, accesses.values())):
        for mistake in found:
            yield mistake


async def _of_cluster(
    hub: Client, access: MultiKueueCluster, kueue_namespace: str, queues: Queues
) -> list[Mistake]:
    found: list[Mistake] = []
    subject = f"MultiKueueCluster {access.name}"
    try:
        async with await client_for(hub, access.name, kueue_namespace) as remote:
            with suppress(NotFound, Forbidden):
                found += rules.of_copied_checks(access.name, await remote.list(ClusterQueue), queues)
            await require(
                remote, job_access.permissions(("",) if access.namespaces is None else access.namespaces)
            )
    except* Forbidden as refusals:
        found.append(Mistake(subject, str(refusals.exceptions[0]), "run `berth join --job-namespace` again"))
    except* BerthError as failures:
        found.append(Mistake(subject, str(failures.exceptions[0]), "restore the way to it, or join it again"))
    return found


async def _is_running(client: Client, namespace: str) -> bool:
    try:
        spec = (await client.get(Lease, NAME, namespace)).spec
        return (
            bool(spec.holder_identity)
            and datetime.now(UTC) - datetime.fromisoformat(spec.renew_time) < _SILENCE
        )
    except (NotFound, ValueError):
        return False


async def _is_standalone(client: Client) -> bool:
    with suppress(NotFound, Forbidden):
        return bool(await client.get_dict(MUTATING, jobs_webhook.CONFIGURATION))
    return False
