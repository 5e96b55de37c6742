"""The copy of a hub job on a cluster: how it is made, whose it is, and how it ended."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from uuid import NAMESPACE_OID, uuid5

import msgspec
from msgspec import Struct

from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION, gang_key
from berth.api.gpu import PACKED_LABEL
from berth.api.kueue import GROUP, Document, PodSet, Workload
from berth.api.meta import Condition, Labels, MetaWithFinalizers, Object
from berth.api.multikueue import (
    CLUSTER_ANNOTATION,
    COPY_FINALIZER,
    HUB_ANNOTATION,
    ORIGIN_LABEL,
    UNSTARTED_ANNOTATION,
)
from berth.dispatch.actions import Update
from berth.dispatch.clusters.pods import JobPods
from berth.dispatch.jobs.custom import HELD_ANNOTATION, CustomJob
from berth.dispatch.jobs.dependencies import Names
from berth.dispatch.jobs.generic import COMPLETE, GenericJob
from berth.dispatch.jobs.kinds import POD_SET_ANNOTATION
from berth.dispatch.jobs.references import renamed
from berth.dispatch.jobs.workload_info import SCHEDULER_NAME, WorkloadInfo
from berth.dispatch.lifecycle import dependencies
from berth.dispatch.queue.queues import Queues
from berth.dispatch.queue.quota import flavors_of

JOB_ANNOTATION = "berth.dev/job-uid"
WORKLOAD_ANNOTATION = "berth.dev/workload-uid"
RESERVED_ANNOTATION = "berth.dev/quota-reserved-at"
"""When its Workload got the quota for it, in seconds since 1970 by the hub's clock."""
EARLIER_FAILURES_ANNOTATION = "berth.dev/earlier-failures"
"""The failed pods of the copies before it, since a Job's count may never fall."""
HAS_RUN_ANNOTATION = "berth.dev/has-run"
"""Only a batch Job's status counts all pods that have ended. This says of another kind that some ran."""
HELD_NODES_ANNOTATION = "berth.dev/held-nodes"
"""Those that the pods of a serving workload keep off, so that scaling it leaves its templates alone."""
_ABOUT_FINALIZER = {
    "berth.dev/about-finalizer": f"The hub removes {COPY_FINALIZER} once it has read how this Job ended. "
    "If the hub is gone for good, remove it with kubectl edit."
}
_LEFT_BEHIND = (
    f"{GROUP}/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    HELD_ANNOTATION,
    HAS_RUN_ANNOTATION,
    dependencies.USES_ANNOTATION,
)
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Copy(Struct, frozen=True, gc=False):
    cluster: str
    job: GenericJob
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
    def is_unstarted(self) -> bool:
        return self.job.suspended and UNSTARTED_ANNOTATION in self.job.metadata.annotations

    @property
    def is_live(self) -> bool:
        """Started, and neither ended nor deleted."""
        return not (self.job.outcome or self.is_deleted or self.is_unstarted)

    @property
    def has_work(self) -> bool:
        """Whether removing it would lose any."""
        return bool(self.pods.running or self.job.succeeded or self.has_run)

    @property
    def has_run(self) -> bool:
        job = self.job
        return isinstance(job, CustomJob) and (self.is_marked_as_run or job.has_ready_pods)

    @property
    def is_marked_as_run(self) -> bool:
        return HAS_RUN_ANNOTATION in self.job.metadata.annotations

    @property
    def held_nodes(self) -> list[str]:
        return self.job.metadata.annotations.get(HELD_NODES_ANNOTATION, "").split()

    @property
    def outcome(self) -> Condition | None:
        """How it ended by itself. Deleting a Job makes its pods fail or, if they exit cleanly, succeed."""
        outcome, deleted = self.job.outcome, self.job.metadata.deletion_timestamp
        if not (outcome and deleted):
            return outcome
        ended = outcome.last_transition_time or deleted
        # Times are whole seconds, and a TTL of 0 deletes a Job in the second in which it ends.
        wins_a_tie = outcome.type == COMPLETE or "ttlSecondsAfterFinished" in self.job.spec
        return outcome if self.is_held and (ended < deleted or (ended == deleted and wins_a_tie)) else None

    @property
    def ended_at(self) -> datetime | None:
        return self.job.outcome.last_transition_time if self.job.outcome else None

    @property
    def job_uid(self) -> str:
        return self.job.metadata.annotations.get(JOB_ANNOTATION, "")

    @property
    def workload_uid(self) -> str:
        return self.job.metadata.annotations.get(WORKLOAD_ANNOTATION, "")

    @property
    def earlier_failures(self) -> int:
        return self._number(EARLIER_FAILURES_ANNOTATION)

    def belongs_to(self, job: GenericJob | None, workload: Workload | None) -> bool:
        return bool(
            (job and self.job_uid == job.metadata.uid)
            or (workload and self.workload_uid == workload.metadata.uid)
        )

    def is_newer_than(self, workload: Workload) -> bool:
        """Whether it was sent after all that the Workload tells, as after a restore from a backup."""
        times = (each.last_transition_time or _LONG_AGO for each in workload.status.conditions)
        return self._number(RESERVED_ANNOTATION) > max(times, default=_LONG_AGO).timestamp()

    def start(self) -> Update:
        """Its controller writes its status meanwhile. A copy that has been deleted makes no pods."""
        spec, unmarked = self.job.spec_with_suspend(False), {UNSTARTED_ANNOTATION: None}
        return Update(self.job.item, self.cluster, spec, unmarked, any_version=True)

    def mark_as_run(self) -> Update:
        return Update(self.job.item, self.cluster, annotations={HAS_RUN_ANNOTATION: "true"}, any_version=True)

    def claim(self, job: GenericJob, workload: Workload) -> Update | None:
        """Gives it what it lacks as the running copy of these two."""
        if self.is_held and (self.job_uid, self.workload_uid) == (job.metadata.uid, workload.metadata.uid):
            return None
        finalizers = tuple(dict.fromkeys([*self.job.metadata.finalizers, COPY_FINALIZER]))
        return Update(self.job.item, self.cluster, annotations=_owners(job, workload), finalizers=finalizers)

    def _number(self, annotation: str) -> int:
        text = self.job.metadata.annotations.get(annotation, "")
        return int(text) if text.isdecimal() and len(text) < 19 else 0


