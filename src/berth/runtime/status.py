"""Writing an object's status."""

from typing import Any

from berth.api.meta import Model
from berth.api.patch import merge_patch
from berth.kube.client import Client, ObjectT


async def write_status(client: Client, item: ObjectT, status: Model, *, field_manager: str = "") -> ObjectT:
    """Gives the object as written, or `item` itself if that has this status already.

    Raises Conflict if `item` is not the latest version. Fields that the model does not declare are kept,
    except within a list that changes.
    """
    stored: Any = item.status  # type: ignore[attr-defined]
    if status == stored:
        return item
    patch = {"status": merge_patch(stored, status)}
    return await client.update(item, patch, subresource="status", field_manager=field_manager)
