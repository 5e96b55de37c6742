"""All the kinds that one cache follows."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any, TypedDict, TypeVar, Unpack

import structlog

from berth.backoff import backoff
from berth.errors import BerthError
from berth.kube.client import Client, Forbidden, NotFound, ObjectT
from berth.runtime.informer import Informer, Reflector

_RESTART_SECONDS = 0.25, 10.0

ReflectorT = TypeVar("ReflectorT", bound=Reflector[Any])

log = structlog.get_logger()


class Selection(TypedDict, total=False):
    namespace: str
    label_selector: str
    field_selector: str
    metadata_only: bool


class InformerSet:
    """Runs informers together. One that is added while the set runs starts at once.

    An informer that cannot start fails the set. With `restart` it keeps its `failure` and is tried again, as
    suits a cluster that is one of many. An `optional` one is always treated so, and only its first attempt is
    waited for: the server may lack its kind, or the credential the right to read it.

    `on_state` is called whenever an informer connects, loses its watch or fails. It must not block.
    """

    def __init__(
        self, client: Client, *, restart: bool = False, on_state: Callable[[], object] = lambda: None
    ) -> None:
        self.required: list[Reflector[Any]] = []
        self.optional: list[Reflector[Any]] = []
        self._client, self._restart, self._on_state = client, restart, on_state
        self._state_changed = asyncio.Event()
        self._tasks: asyncio.TaskGroup | None = None

    def add(
        self,
        model: type[ObjectT],
        on_put: Callable[[ObjectT], object],
        on_delete: Callable[[str], object],
        *,
        optional: bool = False,
        **selection: Unpack[Selection],
    ) -> Reflector[ObjectT]:
        """A kind whose objects the handlers keep. `on_delete` gets a key."""
        return self.include(Reflector(self._client, model, on_put, on_delete, **selection), optional=optional)

    def add_stored(
        self,
        model: type[ObjectT],
        on_put: Callable[[ObjectT], object] | None = None,
        on_delete: Callable[[str], object] | None = None,
        *,
        optional: bool = False,
        **selection: Unpack[Selection],
    ) -> Informer[ObjectT]:
        """A kind whose objects the informer keeps, in its `store`."""
        return self.include(Informer(self._client, model, on_put, on_delete, **selection), optional=optional)

    def include(self, reflector: ReflectorT, *, optional: bool = False) -> ReflectorT:
        """One that was made elsewhere, as for another cluster."""
        reflector.on_state = self._note_state
        (self.optional if optional else self.required).append(reflector)
        if self._tasks:
            self._tasks.create_task(self._run(reflector))
        return reflector

    @property
    def synced(self) -> bool:
        """Whether every kind has been listed once, or is optional and could not be."""
        return all(each.synced.is_set() for each in self.required) and all(
            each.synced.is_set() or each.failure for each in self.optional
        )

    @property
    def connected(self) -> bool:
        """Whether the required kinds are up to date, as far as can be known."""
        return all(each.connected for each in self.required)

    @property
    def stale_seconds(self) -> float:
        """Of the required kind that has been without a watch for longest."""
        return max((each.stale_seconds for each in self.required), default=0.0)

    @property
    def failure(self) -> str:
        """Why a required kind cannot be read. Empty if all can."""
        return next((str(each.failure) for each in self.required if each.failure), "")

    async def run(self) -> None:
        """Runs until cancelled."""
        try:
            async with asyncio.TaskGroup() as self._tasks:
                for reflector in *self.required, *self.optional:
                    self._tasks.create_task(self._run(reflector))
                await asyncio.Event().wait()
        finally:
            self._tasks = None

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Runs the set among `tasks`, and returns once it has synced."""
        tasks.create_task(self.run())
        await self.until(lambda: self.synced)

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits for something that follows from the informers' state, such as `synced` or `connected`."""
        while not condition():
            await self._state_changed.wait()

    def _note_state(self) -> None:
        self._state_changed.set()  # That wakes all who wait, although it is cleared at once.
        self._state_changed.clear()
        self._on_state()

    async def _run(self, reflector: Reflector[Any]) -> None:
        optional, logged = reflector in self.optional, ""
        if not (optional or self._restart):
            return await reflector.run()
        for attempt in itertools.count(1):
            try:
                await reflector.run()
            except BerthError as error:
                is_expected = optional and isinstance(error, NotFound | Forbidden)
                if str(error) != logged and not is_expected:
                    log.warning("cannot list; trying again", kind=reflector.kind, error=str(error))
                logged = str(error)
            except Exception:  # A bug that one cluster's object brings out must not stop the others.
                if not self._restart:
                    raise
                log.exception("a watch crashed", kind=reflector.kind, server=self._client.connection.server)
            await asyncio.sleep(backoff(attempt, *_RESTART_SECONDS))
        return None
