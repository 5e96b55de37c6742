"""One API server, the hub's or a cluster's: its watches feed the cache, and it makes a step's requests."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

from berth.api.batch import Job
from berth.api.dependencies import (
    WITHOUT_RELEASES,
    ClaimTemplateDependency,
    ConfigMapDependency,
    SecretDependency,
    ServiceDependency,
)
from berth.api.events import CoreEvent
from berth.api.meta import Object
from berth.api.multikueue import ENDED_JOBS
from berth.api.patch import merge_patch, to_json
from berth.dispatch import actions
from berth.dispatch.cache import DispatchCache
from berth.kube.client import Client, Conflict, Document
from berth.kube.paths import named, path_of
from berth.runtime.guard import Guard
from berth.runtime.informer import Reflector
from berth.runtime.informer_set import InformerSet, Selection
from berth.usage.records import COUNT_LABEL

KUEUE_MANAGER = "kueue-admission"


class Server:
    """`name` is empty for the hub."""

    def __init__(
        self,
        client: Client,
        informers: InformerSet,
        cache: DispatchCache,
        guard: Guard,
        on_event: Callable[[], object],
        name: str = "",
    ) -> None:
        self.client, self.informers, self.name = client, informers, name
        self.is_closed = False
        """Once it is, its watches and replies no longer reach the cache."""
        self._cache, self._guard, self._on_event = cache, guard, on_event
        self._reflectors: dict[tuple[type[Object], str], Reflector[Any]] = {}

    def watch(
        self,
        model: type[Object],
        then: Callable[[], object] = lambda: None,
        *,
        optional: bool = False,
        first: Callable[[str, Object | None], object] = lambda *_: None,
        **selection: Unpack[Selection],
    ) -> Reflector[Any]:
        """`first` and `then` are called before and after the cache takes a change."""

        def put(item: Object) -> None:
            if not self.is_closed:
                first(item.key, item)
                self._cache.put(item, self.name)
                then()
                self._on_event()

        def delete(key: str) -> None:
            if not self.is_closed:
                first(key, None)
                self._cache.delete(model, key, self.name)
                then()
                self._on_event()

        def on_put(item: Object) -> None:
            if self._guard.busy:
                self._guard.call((self, model, item.key, item.metadata.uid), partial(put, item))
            else:
                put(item)

        def on_delete(key: str) -> None:
            self._guard.call(object(), partial(delete, key))  # It follows the object's last version.

        reflector = self.informers.add(model, on_put, on_delete, optional=optional, **selection)
        self._reflectors[model, selection.get("namespace", "")] = reflector
        return reflector

    def watch_dependencies(self, namespace: str = "") -> None:
        """An older credential may not read Services, and an older server has no claim templates."""
        # berth's own records are large, and change often.
        self.watch(
            ConfigMapDependency,
            namespace=namespace,
            label_selector=f"!{COUNT_LABEL}",
            field_selector=f"metadata.name!={ENDED_JOBS}",
        )
        self.watch(SecretDependency, namespace=namespace, field_selector=WITHOUT_RELEASES)
        for kind in ServiceDependency, ClaimTemplateDependency:
            self.watch(kind, optional=True, namespace=namespace)

    async def request(self, request: actions.Request, latest: Object) -> Any:
        """`latest` is the version of its object that is the precondition. Raises ApiError."""
        client, item = self.client, request.item
        resource, namespace = item.resource, item.namespace
        version = {"resourceVersion": latest.metadata.resource_version}
        match request:
            case actions.Create():
                body = {"apiVersion": resource.api_version, "kind": resource.kind} | to_json(item)
                reply = await client.create(resource, body, namespace)
            case actions.Apply():
                reply = await client.apply(resource, to_json(item))
            case actions.Update():
                patch = _patch(request, {"uid": latest.metadata.uid} if request.any_version else version)
                reply = await client.patch(resource, item.name, patch, namespace)
            case actions.UpdateStatus():
                patch = {"metadata": version, "status": merge_patch(item.status, request.status)}  # type: ignore[attr-defined]
                reply = await client.patch(resource, item.name, patch, namespace, subresource="status")
            case actions.SetCheck():
                reply = await self._set_check(request, latest)
            case actions.Delete():
                options = {
                    "propagationPolicy": "Foreground" if request.foreground else "Background",
                    "preconditions": {"uid": latest.metadata.uid} | version,
                }
                await client.request("DELETE", path_of(resource, namespace, item.name), body=options)
                return None
            case actions.ClearActivePods():
                await self._stored(latest)
                job, counts = item.metadata.controller, dict.fromkeys(("active", "ready", "terminating"), 0)
                assert job
                patch = {"metadata": {"uid": job.uid}, "status": counts}
                await client.patch(Job.resource, job.name, patch, namespace, subresource="status")
                return None
            case actions.Get():
                return next(
                    iter(await client.list(type(item), namespace, field_selector=named(item.name))),
                    None,
                )
            case actions.ListEvents():
                return await client.list(
                    CoreEvent, namespace, field_selector=f"involvedObject.uid={item.metadata.uid}"
                )
            case _:
                raise TypeError(f"no server takes {request}")
        written = client.read(reply, type(item))
        reflector = self._reflectors.get((type(item), namespace)) or self._reflectors[type(item), ""]
        return reflector.written(written)

    async def _set_check(self, change: actions.SetCheck, workload: Object) -> bytes:
        """Kueue clears nominations by leaving them out of its own apply, so they are applied in its name.

        An apply drops whatever it omits of that manager's fields, so this one repeats the whole status.
        """
        status, check = (await self._stored(workload))["status"], change.check
        status.pop("nominatedClusterNames", None)
        if change.nominated:
            status["nominatedClusterNames"] = [change.nominated]
        for entry in status["admissionChecks"]:
            if entry["name"] == check.name:
                entry.update(
                    state=check.state, message=check.message, lastTransitionTime=check.last_transition_time
                )
        body = {
            "metadata": {"name": workload.name, "resourceVersion": workload.metadata.resource_version},
            "status": status,
        }
        return await self.client.apply(
            workload.resource, body, workload.namespace, subresource="status", field_manager=KUEUE_MANAGER
        )

    async def _stored(self, item: Object) -> Document:
        """With the fields that berth does not know. Raises Conflict if it has changed."""
        stored = await self.client.get_dict(item.resource, item.name, item.namespace)
        if stored["metadata"]["resourceVersion"] != item.metadata.resource_version:
            raise Conflict(f"{item.resource.kind} {item.key} has changed", 409)
        return stored


def _patch(update: actions.Update, precondition: Document) -> Document:
    metadata = {"annotations": update.annotations, "finalizers": update.finalizers}
    patch = {"metadata": precondition | {key: value for key, value in metadata.items() if value is not None}}
    if update.spec is not None:
        patch["spec"] = merge_patch(update.item.spec, update.spec)  # type: ignore[attr-defined]
    return patch
