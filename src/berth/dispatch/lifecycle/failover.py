"""When the Jobs of a cluster that is cut off may start elsewhere. By default an operator must say so."""

import math

from berth.api.kueue import Workload
from berth.dispatch.jobs.batch_job import Job
from berth.dispatch.lifecycle.view import Policy
from berth.errors import InputError
from berth.text import parse_seconds

LOST_TIMEOUT_ANNOTATION = "berth.dev/lost-timeout"
"""On a Job, a LocalQueue or a ClusterQueue. The first of these that has it counts."""
ABANDONED_PREFIX = "abandoned.berth.dev/"
"""With a Workload's uid, on a MultiKueueCluster: the key of a Job whose copy the hub gave up there."""
LOST = "ClusterLost"
"""The reason of an eviction that does not wait for the copy to stop."""


def parse_timeout(source: str, text: str) -> float:
    return (
        math.inf if text.strip().lower() == "never" else parse_seconds(source, text.strip(), or_else="never")
    )


def lost_timeout(job: Job | None, workload: Workload, policy: Policy) -> tuple[float, str]:
    """The seconds, and what is wrong with the annotation. One that cannot be read means never."""
    local, queue = policy.queues.local.get(workload.local_queue), policy.queues.behind(workload.local_queue)
    for source in job, local, policy.cluster_queues.get(queue.name if queue else ""):
        if source and (text := source.metadata.annotations.get(LOST_TIMEOUT_ANNOTATION)) is not None:
            try:
                return parse_timeout(
                    f"{source.resource.kind} {source.key}: {LOST_TIMEOUT_ANNOTATION}", text
                ), ""
            except InputError as error:
                return math.inf, f"{error}. Until then it means never"
    return policy.timeouts.lost, ""


def advice(cluster: str, timeout: float = math.inf) -> str:
    command = f"If {cluster} is gone for good, run `berth failover {cluster}`"
    return command if timeout == math.inf else f"berth gives it up after {timeout:g} s. {command}"
