"""Reading the hub's JobKinds."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress

import structlog

from berth.api.job_kind import JobKind
from berth.dispatch.jobs.declared import DeclaredJob, adapters_of
from berth.kube.client import Client, Forbidden, NotFound
from berth.runtime.informer_set import InformerSet

Declared = tuple[type[DeclaredJob], ...]

log = structlog.get_logger()


async def declared_kinds(client: Client) -> Declared:
    """None if they may not be read."""
    with suppress(NotFound, Forbidden):
        return adapters_of(await client.list(JobKind))
    return ()


async def run_for_each_change(client: Client, run: Callable[[Declared], Coroutine[None, None, None]]) -> None:
    """Cancels `run` and calls it anew whenever the kinds change, which is seldom. Runs until cancelled."""
    changed, informers = asyncio.Event(), InformerSet(client)
    kinds = informers.add_stored(
        JobKind, lambda _: changed.set(), lambda _: changed.set(), optional=True
    ).store

    def warn(kind: JobKind) -> None:
        log.warning("a JobKind is passed over, as berth knows a kind of that name", name=kind.name)

    async with asyncio.TaskGroup() as tasks:
        await informers.start(tasks)
        while True:
            running = tasks.create_task(run(declared := adapters_of(kinds.values(), warn)))
            while declared == adapters_of(kinds.values()):
                changed.clear()
                await changed.wait()
            running.cancel()
            await asyncio.wait([running])
