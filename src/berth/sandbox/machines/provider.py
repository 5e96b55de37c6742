"""It makes a Machine for each replica, and a Node after the boot time. It drains a node before it goes."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from berth.api.machines import APIS, CLUSTER_API, DEPLOYMENT_LABEL, OPENSHIFT, Machine, MachineApi, Scalable
from berth.api.meta import Namespace
from berth.api.node import HOSTNAME, Node
from berth.api.pod import Pod
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.kubeconfig import load_connection
from berth.runtime.informer import Reflector
from berth.runtime.workqueue import WorkQueue
from berth.sandbox.machines.manifests import BOOT_SECONDS, crd
from berth.sandbox.nodes import node_manifest
from berth.size.controller.informers import inventory_of
from berth.size.core.groups import FoundGroup, find
from berth.size.core.snapshot import PodView
from berth.size.core.templates import declared

DEFAULT_BOOT_SECONDS = 10
_DRAINING = "berth.dev/drain"
_POLL_SECONDS = 0.25

log = structlog.get_logger()


class _MachineSet(Scalable):
    resource = OPENSHIFT.resource(OPENSHIFT.kind)


class _MachineDeployment(Scalable):
    resource = CLUSTER_API.resource(CLUSTER_API.kind)


class _OpenShiftMachine(Machine):
    resource = OPENSHIFT.resource("Machine")


class _ClusterApiMachine(Machine):
    resource = CLUSTER_API.resource("Machine")


_WATCHED: dict[MachineApi, tuple[type[Scalable | Machine], ...]] = {
    OPENSHIFT: (_MachineSet, _OpenShiftMachine),
    CLUSTER_API: (_MachineDeployment, _ClusterApiMachine),
}


class Provider:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._due = WorkQueue("machines", longest_retry=2)
        self._booting: dict[str, dict[str, float]] = {api.prefix: {} for api in APIS}  # since when, by uid

    async def run(self, on_ready: Callable[[], object]) -> None:
        """Installs the CRDs that the cluster lacks."""
        await self._client.apply(Namespace.resource, {"metadata": {"name": "openshift-machine-api"}})
        async with asyncio.TaskGroup() as tasks:
            for api, models in _WATCHED.items():
                for model in models:
                    try:
                        await self._client.discover(model.resource.api_version, model.resource.kind)
                    except NotFound:
                        await self._client.apply_manifest(crd(api, model.resource.kind))
                    wake = partial(self._wake, api)
                    tasks.create_task(Reflector(self._client, model, wake, wake).run())
            tasks.create_task(self._due.run(self._reconcile, workers=len(APIS)))
            on_ready()

    def _wake(self, api: MachineApi, _: object) -> None:
        self._due.add(api.prefix)

    async def _reconcile(self, prefix: str) -> float | None:
        api = next(each for each in APIS if each.prefix == prefix)
        if not (inventory := await inventory_of(self._client, api)):
            return None
        since, now = self._booting[prefix], time.monotonic()
        self._booting[prefix] = since = {
            each.metadata.uid: since.get(each.metadata.uid, now)
            for each in inventory.machines
            if not each.status.node_ref.name
        }
        draining = [each for each in inventory.machines if each.metadata.deletion_timestamp]
        for machine in draining:
            await self._drain(api, machine)
        waits = [_POLL_SECONDS] if draining else []
        for found in find([inventory]).values():
            try:
                await self._scale(found)
                boot = float(found.object.metadata.annotations.get(BOOT_SECONDS, DEFAULT_BOOT_SECONDS))
                for machine in found.staying if found.surplus <= 0 else ():
                    if machine.metadata.uid not in since:
                        continue
                    if (left := since[machine.metadata.uid] + boot - now) > 0:
                        waits.append(min(left, 3600))
                    else:
                        await self._boot(found, machine)
            except (ValueError, ApiError) as error:
                log.warning("cannot serve a group", group=found.object.key, error=str(error))
                waits.append(2)
        return min(waits, default=None)

    async def _scale(self, found: FoundGroup) -> None:
        api, group = found.inventory.api, found.object
        resource = api.resource("Machine")
        for _ in range(-found.surplus):
            await self._client.create(resource, _machine(api, group), group.namespace)
        marked_first = sorted(
            found.staying, key=lambda each: (not each.is_marked(api), bool(each.status.node_ref.name))
        )
        for machine in marked_first[: max(found.surplus, 0)]:
            await self._client.delete(resource, machine.name, machine.namespace)
        status = {
            "observedGeneration": group.metadata.generation,
            "replicas": len(found.staying),
            "readyReplicas": sum(bool(each.status.node_ref.name) for each in found.staying),
        }
        await self._client.patch(
            api.resource(api.kind), group.name, {"status": status}, group.namespace, subresource="status"
        )

    async def _boot(self, found: FoundGroup, machine: Machine) -> None:
        node = node_manifest(machine.name)
        if template := declared(found.object):
            node["metadata"]["labels"] = template.labels | {HOSTNAME: machine.name}
            node["spec"] = {"taints": template.taints}
            node["status"] |= dict.fromkeys(("capacity", "allocatable"), template.allocatable)
        with suppress(Conflict):
            await self._client.create(Node.resource, node)
        body = {"status": {"phase": "Running", "nodeRef": {"name": machine.name}}}
        resource = found.inventory.api.resource("Machine")
        await self._client.patch(resource, machine.name, body, machine.namespace, subresource="status")

    async def _drain(self, api: MachineApi, machine: Machine) -> None:
        """Through the eviction API, so a disruption budget holds the machine up."""
        name = machine.status.node_ref.name or machine.name
        with suppress(NotFound):
            await self._client.patch(Node.resource, name, {"spec": {"unschedulable": True}})
            pods = await self._client.list(PodView, field_selector=f"spec.nodeName={name}")
            tenants = [pod for pod in pods if not (pod.is_daemon or pod.finished)]
            for pod in tenants:
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
                with suppress(ApiError):
                    await self._client.create(
                        Pod.resource, eviction, pod.namespace, name=pod.name, subresource="eviction"
                    )
            if tenants:
                return
            await self._client.delete(Node.resource, name)
        with suppress(NotFound):
            await self._client.patch(
                api.resource("Machine"), machine.name, {"metadata": {"finalizers": None}}, machine.namespace
            )


async def serve(kubeconfig: Path, context: str | None, on_ready: Callable[[], object]) -> None:
    async with Client(load_connection(kubeconfig, context)) as client:
        await Provider(client).run(on_ready)


def _machine(api: MachineApi, group: Scalable) -> dict[str, Any]:
    resource = api.resource("Machine")
    owner = {
        "apiVersion": resource.api_version,
        "kind": api.kind,
        "name": group.name,
        "uid": group.metadata.uid,
        "controller": True,
    }
    metadata = {
        "generateName": f"{group.name}-",
        "labels": {DEPLOYMENT_LABEL: group.name} if api is CLUSTER_API else {},
        "ownerReferences": [owner],
        "finalizers": [_DRAINING],
    }
    return {"apiVersion": resource.api_version, "kind": "Machine", "metadata": metadata}