def copy_of(
    job: GenericJob,
    workload: Workload,
    info: WorkloadInfo,
    queues: Queues,
    *,
    hub: str,
    berth_schedules: bool,
    held_nodes: Collection[str] = (),
    names: Names | None = None,
) -> Object:
    """It carries nothing of Kueue's but the origin, so a Kueue on that cluster leaves it alone."""
    admission, namespace = workload.status.admission, job.key.namespace
    assert admission
    admitted = {each.name: each.count for each in admission.pod_set_assignments}
    counts = [min(admitted.get(each.name) or each.count, each.count) for each in info.pod_sets]
    to_berth = berth_schedules and all(
        each.suits_berths_scheduler and (job.owns_templates or each.spec.scheduler_name == SCHEDULER_NAME)
        for each in info.pod_sets
    )
    is_whole = all(
        count == each.count or each.min_count for count, each in zip(counts, info.pod_sets, strict=True)
    )
    gangs = {}
    if to_berth and is_whole and not any(gang_key(namespace, each.labels) for each in info.pod_sets):
        gangs = _gang_marks(
            job, [PodSet(each.name, n) for each, n in zip(info.pod_sets, counts, strict=True)]
        )

    pod_sets = []
    for written, pods, count in zip(workload.spec.pod_sets, info.pod_sets, counts, strict=True):
        flavors = (queues.flavors.get(name) for name in flavors_of(admission, pods.name))
        updates: list[Document] = [
            {"nodeSelector": each.node_labels, "tolerations": each.tolerations} for each in flavors if each
        ]
        for check in workload.status.admission_checks:
            updates += [each for each in check.pod_set_updates if each.get("name", pods.name) == pods.name]
        updates += [{"tolerations": pods.device_tolerations}, gangs.get(pods.name, {})]
        if isinstance(job, CustomJob):
            updates += [{"annotations": {POD_SET_ANNOTATION: f"{job.key.kind}/{job.key.name}/{pods.name}"}}]
        updates += [{"labels": {PACKED_LABEL: "true"}}] * bool(to_berth and pods.device_tolerations)
        template = _updated(written.template, updates, SCHEDULER_NAME * to_berth)
        pod_sets.append(
            PodSet(pods.name, count, _keeping_off(template, held_nodes) if held_nodes else template)
        )

    reserved, generated = workload.status.since("QuotaReserved"), job.pod_labels("", "")
    annotations = {
        HUB_ANNOTATION: hub,
        CLUSTER_ANNOTATION: workload.cluster,
        RESERVED_ANNOTATION: str(int(reserved.timestamp()) if reserved else 0),
        EARLIER_FAILURES_ANNOTATION: str(job.failed),
        UNSTARTED_ANNOTATION: "true",
    }
    annotations |= job.copy_annotations() | dependencies.listed(names or {})
    if job.is_serving and held_nodes:
        annotations[HELD_NODES_ANNOTATION] = " ".join(sorted(held_nodes))
    metadata = MetaWithFinalizers(
        job.key.name,
        namespace=namespace,
        labels=Labels(_portable(job.metadata.labels, generated) | {ORIGIN_LABEL: "multikueue"}),
        annotations=_portable(job.metadata.annotations, {}) | annotations | _owners(job, workload),
        finalizers=(COPY_FINALIZER,),
    )
    return job.model(metadata, renamed(job.copy_spec(pod_sets), names or {}))  # type: ignore[call-arg]


