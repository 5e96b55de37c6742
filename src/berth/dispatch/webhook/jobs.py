"""Taking a queued Job from the hub's own Job controller, which is possible only as it is created."""

from collections.abc import Iterable
from typing import Any

from berth.api import batch
from berth.api.kueue import MULTIKUEUE, PRIORITY_LABEL, QUEUE_LABEL, USER_ANNOTATION, JobKey
from berth.api.meta import Model, ObjectMeta, Resource
from berth.api.multikueue import JOB_WEBHOOK, ORIGIN_LABEL
from berth.dispatch.jobs.workloads import change_warning, suspend_warning
from berth.errors import InputError

PATH = "/berth/jobs"
CONFIGURATION = JOB_WEBHOOK
ONLY_WARNS = {"failurePolicy": "Ignore", "timeoutSeconds": 2}


class _Spec(Model):
    suspend: bool = False
    parallelism: int = 1
    managed_by: str | None = None


class Job(Model):
    metadata: ObjectMeta = ObjectMeta()
    spec: _Spec = _Spec()


def admit(job: Job, old: Job | None) -> list[dict[str, Any]]:
    """The JSON patch for a Job that is created or, with `old`, changed. Raises InputError to refuse it."""
    queue = job.metadata.labels.get(QUEUE_LABEL)
    check_queue(queue)
    if old:
        check_change("Job", old.metadata.labels.get(QUEUE_LABEL), queue, is_movable=old.spec.suspend)
    if old or queue is None or ORIGIN_LABEL in job.metadata.labels:
        return []
    if job.spec.managed_by not in (None, MULTIKUEUE):
        raise InputError(
            f"spec.managedBy is {job.spec.managed_by!r}, but berth manages a Job "
            f"with the label {QUEUE_LABEL}; remove one of the two"
        )
    return [
        {"op": "add", "path": "/spec/suspend", "value": True},
        {"op": "add", "path": "/spec/managedBy", "value": MULTIKUEUE},
    ]


def name_user(job: ObjectMeta, old: ObjectMeta | None, user: str) -> list[dict[str, Any]]:
    """The JSON patch that says who created a job of any kind, or undoes a change of that."""
    wanted = old.annotations.get(USER_ANNOTATION) if old else user
    if job.annotations.get(USER_ANNOTATION) == wanted:
        return []
    if not job.annotations:
        return [{"op": "add", "path": "/metadata/annotations", "value": {USER_ANNOTATION: wanted}}]
    path = f"/metadata/annotations/{USER_ANNOTATION.replace('/', '~1')}"
    return [
        {"op": "remove", "path": path} if wanted is None else {"op": "add", "path": path, "value": wanted}
    ]


def warnings(job: Job, old: Job | None) -> list[str]:
    """Of the changes to a Job that runs which berth does not pass on."""
    if not old or old.spec.suspend or old.spec.managed_by != MULTIKUEUE:
        return []
    key = JobKey("Job", job.metadata.namespace, job.metadata.name)
    changed = {
        PRIORITY_LABEL: job.metadata.labels.get(PRIORITY_LABEL) != old.metadata.labels.get(PRIORITY_LABEL),
        "spec.parallelism": job.spec.parallelism != old.spec.parallelism,
    }
    found = [change_warning(field, key) for field in changed if changed[field]]
    return [suspend_warning(key), *found] if job.spec.suspend else found


def check_queue(queue: str | None) -> None:
    if queue == "":
        raise InputError(f"the label {QUEUE_LABEL} is empty; name a LocalQueue, or remove the label")


def check_change(kind: str, before: str | None, queue: str | None, *, is_movable: bool) -> None:
    if before is None and queue is not None:
        raise InputError(
            f"the label {QUEUE_LABEL} cannot be added to a {kind} that exists; create a new {kind} with it"
        )
    if before != queue and not is_movable:
        raise InputError(f"the label {QUEUE_LABEL} cannot change unless the {kind} is suspended")


def webhooks(client_config: dict[str, Any]) -> list[dict[str, Any]]:
    """The first fails closed, so it sees only updates of the queue or the user: no other may need the hub."""
    queue, priority = (f"metadata.?labels[?'{label}']" for label in (QUEUE_LABEL, PRIORITY_LABEL))
    user = f"metadata.?annotations[?'{USER_ANNOTATION}']"
    moved = f"oldObject == null || object.{queue} != oldObject.{queue} || object.{user} != oldObject.{user}"
    changes = (
        f"object.{each} != oldObject.{each}" for each in ("spec.?suspend", "spec.?parallelism", priority)
    )
    changed = f"oldObject != null && !oldObject.spec.?suspend.orValue(false) && ({' || '.join(changes)})"
    return [
        webhook("jobs.berth.dev", client_config, "created-or-moved", moved, [batch.Job.resource]),
        webhook(
            "job-warnings.berth.dev", client_config, "changed-while-running", changed, [batch.Job.resource]
        )
        | ONLY_WARNS,
    ]


def webhook(
    name: str, client_config: dict[str, Any], condition: str, expression: str, resources: Iterable[Resource]
) -> dict[str, Any]:
    return {
        "name": name,
        "clientConfig": client_config,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "reinvocationPolicy": "IfNeeded",
        "timeoutSeconds": 10,
        "rules": [
            {
                "apiGroups": [each.group],
                "apiVersions": [each.api_version.rpartition("/")[2]],
                "resources": [each.plural],
                "operations": ["CREATE", "UPDATE"],
                "scope": "Namespaced",
            }
            for each in resources
        ],
        "objectSelector": {
            "matchExpressions": [
                {"key": QUEUE_LABEL, "operator": "Exists"},
                {"key": ORIGIN_LABEL, "operator": "DoesNotExist"},
            ]
        },
        "matchConditions": [{"name": condition, "expression": expression}],
    }
