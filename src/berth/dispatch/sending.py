"""The hub's objects that travel with jobs, and what a change to one, there or on a cluster, calls for."""

from collections.abc import Callable, Mapping

from berth.api.dependencies import Dependency
from berth.api.kueue import JobKey
from berth.api.meta import Object
from berth.dispatch.clusters.remote import RemoteCluster
from berth.dispatch.jobs.dependencies import Key, Source, digest_of, key_of
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.lifecycle.dependencies import used_by

UNUSED = "unused dependencies"
"""In place of a kind, in the key of the step that removes them from a cluster."""


class Sources:
    """`step` gets each key that needs one, and `wake` each cluster on which a job may now fit."""

    def __init__(
        self,
        remotes: Mapping[str, RemoteCluster],
        kueue_namespace: str,
        step: Callable[[JobKey], object],
        wake: Callable[[str], object],
    ) -> None:
        self.by_key: dict[Key, Source] = {}
        self._remotes, self._kueue_namespace, self._step, self._wake = remotes, kueue_namespace, step, wake

    def put(self, item: Dependency, *, is_whole: bool = True) -> None:
        """One of the hub's."""
        is_credential = item.namespace == self._kueue_namespace and "kubeconfig" in getattr(item, "data", ())
        if item.travels and not is_credential:
            self._set(key_of(item), Source(item, digest_of(item) if is_whole else b""))
        else:
            self._set(key_of(item), None)

    def put_stored(self, cluster: str, item: Object, *, is_own: bool, is_whole: bool = True) -> None:
        self._remotes[cluster].fit.dependencies.put(item, is_own=is_own, is_whole=is_whole)
        self._changed(cluster, key_of(item))

    def delete(self, model: type[Object], key: str, cluster: str = "") -> None:
        namespace, _, name = key.rpartition("/")
        if cluster:
            self._remotes[cluster].fit.dependencies.delete((model.resource.kind, namespace, name))
            self._changed(cluster, (model.resource.kind, namespace, name))
        else:
            self._set((model.resource.kind, namespace, name), None)

    def copy_changed(self, cluster: str, key: JobKey, copy: GenericJob | None) -> None:
        self._remotes[cluster].fit.dependencies.use(key, used_by(copy))
        self.review(cluster)

    def review(self, cluster: str) -> None:
        if (remote := self._remotes.get(cluster)) and remote.fit.dependencies.unused:
            self._step(JobKey(UNUSED, "", cluster))

    def _set(self, key: Key, source: Source | None) -> None:
        before = self.by_key.pop(key, None)
        if source:
            self.by_key[key] = source
        if (before and before.digest) != (source and source.digest):
            for cluster in self._remotes:
                self._changed(cluster, key)

    def _changed(self, cluster: str, key: Key) -> None:
        fit = self._remotes[cluster].fit
        if fit.dependency_changed(key):
            self._wake(cluster)
        if key not in fit.dependencies.stored:
            for job in fit.dependencies.users.get(key, ()):
                self._step(job)
        self.review(cluster)