def _gang_marks(job: GenericJob, pod_sets: list[PodSet]) -> dict[str, Document]:
    """By pod set. Each stage is a gang of its own, so that none waits for pods which are made later."""
    marks = dict[str, Document]()
    for stage, members in enumerate(job.gangs(pod_sets)):
        if (size := sum(members.values())) > 1:
            name = str(uuid5(NAMESPACE_OID, f"{job.metadata.uid} {stage}")) if stage else job.metadata.uid
            mark = {"labels": {GANG_LABEL: name}, "annotations": {GANG_SIZE_ANNOTATION: str(size)}}
            marks |= dict.fromkeys(members, mark)
    return marks


def _owners(job: GenericJob, workload: Workload) -> dict[str, str]:
    return {JOB_ANNOTATION: job.metadata.uid, WORKLOAD_ANNOTATION: workload.metadata.uid} | _ABOUT_FINALIZER


def _updated(template: Document, updates: list[Document], scheduler: str) -> Document:
    metadata, spec = dict(template.get("metadata") or {}), dict(template["spec"])
    if scheduler:
        spec["schedulerName"] = scheduler
    for update in updates:
        for part, name in (metadata, "labels"), (metadata, "annotations"), (spec, "nodeSelector"):
            if update.get(name):
                part[name] = {**(part.get(name) or {}), **update[name]}
        if update.get("tolerations"):
            spec["tolerations"] = [
                *(spec.get("tolerations") or ()),
                *msgspec.to_builtins(update["tolerations"]),
            ]
    return {"metadata": metadata, "spec": spec}


def _keeping_off(template: Document, nodes: Collection[str]) -> Document:
    """It is only a preference, so that a pod that is made again much later is not stuck."""
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in sorted(nodes)]
    affinity = template["spec"].get("affinity") or {}
    of_nodes = affinity.get("nodeAffinity") or {}
    preferred = [*(of_nodes.get(_PREFERRED) or ()), {"weight": 100, "preference": {"matchFields": fields}}]
    affinity = affinity | {"nodeAffinity": of_nodes | {_PREFERRED: preferred}}
    return template | {"spec": template["spec"] | {"affinity": affinity}}


def _portable(entries: Mapping[str, str], generated: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in entries.items()
        if not key.startswith(_LEFT_BEHIND) and key not in generated
    }
