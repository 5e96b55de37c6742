"""This hub's Jobs on the clusters: finding them, and every request about one."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from berth.api.events import CoreEvent
from berth.api.kueue import Document, MultiKueueCluster
from berth.api.multikueue import CLUSTER_ANNOTATION, COPY_FINALIZER, HUB_ANNOTATION
from berth.dispatch.controller.remote import RemoteClient
from berth.dispatch.controller.remotes import RemoteClients
from berth.dispatch.jobs.batch_job import Job, JobStatus
from berth.dispatch.lifecycle.copies import WORKLOAD_ANNOTATION, Copy
from berth.dispatch.lifecycle.failover import ABANDONED_PREFIX
from berth.kube.client import Conflict, Forbidden, NotFound
from berth.kube.paths import path_of
from berth.schedule.core.counts import discard


class Copies:
    def __init__(self, sites: RemoteClients, clusters: Mapping[str, MultiKueueCluster], hub: str) -> None:
        self._sites, self._clusters, self._hub = sites, clusters, hub
        self._found_on: dict[str, set[str]] = {}

    def note(self, cluster: str, key: str) -> bool:
        """Call it when a Job changed on a cluster. True if it is, or was, a copy of this hub's."""
        site = self._sites.get(cluster)
        job = site.copies.get(key) if site else None
        if job and self._is_own(job, cluster):
            self._found_on.setdefault(key, set()).add(cluster)
            return True
        if was_known := cluster in self._found_on.get(key, ()):
            discard(self._found_on, key, cluster)
        return was_known

    def of(self, key: str) -> Iterator[Copy]:
        """On the clusters that can be read."""
        for cluster in sorted(self._found_on.get(key, ())):
            if site := self._sites.current(cluster, key.partition("/")[0]):
                if (job := site.copies.get(key)) and self._is_own(job, cluster):
                    yield self._copy(cluster, site, job)
                else:  # It went while the cluster's credential was being replaced.
                    discard(self._found_on, key, cluster)

    def on(self, cluster: str, site: RemoteClient) -> Iterator[Copy]:
        return (self._copy(cluster, site, job) for job in site.copies.values() if self._is_own(job, cluster))

    def recorded(self, job: Job) -> tuple[str, JobStatus] | None:
        """How it ended, if any cluster remembers that."""
        for cluster, site in self._sites.all():
            if status := site.ended.of(job.namespace).status(job.metadata.uid, cluster):
                return cluster, status
        return None

    async def fetch(self, cluster: str, site: RemoteClient, key: str) -> Copy | None:
        """From the cluster itself, since its watch may not have shown a new copy yet."""
        namespace, _, name = key.partition("/")
        with suppress(NotFound):
            if self._is_own(job := await site.client.get(Job, name, namespace), cluster):
                return self._copy(cluster, site, job)
        return None

    async def patch(self, copy: Copy, metadata: Document) -> Job:
        """Raises Conflict if the copy has changed."""
        job, client = copy.job, self._site(copy).client
        body = {"metadata": metadata | {"resourceVersion": job.metadata.resource_version}}
        return client.read(await client.patch(job.resource, job.name, body, job.namespace), Job)

    async def release(self, copy: Copy, job_uid: str, *, delete: bool) -> None:
        """One that has not ended is deleted in the foreground, so any hub can see to wait for its pods."""
        job, site = copy.job, self._site(copy)
        if copy.outcome and job_uid:
            await site.ended.record(job.namespace, job_uid, copy.status)
        if copy.is_held:
            others = [each for each in job.metadata.finalizers if each != COPY_FINALIZER]
            job = await self.patch(copy, {"finalizers": others})
        if delete:
            options = {
                "propagationPolicy": "Background" if job.status.outcome else "Foreground",
                "preconditions": {"uid": job.metadata.uid, "resourceVersion": job.metadata.resource_version},
            }
            with suppress(NotFound):
                await site.client.request(
                    "DELETE", path_of(job.resource, job.namespace, job.name), body=options
                )

    async def create_failure(self, copy: Copy) -> str:
        """What the Job controller said, if its last try to make a pod failed."""
        job = copy.job
        try:
            about = f"involvedObject.uid={job.metadata.uid}"
            events = await self._site(copy).client.list(CoreEvent, job.namespace, field_selector=about)
        except Forbidden:
            return ""
        tries = (each for each in events if each.reason in ("SuccessfulCreate", "FailedCreate"))
        last = max(tries, key=lambda each: int(each.metadata.resource_version), default=None)
        return last.message if last and last.reason == "FailedCreate" else ""

    def _site(self, copy: Copy) -> RemoteClient:
        if not (site := self._sites.get(copy.cluster)):
            raise Conflict(f"the credential for {copy.cluster} has changed")
        return site

    def _copy(self, cluster: str, site: RemoteClient, job: Job) -> Copy:
        marks = self._clusters[cluster].metadata.annotations if cluster in self._clusters else {}
        is_abandoned = ABANDONED_PREFIX + job.metadata.annotations.get(WORKLOAD_ANNOTATION, "") in marks
        return Copy(cluster, job, site.room.pods.of(job.key), is_abandoned)

    def _is_own(self, job: Job, cluster: str) -> bool:
        marks = job.metadata.annotations
        return (marks.get(HUB_ANNOTATION), marks.get(CLUSTER_ANNOTATION)) == (self._hub, cluster)
