"""The Placement's admission check: its condition, and the MultiKueue objects that follow the decision."""

import asyncio
from collections import defaultdict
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
from berth.dispatch.clusters.choice import Route
from berth.dispatch.controller.credentials import HandMadeCredentials
from berth.dispatch.controller.hub_cache import HubCache
from berth.dispatch.queue.queues import ActiveCondition
from berth.errors import BerthError
from berth.kube.client import Client, Conflict, NotFound
from berth.registration.kueue_namespace import KUEUE_NAMESPACE_ANNOTATION
from berth.runtime.debounce import Debouncer

_KEPT_LABEL = "berth.dev/follows-placement"


class Checks:
    """`in_use` has a check's name and a cluster wherever a Workload with that check may have a copy."""

    def __init__(self, hub: HubCache, in_use: Collection[tuple[str, str]]) -> None:
        self.sweep = Debouncer("admission checks", 0.02)
        self._hub, self._in_use, self._client = hub, in_use, hub.client
        self._credentials = HandMadeCredentials(hub)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._credentials.run())
            await self.sweep.run(lambda: each_of(self._writes()))

    def listing(self, config: str, check: str, cluster: str) -> tuple[bool, str]:
        """Whether that MultiKueueConfig has a cluster that is in use, and why it is not going to."""
        if cluster in self._listed(config):
            return True, ""
        placement = self._hub.checks[check].spec.parameters.name
        if config != placement:
            return (
                False,
                f"it is not in MultiKueueConfig {config}; name that after the Placement, {placement}",
            )
        if cluster not in self._wanted().get(config, ()):
            return False, f"MultiKueueConfig {config} is full: {MAX_CONFIG_CLUSTERS} clusters have its Jobs"
        return False, ""

    def _writes(self) -> Iterator[Awaitable[object]]:
        hub, wanted = self._hub, self._wanted()
        self._credentials.debouncer.request()
        for name in wanted.keys() | {
            name for name, each in hub.configs.items() if _KEPT_LABEL in each.metadata.labels
        }:
            yield self._list(name, wanted.get(name, []))
        announcement = {KUEUE_NAMESPACE_ANNOTATION: hub.namespace}
        for access in list(hub.clusters.values()):
            if not announcement.items() <= access.metadata.annotations.items():
                yield self._client.patch(
                    access.resource, access.name, {"metadata": {"annotations": announcement}}
                )
        for check in self._checks():
            yield set_active(self._client, check, hub.routes.activity[check.name])

    def _checks(self) -> list[AdmissionCheck]:
        return [
            each for each in self._hub.checks.values() if each.spec.controller_name == PLACEMENT_CONTROLLER
        ]

    def _wanted(self) -> dict[str, list[str]]:
        """By MultiKueueConfig. Those in use are first: Kueue loses sight of a cluster that leaves."""
        busy, offered = defaultdict[str, set[str]](set), dict[str, list[str]]()
        for check in self._checks():
            placement = check.spec.parameters.name
            busy[placement].update(cluster for name, cluster in self._in_use if name == check.name)
            offered[placement] = list(self._offered(self._hub.routes.by_check[check.name]))
        wanted = {}
        for name, clusters in busy.items():
            kept = clusters.intersection(self._listed(name))
            ordered = dict.fromkeys([*sorted(kept), *sorted(clusters), *offered[name]])
            wanted[name] = list(ordered)[:MAX_CONFIG_CLUSTERS]
        return wanted

    def _offered(self, route: Route) -> Iterator[str]:
        """With a stand-in for each that is out of reach: Kueue stops a queue that has no active cluster."""
        vacancies = 0
        for each in route.candidates:
            if not (each.selected or route.overflow):
                if not vacancies:
                    return
                vacancies -= 1
            yield each.name
            access = self._hub.clusters.get(each.name)
            vacancies += not access or bool(access.status.message_if("Active", "False"))

    def _listed(self, name: str) -> tuple[str, ...]:
        config = self._hub.configs.get(name)
        return config.spec.clusters if config else ()

    async def _list(self, name: str, clusters: list[str]) -> None:
        config = self._hub.configs.get(name)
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
