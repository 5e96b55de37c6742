"""One cluster's records of ended Jobs, with one write for all that end close together."""

import asyncio
import time
from collections import defaultdict

import structlog

from berth.api.config import ConfigMap
from berth.api.multikueue import ENDED_JOBS
from berth.dispatch.clusters.ended import EndedJobs
from berth.dispatch.jobs.batch_job import JobStatus
from berth.kube.client import Client, Forbidden
from berth.runtime.informer import Reflector

_NO_JOBS = EndedJobs()

log = structlog.get_logger()


class EndedJobRecords:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._records: dict[str, tuple[EndedJobs, str]] = {}
        """By namespace, with the resourceVersion."""
        self._unwritten = defaultdict[str, dict[str, JobStatus]](dict)
        self._writing = asyncio.Lock()
        self._complained_at = -3600.0

    def reflector(self, namespace: str) -> Reflector[ConfigMap]:
        selector = f"metadata.name={ENDED_JOBS}"
        return Reflector(self._client, ConfigMap, self._put, self._delete, namespace, field_selector=selector)

    def of(self, namespace: str) -> EndedJobs:
        return self._records.get(namespace, (_NO_JOBS, ""))[0]

    async def record(self, namespace: str, uid: str, status: JobStatus) -> None:
        """Raises ApiError, unless the cluster forbids it: then no finished Job could ever be removed."""
        if uid in self.of(namespace):
            return
        self._unwritten[namespace][uid] = status
        async with self._writing:
            if uid in self.of(namespace):
                return
            news = self._unwritten.pop(namespace, {}) | {uid: status}
            record, version = self._records.get(namespace, (_NO_JOBS, ""))
            # RBAC can limit an apply to one name, and cannot limit a create.
            body = {
                "metadata": {"name": ENDED_JOBS, "resourceVersion": version},
                "data": record.data_with(news),
            }
            try:
                reply = await self._client.apply(ConfigMap.resource, body, namespace)
            except Forbidden as error:
                self._complain(error)
            else:
                self._put(self._client.read(reply, ConfigMap))

    def _put(self, stored: ConfigMap) -> None:
        self._records[stored.namespace] = EndedJobs.of(stored), stored.metadata.resource_version

    def _delete(self, key: str) -> None:
        self._records.pop(key.partition("/")[0], None)

    def _complain(self, error: Forbidden) -> None:
        if time.monotonic() - self._complained_at >= 3600:
            self._complained_at = time.monotonic()
            log.warning(
                "cannot record ended Jobs on a cluster; run `berth join` for it again", error=str(error)
            )
