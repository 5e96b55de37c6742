"""Snapshots of the cluster.

Groups and Machines are listed for each one, so the sizer always sees its own writes. So are PodGroups and the
schedulers' Leases. The rest comes from watches, which may be dead without a sign. So nothing is removed on
their word: `listed` asks the server.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from berth.api.batch import Job
from berth.api.gang import GANG_LABEL, OLD_GANG_LABEL, PodGroup
from berth.api.machines import APIS, CLUSTER_API, Inventory, Machine, MachineApi, Scalable
from berth.api.meta import Object, Resource
from berth.api.pod import UNFINISHED
from berth.api.quantity import ResourceList
from berth.kube.client import ApiError, Client, NotFound
from berth.runtime.informer import Informer
from berth.runtime.informer_set import InformerSet
from berth.schedule.controller.profiles import scheduler_leases
from berth.schedule.core.gangs import FailedPod, SucceededPod
from berth.size.core.snapshot import KINDS, ClusterSnapshot, NodeMetrics, PodView

ObjectT = TypeVar("ObjectT", bound=Object)

_USAGE_SECONDS = 5
_ENDED = {SucceededPod: "status.phase=Succeeded", FailedPod: "status.phase=Failed,spec.nodeName!="}


class ClusterReader:
    def __init__(
        self, client: Client, informers: InformerSet, on_unschedulable: Callable[[], object]
    ) -> None:
        def see(item: Object) -> None:
            scheduled = item.status.condition("PodScheduled") if isinstance(item, PodView) else None
            if scheduled and scheduled.status == "False":
                on_unschedulable()

        self._client = client
        self._of_gangs: list[Informer[Object]] = [informers.add_stored(Job)]
        self._of_gangs += [
            informers.add_stored(kind, label_selector=label, field_selector=fields)
            for kind, fields in _ENDED.items()
            for label in (GANG_LABEL, OLD_GANG_LABEL)
        ]
        self._by_kind = {
            kind: informers.add_stored(kind, see, field_selector=_fields(kind)) for kind in KINDS
        }

    async def watched(self) -> ClusterSnapshot:
        inventories, usage = await self._inventories(), await self._usage()
        informers, objects = [*self._by_kind.values(), *self._of_gangs], await self._of_schedulers()
        objects += [item for informer in informers for item in informer.store.values()]
        return await asyncio.to_thread(ClusterSnapshot, objects, inventories, *usage)

    async def listed(self) -> ClusterSnapshot:
        inventories, (usage, doubt) = await self._inventories(), await self._usage()
        objects = await self._of_schedulers()
        objects += [item for informer in self._of_gangs for item in informer.store.values()]
        for kind in KINDS:
            try:
                objects += await _list_all(self._client, kind.resource, kind, _fields(kind))
            except ApiError as error:
                objects += self._by_kind[kind].store.values()
                doubt = str(error)
        return await asyncio.to_thread(ClusterSnapshot, objects, inventories, usage, doubt)

    async def _of_schedulers(self) -> list[Object]:
        objects: list[Object] = [*await scheduler_leases(self._client)]
        with suppress(NotFound):
            objects += await self._client.list(PodGroup)
        return objects

    async def _inventories(self) -> list[Inventory]:
        return [found for api in APIS if (found := await inventory_of(self._client, api))]

    async def _usage(self) -> tuple[dict[str, ResourceList], str]:
        """A cluster without that API is sized by requests. One whose API fails has an unknown demand."""
        try:
            async with asyncio.timeout(_USAGE_SECONDS):
                metrics = await _list_all(self._client, NodeMetrics.resource, NodeMetrics)
        except NotFound:
            return {}, ""
        except (ApiError, TimeoutError) as error:
            return {}, f"cannot read metrics.k8s.io: {str(error) or 'it did not answer in time'}"
        return {each.name: each.usage for each in metrics}, ""


async def inventory_of(client: Client, api: MachineApi) -> Inventory | None:
    """Groups come before Machines, so that a scale-in that is seen is never taken to be finished."""
    for version in api.versions:
        try:
            groups = await _list_all(client, api.resource(api.kind, version), Scalable)
        except NotFound:
            continue
        found = Inventory(api, version, groups, [], [])
        with suppress(NotFound):
            found.machines.extend(await _list_all(client, api.resource("Machine", version), Machine))
            if api is CLUSTER_API:
                found.sets.extend(await _list_all(client, api.resource("MachineSet", version), Scalable))
        return found
    return None


async def _list_all(
    client: Client, resource: Resource, model: type[ObjectT], fields: str = ""
) -> list[ObjectT]:
    """Raises ApiError if one cannot be read: it might be the one that must stay."""
    return [item async for item in client.scan(model, "", "", fields, resource=resource, strict=True)]


def _fields(kind: type[Object]) -> str:
    return UNFINISHED if kind is PodView else ""
