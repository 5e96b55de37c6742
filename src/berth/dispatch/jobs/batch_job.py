"""A hub Job, the Workload that stands for it, and the status that comes back from its cluster."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from msgspec import field

from berth.api.codec import FieldError, convert
from berth.api.kueue import (
    GENERATION_ANNOTATION,
    GROUP,
    JOB_UID_LABEL,
    MULTIKUEUE,
    PAUSED_ANNOTATION,
    PRIORITY_LABEL,
    QUEUE_LABEL,
    WORKLOAD_FINALIZER,
    Document,
    Workload,
    WorkloadPriorityClass,
)
from berth.api.meta import MetaWithFinalizers, Model, Object, Resource, Time, object_key
from berth.api.pod_policies import PriorityClass
from berth.dispatch.jobs.workload_info import GENERATED_LABELS
from berth.errors import InputError

_TIME_LIMIT_LABEL = f"{GROUP}/max-exec-time-seconds"
_ANNOUNCED_BY = {"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"}


class JobStatus(Model):
    active: int = 0
    ready: int = 0
    terminating: int = 0
    succeeded: int = 0
    failed: int = 0
    start_time: Time | None = None
    completion_time: Time | None = None
    completed_indexes: str = ""
    failed_indexes: str | None = None
    conditions: tuple[Document, ...] = ()

    def condition(self, *kinds: str) -> Document | None:
        """The first of these kinds that holds."""
        true = (each for each in self.conditions if each.get("status") == "True")
        return next((each for each in true if each.get("type") in kinds), None)

    @property
    def outcome(self) -> Document | None:
        return self.condition("Complete", "Failed")

    @property
    def failed_index_count(self) -> int:
        """Such an index gets no more pods. They are written as in "1,3-5"."""
        ranges = (each.split("-") for each in (self.failed_indexes or "").split(",") if each)
        return sum(int(bounds[-1]) - int(bounds[0]) + 1 for bounds in ranges)

    @property
    def ended_at(self) -> datetime | None:
        with suppress(FieldError):
            return convert((self.outcome or {}).get("lastTransitionTime"), Time)
        return self.completion_time


class Job(Object):
    resource = Resource("batch/v1", "Job", "jobs")
    metadata: MetaWithFinalizers
    spec: Document = field(default_factory=dict)
    status: JobStatus = JobStatus()

    @property
    def is_dispatched(self) -> bool:
        """Whether it is for MultiKueue to run, and not for the hub."""
        return self.spec.get("managedBy") == MULTIKUEUE

    @property
    def suspended(self) -> bool:
        return bool(self.spec.get("suspend"))

    @property
    def pods(self) -> int:
        """How many run at once, at most."""
        parallelism, completions = self.spec.get("parallelism", 1), self.spec.get("completions")
        return int(parallelism if completions is None else min(parallelism, completions))

    @property
    def pods_due(self) -> int:
        """How many it wants now."""
        status, completions = self.status, self.spec.get("completions")
        if status.condition("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"):
            return 0
        if completions is None:  # After one success, such a Job starts no more.
            return status.active if status.succeeded else self.pods
        return min(self.pods, max(int(completions) - status.succeeded - status.failed_index_count, 0))

    @property
    def time_limit(self) -> int | None:
        seconds = self.metadata.labels.get(_TIME_LIMIT_LABEL, "")
        return (int(seconds) or None) if seconds.isdecimal() else None

    @property
    def workload_name(self) -> str:
        return _workload_name(self.name, self.metadata.uid)

    @property
    def workload_key(self) -> str:
        return object_key(self.namespace, self.workload_name)

    def unhonoured(self) -> list[str]:
        """Kueue's labels and annotations that mean nothing to berth."""
        template = self.spec.get("template", {}).get("metadata") or {}
        keys = (*self.metadata.labels, *self.metadata.annotations, *(template.get("annotations") or ()))
        honoured = (QUEUE_LABEL, PRIORITY_LABEL, self.time_limit and _TIME_LIMIT_LABEL)
        return [key for key in keys if key.startswith(f"{GROUP}/") and key not in honoured]


def workload_for(
    job: Job, workload_classes: Mapping[str, WorkloadPriorityClass], pod_classes: Mapping[str, PriorityClass]
) -> Document:
    """Raises InputError if the Job names a WorkloadPriorityClass that does not exist."""
    template = pod_template(job)
    spec: Document = {
        "queueName": job.metadata.labels.get(QUEUE_LABEL),
        "podSets": [{"name": "main", "count": job.pods, "template": template}],
        "priority": 0,
        "priorityClassRef": None,
    }
    chosen: WorkloadPriorityClass | PriorityClass | None
    if name := job.metadata.labels.get(PRIORITY_LABEL):
        if not (chosen := workload_classes.get(name)):
            raise InputError(
                f"WorkloadPriorityClass {name} does not exist; create it, or change {PRIORITY_LABEL}"
            )
    elif name := template["spec"].get("priorityClassName"):
        chosen = pod_classes.get(name)
    else:
        chosen = min(
            (each for each in pod_classes.values() if each.global_default),
            key=lambda each: each.value,
            default=None,
        )
    if chosen:
        reference = {"group": chosen.resource.group, "kind": chosen.resource.kind, "name": chosen.name}
        spec |= {"priority": chosen.value, "priorityClassRef": reference}
    owner = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": job.name,
        "uid": job.metadata.uid,
        "controller": True,
    }
    return {
        "apiVersion": Workload.resource.api_version,
        "kind": Workload.resource.kind,
        "metadata": {
            "name": job.workload_name,
            "namespace": job.namespace,
            "labels": {JOB_UID_LABEL: job.metadata.uid},
            "annotations": {GENERATION_ANNOTATION: str(job.metadata.generation)},
            "ownerReferences": [owner],
            "finalizers": [WORKLOAD_FINALIZER],
        },
        "spec": spec,
    }


