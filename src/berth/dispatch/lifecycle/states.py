"""Where each Job stands, in a word and a reason, from what is written on the hub."""

from collections.abc import Container, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from berth.api.kueue import PRIORITY_LABEL, QUEUE_LABEL, JobKey, MultiKueueCluster, Workload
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
    kind: str = "Job"
    estimate: Estimate | None = None

    @property
    def key(self) -> JobKey:
        return JobKey(self.kind, self.namespace, self.name)

    @property
    def argument(self) -> str:
        return self.key.argument


def summaries_of(
    jobs: Iterable[GenericJob],
    workloads: Iterable[Workload],
    clusters: Mapping[str, MultiKueueCluster],
    kinds_read: Container[str],
) -> Iterator[tuple[JobSummary, GenericJob | None, Workload | None]]:
    """First of the jobs. Then of the Workloads whose job could not be read, or has gone before its copy."""
    by_key = {each.key: each for each in workloads}
    for job in jobs:
        workload = by_key.pop(job.workload_key, None)
        yield summary_of(job, workload, clusters), job, workload
    for workload in (each for each in by_key.values() if each.is_berths):
        if workload.job_key.kind not in kinds_read:
            yield summary_of_workload(workload, clusters), None, workload
        elif workload.cluster and workload.status.holds("Evicted"):
            yield summary_of_deleted(workload, clusters), None, workload


def summary_of(
    job: GenericJob, workload: Workload | None, clusters: Mapping[str, MultiKueueCluster]
) -> JobSummary:
    queue, cluster = job.metadata.labels.get(QUEUE_LABEL, ""), workload.cluster if workload else ""
    state, reason = _state(job, workload, clusters)
    kind, namespace, name = job.key
    return JobSummary(namespace, name, queue, cluster, state, reason, job.metadata.creation_timestamp, kind)


def summary_of_deleted(workload: Workload, clusters: Mapping[str, MultiKueueCluster]) -> JobSummary:
    """Of a Job that is gone, while its copy may not be."""
    outage = outage_of(workload, clusters)
    state: State = "Unreachable" if outage else "Stopping"
    reason = f"It was deleted, and its copy is yet to go. {outage or workload.pods_problem}".strip()
    (kind, namespace, name), created = workload.job_key, workload.metadata.creation_timestamp
    return JobSummary(
        namespace, name, workload.spec.queue_name, workload.cluster, state, reason, created, kind
    )


def summary_of_workload(workload: Workload, clusters: Mapping[str, MultiKueueCluster]) -> JobSummary:
    """Of a job that could not be read."""
    summary = summary_of_deleted(workload, clusters)
    if (finished := workload.status.condition("Finished")) and workload.finished:
        return summary._replace(
            state="Succeeded" if finished.reason == "Succeeded" else "Failed", reason=finished.message
        )
    state, reason = _state_of_workload(workload, clusters, has_ready_pods=False)
    return summary._replace(state=state, reason=reason)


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
        how = "without managedBy" if job.is_mirrored else "before the webhook"
        return "Local", f"it was created {how}, so it is the hub's to run; create it again to send it"
    if not workload:
        priority = job.metadata.labels.get(PRIORITY_LABEL)
        what = f"WorkloadPriorityClass {priority} exists and " if priority else ""
        return "Waiting", f"it has no Workload yet; see its Events, and check that {what}the hub runs"
    return _state_of_workload(workload, clusters, has_ready_pods=job.is_mirrored and job.has_ready_pods)


def _state_of_workload(
    workload: Workload, clusters: Mapping[str, MultiKueueCluster], *, has_ready_pods: bool
) -> tuple[State, str]:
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
        why = " ".join(unready) or (reserved.message if reserved else "it has not been looked at yet")
        evicted = status.condition("Evicted")
        if evicted and (evicted.status, evicted.reason) == ("True", transitions.PREEMPTED):
            return "Waiting", why if why == evicted.message else f"It was preempted. {why}"
        return "Waiting", why
    summary, pods = (
        recorded_summary(workload) or status.message_if("Admitted", "True"),
        status.condition("PodsReady"),
    )
    if pods and workload.is_berths and workload.pods_problem:
        if pods.reason == transitions.WAIT_FOR_RECOVERY:
            return "Degraded", pods.message
        if pods.reason == transitions.WAIT_FOR_START:
            return "Starting", f"{pods.message.rstrip('.')}. {summary}"
    if not status.cluster_name:
        return "Sending", summary
    if pods and workload.is_berths and workload.job_key.kind != "Job":
        is_running = pods.status == "True" or has_ready_pods
        said = status.message_if(transitions.CHANGE_WAITS, "True"), f"{pods.message}.", summary
        return "Running" if is_running else "Starting", " ".join(filter(None, said))
    return "Running" if has_ready_pods else "Starting", summary
