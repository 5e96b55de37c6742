"""The fleet's scores as they stand, for `berth score list`."""

from collections.abc import Callable, Iterator
from datetime import datetime

import msgspec

from berth.api.managed_clusters import AddOnPlacementScore, ManagedCluster
from berth.api.meta import Model, Object, ObjectMeta, Time
from berth.api.scoring import SCORED
from berth.kube.client import PAGE_SIZE, Client
from berth.kube.installer import require_served
from berth.kube.paths import named
from berth.score.hub.setting import require_cluster


class _OwnedStatus(Model):
    scores: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict, name="f:scores")


class _Owned(Model):
    status: _OwnedStatus = msgspec.field(default=_OwnedStatus(), name="f:status")


class _Write(Model):
    time: Time | None = None
    fields: _Owned = msgspec.field(default=_Owned(), name="fieldsV1")


class _Meta(ObjectMeta):
    managed_fields: tuple[_Write, ...] = ()


class WrittenScore(AddOnPlacementScore):
    metadata: _Meta


class _Cluster(Object):
    resource = ManagedCluster.resource


class ScoreRow(Model, omit_defaults=False):
    """One value, or an AddOnPlacementScore that has none."""

    cluster: str
    resource_name: str
    score_name: str | None
    value: int | None
    updated: datetime | None
    valid_until: datetime | None
    expired: bool
    problem: str | None


async def list_scores(
    client: Client,
    now: datetime,
    progress: Callable[[int], object],
    *,
    cluster: str = "",
    resource_name: str = "",
    selector: str = "",
) -> tuple[list[str], list[ScoreRow]]:
    """The clusters, and their scores. A score in a namespace that is no cluster's counts for nothing."""
    await require_served(client, (ManagedCluster.resource, AddOnPlacementScore.resource))
    clusters = {each.name for each in await client.list(_Cluster, "", selector, named(cluster))}
    if cluster and not clusters:
        await require_cluster(client, cluster)
    rows, shown = list[ScoreRow](), 0
    async for score in client.scan(WrittenScore, cluster, "", named(resource_name)):
        rows += rows_of(score, now) if score.namespace in clusters else ()
        if len(rows) >= shown + PAGE_SIZE:
            progress(shown := len(rows))
    rows.sort(key=lambda row: (row.cluster, row.resource_name))
    return sorted(clusters), rows


def rows_of(score: WrittenScore, now: datetime) -> Iterator[ScoreRow]:
    status, created = score.status, score.metadata.creation_timestamp
    expiry = status.valid_until, bool(status.valid_until and status.valid_until <= now)
    failed = next((each for each in status.conditions if (each.type, each.status) == (SCORED, "False")), None)
    problem = f"{failed.reason}: {failed.message}" if failed else None
    # No field says when a value was written, but the server notes when each of its writers last wrote.
    updated: dict[str, datetime] = {}
    for write in score.metadata.managed_fields:
        for key in write.fields.status.scores:
            if write.time and key.startswith("k:"):
                name = msgspec.json.decode(key[2:]).get("name")
                updated[name] = max(write.time, updated.get(name, write.time))
    for item in sorted(status.scores, key=lambda item: item.name):
        yield ScoreRow(
            score.namespace, score.name, item.name, item.value, updated.get(item.name), *expiry, problem
        )
    if not status.scores:
        empty = "Empty: `kubectl apply` drops the status of a score; use `berth score set`"
        yield ScoreRow(score.namespace, score.name, None, None, created, *expiry, problem or empty)
