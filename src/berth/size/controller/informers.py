"""Snapshots of the cluster.

Groups and Machines are listed for each one, so the sizer always sees its own writes. So are PodGroups and the
schedulers' Leases. The rest comes from watches, which may be dead without a sign. So nothing is removed on
their word: `listed` asks the server.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from berth.api.batch import JobView
from berth.api.foreign_groups import GROUP_KINDS, KUEUE_GROUP
from berth.api.gang import GANG_LABEL, OLD_GANG_LABEL
from berth.api.lease import Lease
from berth.api.machines import (
    CLUSTER_API,
    MACHINE_POOLS,
    SCALED,
    InfrastructureRef,
    InfrastructureStatus,
    InfrastructureTemplate,
    Inventory,
    Machine,
    MachineApi,
    Scalable,
)
from berth.api.meta import Model, Object, Resource, object_key
from berth.api.placeholders import PLACEHOLDER_LABEL, CapacityBuffer, PlaceholderDeployment
from berth.api.pod import UNFINISHED
from berth.api.quantity import ResourceList
from berth.kube.client import ApiError, Client, Forbidden, NotFound
from berth.runtime.informer_set import InformerSet
from berth.schedule.controller.profiles import scheduler_leases
from berth.schedule.core.cluster import OPTIONAL_KINDS
from berth.schedule.core.gangs import FailedPod, SucceededPod
from berth.size.core.cache import SizingCache
from berth.size.core.snapshot import KINDS, ClusterSnapshot, NodeMetrics, PodView

ObjectT = TypeVar("ObjectT", bound=Object)

_USAGE_SECONDS = 5
_ENDED = {SucceededPod: "status.phase=Succeeded", FailedPod: "status.phase=Failed,spec.nodeName!="}
_WATCHED: tuple[type[Object], ...] = (JobView, *KINDS)
_API_GROUP = re.compile(r"[a-z0-9][-a-z0-9.]*")


class _Version(Model):
    group_version: str


class _ApiGroup(Model):
    versions: tuple[_Version, ...] = ()
    """The preferred one first."""


class ClusterReader:
    def __init__(
        self, client: Client, informers: InformerSet, namespace: str, on_unschedulable: Callable[[], object]
    ) -> None:
        """`namespace` has the placeholders."""

        def put(item: Object) -> None:
            self._cache.put(item)
            scheduled = item.status.condition("PodScheduled") if isinstance(item, PodView) else None
            if scheduled and scheduled.status == "False":
                on_unschedulable()

        self._client, self._namespace, self._cache = client, namespace, SizingCache()
        self._may_have_placeholders = True
        for ended, fields in _ENDED.items():
            for label in GANG_LABEL, OLD_GANG_LABEL, KUEUE_GROUP:
                delete = partial(self._cache.delete, ended)
                informers.add(ended, put, delete, label_selector=label, field_selector=fields)
        for kind in _WATCHED:
            informers.add(kind, put, partial(self._cache.delete, kind), field_selector=_fields(kind))
        for kind in OPTIONAL_KINDS:
            informers.add(kind, put, partial(self._cache.delete, kind), optional=True)

    async def watched(self, *, has_pools: bool) -> ClusterSnapshot:
        await self._refresh(has_pools)
        return self._cache.snapshot(is_current=False)

    async def listed(self, *, has_pools: bool) -> ClusterSnapshot:
        await self._refresh(has_pools)
        cache = self._cache.copy()  # A list must not undo what the watches bring meanwhile.
        for kind in KINDS:
            try:
                cache.replace(kind, await _list_all(self._client, kind.resource, kind, _fields(kind)))
            except ApiError as error:
                cache.read_error = str(error)
        return cache.snapshot(is_current=True)

    async def _refresh(self, has_pools: bool) -> None:
        """The kinds that are not watched."""
        cache = self._cache
        cache.inventories, (cache.usage, cache.read_error) = await self._inventories(), await self._usage()
        cache.replace(Lease, await scheduler_leases(self._client))
        for kind in GROUP_KINDS:
            cache.replace(kind, await self._unless_absent(kind) or [])
        if has_pools or self._may_have_placeholders:
            await self._refresh_placeholders()

    async def _refresh_placeholders(self) -> None:
        """Where a list is forbidden, the write that follows names the right that is missing."""
        self._may_have_placeholders = False
        for kind in PlaceholderDeployment, CapacityBuffer:
            found = None
            with suppress(Forbidden):
                found = await self._unless_absent(kind, self._namespace, PLACEHOLDER_LABEL)
            self._cache.replace(kind, found or [])
            self._may_have_placeholders |= bool(found)
            if kind is CapacityBuffer:
                self._cache.serves_buffers = found is not None

    async def _unless_absent(
        self, kind: type[Object], namespace: str = "", label: str = ""
    ) -> list[Object] | None:
        try:
            return await self._client.list(kind, namespace, label)
        except NotFound:
            return None

    async def _inventories(self) -> list[Inventory]:
        found = [each for api in SCALED if (each := await inventory_of(self._client, api))]
        return [each._replace(infrastructure=await self._infrastructure(each.groups)) for each in found]

    async def _infrastructure(self, groups: list[Scalable]) -> dict[str, InfrastructureStatus | str]:
        """One list for each kind of machine template."""
        of_kind: dict[InfrastructureRef, dict[str, InfrastructureStatus] | str] = {}
        found: dict[str, InfrastructureStatus | str] = {}
        for group in groups:
            if not (ref := group.spec.template.spec.infrastructure_ref).name:
                continue
            if (kind := replace(ref, name="")) not in of_kind:
                of_kind[kind] = await self._templates(kind)
            listed, key = of_kind[kind], object_key(group.namespace, ref.name)
            found[group.key] = listed if isinstance(listed, str) else listed.get(key, "it does not exist")
        return found

    async def _templates(self, ref: InfrastructureRef) -> dict[str, InfrastructureStatus] | str:
        """Their statuses by key, or why they cannot be read."""
        api_group = ref.api_group or ref.api_version.partition("/")[0]
        if not _API_GROUP.fullmatch(api_group):
            return f"{api_group[:80]!r} is no API group"
        try:
            served = self._client.read(await self._client.request("GET", f"/apis/{api_group}"), _ApiGroup)
            for version in served.versions:
                with suppress(NotFound):
                    resource = await self._client.discover(version.group_version, ref.kind)
                    listed = self._client.scan(InfrastructureTemplate, resource=resource)
                    return {each.key: each.status async for each in listed}
        except ApiError as error:
            return str(error)
        return f"the cluster has no kind {ref.kind}"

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
        if not groups and api is MACHINE_POOLS:  # Their Machines would be a second list of the same kind.
            return found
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
