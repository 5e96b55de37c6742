"""What the hub has sent to a cluster that is about to leave."""

from contextlib import suppress

from berth.api.meta import object_key
from berth.api.multikueue import CLUSTER_ANNOTATION, COPY_FINALIZER, HUB_ANNOTATION, ORIGIN_LABEL
from berth.kube.client import Client, Conflict, Document, NotFound
from berth.registration.job_access import JOBS, WORKLOADS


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


async def running_copies(local: Client, name: str, hub_id: str) -> set[str]:
    """By the cluster's word. It includes those that the hub no longer knows."""
    running = (each for each in await _copies(local, name, hub_id) if not _holds(each, "Complete", "Failed"))
    return {object_key(each["metadata"]["namespace"], each["metadata"]["name"]) for each in running}


async def release_copies(local: Client, name: str, hub_id: str) -> None:
    """With the hub gone, nobody else would remove their finalizer."""
    for metadata in (each["metadata"] for each in await _copies(local, name, hub_id)):
        if COPY_FINALIZER in metadata.get("finalizers", ()):
            change = {"metadata": {"$deleteFromPrimitiveList/finalizers": [COPY_FINALIZER]}}
            with suppress(NotFound, Conflict):
                await local.patch(JOBS, metadata["name"], change, metadata["namespace"], strategy="strategic")


async def _copies(local: Client, name: str, hub_id: str) -> list[Document]:
    marks = {HUB_ANNOTATION: hub_id, CLUSTER_ANNOTATION: name}.items()
    sent = await local.list_dicts(JOBS, label_selector=ORIGIN_LABEL)
    return [each for each in sent if marks <= each["metadata"].get("annotations", {}).items()]


def _holds(item: Document, *kinds: str) -> bool:
    conditions = item.get("status", {}).get("conditions", ())
    return any(each["type"] in kinds and each["status"] == "True" for each in conditions)
