"""A snapshot of a running cluster. It only lists."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress

from berth.api.foreign_groups import FOREIGN_GROUP_KINDS
from berth.api.gang import PodGroup
from berth.api.managed_clusters import GROUP
from berth.api.meta import Resource
from berth.api.node_scores import NodeScores
from berth.kube.client import Client, Forbidden, NotFound
from berth.manifests.reader import Manifest
from berth.plan.snapshot import KINDS
from berth.schedule.core.cluster import OPTIONAL_KINDS

_OPTIONAL_GROUPS = {GROUP, PodGroup.resource.group, *(each.resource.group for each in OPTIONAL_KINDS)}


async def listed(
    client: Client,
    resource: Resource,
    namespace: str = "",
    *,
    field_selector: str = "",
    names_only: bool = False,
) -> AsyncIterator[Manifest]:
    """One page at a time. Raises ApiError."""
    async for document in client.scan_dicts(
        resource, namespace, "", field_selector, metadata_only=names_only
    ):
        yield Manifest(client.connection.server, document)


async def read_cluster(client: Client, add: Callable[[Manifest], None], node_scores: Iterable[str]) -> None:
    """With those of these ConfigMaps that may be read. A Forbidden names every kind that was refused."""
    refused: dict[Resource, Forbidden] = {}
    # Pods go last, so that a workload that is made meanwhile is not seen without them.
    for resource in sorted((model.resource for model in KINDS.values()), key=lambda each: each.kind == "Pod"):
        try:
            async for manifest in listed(client, resource):
                add(manifest)
        except NotFound:
            if resource.group not in _OPTIONAL_GROUPS:
                raise
        except Forbidden as error:
            if await _is_served(client, resource):
                refused[resource] = error
    if refused:
        first, *others = refused
        names = ", ".join(f"{each.plural}.{each.group}".rstrip(".") for each in others)
        raise Forbidden(
            f"{refused[first]} It must also list {names}." if others else str(refused[first]), 403
        )
    for model in FOREIGN_GROUP_KINDS:
        with suppress(NotFound, Forbidden):
            async for manifest in listed(client, model.resource):
                add(manifest)
    for key in node_scores:
        namespace, _, name = key.partition("/")
        with suppress(NotFound, Forbidden):
            document = await client.get_dict(NodeScores.resource, name, namespace)
            add(Manifest(client.connection.server, document))


async def _is_served(client: Client, resource: Resource) -> bool:
    """The server checks permissions first, so it refuses even a kind that it does not have."""
    try:
        await client.discover(resource.api_version, resource.kind)
    except NotFound:
        return False
    except Forbidden:
        pass
    return True
