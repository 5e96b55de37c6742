"""The adapter of batch/v1 Jobs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Self

from msgspec.structs import replace

from berth.api.batch import Job, JobStatus
from berth.api.kueue import MULTIKUEUE, Document, PodSet
from berth.api.meta import Condition
from berth.api.pod import Pod
from berth.dispatch.jobs import disruptions
from berth.dispatch.jobs.generic import COMPLETE, FAILED, WAITING, GenericJob, Runtimes, no_runtimes

_POD_SET = "main"
_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")
_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_GENERATED_LABELS = frozenset((*_NAME_LABELS, *_UID_LABELS))
"""What an API server adds to a Job and its template."""
_HUB_ONLY = ("managedBy", "ttlSecondsAfterFinished")
_ANNOUNCED_BY = {COMPLETE: "SuccessCriteriaMet", FAILED: "FailureTarget"}


class BatchJob(GenericJob):
    model = Job
    status: JobStatus

    def __init__(self, item: Job, runtimes: Runtimes = no_runtimes) -> None:
        super().__init__(item, runtimes)
        self.is_dispatched = item.spec.get("managedBy") == MULTIKUEUE
        self.suspended = bool(item.spec.get("suspend"))
        self.outcome = item.status.outcome
        self.succeeded, self.failed = item.status.succeeded, item.status.failed

    def pod_sets(self) -> tuple[PodSet, ...]:
        spec = self.spec
        template = spec.get("template") or {}
        metadata = template.get("metadata") or {}
        generated = () if spec.get("manualSelector") else _GENERATED_LABELS
        labels = {key: value for key, value in (metadata.get("labels") or {}).items() if key not in generated}
        portable = {
            "metadata": {"labels": labels, "annotations": metadata.get("annotations") or {}},
            "spec": template.get("spec") or {},
        }
        count = JobStatus().pods_due(spec.get("parallelism", 1), spec.get("completions"))
        return (PodSet(_POD_SET, count, portable, self.min_count),)

    def pods_due(self) -> dict[str, int]:
        return {_POD_SET: self.status.pods_due(self.spec.get("parallelism", 1), self.spec.get("completions"))}

    @classmethod
    def owner_of(cls, pod: Pod) -> tuple[str, str] | None:
        owner = pod.metadata.controller
        return (owner.name, _POD_SET) if owner and owner.kind == "Job" else None

    @classmethod
    def pod_labels(cls, name: str, uid: str) -> dict[str, str]:
        return dict.fromkeys(_NAME_LABELS, name) | dict.fromkeys(_UID_LABELS, uid)

    @property
    def may_lack_pods(self) -> bool:
        return self.status.start_time is not None and self.status.active < self.pods_due()[_POD_SET]

    @property
    def has_made_pods(self) -> bool:
        return bool(self.status.active or self.failed or self.succeeded)

    @property
    def has_ready_pods(self) -> bool:
        return bool(self.status.ready)

    @property
    def deadline(self) -> int | None:
        return min(filter(None, (self.time_limit, self.spec.get("activeDeadlineSeconds"))), default=None)

    def spec_with_suspend(self, suspend: bool) -> Document:
        return self.spec | {"suspend": suspend}

    def copy_spec(self, pod_sets: Sequence[PodSet]) -> Document:
        [pods] = pod_sets
        spec = {name: value for name, value in self.spec.items() if name not in _HUB_ONLY}
        spec |= {"template": pods.template, "parallelism": pods.count, "suspend": True}
        if not spec.get("manualSelector"):
            spec.pop("selector", None)
        if self.deadline:
            spec["activeDeadlineSeconds"] = self.deadline
        return disruptions.ignoring_disruptions(spec)

    def spec_with_retries_given_back(self, copy: Self) -> Document | None:
        return disruptions.with_retries_given_back(copy.spec, self.spec, copy.failed)

    def suspended_status(self, now: datetime) -> JobStatus:
        status = self.status
        mark = status.condition("Suspended") or Condition(
            "Suspended", "True", "JobSuspended", WAITING, now.replace(microsecond=0)
        )
        return replace(status, conditions=(mark,), active=0, ready=0, terminating=0, start_time=None)

    def mirrored_status(self, copy: Self, earlier_failures: int) -> JobStatus:
        own, remote, is_over = self.status, copy.status, copy.outcome is not None
        started, completed = own.start_time or remote.start_time, remote.completion_time
        return JobStatus(
            conditions=_final_conditions(remote),
            active=0 if is_over else remote.active,
            ready=0 if is_over else min(remote.ready, remote.active),
            terminating=0 if is_over else remote.terminating,
            succeeded=max(own.succeeded, remote.succeeded),
            failed=max(own.failed, remote.failed + earlier_failures),
            start_time=started,
            completion_time=max(completed, started) if completed and started else None,
            completed_indexes=remote.completed_indexes,
            failed_indexes=remote.failed_indexes,
        )

    def ended_as(self, outcome: Condition, succeeded: int, failed: int) -> Self:
        time = outcome.last_transition_time
        completed = time if outcome.type == COMPLETE else None
        status = JobStatus(
            (outcome,), succeeded=succeeded, failed=failed, start_time=time, completion_time=completed
        )
        return type(self)(Job(self.metadata, self.spec, status))


def _final_conditions(status: JobStatus) -> tuple[Condition, ...]:
    """None before the end: one that announces it cannot be taken back, and the Job may yet move."""
    if not (outcome := status.outcome):
        return ()
    if status.condition(announcement := _ANNOUNCED_BY[outcome.type]):
        return status.conditions
    return (replace(outcome, type=announcement), *status.conditions)  # The hub insists; 1.30 writes none.
