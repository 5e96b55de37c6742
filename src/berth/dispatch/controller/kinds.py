"""Watching the kinds of job that one server has, from the moment that each CRD is installed."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from berth.api.job_kinds import RUNTIME_KINDS, Definition, TrainJob
from berth.api.meta import Object, Resource
from berth.dispatch.controller.server import Server
from berth.dispatch.jobs.kinds import Unread, not_served
from berth.kube.client import ApiError, Forbidden, NotFound
from berth.runtime.informer import Reflector

LOADING_SECONDS = 60.0
"""How long jobs wait for a cluster's first lists before they pass it over."""
_RECONNECT_SECONDS = 2.0
_DISCOVERY_SECONDS = 30.0
"""Where the CRDs may not be watched."""
_RETRY_SECONDS = 1.0


class KindWatches:
    """`on_state` is called when what `unread` gives may have changed, as the server's informers do too."""

    def __init__(
        self,
        server: Server,
        models: Iterable[type[Object]],
        on_state: Callable[[], object],
        namespaces: Sequence[str] = ("",),
        label_selector: str = "",
    ) -> None:
        self._server, self._on_state = server, on_state
        self._namespaces, self._selector = namespaces, label_selector
        self._models = {model.resource.kind: model for model in models}
        self._watches: dict[type[Object], list[Reflector[Any]]] = {}
        self._api_versions: set[str] | None = None
        self._definitions: set[str] = set()
        self._definitions_watch = server.informers.add(
            Definition, self._note_definition, self._definitions.discard, optional=True, metadata_only=True
        )

    async def run(self) -> None:
        """Runs until cancelled."""
        while True:
            if self._api_versions is None or not self._definitions_watch.connected:
                with suppress(ApiError):
                    self._api_versions = await self._server.client.api_versions()
                    self._start()
            self._on_state()
            await asyncio.sleep(_RETRY_SECONDS if self._api_versions is None else _DISCOVERY_SECONDS)

    def unread(self, fix: str) -> Mapping[str, Unread]:
        """By kind. `fix` is for one that is forbidden."""
        states = {kind: self._state(model, fix) for kind, model in self._models.items()}
        return {kind: state for kind, state in states.items() if state}

    def was_listed(self, kind: str) -> bool:
        watches = self._watches.get(self._models[kind])
        return watches is not None and all(each.synced.is_set() for each in watches)

    @property
    def is_loading(self) -> bool:
        """Whether a kind is yet to be tried."""
        watches = (each for watches in self._watches.values() for each in watches)
        return self._api_versions is None or not all(each.synced.is_set() or each.failure for each in watches)

    def _note_definition(self, definition: Definition) -> None:
        if definition.name not in self._definitions:
            self._definitions.add(definition.name)
            self._start()

    def _start(self) -> None:
        new = [
            each for each in self._models.values() if each not in self._watches and self._has(each.resource)
        ]
        for model in new:
            watches = [self._watch(model, each, self._selector) for each in self._namespaces]
            for runtime in RUNTIME_KINDS if model is TrainJob else ():
                scopes = self._namespaces if runtime.resource.namespaced else ("",)
                watches += [self._watch(runtime, each, "") for each in scopes]
            self._watches[model] = watches
        if new:
            self._on_state()

    def _watch(self, model: type[Object], namespace: str, selector: str) -> Reflector[Any]:
        return self._server.watch(model, optional=True, namespace=namespace, label_selector=selector)

    def _has(self, resource: Resource) -> bool:
        is_defined = f"{resource.plural}.{resource.group}" in self._definitions
        return is_defined or resource.api_version in (self._api_versions or ())

    def _state(self, model: type[Object], fix: str) -> Unread | None:
        kind, watches = model.resource.kind, self._watches.get(model)
        loading = Unread(f"its {kind}s are being read", loading=True)
        if watches is None:
            return loading if self._api_versions is None else not_served(model.resource)
        for each in (each for each in watches if not each.connected):
            if isinstance(each.failure, NotFound):
                return not_served(model.resource)
            if isinstance(each.failure, Forbidden):
                return Unread(f"the hub may not read {each.kind}s there; {fix}", is_forbidden=True)
            if each.failure or (each.synced.is_set() and not is_catching_up(each)):
                return Unread(f"its {each.kind}s cannot be read")
            return loading
        return None


def is_catching_up(reflector: Reflector[Any]) -> bool:
    """A server ends watches in the course of things: when it compacts its history, or a proxy restarts."""
    return reflector.stale_seconds < (LOADING_SECONDS if reflector.is_relisting else _RECONNECT_SECONDS)
