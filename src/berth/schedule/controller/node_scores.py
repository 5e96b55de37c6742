"""Following the ConfigMaps that NodeLoad reads. A scheduler without that plugin needs no right to any."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import structlog

from berth.api.codec import FieldError
from berth.api.meta import Object
from berth.api.node_scores import NodeScores
from berth.kube.client import ApiError, Client
from berth.runtime.informer import Reflector
from berth.runtime.permissions import Permission
from berth.schedule.config.settings import SchedulerSettings

FIRST_LIST_SECONDS = 3
RETRY_SECONDS = 30

log = structlog.get_logger()


def permissions(settings: SchedulerSettings) -> Iterator[Permission]:
    for namespace in sorted({key.partition("/")[0] for key in settings.node_scores}):
        yield Permission(NodeScores.resource, ("list", "watch"), namespace=namespace)


async def follow(
    tasks: asyncio.TaskGroup,
    client: Client,
    settings: SchedulerSettings,
    on_update: Callable[[Object], None],
    on_delete: Callable[[type[Object], str], None],
) -> None:
    """Returns when they are listed, or soon. No pod waits for scores: old ones expire by themselves."""

    def update(item: Object) -> None:
        assert isinstance(item, NodeScores)
        try:
            item.sample()
        except FieldError as error:
            log.warning("cannot read node scores; going on without", key=item.key, error=str(error))
        on_update(item)

    delete, reflectors = partial(on_delete, NodeScores), list[Reflector[Object]]()
    for key in settings.node_scores:
        namespace, _, name = key.partition("/")
        reflectors.append(
            Reflector(client, NodeScores, update, delete, namespace, "", f"metadata.name={name}")
        )
        tasks.create_task(_keep_trying(reflectors[-1], key))
    with suppress(TimeoutError):
        async with asyncio.timeout(FIRST_LIST_SECONDS):
            for reflector in reflectors:
                await reflector.synced.wait()


async def _keep_trying(reflector: Reflector[Object], key: str) -> None:
    while True:
        try:
            await reflector.run()
        except ApiError as error:
            log.warning("cannot list node scores; going on without", key=key, error=str(error))
        await asyncio.sleep(RETRY_SECONDS)
