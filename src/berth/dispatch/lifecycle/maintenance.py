"""A cluster that its owner has cordoned, or is draining. Both are annotations of its MultiKueueCluster."""

import math
from contextlib import suppress
from datetime import datetime

from berth.api.kueue import MultiKueueCluster

CORDON_ANNOTATION = "berth.dev/cordoned"
"""With any value: the cluster gets no new jobs."""
DRAIN_ANNOTATION = "berth.dev/drain-at"
"""Beside the other: the time at which the jobs that it still has are moved."""
DRAINED = "ClusterDrained"
"""The reason of such an eviction."""


def is_cordoned(cluster: MultiKueueCluster | None) -> bool:
    return cluster is not None and CORDON_ANNOTATION in cluster.metadata.annotations


def drain_time(cluster: MultiKueueCluster | None) -> datetime | None:
    """One that cannot be read is none."""
    if cluster and is_cordoned(cluster):
        with suppress(ValueError):
            time = datetime.fromisoformat(cluster.metadata.annotations.get(DRAIN_ANNOTATION, ""))
            return time if time.tzinfo else None
    return None


def until_drained(cluster: MultiKueueCluster | None, now: datetime) -> float:
    """In seconds."""
    return (time - now).total_seconds() if (time := drain_time(cluster)) else math.inf


def state_of(cluster: MultiKueueCluster | None) -> tuple[bool, datetime | None]:
    return is_cordoned(cluster), drain_time(cluster)
