"""The copy of a hub Job on a cluster: how it is made, whose it is, and how it ended."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from berth.api.codec import convert
from berth.api.foreign_groups import why_not_alone
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION, gang_key
from berth.api.kueue import GROUP, Document, Workload
from berth.api.multikueue import CLUSTER_ANNOTATION, COPY_FINALIZER, HUB_ANNOTATION, ORIGIN_LABEL
from berth.api.pod import Pod
from berth.dispatch.clusters.pods import JobPods
from berth.dispatch.jobs.batch_job import Job, JobStatus, pod_template
from berth.dispatch.jobs.workload_info import (
    DEFAULT_SCHEDULER,
    GENERATED_LABELS,
    REPLACEABLE_SCHEDULERS,
    SCHEDULER_NAME,
)
from berth.dispatch.queue.queues import Flavor
from berth.manifests.defaulting import device_tolerations

JOB_ANNOTATION = "berth.dev/job-uid"
WORKLOAD_ANNOTATION = "berth.dev/workload-uid"
RESERVED_ANNOTATION = "berth.dev/quota-reserved-at"
"""When its Workload got the quota for it, in seconds since 1970 by the hub's clock."""
EARLIER_FAILURES_ANNOTATION = "berth.dev/earlier-failures"
"""The failed pods of the copies before it, since a Job's count may never fall."""
_ABOUT_FINALIZER = {
    "berth.dev/about-finalizer": f"The hub removes {COPY_FINALIZER} once it has read how this Job ended. "
    "If the hub is gone for good, remove it with kubectl edit."
}
_HUB_ONLY = ("managedBy", "suspend", "ttlSecondsAfterFinished")
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Copy(NamedTuple):
    cluster: str
    job: Job
    pods: JobPods = JobPods()
    is_abandoned: bool = False
    """The hub gave it up while its cluster was cut off."""

    @property
    def is_deleted(self) -> bool:
        return self.job.metadata.deletion_timestamp is not None

    @property
    def is_held(self) -> bool:
        """Whether it stays until the hub has read how it ended."""
        return COPY_FINALIZER in self.job.metadata.finalizers

    @property
    def is_live(self) -> bool:
        return not (self.is_deleted or self.job.status.outcome)

    @property
    def has_work(self) -> bool:
        """Whether removing it would lose any."""
        return bool(self.pods.running or self.job.status.succeeded)

    @property
    def outcome(self) -> Document | None:
        """How it ended by itself. Deleting a Job makes its pods fail or, if they exit cleanly, succeed."""
        outcome, deleted = self.job.status.outcome, self.job.metadata.deletion_timestamp
        if not (outcome and deleted):
            return outcome
        ended = self.job.status.ended_at or deleted
        # Times are whole seconds, and a TTL of 0 deletes a Job in the second in which it ends.
        wins_a_tie = outcome["type"] == "Complete" or "ttlSecondsAfterFinished" in self.job.spec
        return outcome if self.is_held and (ended < deleted or (ended == deleted and wins_a_tie)) else None

    @property
    def job_uid(self) -> str:
        return self.job.metadata.annotations.get(JOB_ANNOTATION, "")

    @property
    def workload_uid(self) -> str:
        return self.job.metadata.annotations.get(WORKLOAD_ANNOTATION, "")

    @property
    def status(self) -> JobStatus:
        """With the failures of the copies before it."""
        status = self.job.status
        return msgspec.structs.replace(
            status, failed=status.failed + self._number(EARLIER_FAILURES_ANNOTATION)
        )

    def belongs_to(self, job: Job | None, workload: Workload | None) -> bool:
        return bool(
            (job and self.job_uid == job.metadata.uid)
            or (workload and self.workload_uid == workload.metadata.uid)
        )

    def is_newer_than(self, workload: Workload) -> bool:
        """Whether it was sent after all that the Workload tells, as after a restore from a backup."""
        times = (each.last_transition_time or _LONG_AGO for each in workload.status.conditions)
        return self._number(RESERVED_ANNOTATION) > max(times, default=_LONG_AGO).timestamp()

    def unclaimed(self, job: Job, workload: Workload) -> Document | None:
        """The metadata that it lacks as the running copy of these two."""
        if self.is_held and (self.job_uid, self.workload_uid) == (job.metadata.uid, workload.metadata.uid):
            return None
        finalizers = list(dict.fromkeys([*self.job.metadata.finalizers, COPY_FINALIZER]))
        return {"annotations": _owners(job, workload), "finalizers": finalizers}

    def _number(self, annotation: str) -> int:
        text = self.job.metadata.annotations.get(annotation, "")
        return int(text) if text.isdecimal() and len(text) < 19 else 0


