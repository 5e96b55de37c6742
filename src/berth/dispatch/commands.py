"""What people ask of the hub: to pause, resume, cancel or move a Job in line, or to give up a cluster."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

from berth.api.kueue import (
    PAUSED_ANNOTATION,
    PRIORITY_LABEL,
    QUEUE_LABEL,
    MultiKueueCluster,
    Workload,
    WorkloadPriorityClass,
)
from berth.api.meta import Namespace
from berth.api.patch import merge_patch
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.jobs.priorities import allowed_classes
from berth.dispatch.lifecycle import external, failover, transitions
from berth.dispatch.lifecycle.states import outage_of
from berth.dispatch.lookup import NoSuchObjectError, find_job, workload_named
from berth.errors import BerthError, InputError
from berth.kube import installer
from berth.kube.client import Client, Conflict, Forbidden, NotFound
from berth.kube.paths import named

_POLL_SECONDS = 0.2
_WORKLOAD_SECONDS = 10.0
_ATTEMPTS = 10

T = TypeVar("T")


async def set_active(hub: Client, name: str, namespace: str, *, active: bool) -> Workload:
    """Gives the Job's Workload as it was."""
    try:
        workload = await _workload_of(hub, adapted(await find_job(hub, name, namespace)))
    except NoSuchObjectError:  # Few users may read the JobKinds, and a Workload says whose it is.
        if not (found := await workload_named(hub, name, namespace)):
            raise
        workload = found
    patch = {"metadata": {"annotations": {PAUSED_ANNOTATION: None}}, "spec": {"active": active}}
    await hub.patch(workload.resource, workload.name, patch, namespace)
    return workload


async def _workload_of(hub: Client, job: GenericJob) -> Workload:
    subject, namespace = f"{job.key.kind} {job.key}", job.key.namespace
    if job.outcome:
        raise InputError(f"{subject} has ended; create a new one to run it again")
    if not job.is_dispatched:
        raise InputError(f"{subject} is not dispatched; suspend or scale it with kubectl instead")

    async def its_workload() -> Workload | None:
        with suppress(NotFound):
            return await hub.get(Workload, job.workload_name, namespace)
        return None

    if not (workload := await _poll(its_workload, _WORKLOAD_SECONDS)):
        raise BerthError(f"{subject} has no Workload yet; see its Events, and check that the hub runs")
    return workload


async def usable_classes(hub: Client, namespace: str) -> dict[str, int]:
    """The WorkloadPriorityClasses that a namespace may use, with their values."""
    found = list[Namespace]()
    with suppress(Forbidden):  # The hub still holds a job to the limit.
        found = await hub.list(Namespace, field_selector=named(namespace))
    allowed, classes = allowed_classes(found[0] if found else None), await hub.list(WorkloadPriorityClass)
    return {each.name: each.value for each in classes if allowed is None or each.name in allowed}


async def set_priority(hub: Client, name: str, namespace: str, priority_class: str) -> GenericJob:
    job = await _queued_job(hub, name, namespace)
    if job.outcome:
        raise InputError(f"{job.key.kind} {job.key} has ended, so its priority no longer matters")
    patch = {"metadata": {"uid": job.metadata.uid, "labels": {PRIORITY_LABEL: priority_class}}}
    await hub.patch(job.item.resource, job.key.name, patch, namespace)
    return job


async def cancel(hub: Client, name: str, namespace: str) -> GenericJob:
    job = await _queued_job(hub, name, namespace)
    await hub.delete(job.item.resource, job.key.name, namespace, uid=job.metadata.uid)
    return job


async def _queued_job(hub: Client, name: str, namespace: str) -> GenericJob:
    job = adapted(await find_job(hub, name, namespace))
    if QUEUE_LABEL not in job.metadata.labels:
        raise InputError(
            f"{job.key.kind} {job.key} has no label {QUEUE_LABEL}, so it is not berth's; use kubectl"
        )
    return job


async def until_stopped(hub: Client, workload: Workload, seconds: float) -> bool:
    """Whether its quota came free within that time."""

    async def has_stopped() -> bool:
        latest = await hub.get(Workload, workload.name, workload.namespace)
        return latest.finished or not latest.status.admission

    return bool(await _poll(has_stopped, seconds))


async def fail_over(hub: Client, cluster: str) -> AsyncIterator[Workload]:
    """Gives each Workload as it is taken off the cluster. One that the hub can still follow there stays."""
    await installer.require_served(hub, [Workload.resource], "berth install --standalone")
    clusters = {each.name: each for each in await hub.list(MultiKueueCluster)}
    there = [each for each in await hub.list(Workload) if _is_on(each, cluster)]
    if not (there or cluster in clusters):
        raise InputError(f"the hub has no cluster {cluster}; `kubectl get multikueueclusters` lists them")
    if not all(each.is_berths or external.recorded_cluster(each) for each in there):
        raise InputError(
            "berth did not send the Workloads there; Kueue gives a cluster up after its workerLostTimeout"
        )
    lost = [each for each in there if cluster not in clusters or outage_of(each, clusters)]
    if there and not lost:
        raise BerthError(f"the hub still reaches {cluster}, so its Jobs stay; `berth pause` stops one")
    for workload in lost:
        if await _give_up(hub, workload, cluster):
            yield workload


def _is_on(workload: Workload, cluster: str) -> bool:
    return not workload.finished and external.cluster_of_copy(workload) == cluster


async def _give_up(hub: Client, workload: Workload, cluster: str) -> bool:
    for _ in range(_ATTEMPTS):
        now, message = datetime.now(UTC), f"An operator declared {cluster} gone"
        status = (
            transitions.evicted(workload, failover.LOST, message, now)
            if workload.is_berths
            else external.given_up(workload, cluster, now)
        )
        body = {
            "metadata": {"resourceVersion": workload.metadata.resource_version},
            "status": merge_patch(workload.status, status),
        }
        try:
            with suppress(Conflict):
                await hub.patch(
                    workload.resource, workload.name, body, workload.namespace, subresource="status"
                )
                return True
            workload = await hub.get(Workload, workload.name, workload.namespace)
        except NotFound:
            return False
        if not _is_on(workload, cluster):
            return False
    raise BerthError(f"Workload {workload.key} keeps changing; run the command again")


async def _poll(check: Callable[[], Awaitable[T]], seconds: float) -> T:
    deadline = time.monotonic() + seconds
    while not (found := await check()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    return found
