"""The hub's --kueue-namespace, which it writes on its Lease and MultiKueueClusters for commands to find.

Credentials are stored there, so it is read only from objects that only administrators can write.
"""

from contextlib import suppress
from datetime import UTC, datetime

from berth.api.lease import Lease
from berth.api.multikueue import KUEUE_NAMESPACE_ANNOTATION, MULTIKUEUE_CLUSTERS
from berth.kube.client import Client, Forbidden, NotFound

DEFAULT_KUEUE_NAMESPACE = "kueue-system"
HUB_LEASE = "berth-hub"


async def kueue_namespace_of(hub: Client, given: str = "", lease_namespace: str = "kube-system") -> str:
    return given or await announced_kueue_namespace(hub, lease_namespace) or DEFAULT_KUEUE_NAMESPACE


async def announced_kueue_namespace(hub: Client, lease_namespace: str = "kube-system") -> str:
    """Empty if no hub has run, or this user may read neither kind."""
    with suppress(NotFound, Forbidden):
        lease = await hub.get(Lease, HUB_LEASE, lease_namespace)
        if announced := lease.metadata.annotations.get(KUEUE_NAMESPACE_ANNOTATION):
            return announced
    with suppress(NotFound, Forbidden):
        for cluster in await hub.list_dicts(MULTIKUEUE_CLUSTERS):
            if announced := cluster["metadata"].get("annotations", {}).get(KUEUE_NAMESPACE_ANNOTATION):
                return str(announced)
    return ""


async def is_hub_running(client: Client, namespace: str) -> bool:
    with suppress(NotFound):
        return (await client.get(Lease, HUB_LEASE, namespace)).seems_held(datetime.now(UTC))
    return False
