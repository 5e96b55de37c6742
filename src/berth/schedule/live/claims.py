"""Binding late claims: say which volume or node each gets, then wait for the volume controller."""

import asyncio

from berth.errors import BerthError
from berth.kube.client import Client
from berth.objects.storage import (
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
)
from berth.schedule.core.counts import discard
from berth.schedule.core.storage import ClaimBinding, Storage

BIND_TIMEOUT_SECONDS = 600
CONCURRENT_WRITES = 8


class ClaimBinder:
    def __init__(self, client: Client, storage: Storage) -> None:
        self._client = client
        self._storage = storage
        self._slots = asyncio.Semaphore(CONCURRENT_WRITES)
        self._watchers: dict[str, set[asyncio.Event]] = {}

    def notice(self, key: str) -> None:
        """The claim or volume with this key has changed."""
        for watcher in self._watchers.get(key, ()):
            watcher.set()

    async def bind(self, bindings: tuple[ClaimBinding, ...]) -> None:
        """Returns when the cache shows every claim bound. Raises BerthError if one will not be."""
        async with self._slots:
            versions = [await self._write(binding) for binding in bindings]
        for binding, version in zip(bindings, versions, strict=True):
            try:
                async with asyncio.timeout(BIND_TIMEOUT_SECONDS):
                    await self._until_bound(binding, version)
            except TimeoutError:
                problem = f"not bound after {BIND_TIMEOUT_SECONDS} s; see its Events"
                raise _failure(binding, problem) from None

    async def _write(self, binding: ClaimBinding) -> str | None:
        """Gives the version that it replaced, if it wrote. It never overwrites one that it has not seen."""
        claim = self._claim(binding)
        if claim.spec.volume_name:
            return None
        if not binding.volume:
            if SELECTED_NODE in claim.metadata.annotations:
                return None
            version = claim.metadata.resource_version
            patch = {"metadata": {"resourceVersion": version, "annotations": {SELECTED_NODE: binding.node}}}
            await self._client.patch(PersistentVolumeClaim.resource, claim.name, patch, claim.namespace)
            return version
        volume = self._storage.volumes.get(binding.volume)
        if volume is None or volume.spec.claim_ref:
            return None
        version = volume.metadata.resource_version
        reference = {"namespace": claim.namespace, "name": claim.name, "uid": claim.metadata.uid}
        await self._client.patch(
            PersistentVolume.resource,
            volume.name,
            {
                "metadata": {"resourceVersion": version, "annotations": {BOUND_BY_CONTROLLER: "yes"}},
                "spec": {"claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **reference}},
            },
        )
        return version

    async def _until_bound(self, binding: ClaimBinding, replaced: str | None) -> None:
        while True:
            claim = self._claim(binding)
            if claim.bound and claim.spec.volume_name in self._storage.volumes:
                return
            if not claim.spec.volume_name:
                self._check_still_wanted(binding, claim, replaced)
            await self._until_changed(binding.claim, claim.spec.volume_name or binding.volume)

    def _check_still_wanted(
        self, binding: ClaimBinding, claim: PersistentVolumeClaim, replaced: str | None
    ) -> None:
        if not binding.volume:
            selected = claim.metadata.annotations.get(SELECTED_NODE)
            if claim.metadata.resource_version != replaced and selected != binding.node:
                raise _failure(binding, f"the provisioner could not make a volume for node {binding.node}")
        elif (volume := self._storage.volumes.get(binding.volume)) is None:
            raise _failure(binding, f"volume {binding.volume} was deleted")
        else:
            reserved = volume.spec.claim_ref and self._storage.is_reserved_for(volume, claim)
            if volume.metadata.resource_version != replaced and not reserved:
                raise _failure(binding, f"volume {binding.volume} is no longer reserved for it")

    async def _until_changed(self, *keys: str) -> None:
        changed = asyncio.Event()
        for key in keys:
            self._watchers.setdefault(key, set()).add(changed)
        try:
            await changed.wait()
        finally:
            for key in keys:
                discard(self._watchers, key, changed)

    def _claim(self, binding: ClaimBinding) -> PersistentVolumeClaim:
        if (claim := self._storage.claims.get(binding.claim)) is None:
            raise _failure(binding, "it was deleted")
        return claim


def _failure(binding: ClaimBinding, problem: str) -> BerthError:
    return BerthError(f"binding volumes: claim {binding.claim}: {problem}")
