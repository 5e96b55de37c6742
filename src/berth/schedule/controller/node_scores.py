"""Following the ConfigMaps that NodeLoad reads. A scheduler without that plugin needs no right to any."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import structlog

from berth.api.codec import FieldError
from berth.api.meta import Object
from berth.api.node_scores import NodeScores
from berth.kube.client import Client
from berth.kube.paths import named
from berth.runtime.informer_set import InformerSet
from berth.runtime.permissions import Permission
from berth.schedule.config.settings import SchedulerSettings

FIRST_LIST_SECONDS = 3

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

    informers, delete = InformerSet(client, restart=True), partial(on_delete, NodeScores)
    for key in settings.node_scores:
        namespace, _, name = key.partition("/")
        informers.add(NodeScores, update, delete, namespace=namespace, field_selector=named(name))
    with suppress(TimeoutError):
        async with asyncio.timeout(FIRST_LIST_SECONDS):
            await informers.start(tasks)
