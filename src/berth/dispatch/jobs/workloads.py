"""The Workload that stands for a job, and what to tell the job's owner."""

from collections.abc import Mapping

from berth.api.kueue import (
    GENERATION_ANNOTATION,
    JOB_UID_LABEL,
    KIND_ANNOTATION,
    PAUSED_ANNOTATION,
    PRIORITY_LABEL,
    QUEUE_LABEL,
    USER_ANNOTATION,
    WORKLOAD_FINALIZER,
    JobKey,
    Reference,
    Workload,
    WorkloadPriorityClass,
    WorkloadSpec,
)
from berth.api.meta import Labels, MetaWithFinalizers, OwnerReference
from berth.api.pod_policies import PriorityClass
from berth.dispatch.jobs.generic import GenericJob
from berth.errors import InputError


def workload_for(
    job: GenericJob,
    workload_classes: Mapping[str, WorkloadPriorityClass],
    pod_classes: Mapping[str, PriorityClass],
) -> Workload:
    """Raises InputError if the job cannot be queued, or names a WorkloadPriorityClass that does not exist."""
    job.check_dispatchable()
    own, resource, pod_sets = job.metadata, job.model.resource, job.pod_sets()
    chosen: WorkloadPriorityClass | PriorityClass | None
    if name := own.labels.get(PRIORITY_LABEL):
        if not (chosen := workload_classes.get(name)):
            raise InputError(
                f"WorkloadPriorityClass {name} does not exist; create it, or change {PRIORITY_LABEL}"
            )
    elif name := job.priority_class(pod_sets):
        chosen = pod_classes.get(name)
    else:
        defaults = [each for each in pod_classes.values() if each.global_default]
        chosen = min(defaults, key=lambda each: each.value, default=None)
    annotations = {GENERATION_ANNOTATION: job.version}
    if user := own.annotations.get(USER_ANNOTATION):
        annotations[USER_ANNOTATION] = user
    if resource.kind != "Job":
        annotations[KIND_ANNOTATION] = resource.kind
    metadata = MetaWithFinalizers(
        job.workload_name,
        namespace=own.namespace,
        labels=Labels({JOB_UID_LABEL: own.uid}),
        annotations=annotations,
        owner_references=(OwnerReference(resource.api_version, resource.kind, own.name, own.uid, True),),
        finalizers=(WORKLOAD_FINALIZER,),
    )
    reference = Reference(chosen.name, chosen.resource.kind, chosen.resource.group) if chosen else None
    queue = own.labels.get(QUEUE_LABEL, "")
    return Workload(
        metadata,
        WorkloadSpec(
            queue,
            pod_sets,
            chosen.value if chosen else 0,
            reference,
            maximum_execution_time_seconds=job.deadline,
        ),
    )


def is_made_from(workload: Workload, job: GenericJob) -> bool:
    """Whether it was made from this version of the job. Labels change without a new generation."""
    spec, labels = workload.spec, job.metadata.labels
    reference = spec.priority_class_ref
    named = reference.name if reference and reference.kind == WorkloadPriorityClass.resource.kind else ""
    return (
        workload.metadata.annotations.get(GENERATION_ANNOTATION) == job.version
        and spec.queue_name == labels.get(QUEUE_LABEL, "")
        and named == labels.get(PRIORITY_LABEL, "")
    )


def why_not_queued(job: GenericJob, workload: Workload) -> str:
    """Empty unless its owner holds it back."""
    if not workload.spec.active:
        paused = f"it is paused, as its Workload is deactivated; `{command('resume', job.key)}` queues it"
        return workload.metadata.annotations.get(PAUSED_ANNOTATION, paused)
    if job.spec.get("completions") != 0 and not any(each.count for each in workload.spec.pod_sets):
        if job.key.kind != "Job":
            return "it has no pods; raise its replicas to queue it"
        return "its parallelism is 0; raise it to queue the Job"  # Once it is sent, no change is passed on.
    return ""


def command(verb: str, job: JobKey) -> str:
    return f"berth {verb} {job.argument} -n {job.namespace}"


def suspend_warning(job: JobKey) -> str:
    pause, resume = command("pause", job), command("resume", job)
    return f"spec.suspend does not stop a dispatched Job. `{pause}` does, and `{resume}` queues it again"


def change_warning(field: str, job: JobKey) -> str:
    return (
        f"The change of {field} counts only once the Job is queued again, as after `{command('pause', job)}`"
    )
