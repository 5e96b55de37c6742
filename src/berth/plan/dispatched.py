"""What `plan` says of queued jobs, of Workloads that have no job, and of their queues."""

from typing import Any, NamedTuple

from msgspec import to_builtins

from berth.api.kueue import Workload
from berth.dispatch.clusters.choice import Choice
from berth.dispatch.dry_run import why_not_in_line
from berth.dispatch.queue.estimates import Estimate
from berth.dispatch.queue.holds import Hold
from berth.dispatch.state import WorkloadState


class JobResult(NamedTuple):
    namespace: str
    name: str
    queue: str
    cluster: str
    message: str
    choice: Choice | None
    kind: str
    victims: dict[str, str]
    """The reason of each, by the job's key."""
    estimate: Estimate | None

    def to_json(self) -> dict[str, Any]:
        fields = {"kind": self.kind, "namespace": self.namespace, "name": self.name, "queue": self.queue}
        found: dict[str, Any] = fields | {"cluster": self.cluster or None, "message": self.message}
        found |= {"passedOver": self.choice.reasons if self.choice else {}, "victims": self.victims}
        return found | {"estimate": to_builtins(self.estimate)}


class WorkloadResult(NamedTuple):
    namespace: str
    name: str
    outcome: str
    flavors: dict[str, dict[str, str]]
    """By pod set and resource, if it is admitted."""
    victims: dict[str, str]
    cluster: str | None
    message: str

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class QueueResult(NamedTuple):
    name: str
    weighted_share: int

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "weightedShare": self.weighted_share}


class Dispatched(NamedTuple):
    jobs: list[JobResult]
    workloads: list[WorkloadResult]
    queues: list[QueueResult]
    """As they were before any verdict."""


def is_bare_and_pending(workload: Workload) -> bool:
    return workload.job_key.kind == Workload.resource.kind and not (
        workload.status.admission or workload.finished
    )


def job_result(state: WorkloadState, hold: Hold | None, estimate: Estimate | None) -> JobResult:
    job, verdict = state.job, state.nomination or state.reason
    victims = {str(hold.awaited[key].job): reason for key, reason in hold.reasons.items()} if hold else {}
    choice, queue = verdict.choice if verdict else None, state.workload.spec.queue_name
    cluster = choice.cluster if choice else "" if verdict else state.workload.cluster
    return JobResult(
        job.namespace, job.name, queue, cluster, _message(state), choice, job.kind, victims, estimate
    )


def workload_result(state: WorkloadState, hold: Hold | None) -> WorkloadResult:
    workload, nomination, victims = state.workload, state.nomination, hold.reasons if hold else {}
    if not nomination:
        outcome = "preempts" if victims else "waits"
        return WorkloadResult(workload.namespace, workload.name, outcome, {}, victims, None, _message(state))
    flavors = {each.name: each.flavors for each in nomination.admission.pod_set_assignments}
    cluster, message = (
        (nomination.choice.cluster, nomination.choice.summary()) if nomination.choice else (None, "")
    )
    return WorkloadResult(workload.namespace, workload.name, "admitted", flavors, {}, cluster, message)


def _message(state: WorkloadState) -> str:
    if nomination := state.nomination:
        if nomination.choice:
            return nomination.choice.summary()
        return "It gets quota, and then waits for the checks of other controllers."
    if state.reason:
        return state.reason.message
    return "It is there already." if state.workload.cluster else why_not_in_line(state)
