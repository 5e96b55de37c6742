"""Dispatch as a part of the hub, in either mode."""

import asyncio
from contextlib import suppress

import structlog

from berth.api.batch import Job
from berth.api.config import Secret
from berth.api.dependencies import ConfigMapDependency, SecretDependency, ServiceDependency
from berth.api.job_kind import JobKind
from berth.api.job_kinds import JOB_KINDS, RUNTIME_KINDS, Definition
from berth.api.kueue import (
    PLACEMENT_CONTROLLER,
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    LocalQueue,
    MultiKueueCluster,
    MultiKueueConfig,
    ResourceFlavor,
    Workload,
    WorkloadPriorityClass,
)
from berth.api.meta import Namespace
from berth.api.pod_policies import PriorityClass
from berth.dispatch.controller.declarations import run_for_each_change
from berth.dispatch.controller.dispatcher import Dispatcher
from berth.dispatch.jobs.kinds import OTHER_KINDS
from berth.dispatch.settings import DispatchSettings, Timeouts
from berth.kube.client import Client, NotFound
from berth.place.controller import informers
from berth.runtime.events import EventRecorder
from berth.runtime.informer import Reflector
from berth.runtime.permissions import Permission, require
from berth.runtime.runnables import Controller
from berth.usage import recorder

_READ = ("list", "watch")
_LOOK_FOR_KUEUE_SECONDS = 2.0
FOR_OTHER_KINDS = (
    *(Permission(kind.resource, _READ) for kind in JOB_KINDS + RUNTIME_KINDS),
    *(Permission(kind.resource, _READ) for kind in (Definition, JobKind)),
    *(
        Permission(each.model.resource, ("patch",), subresource)
        for each in OTHER_KINDS
        for subresource in ("", "status")
        if each.is_mirrored
    ),
)
"""A standalone hub starts without these, and dispatches the kinds for which it has them."""

log = structlog.get_logger()


def standalone(namespace: str, timeouts: Timeouts, *, fair_sharing: bool = False) -> Controller:
    async def run(client: Client, events: EventRecorder) -> None:
        hub = (await client.get(Namespace, "kube-system")).metadata.uid
        settings = DispatchSettings(hub, namespace, timeouts, fair_sharing=fair_sharing)
        await run_for_each_change(
            client, lambda declared: Dispatcher(client, events, settings._replace(declared=declared)).run()
        )

    permissions = (
        *_shared_permissions(namespace),
        *(Permission(kind.resource, _READ) for kind in (WorkloadPriorityClass, PriorityClass, Cohort)),
        *(
            Permission(kind.resource, ("patch",), "status")
            for kind in (ClusterQueue, LocalQueue, MultiKueueCluster)
        ),
        Permission(Namespace.resource, ("get",), name="kube-system"),
        Permission(Job.resource, (*_READ, "patch")),
        Permission(Workload.resource, ("create", "patch", "delete")),
        *(
            Permission(kind.resource, _READ)
            for kind in (ConfigMapDependency, SecretDependency, ServiceDependency)
        ),
        *recorder.permissions(namespace),
    )
    return Controller(run, permissions)


def beside_kueue(namespace: str, timeouts: Timeouts) -> Controller:
    """It needs nothing, not even Kueue's CRDs, until an AdmissionCheck names a Placement."""

    async def run(client: Client, events: EventRecorder) -> None:
        await _until_wanted(client)
        await require(client, _shared_permissions(namespace))
        log.info("dispatching for Kueue", kueue_namespace=namespace)
        await Dispatcher(client, events, DispatchSettings("", namespace, timeouts, standalone=False)).run()

    return Controller(run, ())


async def _until_wanted(client: Client) -> None:
    while True:
        with suppress(NotFound):
            await client.discover(AdmissionCheck.resource.api_version, AdmissionCheck.resource.kind)
            break
        await asyncio.sleep(_LOOK_FOR_KUEUE_SECONDS)
    wanted = asyncio.Event()

    def see(check: AdmissionCheck) -> None:
        if check.spec.controller_name == PLACEMENT_CONTROLLER:
            wanted.set()

    async with asyncio.TaskGroup() as group:
        watching = group.create_task(Reflector(client, AdmissionCheck, see, lambda _: None).run())
        await wanted.wait()
        watching.cancel()


def _shared_permissions(namespace: str) -> tuple[Permission, ...]:
    return (
        *informers.PERMISSIONS,
        *(
            Permission(kind.resource, _READ)
            for kind in (ClusterQueue, LocalQueue, ResourceFlavor, AdmissionCheck, Namespace)
        ),
        Permission(Secret.resource, (*_READ, "patch"), namespace=namespace),  # The patch renews tokens.
        Permission(Workload.resource, ("get", *_READ)),
        Permission(Workload.resource, ("patch",), "status"),
        Permission(Job.resource, ("patch",), "status"),
        Permission(AdmissionCheck.resource, ("patch",), "status"),
        Permission(MultiKueueConfig.resource, (*_READ, "create", "patch", "delete")),
        Permission(MultiKueueCluster.resource, (*_READ, "create", "patch")),
    )
