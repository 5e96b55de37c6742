"""Queue labels on kinds that a standalone hub does not dispatch."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress

from berth.api.batch import Job
from berth.api.kueue import GROUP, QUEUE_LABEL
from berth.api.meta import Object, Resource, object_key
from berth.dispatch.lookup import other_models
from berth.doctor.rules import Mistake
from berth.kube.client import ApiError, Client, Document
from berth.text import some_of

_NAMES_SHOWN = 5
_KINDS_AT_ONCE = 8
_CORE_KINDS = (
    Resource("v1", "Pod", "pods"),
    Resource("v1", "ReplicationController", "replicationcontrollers"),
)
_RUN_NO_PODS = (GROUP, "policy", "autoscaling")
"""With Kubernetes' other groups. Tools such as Kustomize put one label on all that they apply."""
_CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")


async def examine(hub: Client) -> list[Mistake]:
    """Of the kinds that this user can list."""
    slots, labelled = asyncio.Semaphore(_KINDS_AT_ONCE), list[Document]()

    async def read(resource: Resource) -> None:
        async with slots:
            with suppress(ApiError):
                labelled.extend(await hub.list_dicts(resource, "", QUEUE_LABEL))

    await asyncio.gather(*map(read, await _kinds(hub)))
    return list(of_labelled(labelled, [Job, *await other_models(hub)]))


def of_labelled(labelled: list[Document], dispatched: Iterable[type[Object]] = (Job,)) -> Iterator[Mistake]:
    """A label is passed down to ReplicaSets and pods, so only the outermost owner is named."""
    uids = {each["metadata"]["uid"] for each in labelled}
    known = {(each.resource.api_version, each.resource.kind) for each in dispatched}
    by_kind: dict[str, set[str]] = {}
    for each in labelled:
        metadata, kind = each["metadata"], each["kind"]
        owner = next((ref for ref in metadata.get("ownerReferences", ()) if ref.get("controller")), None)
        if (each["apiVersion"], kind) in known:
            continue
        if owner and (owner["uid"] in uids or (owner["apiVersion"], owner["kind"]) in known):
            continue
        if kind == _CRON_JOBS.kind:
            template = each.get("spec", {}).get("jobTemplate", {})
            if QUEUE_LABEL in template.get("metadata", {}).get("labels", {}):
                continue
        kind, name = (owner["kind"], owner["name"]) if owner else (kind, metadata["name"])
        by_kind.setdefault(kind, set()).add(object_key(metadata["namespace"], name))
    for kind, names in sorted(by_kind.items()):
        problem = (
            f"it has the label {QUEUE_LABEL}, but berth does not dispatch its kind, so it stays on the hub"
        )
        fix = (
            "move the label to spec.jobTemplate.metadata.labels"
            if kind == _CRON_JOBS.kind
            else "declare its kind with a JobKind, or create it on a cluster without the label"
        )
        yield Mistake(f"{kind} {some_of(sorted(names), _NAMES_SHOWN)}", problem, fix)


async def _kinds(hub: Client) -> list[Resource]:
    found = dict[tuple[str, str], Resource]()
    for group in hub.read(await hub.request("GET", "/apis"), Document)["groups"]:
        if (name := group["name"]) in _RUN_NO_PODS or name.endswith(".k8s.io"):
            continue
        for version in (each["groupVersion"] for each in group["versions"]):  # The preferred one is first.
            with suppress(ApiError):
                for each in await hub.served(version):
                    if each.namespaced and "list" in each.verbs and (name, each.kind) != ("batch", "Job"):
                        found.setdefault((name, each.kind), Resource(version, each.kind, each.name))
    return [*_CORE_KINDS, *found.values()]
