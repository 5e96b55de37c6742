"""The policy watcher: a ClusterClaim that says whether the cluster's OCM Policies hold."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import structlog

from berth.api.managed_clusters import ClusterClaim
from berth.kube.client import ApiError, Client, NotFound
from berth.kube.paths import named
from berth.registration.core.compliance import COMPLIANT, ComplianceWindow, PolicyCompliance
from berth.runtime.informer_set import InformerSet
from berth.runtime.runnables import AgentContext

POLICY_SET_ANNOTATION = "berth.dev/policy-set"
STALE_SECONDS = 5.0
"""Policies that cannot be read for longer are unknown. A watch that is reopened sooner has missed nothing."""
_TICK_SECONDS = 0.25

log = structlog.get_logger()


@dataclass(frozen=True)
class PolicyWatcherSettings:
    namespace: str
    """Empty for the cluster's name, where OCM puts the Policies that it replicates."""
    claim: str
    stable_seconds: float


async def run(context: AgentContext, settings: PolicyWatcherSettings) -> None:
    proven = ""
    with suppress(NotFound):
        claim = await context.local.get(ClusterClaim, settings.claim)
        if claim.spec.value == COMPLIANT:
            proven = claim.metadata.annotations.get(POLICY_SET_ANNOTATION, "")
    window = ComplianceWindow(settings.stable_seconds, proven)
    await _Watcher(context.local, settings.namespace or context.cluster, settings.claim, window).run()


class _Watcher:
    def __init__(self, client: Client, namespace: str, claim: str, window: ComplianceWindow) -> None:
        self._client = client
        self._claim = claim
        self._window = window
        self._started = time.monotonic()
        # Every change is observed, however soon it is undone.
        self._restarting, self._informers = InformerSet(client, restart=True), InformerSet(client)
        self._policies = self._restarting.add_stored(
            PolicyCompliance, self._observe, self._observe, namespace=namespace
        )
        self._claims = self._informers.add_stored(ClusterClaim, field_selector=named(claim))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._restarting.run())
            await self._informers.start(group)
            group.create_task(self._keep_claiming())
            while True:  # Also while a write hangs, so that no outage goes unnoticed.
                self._observe()
                await asyncio.sleep(_TICK_SECONDS)

    def _observe(self, _: object = None) -> str | None:
        """What to claim, or None while it is too soon to say."""
        now = time.monotonic()
        if self._policies.connected:
            return self._window.observe(self._policies.store.values(), now)
        if min(self._policies.stale_seconds, now - self._started) > STALE_SECONDS:
            return self._window.observe(None, now)
        return None

    async def _keep_claiming(self) -> None:
        """There is no back-off: a claim must be withdrawn as soon as it can be."""
        failing = False
        while True:
            try:
                if value := self._observe():
                    await self._write(value, self._window.fingerprint if value == COMPLIANT else "")
                failing = False
            except ApiError as error:
                if not failing:
                    log.warning("cannot write the claim; trying again", claim=self._claim, error=str(error))
                failing = True
            await asyncio.sleep(_TICK_SECONDS)

    async def _write(self, value: str, policy_set: str) -> None:
        claim = self._claims.store.get(self._claim)
        stated = claim and (claim.spec.value, claim.metadata.annotations.get(POLICY_SET_ANNOTATION, ""))
        if stated == (value, policy_set):
            return
        metadata = {"name": self._claim, "annotations": {POLICY_SET_ANNOTATION: policy_set}}
        body = {"metadata": metadata, "spec": {"value": value}}
        await self._client.apply(ClusterClaim.resource, body, field_manager="berth-agent")
        log.info("claiming", claim=self._claim, value=value)
