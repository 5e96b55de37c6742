"""The Placement's admission check: its condition, and the MultiKueue objects that follow the decision."""

from collections.abc import Awaitable, Collection, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from berth.api import conditions
from berth.api.kueue import (
    MAX_CONFIG_CLUSTERS,
    PLACEMENT_CONTROLLER,
    AdmissionCheck,
    MultiKueueCluster,
    MultiKueueConfig,
)
from berth.api.managed_clusters import ObservedCondition
from berth.api.meta import object_key
from berth.api.registration import JOINED_LABEL
from berth.dispatch.controller.hub_cache import HubCache
from berth.dispatch.queue.queues import ActiveCondition
from berth.errors import BerthError
from berth.kube.client import Client, Conflict, NotFound
from berth.registration.kueue_namespace import KUEUE_NAMESPACE_ANNOTATION
from berth.runtime.debounce import Debouncer

_KEPT_LABEL = "berth.dev/follows-placement"


class Checks:
    """`in_use` has a check's name and a cluster wherever an unfinished Workload has both."""

    def __init__(self, board: HubCache, in_use: Collection[tuple[str, str]]) -> None:
        self.sweep = Debouncer("admission checks", 0.02)
        self._board, self._in_use, self._client = board, in_use, board.client

    async def run(self) -> None:
        await self.sweep.run(lambda: each_of(self._writes()))

    def _writes(self) -> Iterator[Awaitable[object]]:
        board, routes = self._board, self._board.routes
        checks = [each for each in board.checks.values() if each.spec.controller_name == PLACEMENT_CONTROLLER]
        listed: dict[str, list[str]] = {}
        for check in checks:
            route = routes.by_check[check.name]
            offered = [each.name for each in route.candidates if each.selected or route.overflow]
            # Kueue restarts the Jobs of a cluster that leaves the list, so those come first.
            busy = sorted(cluster for name, cluster in self._in_use if name == check.name)
            placement = check.spec.parameters.name
            listed[placement] = [*busy, *listed.get(placement, ()), *offered]
            for cluster in (each.name for each in route.candidates if each.name not in board.clusters):
                secret = board.secrets.get(object_key(board.namespace, f"multikueue-{cluster}"))
                if secret and JOINED_LABEL not in secret.metadata.labels:  # `berth join` makes both itself.
                    yield self._introduce(cluster)
        for name in listed.keys() | {
            name for name, each in board.configs.items() if _KEPT_LABEL in each.metadata.labels
        }:
            yield self._list(name, list(dict.fromkeys(listed.get(name, ())))[:MAX_CONFIG_CLUSTERS])
        announcement = {KUEUE_NAMESPACE_ANNOTATION: board.namespace}
        for access in list(board.clusters.values()):
            if not announcement.items() <= access.metadata.annotations.items():
                yield self._client.patch(
                    access.resource, access.name, {"metadata": {"annotations": announcement}}
                )
        for check in checks:
            yield set_active(self._client, check, routes.activity[check.name])

    async def _introduce(self, cluster: str) -> None:
        source = {"kubeConfig": {"locationType": "Secret", "location": f"multikueue-{cluster}"}}
        body = {"metadata": {"name": cluster}, "spec": {"clusterSource": source}}
        await self._client.apply(MultiKueueCluster.resource, body, force=False)

    async def _list(self, name: str, clusters: list[str]) -> None:
        config = self._board.configs.get(name)
        if config and not clusters:
            await self._client.delete(config.resource, name, uid=config.metadata.uid)
        elif clusters and (not config or set(config.spec.clusters) != set(clusters)):
            body = {
                "metadata": {"name": name, "labels": {_KEPT_LABEL: "true"}},
                "spec": {"clusters": clusters},
            }
            await self._client.apply(MultiKueueConfig.resource, body)


async def set_active(
    client: Client,
    item: AdmissionCheck | MultiKueueCluster,
    activity: ActiveCondition,
    *more: ObservedCondition,
) -> None:
    active = conditions.condition("Active", *activity, item.metadata.generation)
    if (
        merged := conditions.merged(item.status.conditions, [active, *more], datetime.now(UTC))
    ) != item.status.conditions:
        body = {
            "metadata": {"resourceVersion": item.metadata.resource_version},
            "status": {"conditions": conditions.to_json(merged)},
        }
        await client.patch(item.resource, item.name, body, subresource="status")


async def each_of(writes: Iterable[Awaitable[object]]) -> None:
    """One that fails does not stop the rest. An object that changed or went brings on a new sweep."""
    failure: BerthError | None = None
    for write in writes:
        try:
            with suppress(Conflict, NotFound):
                await write
        except BerthError as error:
            failure = error
    if failure:
        raise failure