def why_not_queued(job: Job, workload: Workload) -> str:
    """Empty unless its owner holds it back."""
    if not workload.spec.active:
        resume = command("resume", job.name, job.namespace)
        paused = f"it is paused, as its Workload is deactivated; `{resume}` queues it"
        return workload.metadata.annotations.get(PAUSED_ANNOTATION, paused)
    if job.spec.get("completions") != 0 and not any(each.count for each in workload.spec.pod_sets):
        return "its parallelism is 0; raise it to queue the Job"  # Once it is sent, no change is passed on.
    return ""


def activation(active: bool, because: str = "") -> Document:
    """A patch of a Workload. `because` is for a pause that is not its owner's."""
    return {"metadata": {"annotations": {PAUSED_ANNOTATION: because or None}}, "spec": {"active": active}}


def with_finalizer(workload: Workload) -> Document:
    return {"metadata": {"finalizers": [*workload.metadata.finalizers, WORKLOAD_FINALIZER]}}


def without_finalizer(workload: Workload) -> Document:
    return {
        "metadata": {
            "finalizers": [each for each in workload.metadata.finalizers if each != WORKLOAD_FINALIZER]
        }
    }


def command(verb: str, name: str, namespace: str) -> str:
    return f"berth {verb} {name} -n {namespace}"


def suspend_warning(name: str, namespace: str) -> str:
    pause, resume = (command(verb, name, namespace) for verb in ("pause", "resume"))
    return f"spec.suspend does not stop a dispatched Job. `{pause}` does, and `{resume}` queues it again"


def change_warning(field: str, name: str, namespace: str) -> str:
    pause = command("pause", name, namespace)
    return f"The change of {field} counts only once the Job is queued again, as after `{pause}`"


def mirrored(job: Job, remote: JobStatus) -> JobStatus:
    """A copy's status, within what the API server allows a Job that may have run elsewhere before."""
    own = job.status
    started = own.start_time or remote.start_time
    is_over = remote.outcome is not None
    completed = remote.completion_time
    return JobStatus(
        active=0 if is_over else remote.active,
        ready=0 if is_over else min(remote.ready, remote.active),
        terminating=0 if is_over else remote.terminating,
        succeeded=max(own.succeeded, remote.succeeded),
        failed=max(own.failed, remote.failed),
        start_time=started,
        completion_time=max(completed, started) if completed and started else None,
        completed_indexes=remote.completed_indexes,
        failed_indexes=remote.failed_indexes,
        conditions=_final_conditions(remote),
    )


def _final_conditions(status: JobStatus) -> tuple[Document, ...]:
    """None before the end: one that announces it cannot be taken back, and the Job may yet move."""
    if not (outcome := status.outcome):
        return ()
    if status.condition(announcement := _ANNOUNCED_BY[outcome["type"]]):
        return status.conditions
    return (outcome | {"type": announcement}, *status.conditions)  # The hub insists; 1.30 writes none.


def suspended_status(job: Job, now: datetime) -> JobStatus:
    """What `kubectl get jobs` shows as Suspended."""
    mark = job.status.condition("Suspended") or {
        "type": "Suspended",
        "status": "True",
        "reason": "JobSuspended",
        "message": "Waiting for quota and a cluster; `berth jobs` says why",
        "lastTransitionTime": now.strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    status = job.status
    return JobStatus(
        succeeded=status.succeeded,
        failed=status.failed,
        completed_indexes=status.completed_indexes,
        failed_indexes=status.failed_indexes,
        conditions=(mark,),
    )


@lru_cache(maxsize=4096)
def _workload_name(job: str, uid: str) -> str:
    digest = hashlib.sha1(f"Job\nbatch\n{job}\n{uid}".encode()).hexdigest()
    return f"job-{job}-{digest[:5]}"


def pod_template(job: Job) -> Document:
    """A copy that may be changed at its top two levels."""
    template = job.spec.get("template") or {}
    metadata = template.get("metadata") or {}
    generated = () if job.spec.get("manualSelector") else GENERATED_LABELS
    labels = {key: value for key, value in (metadata.get("labels") or {}).items() if key not in generated}
    return {
        "metadata": {"labels": labels, "annotations": dict(metadata.get("annotations") or {})},
        "spec": dict(template.get("spec") or {}),
    }
