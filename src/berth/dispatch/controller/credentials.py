"""Credentials that `berth join` did not make: their MultiKueueClusters, and the namespaces that they open."""

import asyncio
from collections.abc import Collection, Mapping

import structlog
from cachetools import TTLCache

from berth.api.batch import Job
from berth.api.config import Secret
from berth.api.kueue import LocalQueue, MultiKueueCluster
from berth.api.meta import object_key
from berth.api.multikueue import NAMESPACES_ANNOTATION
from berth.api.registration import JOINED_LABEL
from berth.dispatch.configuration import Configuration
from berth.dispatch.controller.remote import REQUEST_SECONDS
from berth.errors import BerthError
from berth.kube.client import Client
from berth.kube.kubeconfig import connection_from_secret
from berth.runtime.debounce import Debouncer
from berth.runtime.permissions import Permission, missing

_FOUND_ANNOTATION = "berth.dev/namespaces-found"
"""The list as berth wrote it. One that differs is the owner's, and is left alone."""
_ASK_AGAIN_SECONDS = 30.0
_REMEMBERED = 10_000

log = structlog.get_logger()


class HandMadeCredentials:
    def __init__(self, client: Client, configuration: Configuration, secrets: Mapping[str, Secret]) -> None:
        self.debouncer = Debouncer("credentials", 0.1)
        self._client, self._configuration, self._secrets = client, configuration, secrets
        self._asked: TTLCache[object, None] = TTLCache(_REMEMBERED, _ASK_AGAIN_SECONDS)

    async def run(self) -> None:
        await self.debouncer.run(self._examine_all)

    async def _examine_all(self) -> float:
        hub = self._configuration
        ranked = {each.name for route in hub.routes.by_check.values() for each in route.candidates}
        queued = frozenset(each.namespace for each in hub.all(LocalQueue).values())
        await asyncio.gather(
            *(self._examine(name, queued) for name in ranked | set(hub.all(MultiKueueCluster)))
        )
        return _ASK_AGAIN_SECONDS

    async def _examine(self, name: str, queued: frozenset[str]) -> None:
        access = self._configuration.all(MultiKueueCluster).get(name)
        source = access.spec.cluster_source.kube_config if access else None
        location = source.location if source else f"multikueue-{name}"
        secret = self._secrets.get(object_key(self._configuration.namespace, location))
        marks = access.metadata.annotations if access else {}
        listed = marks.get(NAMESPACES_ANNOTATION)
        if (
            not secret
            or JOINED_LABEL in secret.metadata.labels
            or listed not in (None, marks.get(_FOUND_ANNOTATION))
        ):
            return
        question = name, access and access.metadata.uid, secret.metadata.resource_version, queued
        if question in self._asked:
            return
        try:
            try:
                # A namespace that has lost its last LocalQueue may still have Jobs.
                found = await _open_namespaces(secret, queued.union((access and access.namespaces) or ()))
            except* BerthError:  # The watches of that cluster say why it cannot be read.
                found = listed
            annotations = dict.fromkeys((NAMESPACES_ANNOTATION, _FOUND_ANNOTATION), found)
            if not access:
                metadata = {"name": name, "annotations": {} if found is None else annotations}
                spec = {"clusterSource": {"kubeConfig": {"locationType": "Secret", "location": location}}}
                await self._client.apply(
                    MultiKueueCluster.resource, {"metadata": metadata, "spec": spec}, force=False
                )
            elif found != listed:
                await self._client.patch(access.resource, name, {"metadata": {"annotations": annotations}})
            self._asked[question] = None
        except BerthError as error:
            log.warning("cannot write a MultiKueueCluster; trying again", cluster=name, error=str(error))
            self.debouncer.request_after(1.0)


async def _open_namespaces(secret: Secret, candidates: Collection[str]) -> str | None:
    """As the annotation lists them. None stands for all."""
    connection = connection_from_secret(secret.data.get("kubeconfig", b""), f"Secret {secret.key}")
    async with Client(connection, timeout=REQUEST_SECONDS) as cluster:

        async def is_open(namespace: str) -> bool:
            needed = (Job.resource, ("create",)), (Secret.resource, ("list",))
            return not await missing(cluster, (Permission(*each, namespace=namespace) for each in needed))

        if await is_open(""):
            return None
        return ",".join([each for each in sorted(candidates) if await is_open(each)])
