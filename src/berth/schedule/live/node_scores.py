"""Following the ConfigMaps that NodeLoad reads. A scheduler without that plugin needs no right to any."""

from collections.abc import Callable, Iterator
from functools import partial

import structlog

from berth.kube.access import Permission
from berth.kube.client import Client
from berth.kube.informer import Reflector
from berth.objects.codec import FieldError
from berth.objects.meta import Object
from berth.objects.node_scores import NodeScores
from berth.schedule.config.settings import Settings

log = structlog.get_logger()


def permissions(settings: Settings) -> Iterator[Permission]:
    for namespace in sorted({key.partition("/")[0] for key in settings.node_scores}):
        yield Permission(NodeScores.resource, ("list", "watch"), namespace=namespace)


def reflectors(
    client: Client,
    settings: Settings,
    on_update: Callable[[Object], None],
    on_delete: Callable[[type[Object], str], None],
) -> Iterator[Reflector[Object]]:
    def update(item: Object) -> None:
        assert isinstance(item, NodeScores)
        try:
            item.sample()
        except FieldError as error:
            log.warning("cannot read node scores; going on without", key=item.key, error=str(error))
        on_update(item)

    for key in settings.node_scores:
        namespace, _, name = key.partition("/")
        delete = partial(on_delete, NodeScores)
        yield Reflector(client, NodeScores, update, delete, namespace, field_selector=f"metadata.name={name}")
