"""Writing one value of an AddOnPlacementScore, for `berth score set`."""

import difflib
import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from berth.api import scoring
from berth.api.codec import decode
from berth.api.managed_clusters import MAX_SCORE, AddOnPlacementScore, ManagedCluster, ScoreItem
from berth.errors import BerthError, InputError
from berth.kube.client import Client, Conflict, Forbidden, NotFound
from berth.kube.installer import require_served
from berth.runtime.status import write_status

_ATTEMPTS = 20
_RESOURCE = AddOnPlacementScore.resource


def parse_score(name: str, value: str) -> tuple[str, ScoreItem]:
    """`name` is RESOURCE/SCORE, or one word for both. Gives the name of the object, and its item."""
    resource_name, slash, item = name.partition("/")
    if resource_name != scoring.object_name(resource_name):
        fix = f"use lower-case letters, digits and '-', as in {scoring.object_name(resource_name)!r}"
        raise InputError(f"{resource_name[:80]!r} cannot name an AddOnPlacementScore; {fix}")
    if slash and not (item and item.isprintable()):
        raise InputError(f"{name[:80]!r} names no score; write RESOURCE/SCORE, as a Placement's addOn does")
    number = value.strip().replace("\N{MINUS SIGN}", "-")
    if not re.fullmatch(r"[-+]?[0-9]{1,9}", number) or abs(int(number)) > MAX_SCORE:
        raise InputError(f"{value[:80]!r} is not a score; write a whole number from -100 to 100")
    return resource_name, ScoreItem(item or resource_name, int(number))


async def set_score(client: Client, cluster: str, resource_name: str, score: ScoreItem) -> list[str]:
    """Gives warnings about what else bears on the value."""
    await require_served(client, (ManagedCluster.resource, _RESOURCE))
    await require_cluster(client, cluster)
    header = {
        "apiVersion": _RESOURCE.api_version,
        "kind": _RESOURCE.kind,
        "metadata": {"name": resource_name},
    }
    # The server merges items by name. Under one manager, it would drop those that this apply leaves out.
    manager = f"berth-score-set-{hashlib.sha256(score.name.encode()).hexdigest()[:16]}"
    body = header | {"status": {"scores": [score]}}
    for _ in range(_ATTEMPTS):
        try:
            reply = await client.apply(_RESOURCE, body, cluster, subresource="status", field_manager=manager)
        except NotFound:
            await _create(client, header, cluster)
            continue
        with suppress(Conflict, NotFound):
            return await _keep_valid(client, decode(reply, AddOnPlacementScore), score)
    raise BerthError(f"AddOnPlacementScore {cluster}/{resource_name} keeps changing; try again")


async def require_cluster(client: Client, cluster: str) -> None:
    """Raises InputError. A user may be allowed to write a cluster's scores, and yet not to see clusters."""
    try:
        await client.get_dict(ManagedCluster.resource, cluster)
    except Forbidden:
        return
    except NotFound:
        names = []
        with suppress(Forbidden):
            names = [each["metadata"]["name"] for each in await client.list_dicts(ManagedCluster.resource)]
        close = difflib.get_close_matches(cluster, names, 1)
        fix = f"did you mean {close[0]}?" if close else "`kubectl get managedclusters` lists them"
        raise InputError(f"the hub has no cluster {cluster[:80]!r}; {fix}") from None


async def _create(client: Client, header: Mapping[str, object], cluster: str) -> None:
    try:
        with suppress(Conflict):
            await client.create(_RESOURCE, header, cluster)
    except NotFound:
        fix = "accept the cluster, or run `berth join`"
        raise InputError(f"the hub has no namespace for the cluster {cluster}; {fix}") from None


async def _keep_valid(client: Client, stored: AddOnPlacementScore, score: ScoreItem) -> list[str]:
    """All items share one expiry. Lifting it must not make stale values count again."""
    if not (expiry := stored.status.valid_until):
        return []
    when = f"{expiry.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    if expiry > datetime.now(UTC):
        return [f"every value of {stored.name} expires at {when}, unless its publisher renews it"]
    await write_status(client, stored, replace(stored.status, scores=(score,), valid_until=None))
    others = ", and its expired values were removed" if len(stored.status.scores) > 1 else ""
    return [f"{stored.name} had expired at {when}; it now has no expiry{others}"]
