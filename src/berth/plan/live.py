"""A plan's input from a running cluster, with manifests added to what it has."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, zip_longest

from berth.api.batch import Job
from berth.api.kueue import QUEUE_LABEL, MultiKueueCluster
from berth.api.meta import object_key
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.jobs.kinds import ADAPTERS
from berth.dispatch.queries import client_for
from berth.errors import BerthError, InputError
from berth.kube.client import Client
from berth.manifests.reader import Manifest
from berth.plan import collect
from berth.plan.inputs import PlanInput, PlanOptions
from berth.plan.jobs import QUEUE_KINDS, Fleet
from berth.plan.listing import read_cluster
from berth.registration.kueue_namespace import kueue_namespace_of
from berth.runtime.pacing import paced


def local_queues(manifests: Iterable[Manifest], namespace: str = "default") -> list[str]:
    """The keys of those that the Jobs among them name."""
    keys: dict[str, None] = {}
    for manifest in (each for each in manifests if each.kind in ADAPTERS):
        with suppress(InputError):  # The plan says what is wrong with it.
            job = manifest.to(ADAPTERS[manifest.kind].model)
            if queue := job.metadata.labels.get(QUEUE_LABEL):
                keys[object_key(job.namespace or namespace, queue)] = None
    return list(keys)


async def live_input(
    client: Client, added: Sequence[Manifest], options: PlanOptions, kueue_namespace: str
) -> PlanInput:
    """If a queued Job is added, the cluster is read as a hub, with the best clusters of that Job's queue.

    Raises ApiError or InputError.
    """
    queues = local_queues(added, options.namespace)
    of_kueue = await kueue_namespace_of(client, kueue_namespace) if queues else None
    given = PlanInput(options._replace(kueue_namespace=of_kueue))
    await read_cluster(client, given.add, options.settings.node_scores)
    async for manifest in collect.of_kinds(
        client, (each for each in QUEUE_KINDS if queues and each is not Job)
    ):
        given.add(manifest)
    for manifest in [each async for each in collect.of_custom_jobs(client)] if queues else ():
        given.add(manifest)
    await asyncio.to_thread(given.add_all, (("", each) for each in added))
    if given.fleet and of_kueue:
        await add_best_clusters(client, given.fleet, queues, of_kueue, given.options.now)
    return given


async def add_best_clusters(
    hub: Client, fleet: Fleet, local_queues: Iterable[str], kueue_namespace: str, now: datetime, but: str = ""
) -> None:
    """Those that the jobs of these queues would try first."""
    configuration = await asyncio.to_thread(fleet.configuration, now)
    routes = (collect.route_of(configuration, queue)[1] for queue in local_queues)
    best = list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*routes)))))
    best = [each for each in best if each != but]
    everywhere = (each.name for route in configuration.routes.by_check.values() for each in route.candidates)
    fleet.unavailable = dict.fromkeys(everywhere, collect.NOT_READ)
    await add_clusters(hub, fleet, best[: collect.MAX_CLUSTERS], kueue_namespace)


async def add_clusters(hub: Client, fleet: Fleet, names: Iterable[str], kueue_namespace: str) -> None:
    # As stored: an added manifest must not choose which Secret is used.
    accesses = {each.name: each for each in await collect.if_allowed(hub, MultiKueueCluster)}

    async def add(cluster: str) -> None:
        try:
            access = collect.active(accesses.get(cluster))
            async with await client_for(hub, cluster, kueue_namespace) as remote:
                # Without names, or any caller could find out which Secrets a cluster has.
                listed = [each async for each in collect.of_cluster(remote, access, with_names=False)]
        except BerthError as error:
            fleet.unavailable[cluster] = Unavailable(str(error))
            return
        fleet.dump_of(cluster)
        async for manifest in paced(listed):
            fleet.add(manifest, cluster)

    await asyncio.gather(*map(add, names))
