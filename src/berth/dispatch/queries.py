"""Reading from the hub where Jobs stand, and their logs from wherever they run."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import NamedTuple

from berth.api.batch import Job
from berth.api.config import Secret
from berth.api.kueue import QUEUE_LABEL, UNKNOWN_JOBS, MultiKueueCluster, Workload
from berth.api.pod import Pod
from berth.dispatch import other_namespaces
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.lifecycle.states import JobSummary, summary_of, summary_of_deleted
from berth.errors import BerthError, InputError
from berth.kube import installer
from berth.kube.client import Client, Forbidden, NotFound
from berth.kube.kubeconfig import connection_from_secret
from berth.kube.paths import path_of
from berth.registration.kueue_namespace import kueue_namespace_of

MAX_LOG_BYTES = 16 * 2**20
_SILENCE_SECONDS = 24 * 3600.0


class NoCredentialError(BerthError):
    """The caller cannot read the hub's credential for a cluster, which the hub itself may well have."""


class LogRequest(NamedTuple):
    pod: str = ""
    container: str = ""
    tail: int | None = None
    follow: bool = False


async def job_summaries(client: Client, namespace: str) -> list[JobSummary]:
    """Of the Jobs with a queue, oldest first. No namespace means all."""
    await installer.require_served(client, [Workload.resource], "berth install --standalone")
    jobs = await client.list(Job, namespace, QUEUE_LABEL)
    workloads = {each.key: each for each in await client.list(Workload, namespace)}
    clusters = {}
    with suppress(Forbidden):  # Those who submit Jobs may seldom read these.
        clusters = {each.name: each for each in await client.list(MultiKueueCluster)}
    found = [summary_of(job, workloads.pop(job.workload_key, None), clusters) for job in map(adapted, jobs)]
    deleted = (each for each in workloads.values() if each.is_berths and each.status.holds("Evicted"))
    found += [summary_of_deleted(each, clusters) for each in deleted if each.cluster]
    found.sort(key=lambda each: (each.namespace, each.created, each.name))
    return found if namespace else await with_names(client, found)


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


async def get_job(hub: Client, name: str, namespace: str) -> Job:
    try:
        return await hub.get(Job, name, namespace)
    except NotFound:
        raise InputError(f"there is no Job {namespace}/{name}; `berth jobs -A` lists them") from None


async def locate(hub: Client, name: str, namespace: str) -> tuple[Job, str]:
    """The Job and its cluster. Raises BerthError, with the reason, if it has none."""
    job = await get_job(hub, name, namespace)
    workload = None
    with suppress(NotFound):
        workload = await hub.get(Workload, adapted(job).workload_name, namespace)
    if not (found := summary_of(adapted(job), workload, {})).cluster:
        raise BerthError(f"Job {job.key} is on no cluster: {found.reason}")
    return job, found.cluster


async def client_for(hub: Client, cluster: str, kueue_namespace: str) -> Client:
    """With the hub's own credential for that cluster."""
    source = (await hub.get(MultiKueueCluster, cluster)).spec.cluster_source.kube_config
    if source is None or source.location_type != "Secret":
        raise NoCredentialError(f"MultiKueueCluster {cluster} keeps no kubeconfig in a Secret")
    try:
        secret = await hub.get(Secret, source.location, await kueue_namespace_of(hub, kueue_namespace))
    except (NotFound, Forbidden) as error:
        raise NoCredentialError(f"{str(error).rstrip('.')}. Check --kueue-namespace") from None
    return Client(connection_from_secret(secret.data.get("kubeconfig", b""), f"Secret {secret.key}"))


async def pods_of(client: Client, job: Job, cluster: str) -> list[Pod]:
    """Of the Job's copy, oldest first."""
    try:
        copy = await client.get(Job, job.name, job.namespace)
    except NotFound:
        raise BerthError(
            f"Job {job.key} is not on {cluster} now, so its logs are gone or yet to come"
        ) from None
    selector = ",".join(
        f"{key}={value}" for key, value in copy.spec["selector"].get("matchLabels", {}).items()
    )
    pods = await client.list(Pod, job.namespace, selector)
    own = [pod for pod in pods if (owner := pod.metadata.controller) and owner.uid == copy.metadata.uid]
    return sorted(own, key=lambda pod: (pod.metadata.creation_timestamp, pod.name))


async def log_lines(client: Client, pod: Pod, request: LogRequest) -> AsyncIterator[bytes]:
    default = pod.metadata.annotations.get("kubectl.kubernetes.io/default-container")
    query: dict[str, str | int] = {"container": request.container or default or pod.spec.containers[0].name}
    if request.tail is not None:
        query["tailLines"] = request.tail
    path = path_of(pod.resource, pod.namespace, pod.name, "log")
    if request.follow:
        async with aclosing(client.lines(path, query | {"follow": "true"}, _SILENCE_SECONDS)) as batches:
            async for batch in batches:
                for line in batch:
                    yield line
        return
    text = await client.request("GET", path, query=query | {"limitBytes": MAX_LOG_BYTES})
    for line in text.removesuffix(b"\n").split(b"\n") if text else ():
        yield line
    if len(text) >= MAX_LOG_BYTES:
        raise BerthError(f"the log of {pod.name} is cut at {MAX_LOG_BYTES >> 20} MiB; use --tail or --follow")
