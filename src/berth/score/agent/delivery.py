"""Copies the scoring ConfigMap out of its ManifestWork, where no OCM work agent does.

Only that ConfigMap's data is taken: whoever can write the ManifestWork gains nothing else in the cluster.
"""

import asyncio
from contextlib import suppress

import structlog

from berth.api.codec import FieldError, convert
from berth.api.config import ConfigMap
from berth.api.managed_clusters import ClusterMeta
from berth.api.manifest_work import DELIVERED_LABEL, ManifestWork
from berth.api.meta import Namespace, object_key
from berth.api.scoring import CONFIG_NAME, WORK_NAME
from berth.errors import InputError
from berth.kube.client import Conflict, NotFound
from berth.kube.paths import named
from berth.runtime.informer import Informer
from berth.runtime.informer_set import InformerSet
from berth.runtime.runnables import AgentContext
from berth.runtime.workqueue import WorkQueue

OCM_FINALIZER = "cluster.open-cluster-management.io/manifest-work-cleanup"
"""OCM's work agent puts it on each ManifestWork before it acts."""

log = structlog.get_logger()


class _Work(ManifestWork):
    metadata: ClusterMeta


async def run(context: AgentContext) -> None:
    queue = WorkQueue("delivery", longest_retry=10)

    def changed(_: object) -> None:
        queue.add(CONFIG_NAME)

    informers = InformerSet(context.local)
    works = informers.include(
        Informer(context.hub, _Work, changed, changed, context.cluster, field_selector=named(WORK_NAME))
    )
    configs = informers.add_stored(
        ConfigMap, changed, changed, namespace=context.namespace, field_selector=named(CONFIG_NAME)
    )

    async def reconcile(_: str) -> float | None:
        work = works.store.get(object_key(context.cluster, WORK_NAME))
        try:
            await _deliver(context, work, configs.store.get(object_key(context.namespace, CONFIG_NAME)))
        except Conflict:  # The watch is behind.
            return 1
        return None

    async with asyncio.TaskGroup() as group:
        await informers.start(group)
        await queue.run(reconcile)


async def _deliver(context: AgentContext, work: _Work | None, current: ConfigMap | None) -> None:
    if (work and OCM_FINALIZER in work.metadata.finalizers) or (
        current and current.metadata.owner_references
    ):
        return
    local, data = context.local, _data_in(work) if work else None
    labels = {DELIVERED_LABEL: "true"}
    if data is None:
        if current and DELIVERED_LABEL in current.metadata.labels:
            with suppress(NotFound):
                await local.delete(
                    ConfigMap.resource, CONFIG_NAME, context.namespace, uid=current.metadata.uid
                )
            log.info("deleted the ConfigMap, as the hub no longer sends it")
    elif current is None:
        body = {"metadata": {"name": CONFIG_NAME, "labels": labels}, "data": data}
        try:
            await local.create(ConfigMap.resource, body, context.namespace)
        except NotFound:
            await local.create(Namespace.resource, {"metadata": {"name": context.namespace}})
            await local.create(ConfigMap.resource, body, context.namespace)
    elif current.data != data or DELIVERED_LABEL not in current.metadata.labels:
        patch = {"metadata": {"labels": labels}, "data": dict.fromkeys(current.data) | data}
        await local.update(current, patch)


def _data_in(work: _Work) -> dict[str, str] | None:
    for index, manifest in enumerate(work.spec.workload.manifests):
        if manifest.get("kind") == ConfigMap.resource.kind:
            try:
                config = convert(manifest, ConfigMap)
            except FieldError as error:
                raise InputError(f"ManifestWork {work.key}: manifests[{index}]: {error}") from None
            if config.name == CONFIG_NAME:
                return config.data
    return None
