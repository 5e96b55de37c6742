"""Where each Job stands, in a word and a reason, from what is written on the hub."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from berth.api.kueue import QUEUE_LABEL, MultiKueueCluster, Workload
from berth.dispatch.clusters.choice import recorded_summary
from berth.dispatch.jobs.generic import COMPLETE, GenericJob
from berth.dispatch.lifecycle import failover, transitions
from berth.dispatch.queue.estimates import Estimate

State: TypeAlias = Literal[
    "Waiting",
    "Sending",
    "Starting",
    "Running",
    "Degraded",
    "Unreachable",
    "Stopping",
    "Succeeded",
    "Failed",
    "Local",
    "Deleted",
]


class JobSummary(NamedTuple):
    namespace: str
    name: str
    queue: str
    cluster: str
    state: State
    reason: str
    created: datetime | None
    estimate: Estimate | None = None


def summary_of(
    job: GenericJob, workload: Workload | None, clusters: Mapping[str, MultiKueueCluster]
) -> JobSummary:
    queue, cluster = job.metadata.labels.get(QUEUE_LABEL, ""), workload.cluster if workload else ""
    state, reason = _state(job, workload, clusters)
    return JobSummary(
        job.key.namespace, job.key.name, queue, cluster, state, reason, job.metadata.creation_timestamp
    )


def summary_of_deleted(workload: Workload, clusters: Mapping[str, MultiKueueCluster]) -> JobSummary:
    """Of a Job that is gone, while its copy may not be."""
    outage = outage_of(workload, clusters)
    state: State = "Unreachable" if outage else "Stopping"
    reason = f"It was deleted, and its copy is yet to go. {outage or workload.pods_problem}".strip()
    name, created = workload.job_key.name, workload.metadata.creation_timestamp
    return JobSummary(
        workload.namespace, name, workload.spec.queue_name, workload.cluster, state, reason, created
    )


def outage_of(workload: Workload, clusters: Mapping[str, MultiKueueCluster]) -> str:
    """Why the cluster that it is on cannot be reached. Empty if it can."""
    cluster = clusters.get(workload.cluster)
    if workload.outage or not (cluster and (reason := cluster.status.message_if("Active", "False"))):
        return workload.outage
    return (
        f"{cluster.name}: {reason.rstrip('.')}. {failover.advice(cluster.name)}"
        if workload.is_berths
        else reason
    )


def _state(
    job: GenericJob, workload: Workload | None, clusters: Mapping[str, MultiKueueCluster]
) -> tuple[State, str]:
    if outcome := job.outcome:
        return "Succeeded" if outcome.type == COMPLETE else "Failed", outcome.message
    if not job.is_dispatched:
        return (
            "Local",
            "it was created without managedBy, so it is the hub's to run; create it again to send it",
        )
    if not workload:
        return "Waiting", "it has no Workload yet; see its Events, and check that the hub runs"
    status = workload.status
    if outage := outage_of(workload, clusters):
        return "Unreachable", outage
    if status.admission and (cause := status.message_if("Evicted", "True")):
        is_slow = (pods := status.condition("PodsReady")) and pods.reason == transitions.TERMINATING
        return "Stopping", f"{cause}; {workload.pods_problem}" if is_slow else cause
    checks = [each for each in status.admission_checks if each.message]
    if not workload.cluster:
        unready = dict.fromkeys(each.message for each in checks if each.state != "Ready")
        reserved = status.condition("QuotaReserved")
        return "Waiting", " ".join(unready) or (
            reserved.message if reserved else "it has not been looked at yet"
        )
    summary, pods = (
        recorded_summary(workload) or status.message_if("Admitted", "True"),
        status.condition("PodsReady"),
    )
    if pods and workload.is_berths and workload.pods_problem:
        if pods.reason == transitions.WAIT_FOR_RECOVERY:
            return "Degraded", pods.message
        if pods.reason == transitions.WAIT_FOR_START:
            return "Starting", f"{pods.message.rstrip('.')}. {summary}"
    return "Sending" if not status.cluster_name else "Running" if job.has_ready_pods else "Starting", summary
