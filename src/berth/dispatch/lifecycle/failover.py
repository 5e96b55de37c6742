"""When the Jobs of a cluster that is cut off may start elsewhere. By default an operator must say so."""

import math

from berth.api.kueue import ClusterQueue, LocalQueue, Workload
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.configuration import Configuration
from berth.dispatch.jobs.generic import GenericJob
from berth.errors import InputError
from berth.text import parse_seconds

LOST_TIMEOUT_ANNOTATION = "berth.dev/lost-timeout"
"""On a Job, a LocalQueue or a ClusterQueue. The first of these that has it counts."""
ABANDONED_PREFIX = "abandoned.berth.dev/"
"""With a Workload's uid, on a MultiKueueCluster: the key of a Job whose copy the hub gave up there."""
LOST = "ClusterLost"
"""The reason of an eviction that does not wait for the copy to stop."""
TOKEN_EXPIRED = Unavailable("the hub's token for it has expired; run `berth join` for it again")
"""It says nothing about the cluster, so no time-out runs."""


def parse_timeout(source: str, text: str) -> float:
    return (
        math.inf if text.strip().lower() == "never" else parse_seconds(source, text.strip(), or_else="never")
    )


def lost_timeout(
    job: GenericJob | None, workload: Workload, configuration: Configuration, default: float
) -> tuple[float, str]:
    """The seconds, and what is wrong with the annotation. One that cannot be read means never."""
    local = configuration.all(LocalQueue).get(workload.local_queue)
    queue = configuration.all(ClusterQueue).get(str(local.spec.get("clusterQueue"))) if local else None
    for source in job.item if job else None, local, queue:
        if source and (text := source.metadata.annotations.get(LOST_TIMEOUT_ANNOTATION)) is not None:
            try:
                return parse_timeout(
                    f"{source.resource.kind} {source.key}: {LOST_TIMEOUT_ANNOTATION}", text
                ), ""
            except InputError as error:
                return math.inf, f"{error}. Until then it means never"
    return default, ""


def advice(cluster: str, timeout: float = math.inf) -> str:
    command = f"If {cluster} is gone for good, run `berth failover {cluster}`"
    return command if timeout == math.inf else f"berth gives it up after {timeout:g} s. {command}"
