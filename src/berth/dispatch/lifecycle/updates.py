"""Passing a change of a serving workload on to its copy.

Quota is taken before the copy grows, and given back after it has shrunk. The Workload's spec is written last,
so a change that was cut short is taken up again.
"""

from datetime import datetime

from msgspec.structs import replace

from berth.api.kueue import GENERATION_ANNOTATION, Workload
from berth.dispatch.actions import Actions, Event, Recharge, StepAgain, Update, UpdateStatus
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.jobs.workload_info import SCHEDULER_NAME
from berth.dispatch.lifecycle import dependencies, transitions
from berth.dispatch.lifecycle.copies import HELD_NODES_ANNOTATION, Copy, copy_of
from berth.dispatch.lifecycle.transitions import CHANGE_WAITS
from berth.dispatch.lifecycle.view import Resize, View

_LOOK_AGAIN_SECONDS = 2.0


def is_outdated(job: GenericJob, workload: Workload, copy: Copy) -> bool:
    """Also if it was scaled on its cluster, past the quota."""
    versions = {each.metadata.annotations.get(GENERATION_ANNOTATION) for each in (workload, copy.job.item)}
    assignments = workload.status.admission.pod_set_assignments if workload.status.admission else ()
    admitted = {each.name: each.count or 0 for each in assignments}
    return versions != {job.version} or not job.pods_due() == copy.job.pods_due() == admitted


def update(view: View, job: GenericJob, workload: Workload, copy: Copy, now: datetime) -> Actions:
    resize, said = view.resize, workload.status.message_if(CHANGE_WAITS, "True")
    if isinstance(resize, Resize):
        if not isinstance(changes := _changes(view, job, workload, copy, resize, now), str):
            yield from _in_order(job, workload, resize, changes)
            return
        resize = changes
    if resize:
        if said != (message := f"A change waits, and it runs on as it was: {resize.rstrip('.')}."):
            yield UpdateStatus(
                workload, transitions.with_conditions(workload, now, (CHANGE_WAITS, True, "Pending", message))
            )
            yield from () if said else [Event(job.item, "ChangeWaits", message)]
        yield StepAgain(_LOOK_AGAIN_SECONDS)
    elif said:
        yield UpdateStatus(workload, transitions.without(workload, CHANGE_WAITS))


def _in_order(job: GenericJob, workload: Workload, resize: Resize, changes: Actions) -> Actions:
    status = replace(transitions.without(workload, CHANGE_WAITS), admission=resize.admission)
    if resize.grows:
        yield Recharge(resize.admission)
        yield UpdateStatus(workload, status)
    yield from changes
    if not resize.grows and status != workload.status:
        yield UpdateStatus(workload, status)
    spec = replace(workload.spec, pod_sets=resize.pod_sets)
    yield Update(workload, spec=spec, annotations={GENERATION_ANNOTATION: job.version})


def _changes(
    view: View, job: GenericJob, workload: Workload, copy: Copy, resize: Resize, now: datetime
) -> Actions | str:
    """If it is only scaled, its pods keep their files and their scheduler, and so none is replaced."""
    there, item = view.assigned.dependencies, copy.job.item
    is_scaled = [each.template for each in resize.pod_sets] == [
        each.template for each in workload.spec.pod_sets
    ]
    kept = dependencies.names_of(item) if is_scaled else {}
    references = [each for each in resize.info.references if each[:2] not in kept]
    names, problem = there.names(job.key.namespace, references, may_rename=True)
    if problem:
        return f"on {copy.cluster}, {problem}"
    schedulers = {each.template["spec"].get("schedulerName") for each in copy.job.pod_sets()}
    resized = replace(
        workload,
        spec=replace(workload.spec, pod_sets=resize.pod_sets),
        status=replace(workload.status, admission=resize.admission),
    )
    wanted = copy_of(
        job,
        resized,
        resize.info,
        view.configuration.queues,
        hub=view.settings.hub,
        berth_schedules=SCHEDULER_NAME in schedulers if is_scaled else view.assigned.berth_schedules,
        held_nodes=copy.held_nodes if is_scaled else (),
        names=kept | names,
    )

    def requests() -> Actions:
        if (listed := dependencies.names_of(wanted)) != (earlier := dependencies.names_of(item)):
            yield Update(item, copy.cluster, annotations=dependencies.relisted(listed, earlier))
            yield from dependencies.provide(wanted, there, copy.cluster, now)
        marks = {
            key: wanted.metadata.annotations.get(key)
            for key in (*job.copy_annotations(), HELD_NODES_ANNOTATION)
        }
        yield Update(item, copy.cluster, adapted(wanted).spec_with_suspend(False), marks)

    return requests()
