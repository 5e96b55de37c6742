"""What the hub has sent to a cluster that is about to leave."""

from collections.abc import Iterable
from contextlib import suppress

from berth.api.dependencies import DEPENDENCY_KINDS, DEPENDENCY_LABEL
from berth.api.job_kinds import JOB_KINDS
from berth.api.meta import Resource, object_key
from berth.api.multikueue import CLUSTER_ANNOTATION, COPY_FINALIZER, HUB_ANNOTATION, ORIGIN_LABEL
from berth.kube.client import Client, Conflict, Document, NotFound
from berth.registration.job_access import JOBS, WORKLOADS, declared_resources


async def unfinished_jobs(hub: Client, name: str) -> set[str]:
    """By the hub's word. It includes a Job that has ended there, until the hub has read how."""
    found = set()
    with suppress(NotFound):
        for workload in await hub.list_dicts(WORKLOADS):
            metadata, status = workload["metadata"], workload.get("status", {})
            clusters = status.get("clusterName"), *status.get("nominatedClusterNames", ())
            if name in clusters and not _holds(workload, "Finished"):
                owner = next(iter(metadata.get("ownerReferences", ())), metadata)
                found.add(object_key(metadata["namespace"], owner["name"]))
    return found


class Sent:
    """By the cluster's word, so with those that the hub no longer knows."""

    def __init__(self, hub: Client, local: Client, name: str, hub_id: str) -> None:
        self._hub, self._local = hub, local
        self._marks = {HUB_ANNOTATION: hub_id, CLUSTER_ANNOTATION: name}.items()

    async def running(self) -> set[str]:
        """One of another kind than the Job counts until the hub has read how it ended."""
        return {
            object_key(each["metadata"]["namespace"], each["metadata"]["name"])
            for resource, each in await self._copies()
            if (
                not _holds(each, "Complete", "Failed")
                if resource == JOBS
                else _finalizers_without_ours(each) is not None
            )
        }

    async def release(self) -> None:
        """With the hub gone, nobody else would remove the copies' finalizer, or what their pods named."""
        in_use = {key.partition("/")[0] for key in await self.running()}
        for resource, each in await self._copies():
            metadata = each["metadata"]
            if (others := _finalizers_without_ours(each)) is not None:
                change = {"metadata": {"uid": metadata["uid"], "finalizers": others}}
                with suppress(NotFound, Conflict):
                    await self._local.patch(resource, metadata["name"], change, metadata["namespace"])
        dependencies = (kind.resource for kind in DEPENDENCY_KINDS.values())
        for resource, each in await self._own(dependencies, DEPENDENCY_LABEL):
            if (metadata := each["metadata"])["namespace"] not in in_use:
                with suppress(NotFound, Conflict):
                    await self._local.delete(
                        resource, metadata["name"], metadata["namespace"], uid=metadata["uid"]
                    )

    async def _copies(self) -> list[tuple[Resource, Document]]:
        resources = JOBS, *(kind.resource for kind in JOB_KINDS), *await declared_resources(self._hub)
        return await self._own(resources, ORIGIN_LABEL)

    async def _own(self, resources: Iterable[Resource], label: str) -> list[tuple[Resource, Document]]:
        found = []
        for resource in resources:
            with suppress(NotFound):
                found += [
                    (resource, each) for each in await self._local.list_dicts(resource, label_selector=label)
                ]
        return [each for each in found if self._marks <= each[1]["metadata"].get("annotations", {}).items()]


def _finalizers_without_ours(item: Document) -> list[str] | None:
    """None if it lacks that."""
    finalizers = item["metadata"].get("finalizers", ())
    return [each for each in finalizers if each != COPY_FINALIZER] if COPY_FINALIZER in finalizers else None


def _holds(item: Document, *kinds: str) -> bool:
    conditions = item.get("status", {}).get("conditions", ())
    return any(each["type"] in kinds and each["status"] == "True" for each in conditions)
