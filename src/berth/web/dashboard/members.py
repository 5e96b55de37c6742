"""Listing each cluster in turn, with the hub's credential. One that is down delays no other."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Container, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from berth.api.kueue import MultiKueueCluster
from berth.api.meta import Object
from berth.api.multikueue import FIT_KINDS, OPTIONAL_FIT_KINDS
from berth.api.node import Node
from berth.api.pod import UNFINISHED, Pod
from berth.api.resource import ResourceClaim, ResourceSlice
from berth.api.sizing import SizingPolicy
from berth.api.topology import Topology
from berth.dispatch.queries import client_for
from berth.errors import BerthError
from berth.kube.client import Client, Forbidden, NotFound
from berth.plan.collect import if_allowed
from berth.schedule.core.nodes import NodeWithConditions
from berth.web.dashboard.watches import Watches

HUB = "(hub)"
"""Stands for the served cluster itself. Its nodes are read only while no other has joined."""
REQUEST_SECONDS = 5.0
_READ_SECONDS, _AGAIN_SECONDS, _TICK_SECONDS = 60.0, 3.0, 0.25
_REST = 10
"""A cluster is left alone for so many times as long as it took to read."""
_AT_ONCE = 16
_READS_A_SECOND = 10
"""Of the clusters that have been read once, and that nobody is looking at."""
_SHOWN_KINDS: tuple[type[Object], ...] = (ResourceSlice, ResourceClaim, Topology)
_FURTHER_KINDS = [
    each for each in (*FIT_KINDS, *OPTIONAL_FIT_KINDS) if each not in (Node, Pod, *_SHOWN_KINDS)
]


class Reading(NamedTuple):
    time: float
    objects: Sequence[Object] = ()
    failure: str = ""


class Members:
    """`on_policies` gets the name of each cluster that is found to have a SizingPolicy."""

    def __init__(self, hub: Client, watches: Watches, on_policies: Callable[[str], object]) -> None:
        self.readings: dict[str, Reading] = {}
        self.in_detail: Container[str] = ()
        """The clusters on which pods are to be placed, which takes their volumes and policies too."""
        self._hub, self._watches, self._on_policies = hub, watches, on_policies
        self._due: dict[str, float] = {}
        self._urgent: set[str] = set()
        # Those that time out take their turns apart from those that answer, and from those that are in view.
        self._lanes = {name: asyncio.Semaphore(_AT_ONCE) for name in ("answers", "fails", "urgent")}

    @property
    def names(self) -> list[str]:
        return [HUB, *self._watches.all(MultiKueueCluster)]

    def prefer(self, cluster: str) -> None:
        """Someone is looking at it, so it does not wait for its turn."""
        if cluster in self._watches.all(MultiKueueCluster):
            self._urgent.add(cluster)

    async def until_read(self, seconds: float) -> None:
        """A small fleet is then shown whole from the start."""
        deadline = time.monotonic() + seconds
        while len(self.readings) < len(self.names) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_TICK_SECONDS / 5)

    @asynccontextmanager
    async def client(self, cluster: str) -> AsyncIterator[Client]:
        if cluster == HUB:
            connection = self._hub.connection
        else:
            connection = (await client_for(self._hub, cluster, self._watches.kueue_namespace)).connection
        async with Client(connection, timeout=REQUEST_SECONDS) as client:
            yield client

    async def run(self) -> None:
        """Runs until cancelled, and then forgets what it has read."""
        running: dict[tuple[str, bool], asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    names, now = dict.fromkeys(self.names), time.time()
                    for gone in self.readings.keys() - names.keys():
                        del self.readings[gone], self._due[gone]
                    running = {turn: task for turn, task in running.items() if not task.done()}
                    spread = max(len(names) / _READS_A_SECOND - _AGAIN_SECONDS, 0)
                    for name in names:
                        turn = name, name in self._urgent
                        is_read = turn in running or (name, True) in running
                        if self._due.get(name, -math.inf) + spread * (not turn[1]) <= now and not is_read:
                            running[turn] = tasks.create_task(self._take_turn(*turn))
                    await asyncio.sleep(_TICK_SECONDS)
        finally:
            self.readings.clear()
            self._due.clear()

    async def _take_turn(self, cluster: str, is_urgent: bool) -> None:
        access, last = self._watches.all(MultiKueueCluster).get(cluster), self.readings.get(cluster)
        fails = (last and last.failure) or (access and access.status.message_if("Active", "False"))
        async with self._lanes["urgent" if is_urgent else "fails" if fails else "answers"]:
            self._urgent.discard(cluster)
            started = time.time()
            try:
                async with asyncio.timeout(_READ_SECONDS), self.client(cluster) as client:
                    reading = Reading(started, await self._read(cluster, client))
            except (BerthError, TimeoutError) as error:
                reading = Reading(started, failure=str(error) or f"it was not read in {_READ_SECONDS:g} s")
        rest = 0 if reading.failure else _REST * (time.time() - started)
        self.readings[cluster], self._due[cluster] = reading, time.time() + max(_AGAIN_SECONDS, rest)

    async def _read(self, cluster: str, client: Client) -> list[Object]:
        if await if_allowed(client, SizingPolicy):
            self._on_policies(cluster)
        if cluster == HUB and self._watches.all(MultiKueueCluster):
            return []
        objects = list[Object](await client.list(NodeWithConditions))
        for kind in (*_SHOWN_KINDS, *(_FURTHER_KINDS if cluster in self.in_detail else ())):
            with suppress(NotFound, Forbidden):
                objects += await client.list(kind)
        return [*objects, *await client.list(Pod, field_selector=UNFINISHED)]
