"""Keeps one ManifestWork in each cluster's namespace. Of each it holds only a digest."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import structlog

from berth.api.codec import decode
from berth.api.managed_clusters import ManagedCluster
from berth.api.manifest_work import ManifestWork
from berth.api.meta import Model, Object
from berth.api.scoring import WORK_NAME
from berth.backoff import backoff
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.paths import named
from berth.runtime.informer_set import InformerSet
from berth.runtime.workqueue import WorkQueue
from berth.score.core.catalogue import Catalogue

OWN_LABEL = "berth.dev/scoring"
_WRITERS = 16
_RETRY_SECONDS = 0.1, 10.0

log = structlog.get_logger()


class _Cluster(Object):
    resource = ManagedCluster.resource


class _Spec(Model):
    workload: Any = None


class _Work(Object):
    resource = ManifestWork.resource
    spec: _Spec = _Spec()


class _ObservedWork(NamedTuple):
    uid: str
    digest: bytes
    is_own: bool
    is_deleting: bool


class ManifestWorks:
    """`on_change` is called when `clusters`, `failures` or `settled` may have changed."""

    def __init__(self, client: Client, informers: InformerSet, on_change: Callable[[], object]) -> None:
        self.clusters: set[str] = set()
        self.failures: dict[str, str] = {}
        """Why a cluster's work could not be written."""
        self._client = client
        self._on_change = on_change
        self._catalogue = Catalogue((), ())
        self._deletes_foreign = False
        self._seen: dict[str, _ObservedWork] = {}
        self._stored_as: dict[str, tuple[bytes, bytes]] = {}  # the last digest written, and what came of it
        self._attempts: dict[str, int] = {}
        self._behind: dict[str, object] = {}  # cluster -> a token of the latest reason to look at it
        self._queue = WorkQueue("score-works", longest_retry=_RETRY_SECONDS[1])
        informers.add(_Cluster, self._put_cluster, self._delete_cluster)
        informers.add(_Work, self._put_work, self._delete_work, field_selector=named(WORK_NAME))

    @property
    def settled(self) -> bool:
        """Whether every work that exists holds what it should, or is being deleted."""
        return self._behind.keys().isdisjoint(self._seen)

    def send(self, catalogue: Catalogue, *, delete_foreign: bool) -> None:
        """With `delete_foreign`, an unwanted work is deleted even if another controller made it."""
        before = self._catalogue.is_wanted, self._catalogue.listings, self._deletes_foreign
        self._catalogue, self._deletes_foreign = catalogue, delete_foreign
        if before != (catalogue.is_wanted, catalogue.listings, delete_foreign):
            for cluster in sorted(self.clusters | self._seen.keys()):
                self._enqueue(cluster)

    async def run(self) -> None:
        """Call it after the first `send`, once the informers have synced."""
        await self._queue.run(self._reconcile, _WRITERS)

    def _enqueue(self, cluster: str) -> None:
        self._behind[cluster] = object()
        self._queue.add(cluster)

    def _put_cluster(self, cluster: _Cluster) -> None:
        if cluster.metadata.deletion_timestamp:  # OCM keeps a cluster until its works have gone.
            self._delete_cluster(cluster.name)
        elif cluster.name not in self.clusters:
            self.clusters.add(cluster.name)
            self._enqueue(cluster.name)
            self._on_change()

    def _delete_cluster(self, name: str) -> None:
        self.clusters.discard(name)
        self._enqueue(name)
        self._on_change()

    def _put_work(self, work: _Work) -> None:
        if self._seen.get(work.namespace) != (seen := _observed(work)):
            self._seen[work.namespace] = seen
            self._enqueue(work.namespace)

    def _delete_work(self, key: str) -> None:
        cluster = key.partition("/")[0]
        del self._seen[cluster]
        self._stored_as.pop(cluster, None)
        self._enqueue(cluster)

    async def _reconcile(self, cluster: str) -> float | None:
        token = self._behind.get(cluster)
        try:
            await self._sync(cluster)
        except ApiError as error:
            attempts = self._attempts[cluster] = self._attempts.get(cluster, 0) + 1
            # At first these two mean only that the watch is behind, or that a namespace is on its way.
            if attempts > 3 or not isinstance(error, Conflict | NotFound):
                self._note(cluster, str(error))
            return backoff(attempts, *_RETRY_SECONDS)
        self._attempts.pop(cluster, None)
        self._note(cluster, "")
        if self._behind.get(cluster) is token:
            self._behind.pop(cluster, None)
        if self._deletes_foreign and self.settled:
            self._on_change()
        return None

    async def _sync(self, cluster: str) -> None:
        seen = self._seen.get(cluster)
        if seen and seen.is_deleting:
            return  # Its deletion brings the cluster back here.
        if cluster not in self.clusters or not (manifest := self._catalogue.manifest_for(cluster)):
            if seen and (seen.is_own or self._deletes_foreign):
                with suppress(NotFound):
                    await self._client.delete(_Work.resource, WORK_NAME, cluster, uid=seen.uid)
            return
        workload = {"manifests": [manifest]}
        wanted = _digest(workload)
        # A webhook may add to what is written. Writing again would only make it do so again.
        if (
            seen
            and seen.is_own
            and (seen.digest == wanted or self._stored_as.get(cluster) == (wanted, seen.digest))
        ):
            return
        body = {
            "apiVersion": _Work.resource.api_version,
            "kind": _Work.resource.kind,
            "metadata": {"name": WORK_NAME, "labels": {OWN_LABEL: "true"}},
            "spec": {"workload": workload},
        }
        if seen:
            reply = await self._client.patch(_Work.resource, WORK_NAME, body, cluster)
        else:
            reply = await self._client.create(_Work.resource, body, cluster)
        self._stored_as[cluster] = wanted, _observed(decode(reply, _Work)).digest

    def _note(self, cluster: str, failure: str) -> None:
        if self.failures.get(cluster, "") != failure:
            if failure:
                self.failures[cluster] = failure
                log.warning(
                    "cannot write a cluster's ManifestWork; trying again", cluster=cluster, error=failure
                )
            else:
                del self.failures[cluster]
            self._on_change()


def _observed(work: _Work) -> _ObservedWork:
    meta = work.metadata
    return _ObservedWork(
        meta.uid, _digest(work.spec.workload), OWN_LABEL in meta.labels, bool(meta.deletion_timestamp)
    )


def _digest(workload: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(workload, order="sorted")).digest()
