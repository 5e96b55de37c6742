"""Taking a queued Job from the hub's own Job controller, which is possible only as it is created."""

from typing import Any

from berth.dispatch.api import MULTIKUEUE, ORIGIN_LABEL, QUEUE_LABEL
from berth.errors import InputError
from berth.objects.meta import Model, ObjectMeta

PATH = "/berth/jobs"
CONFIGURATION = "berth-jobs"


class _Spec(Model):
    suspend: bool = False
    managed_by: str | None = None


class Job(Model):
    metadata: ObjectMeta = ObjectMeta()
    spec: _Spec = _Spec()


def admit(job: Job, old: Job | None) -> list[dict[str, Any]]:
    """The JSON patch for a Job that is created or, with `old`, changed. Raises InputError to refuse it."""
    queue = job.metadata.labels.get(QUEUE_LABEL)
    if queue == "":
        raise InputError(f"the label {QUEUE_LABEL} is empty; name a LocalQueue, or remove the label")
    if old:
        _check_change(old, queue)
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


def _check_change(old: Job, queue: str | None) -> None:
    before = old.metadata.labels.get(QUEUE_LABEL)
    if before is None and queue is not None:
        raise InputError(
            f"the label {QUEUE_LABEL} cannot be added to a Job that exists; create a new Job with it"
        )
    if before != queue and not old.spec.suspend:
        raise InputError(f"the label {QUEUE_LABEL} cannot change unless the Job is suspended")


def webhook(client_config: dict[str, Any]) -> dict[str, Any]:
    """It fails closed, so of all updates it sees only those of the queue: no other may need the hub."""
    queue_of = f"metadata.?labels[?'{QUEUE_LABEL}']"
    return {
        "name": "jobs.berth.dev",
        "clientConfig": client_config,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "reinvocationPolicy": "IfNeeded",
        "timeoutSeconds": 10,
        "rules": [
            {
                "apiGroups": ["batch"],
                "apiVersions": ["v1"],
                "resources": ["jobs"],
                "operations": ["CREATE", "UPDATE"],
                "scope": "Namespaced",
            }
        ],
        "objectSelector": {
            "matchExpressions": [
                {"key": QUEUE_LABEL, "operator": "Exists"},
                {"key": ORIGIN_LABEL, "operator": "DoesNotExist"},
            ]
        },
        "matchConditions": [
            {
                "name": "created-or-moved",
                "expression": f"oldObject == null || object.{queue_of} != oldObject.{queue_of}",
            }
        ],
    }
