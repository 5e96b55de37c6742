"""Keeping a queued job of any other kind than the batch Job from running on the hub."""

from collections.abc import Iterable
from typing import Any

from berth.api.kueue import QUEUE_LABEL, USER_ANNOTATION, Document
from berth.api.multikueue import ORIGIN_LABEL
from berth.dispatch.jobs.custom import HELD_ANNOTATION, CustomJob
from berth.dispatch.jobs.workloads import change_warning, suspend_warning
from berth.dispatch.webhook import jobs
from berth.errors import InputError

PATH = "/berth/kinds"


def admit(job: CustomJob, old: CustomJob | None, user: str, owners: Iterable[str]) -> list[Document]:
    """The JSON patch. An object of one of the kinds of `owners` answers for its own. Raises InputError."""
    metadata, queue = job.metadata, job.metadata.labels.get(QUEUE_LABEL)
    if ORIGIN_LABEL in metadata.labels or (metadata.controller and metadata.controller.kind in owners):
        return []
    jobs.check_queue(queue)
    if old:
        if queue is None and old.is_dispatched and not old.is_mirrored:
            raise InputError(f"the label {QUEUE_LABEL} cannot be removed; delete the {job.key.kind} instead")
        is_movable = old.suspended or not old.is_mirrored
        jobs.check_change(job.key.kind, old.metadata.labels.get(QUEUE_LABEL), queue, is_movable=is_movable)
    patch = jobs.name_user(metadata, old.metadata if old else None, user)
    if (old.is_mirrored or not old.is_dispatched) if old else queue is None:
        return patch
    job.check_dispatchable()
    if (spec := job.held_spec()) != job.spec:
        patch.append({"op": "add", "path": "/spec", "value": spec})
    if not job.is_mirrored and HELD_ANNOTATION not in metadata.annotations:
        if not metadata.annotations and not any(each["path"] == "/metadata/annotations" for each in patch):
            patch.append({"op": "add", "path": "/metadata/annotations", "value": {}})
        path = f"/metadata/annotations/{HELD_ANNOTATION.replace('/', '~1')}"
        patch.append({"op": "add", "path": path, "value": "true"})
    return patch


def warnings(job: CustomJob, old: CustomJob | None) -> list[str]:
    """Of the changes to a job that runs which berth does not pass on."""
    if not (old and old.is_dispatched and old.is_mirrored) or old.suspended:
        return []
    found = [suspend_warning(job.key)] * job.suspended
    return found + [change_warning("spec", job.key)] * (not job.is_serving and job.version != old.version)


def webhooks(client_config: dict[str, Any], adapters: Iterable[type[CustomJob]]) -> list[Document]:
    """A kind without managedBy is held anew at each change of its spec, so that change needs the hub too."""
    fields = f"labels[?'{QUEUE_LABEL}']", f"annotations[?'{USER_ANNOTATION}']"
    moved = " || ".join(f"object.metadata.?{each} != oldObject.metadata.?{each}" for each in fields)
    mark, respecified = f"metadata.?annotations[?'{HELD_ANNOTATION}']", "object.?spec != oldObject.?spec"
    unheld = f"oldObject.{mark}.hasValue() && ({respecified} || !object.{mark}.hasValue())"
    resources = [each.model.resource for each in adapters]
    holding = f"oldObject == null || {moved} || ({unheld})"
    changed = f"oldObject != null && !oldObject.{mark}.hasValue() && {respecified}"
    return [
        jobs.webhook("kinds.berth.dev", client_config, "created-or-moved", holding, resources),
        jobs.webhook("kind-warnings.berth.dev", client_config, "changed", changed, resources)
        | jobs.ONLY_WARNS,
    ]