def copy_of(
    job: Job, workload: Workload, flavors: Iterable[Flavor], *, hub: str, berth_schedules: bool
) -> Document:
    """It carries nothing of Kueue's but the origin, so a Kueue on that cluster leaves it alone."""
    spec = {name: value for name, value in job.spec.items() if name not in _HUB_ONLY}
    template = spec["template"] = pod_template(job)
    if not spec.get("manualSelector"):
        spec.pop("selector", None)
    wanted, admission = min(job.pods, workload.spec.pod_sets[0].count), workload.status.admission
    pods = spec["parallelism"] = min(wanted, (admission.pods if admission else 0) or wanted)
    if limit := job.time_limit:
        spec["activeDeadlineSeconds"] = min(limit, spec.get("activeDeadlineSeconds") or limit)

    updates: list[Document] = [
        {"nodeSelector": each.node_labels, "tolerations": each.tolerations} for each in flavors
    ]
    updates += [update for check in workload.status.admission_checks for update in check.pod_set_updates]
    pod = convert(template, Pod)
    updates.append({"tolerations": device_tolerations(pod.spec)})
    if pod.spec.resource_claims and pod.spec.scheduler_name == SCHEDULER_NAME:
        template["spec"]["schedulerName"] = DEFAULT_SCHEDULER
    elif berth_schedules and _suits_berths_scheduler(pod):
        template["spec"]["schedulerName"] = SCHEDULER_NAME
        if 1 < pods == wanted and not gang_key(job.namespace, template["metadata"]["labels"]):
            updates.append(
                {"labels": {GANG_LABEL: job.metadata.uid}, "annotations": {GANG_SIZE_ANNOTATION: str(pods)}}
            )
    for update in updates:
        _update(template, update)

    reserved = workload.status.since("QuotaReserved")
    annotations = {
        HUB_ANNOTATION: hub,
        CLUSTER_ANNOTATION: workload.cluster,
        RESERVED_ANNOTATION: str(int(reserved.timestamp()) if reserved else 0),
        EARLIER_FAILURES_ANNOTATION: str(job.status.failed),
    }
    metadata = {
        "name": job.name,
        "labels": _portable(job.metadata.labels) | {ORIGIN_LABEL: "multikueue"},
        "annotations": _portable(job.metadata.annotations) | annotations | _owners(job, workload),
        "finalizers": [COPY_FINALIZER],
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _suits_berths_scheduler(pod: Pod) -> bool:
    """It refuses a pod with resource claims, or of another product's group."""
    return pod.spec.scheduler_name in REPLACEABLE_SCHEDULERS and not (
        pod.spec.resource_claims or why_not_alone(pod)
    )


def _owners(job: Job, workload: Workload) -> dict[str, str]:
    return {JOB_ANNOTATION: job.metadata.uid, WORKLOAD_ANNOTATION: workload.metadata.uid} | _ABOUT_FINALIZER


def _update(template: Document, update: Document) -> None:
    for part, name in (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")):
        if update.get(name):
            template[part][name] = {**(template[part].get(name) or {}), **update[name]}
    if update.get("tolerations"):
        template["spec"]["tolerations"] = [
            *(template["spec"].get("tolerations") or ()),
            *update["tolerations"],
        ]


def _portable(entries: Mapping[str, str]) -> dict[str, str]:
    left_behind = (f"{GROUP}/", "kubectl.kubernetes.io/last-applied-configuration")
    return {
        key: value
        for key, value in entries.items()
        if not key.startswith(left_behind) and key not in GENERATED_LABELS
    }
