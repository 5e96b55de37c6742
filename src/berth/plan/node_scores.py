"""The samples that NodeLoad reads in a plan. One that it cannot use gets a warning."""

from collections.abc import Iterable
from datetime import datetime

from berth.api.codec import FieldError
from berth.api.node_scores import NodeScores
from berth.plan.snapshot import Snapshot
from berth.schedule.core.cluster import Cluster


def add_node_scores(cluster: Cluster, snapshot: Snapshot, keys: Iterable[str], now: datetime) -> None:
    cluster.now = now.timestamp()
    given = {entry.item.key: entry for entry in snapshot.entries(NodeScores)}
    for key in keys:
        if (entry := given.get(key)) is None:
            problem = (
                "not found or not readable, so NodeLoad has no opinion; add it, or check the plugin's args"
            )
            snapshot.findings.warn(f"ConfigMap {key}", problem)
            continue
        cluster.put(entry.item)
        try:
            if entry.item.sample().valid_until < now:
                problem = "has expired, so NodeLoad has no opinion; dump it again, or plan with --now"
                snapshot.findings.warn(entry, problem)
        except FieldError as error:
            snapshot.findings.warn(entry, f"NodeLoad has no opinion: {error}")
