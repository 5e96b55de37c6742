"""This hub's Jobs on the clusters: finding, making and removing them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from berth.dispatch.api import Workload
from berth.dispatch.core.jobs import CLUSTER_ANNOTATION, HUB_ANNOTATION, WORKLOAD_ANNOTATION, Job
from berth.dispatch.live.site import Site
from berth.dispatch.live.sites import Sites
from berth.kube.client import Conflict, NotFound
from berth.kube.paths import path_of
from berth.schedule.core.counts import discard


class Copy(NamedTuple):
    cluster: str
    site: Site
    job: Job

    @property
    def is_leaving(self) -> bool:
        return self.job.metadata.deletion_timestamp is not None

    def serves(self, workload: Workload) -> bool:
        """One that is leaving does not, or the failure of its pods would become the Job's."""
        made_for = self.job.metadata.annotations.get(WORKLOAD_ANNOTATION)
        return not self.is_leaving and (self.cluster, made_for) == (workload.cluster, workload.metadata.uid)

    async def remove(self) -> None:
        """One that has not ended stays until its pods are gone, so that any hub can see to wait for them."""
        job = self.job
        options = {
            "propagationPolicy": "Background" if job.status.outcome else "Foreground",
            "preconditions": {"uid": job.metadata.uid},
        }
        with suppress(NotFound, Conflict):
            await self.site.client.request(
                "DELETE", path_of(job.resource, job.namespace, job.name), body=options
            )


class Copies:
    def __init__(self, sites: Sites, hub: str) -> None:
        self.hub = hub
        self._sites = sites
        self._clusters: dict[str, set[str]] = {}

    def note(self, cluster: str, key: str) -> bool:
        """Call it when a Job changed on a cluster. True if it is, or was, a copy of this hub's."""
        site = self._sites.get(cluster)
        job = site.copies.get(key) if site else None
        if job and self._is_own(job, cluster):
            self._clusters.setdefault(key, set()).add(cluster)
            return True
        if was_known := cluster in self._clusters.get(key, ()):
            discard(self._clusters, key, cluster)
        return was_known

    def of(self, key: str) -> Iterator[Copy]:
        """On the clusters that can be reached."""
        for cluster in sorted(self._clusters.get(key, ())):
            if site := self._sites.current(cluster, key.partition("/")[0]):
                if (job := site.copies.get(key)) and self._is_own(job, cluster):
                    yield Copy(cluster, site, job)
                else:  # It went while the cluster's credential was being replaced.
                    discard(self._clusters, key, cluster)

    def out_of_reach(self, key: str, within: float) -> Iterator[str]:
        """The clusters that were cut off within so many seconds, and on which a copy may still run."""
        namespace = key.partition("/")[0]
        for cluster in sorted(self._clusters.get(key, ())):
            last_seen = site.copies.get(key) if (site := self._sites.get(cluster)) else None
            if (
                not self._sites.current(cluster, namespace)
                and not (last_seen and last_seen.status.outcome)
                and self._sites.unknown_seconds(cluster, namespace) < within
            ):
                yield cluster

    async def fetch(self, site: Site, job: Job, workload: Workload) -> Copy | None:
        """From the cluster itself, since its watch may not have shown a new copy yet."""
        with suppress(NotFound):
            copy = Copy(workload.cluster, site, await site.client.get(Job, job.name, job.namespace))
            if copy.serves(workload):
                return copy
        return None

    def _is_own(self, job: Job, cluster: str) -> bool:
        marks = job.metadata.annotations
        return (marks.get(HUB_ANNOTATION), marks.get(CLUSTER_ANNOTATION)) == (self.hub, cluster)
