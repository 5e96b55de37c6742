"""Reading from the hub where Jobs stand, and their pods from wherever they run."""

from contextlib import suppress
from typing import NamedTuple

from berth.api.batch import Job
from berth.api.config import Secret
from berth.api.container_states import PodWithContainerStates
from berth.api.kueue import UNKNOWN_JOBS, USER_ANNOTATION, JobKey, MultiKueueCluster, Workload
from berth.api.multikueue import ORIGIN_LABEL
from berth.api.registration import JOINED_LABEL
from berth.dispatch import other_namespaces
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.kinds import adapted, owner_of
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle.states import (
    JobSummary,
    summaries_of,
    summary_of,
)
from berth.dispatch.lookup import find_job, list_queued
from berth.dispatch.state import info_of
from berth.errors import BerthError
from berth.kube import installer
from berth.kube.client import Client, Forbidden, NotFound
from berth.kube.kubeconfig import connection_from_secret
from berth.registration.credential import InSecret, following
from berth.registration.kueue_namespace import kueue_namespace_of


class NoCredentialError(BerthError):
    """The caller cannot read the hub's credential for a cluster, which the hub itself may well have."""


async def job_summaries(client: Client, namespace: str, selector: str = "") -> list[JobSummary]:
    """Of the Jobs with a queue, oldest first. No namespace means all. `selector` is for their labels."""
    await installer.require_served(client, [Workload.resource], "berth install --standalone")
    jobs, kinds, workloads = await list_queued(client, namespace, selector)
    clusters = {}
    with suppress(Forbidden):  # Those who submit Jobs may seldom read these.
        clusters = {each.name: each for each in await client.list(MultiKueueCluster)}
    # A Workload lacks its job's labels, so no selector matches one without a job.
    found = [each for each, job, _ in summaries_of(jobs, workloads, clusters, kinds) if job or not selector]
    found.sort(key=lambda each: (each.namespace, each.created, each.name))
    return found if namespace else await with_names(client, found)


class JobDetails(NamedTuple):
    pods: int
    gpus: float
    """With other devices."""
    priority: int
    user: str


async def job_details(client: Client, namespace: str) -> dict[JobKey, JobDetails]:
    """Of the jobs that have a Workload with pods that can be read."""
    return {
        each.job_key: JobDetails(
            info.pods, info.devices, each.spec.priority, each.metadata.annotations.get(USER_ANNOTATION, "")
        )
        async for each in client.scan(Workload, namespace)
        if isinstance(info := info_of(each), WorkloadInfo)
    }


async def with_names(client: Client, jobs: list[JobSummary]) -> list[JobSummary]:
    """Their reasons name the jobs of other namespaces too, if this user may list those."""
    if any(other_namespaces.UNNAMED in each.reason for each in jobs):
        with suppress(Forbidden):
            workloads = {each.metadata.uid: each async for each in client.scan(Workload)}
            return [each._replace(reason=other_namespaces.named(each.reason, workloads)) for each in jobs]
    return jobs


async def unknown_jobs(hub: Client) -> list[str]:
    """A sentence for each cluster that runs Jobs which the hub sent and no longer has."""
    with suppress(Forbidden, NotFound):
        return [
            said
            for each in await hub.list(MultiKueueCluster)
            if (said := each.status.message_if(UNKNOWN_JOBS, "True"))
        ]
    return []


async def locate(hub: Client, name: str, namespace: str) -> tuple[GenericJob, JobSummary]:
    job, workload = adapted(await find_job(hub, name, namespace)), None
    with suppress(NotFound):
        workload = await hub.get(Workload, job.workload_name, namespace)
    return job, summary_of(job, workload, {})


async def client_for(hub: Client, cluster: str, kueue_namespace: str) -> Client:
    """With the hub's own credential for that cluster."""
    source = (await hub.get(MultiKueueCluster, cluster)).spec.cluster_source.kube_config
    if source is None or source.location_type != "Secret":
        raise NoCredentialError(f"MultiKueueCluster {cluster} keeps no kubeconfig in a Secret")
    try:
        secret = await hub.get(Secret, source.location, await kueue_namespace_of(hub, kueue_namespace))
    except (NotFound, Forbidden) as error:
        raise NoCredentialError(f"{str(error).rstrip('.')}. Check --kueue-namespace") from None
    connection = connection_from_secret(secret.data.get("kubeconfig", b""), f"Secret {secret.key}")
    if JOINED_LABEL in secret.metadata.labels:  # A log may be followed for longer than a token lasts.
        connection = await following(InSecret(hub, secret.namespace, secret.name), connection)
    return Client(connection)


async def pods_of(client: Client, job: GenericJob) -> list[PodWithContainerStates]:
    """Of the job's copy on that cluster, oldest first. Raises NotFound if there is none."""
    copy = adapted(await client.get(job.model, job.key.name, job.key.namespace))
    if ORIGIN_LABEL not in copy.metadata.labels:  # It is the cluster's own, under the same name.
        return []
    if job.model is Job:
        labels = copy.spec["selector"].get("matchLabels", {})
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pods = await client.list(PodWithContainerStates, job.key.namespace, selector)
        own = [pod for pod in pods if (owner := pod.metadata.controller) and owner.uid == copy.metadata.uid]
    else:
        in_namespace = client.scan(PodWithContainerStates, job.key.namespace)
        own = [pod async for pod in in_namespace if (found := owner_of(pod)) and found[0] == job.key]
    return sorted(own, key=lambda pod: (pod.metadata.creation_timestamp, pod.name))
