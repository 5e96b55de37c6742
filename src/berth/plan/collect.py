"""A running fleet as manifests: the hub, and each cluster through the hub's credential. It only lists."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from berth.api.batch import Job
from berth.api.dependencies import ServiceDependency
from berth.api.job_kind import JobKind
from berth.api.job_kinds import JOB_KINDS, RUNTIME_KINDS, ClusterTrainingRuntime, Deployment, TrainingRuntime
from berth.api.kueue import QUEUE_LABEL, AdmissionCheck, MultiKueueCluster, Workload
from berth.api.lease import Lease
from berth.api.meta import Namespace, Object, object_key
from berth.api.multikueue import FIT_KINDS, NAMED_KINDS, OPTIONAL_FIT_KINDS, ORIGIN_LABEL, SCHEDULER_LEASE
from berth.api.placement import Placement
from berth.api.pod_policies import PriorityClass
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.configuration import Configuration
from berth.dispatch.controller.declarations import declared_kinds
from berth.errors import BerthError
from berth.kube.client import Client, Forbidden, NotFound, ObjectT
from berth.manifests.reader import Manifest
from berth.place.core import cache
from berth.plan.jobs import QUEUE_KINDS, Fleet
from berth.plan.listing import listed

PLACEMENT_KINDS: tuple[type[Object], ...] = (*cache.KINDS, Placement)
HUB_KINDS: tuple[type[Object], ...] = (*PLACEMENT_KINDS, *QUEUE_KINDS, Namespace, PriorityClass)
MAX_CLUSTERS = 10
"""So many of the best are read for one answer."""
NOT_READ = Unavailable(f"not among the {MAX_CLUSTERS} clusters that were read")


async def of_kinds(
    client: Client, models: Iterable[type[Object]], namespace: str = "", field_selector: str = ""
) -> AsyncIterator[Manifest]:
    """A kind that is not served has no objects."""
    for model in models:
        with suppress(NotFound):
            async for manifest in listed(
                client,
                model.resource,
                namespace,
                field_selector=field_selector,
                names_only=model in NAMED_KINDS,
            ):
                yield manifest


async def of_optional_kinds(
    client: Client,
    models: Iterable[type[Object]],
    namespace: str = "",
    label: str = "",
    field_selector: str = "",
) -> AsyncIterator[Manifest]:
    """One that is not served, or may not be listed, has no objects."""
    for model in models:
        with suppress(NotFound, Forbidden):
            names_only = model in NAMED_KINDS
            async for body in client.scan_dicts(
                model.resource, namespace, label, field_selector, metadata_only=names_only
            ):
                yield Manifest(client.connection.server, body)


async def of_custom_jobs(hub: Client) -> AsyncIterator[Manifest]:
    """With their JobKinds and runtimes, for a reader that has listed Deployments and Jobs."""
    async for manifest in of_optional_kinds(hub, [JobKind]):
        yield manifest
    models = *JOB_KINDS, *(each.model for each in await declared_kinds(hub))
    async for manifest in of_optional_kinds(
        hub, (each for each in models if each is not Deployment), label=QUEUE_LABEL
    ):
        yield manifest
    async for manifest in of_optional_kinds(hub, RUNTIME_KINDS):
        yield manifest


async def read_hub(hub: Client, fleet: Fleet) -> None:
    """Its queues, clusters and runtimes. Its jobs and Workloads are left to `Fleet.add_queued`."""
    fleet.declare(await declared_kinds(hub))
    async for manifest in of_kinds(hub, (each for each in HUB_KINDS if each not in (Job, Workload))):
        fleet.add(manifest)
    async for manifest in of_optional_kinds(hub, RUNTIME_KINDS):
        fleet.add(manifest)


async def of_cluster(
    client: Client, access: MultiKueueCluster, *, with_names: bool
) -> AsyncIterator[Manifest]:
    """What dispatch reads there. `with_names` adds the names of Secrets, ConfigMaps and ServiceAccounts."""
    async for manifest in of_kinds(client, FIT_KINDS):
        yield manifest
    for optional in OPTIONAL_FIT_KINDS:
        with suppress(Forbidden):
            async for manifest in of_kinds(client, [optional]):
                yield manifest
    with suppress(Forbidden):
        async for manifest in of_kinds(
            client,
            [Lease],
            SCHEDULER_LEASE.partition("/")[0],
            f"metadata.name={SCHEDULER_LEASE.partition('/')[2]}",
        ):
            yield manifest
    async for manifest in of_optional_kinds(client, [ClusterTrainingRuntime]):
        yield manifest
    for namespace in ("",) if access.namespaces is None else access.namespaces:
        async for manifest in of_optional_kinds(client, JOB_KINDS, namespace, ORIGIN_LABEL):
            yield manifest
        async for manifest in of_optional_kinds(
            client, (TrainingRuntime, *[ServiceDependency] * with_names), namespace
        ):
            yield manifest
        async for manifest in of_kinds(client, [Job, *NAMED_KINDS] if with_names else [Job], namespace):
            if manifest.kind != Job.resource.kind or ORIGIN_LABEL in manifest.body["metadata"].get(
                "labels", {}
            ):
                yield manifest


def route_of(configuration: Configuration, local_queue: str) -> tuple[AdmissionCheck | None, list[str]]:
    """The check that chooses a cluster for the Jobs of this LocalQueue, and its clusters, best first."""
    queues = configuration.queues
    if not (queue := queues.behind(local_queue)):
        return None, []
    check = queues.routing_check(queue.checks)
    return queues.checks.get(check), [each.name for each in configuration.routes.by_check[check].candidates]


def active(access: MultiKueueCluster | None) -> MultiKueueCluster:
    """Raises BerthError, which says why the cluster cannot be read."""
    if not access:
        raise BerthError("it has no MultiKueueCluster")
    if outage := access.status.message_if("Active", "False"):
        raise BerthError(f"its MultiKueueCluster is not active: {outage}")
    return access


async def if_allowed(client: Client, model: type[ObjectT]) -> list[ObjectT]:
    """Of a kind that an answer can do without."""
    with suppress(NotFound, Forbidden):
        return await client.list(model)
    return []


def key_of(manifest: Manifest) -> str:
    """Of an object from a server."""
    metadata = manifest.body["metadata"]
    return object_key(metadata.get("namespace", ""), metadata["name"])
