"""Binding late claims: say which volume or node each gets, then wait for the volume controller."""

import asyncio
from contextlib import suppress

from berth.api.storage import BOUND_BY_CONTROLLER, SELECTED_NODE, PersistentVolume, PersistentVolumeClaim
from berth.errors import BerthError
from berth.kube.client import Client, Conflict
from berth.schedule.controller.changes import Changes
from berth.schedule.core.storage import ClaimBinding, Storage

CONCURRENT_WRITES = 8
CONFLICT_PAUSE_SECONDS = 0.2


class ClaimBinder:
    def __init__(self, client: Client, storage: Storage, changes: Changes) -> None:
        self._client = client
        self._storage = storage
        self._slots = asyncio.Semaphore(CONCURRENT_WRITES)
        self._changes = changes

    async def bind(self, bindings: tuple[ClaimBinding, ...], seconds: float) -> None:
        """Returns when the cache shows every claim bound. Raises BerthError if one will not be."""
        try:
            async with asyncio.timeout(seconds):
                replaced = {binding: await self._request(binding) for binding in bindings}
                while keys := {key for each in bindings for key in self._awaited(each, replaced[each])}:
                    await self._changes.until_changed(keys)
        except TimeoutError:
            late = next((each for each in bindings if not self._claim(each).bound), bindings[0])
            raise _failure(late, f"not bound after {seconds} s; see its Events") from None

    async def _request(self, binding: ClaimBinding) -> str | None:
        """Pods that share a claim race to write the same thing. The loser finds it done."""
        while True:
            with suppress(Conflict):
                async with self._slots:
                    return await self._write(binding)
            await asyncio.sleep(CONFLICT_PAUSE_SECONDS)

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

    def _awaited(self, binding: ClaimBinding, replaced: str | None) -> tuple[str, ...]:
        """The keys of the objects that must still change: none once the claim is bound."""
        claim = self._claim(binding)
        if claim.bound and claim.spec.volume_name in self._storage.volumes:
            return ()
        if not claim.spec.volume_name:
            self._check_still_wanted(binding, claim, replaced)
        return binding.claim, claim.spec.volume_name or binding.volume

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

    def _claim(self, binding: ClaimBinding) -> PersistentVolumeClaim:
        if (claim := self._storage.claims.get(binding.claim)) is None:
            raise _failure(binding, "it was deleted")
        return claim


def _failure(binding: ClaimBinding, problem: str) -> BerthError:
    return BerthError(f"binding volumes: claim {binding.claim}: {problem}")
