"""A policy's own observations, kept in a ConfigMap that goes when the policy does."""

import math
import time

import structlog

from berth.api.config import ConfigMap
from berth.api.sizing import SizingPolicy
from berth.kube.client import ApiError, Client, NotFound
from berth.size.core.history import Observations

KEY = "demand.csv"
_LEAST_PAUSE_SECONDS = 10

log = structlog.get_logger()


class HistoryStore:
    def __init__(self, client: Client, namespace: str, policy: SizingPolicy) -> None:
        self.observations = Observations()
        self._client, self._namespace, self._policy = client, namespace, policy
        self._name = f"berth-demand-{policy.name}"[:253].rstrip("-.")
        self._saved = -math.inf

    async def load(self) -> None:
        """Raises ApiError, as saving would otherwise replace a history that was never read."""
        try:
            stored = await self._client.get(ConfigMap, self._name, self._namespace)
            self.observations = Observations(stored.data.get(KEY, ""))
        except NotFound:
            pass
        except ValueError as error:
            log.warning("cannot read the stored history; beginning again", name=self._name, error=str(error))

    async def save(self, step: int) -> None:
        """At most once a step."""
        if time.monotonic() - self._saved < max(step, _LEAST_PAUSE_SECONDS):
            return
        self._saved, policy = time.monotonic(), self._policy
        body = {
            "metadata": {"name": self._name, "ownerReferences": [policy.as_owner]},
            "data": {KEY: self.observations.to_csv()},
        }
        try:
            await self._client.apply(ConfigMap.resource, body, self._namespace)
        except ApiError as error:
            log.warning("cannot store the history", name=self._name, error=str(error))
