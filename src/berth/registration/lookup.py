"""Finding and removing what `berth join` made."""

from collections.abc import Callable
from contextlib import suppress

from berth.api.meta import Namespace, Resource
from berth.api.registration import JOINED_LABEL
from berth.errors import BerthError
from berth.kube.client import Client, NotFound, ObjectT

Report = Callable[[str], None]


async def find(client: Client, model: type[ObjectT], name: str, namespace: str = "") -> ObjectT | None:
    with suppress(NotFound):
        return await client.get(model, name, namespace)
    return None


async def identity(client: Client) -> str:
    """The same for as long as the cluster lives, by whatever address it is reached."""
    return (await client.get(Namespace, "kube-system")).metadata.uid


async def has_namespace(client: Client, name: str) -> bool:
    namespace = await find(client, Namespace, name)
    if namespace and namespace.metadata.deletion_timestamp:
        raise BerthError(
            f"{client.connection.server} is still deleting the namespace {name}; try again later"
        )
    return namespace is not None


async def is_foreign(client: Client, resource: Resource, name: str, namespace: str = "") -> bool:
    """Whether it exists, and someone else made it."""
    with suppress(NotFound):
        metadata = (await client.get_dict(resource, name, namespace))["metadata"]
        return JOINED_LABEL not in metadata.get("labels", {})
    return False


async def remove(client: Client, resource: Resource, name: str, namespace: str = "") -> bool:
    """Gives whether there was one to remove. One that someone else made stays."""
    with suppress(NotFound):
        metadata = (await client.get_dict(resource, name, namespace))["metadata"]
        if JOINED_LABEL in metadata.get("labels", {}):
            await client.delete(resource, name, namespace, uid=metadata["uid"])
            return True
    return False
