"""Where each Job stands, in a word and a reason, from what is written on the hub."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from berth.dispatch.api import QUEUE_LABEL, MultiKueueCluster, Workload
from berth.dispatch.core.choice import recorded_summary
from berth.dispatch.core.jobs import Job

State: TypeAlias = Literal[
    "Waiting", "Sending", "Starting", "Running", "Unreachable", "Stopping", "Succeeded", "Failed", "Local"
]


class Standing(NamedTuple):
    namespace: str
    name: str
    queue: str
    cluster: str
    state: State
    reason: str
    created: datetime | None


def standing(job: Job, workload: Workload | None, clusters: Mapping[str, MultiKueueCluster]) -> Standing:
    queue, cluster = job.metadata.labels.get(QUEUE_LABEL, ""), workload.cluster if workload else ""
    state, reason = _state(job, workload, clusters)
    return Standing(job.namespace, job.name, queue, cluster, state, reason, job.metadata.creation_timestamp)


def _state(
    job: Job, workload: Workload | None, clusters: Mapping[str, MultiKueueCluster]
) -> tuple[State, str]:
    if outcome := job.status.outcome:
        return "Succeeded" if outcome["type"] == "Complete" else "Failed", outcome.get("message") or ""
    if not job.is_dispatched:
        return (
            "Local",
            "it was created without managedBy, so it is the hub's to run; create it again to send it",
        )
    if not workload:
        return "Waiting", "it has no Workload yet; see its Events, and check that the hub runs"
    status = workload.status
    if status.admission and (evicted := status.condition("Evicted")) and evicted.status == "True":
        return "Stopping", evicted.message
    checks = [each for each in status.admission_checks if each.message]
    if not workload.cluster:
        unready = dict.fromkeys(each.message for each in checks if each.state != "Ready")
        reserved = status.condition("QuotaReserved")
        return "Waiting", " ".join(unready) or (
            reserved.message if reserved else "it has not been looked at yet"
        )
    known = clusters.get(workload.cluster)
    if known and (active := known.status.condition("Active")) and active.status == "False":
        return "Unreachable", active.message
    summary = recorded_summary(workload)
    return "Sending" if not status.cluster_name else "Running" if job.status.ready else "Starting", summary
