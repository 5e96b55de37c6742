"""Naming the workloads, and all of Kueue's, that a plan's input has and its answer leaves out."""

from collections.abc import Container, Iterator
from typing import Any

from berth.api import batch
from berth.api.foreign_groups import KUEUE_GROUP, KUEUE_SIZE
from berth.api.job_kinds import JOB_KINDS, JobObject
from berth.api.meta import Object
from berth.api.multikueue import ORIGIN_LABEL
from berth.api.topology import TOPOLOGY_ANNOTATIONS, Topology
from berth.manifests.reader import Manifest
from berth.plan.snapshot import KINDS, Snapshot, is_another_products

_KUEUE = "kueue.x-k8s.io"
_QUEUE_LABEL = f"{_KUEUE}/queue-name"
_OF_PODS = frozenset((*TOPOLOGY_ANNOTATIONS, KUEUE_GROUP, KUEUE_SIZE))
"""What the scheduler honours."""
_NO_CLUSTER = "queues are planned only with --cluster"
_PLANNED = ("Pod", "Deployment", "ReplicaSet", "ReplicationController", "DaemonSet", "StatefulSet", "Job")
_WITHOUT_TEMPLATE = ("SparkApplication", "Workflow", "PipelineRun", "TaskRun")
"""They make pods, and need not hold a pod template."""
_OWN_KINDS = {kind.lower() for kind in (*KINDS, *_PLANNED)}
"""In another group, they are named as mistakes where they are read."""


class PassedOver:
    def __init__(self, snapshot: Snapshot, *, dispatching: bool = False) -> None:
        self._snapshot, self._findings = snapshot, snapshot.findings
        self._dispatching = dispatching
        self._queued_jobs: set[str] = set()
        self._workloads: list[tuple[str, str]] = []
        """Each of the hub's, with the name of its Job."""

    def note(self, manifest: Manifest, cluster: str = "") -> None:
        """No cluster means the main input."""
        if cluster and ORIGIN_LABEL in _at(manifest.body, "metadata", "labels"):
            return  # The hub has sent it.
        if cluster:
            unread = "berth reads Kueue's objects only on the hub"
        else:
            unread = "" if self._dispatching else _NO_CLUSTER
        if manifest.group == _KUEUE:
            if manifest.kind == Topology.resource.kind and (cluster or not self._dispatching):
                return  # The scheduler reads it.
            self._note_kueues(manifest, unread)
        elif not self._snapshot.reads(manifest):
            if is_another_products(manifest.group) or manifest.kind.lower() not in _OWN_KINDS:
                self._note_other(manifest)
        elif manifest.kind in _PLANNED or ("." in manifest.group and self._job_model(manifest)):
            self._note_planned(manifest, unread)

    def note_kueues(self, manifest: Manifest, *, is_read: bool) -> None:
        """One of the main input."""
        self._note_kueues(manifest, "" if is_read else _NO_CLUSTER)

    def finish(self) -> None:
        """Once all the input is noted."""
        for workload, job in self._workloads:
            if job not in self._queued_jobs:
                problem = "passed over, as no queued Job in the input owns it"
                self._findings.name(workload, problem)

    def _note_kueues(self, manifest: Manifest, unread: str) -> None:
        from berth.plan import kueue_fields

        if unknown := kueue_fields.unknown(manifest):
            self._findings.name(manifest, f"Kueue has no field {', '.join(unknown)}; correct or remove it")
        if not kueue_fields.is_read(manifest.kind):
            self._findings.name(manifest, f"passed over, as berth does not honour a {manifest.kind}")
        elif unread:
            self._findings.name(manifest, f"passed over, as {unread}")
        elif manifest.kind == "Workload":
            owners = _at(manifest.body, "metadata").get("ownerReferences")
            owner = _at(owners[0]) if isinstance(owners, list) and owners else {}
            if owner and not _at(manifest.body, "status", "admission"):  # Any other holds its quota.
                self._workloads.append((str(manifest), _key(manifest, owner.get("kind"), owner.get("name"))))
        else:
            ignored = [each for each in kueue_fields.unhonoured(manifest) if each not in unknown]
            self._name_ignored(manifest, ignored + _kueue_keys(manifest.body))

    def _note_other(self, manifest: Manifest) -> None:
        if _is_queued(manifest):
            problem = f"passed over, with its label {_QUEUE_LABEL}: no JobKind declares its kind"
            self._findings.name(manifest, problem)
        elif manifest.kind in _WITHOUT_TEMPLATE or _holds_pod_template(manifest):
            fix = "add its pods to the input to have them decided"
            self._findings.name(manifest, f"passed over, as plan makes no pods for this kind; {fix}")

    def _note_planned(self, manifest: Manifest, unread: str) -> None:
        spec = _at(manifest.body, "spec")
        if manifest.kind == "Pod":
            # A dump has many that are alike, and those that have a node are not decided.
            if not spec.get("nodeName") and (keys := _kueue_keys(manifest.body, _OF_PODS)):
                self._findings.warn(manifest, f"berth does not honour {', '.join(keys)}")
            return
        on_pods = [key for each in _templates_in(spec) for key in _kueue_keys(each, _OF_PODS)]
        keys, model = _kueue_keys(manifest.body) + on_pods, self._job_model(manifest)
        if not _is_queued(manifest):
            self._name_ignored(manifest, keys)
        elif not model or unread:
            why = unread if model else "berth does not dispatch its kind"
            self._findings.name(manifest, f"planned without {', '.join(dict.fromkeys(keys))}, as {why}")
        else:
            from berth.plan import kueue_fields

            self._queued_jobs.add(_key(manifest, manifest.kind, _at(manifest.body, "metadata").get("name")))
            self._name_ignored(manifest, kueue_fields.unhonoured_of_job(manifest, model) + on_pods)

    def _job_model(self, manifest: Manifest) -> type[Object] | None:
        """If its kind can be dispatched."""
        declared = (each for each in self._snapshot.models() if issubclass(each, JobObject))
        written = manifest.body["apiVersion"], manifest.kind
        models: list[type[Object]] = [batch.Job, *JOB_KINDS, *declared]
        return next(
            (each for each in models if (each.resource.api_version, each.resource.kind) == written), None
        )

    def _name_ignored(self, manifest: Manifest, fields: list[str]) -> None:
        if fields:
            self._findings.name(manifest, f"berth does not honour {', '.join(dict.fromkeys(fields))}")


def _at(value: Any, *path: str) -> dict[str, Any]:
    """Empty where the input has no map. What is malformed is reported where it is read."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _key(manifest: Manifest, kind: object, name: object) -> str:
    return f"{kind} {_at(manifest.body, 'metadata').get('namespace') or 'default'}/{name}"


def _is_queued(manifest: Manifest) -> bool:
    return _QUEUE_LABEL in _at(manifest.body, "metadata", "labels")


def _kueue_keys(holder: dict[str, Any], honoured: Container[str] = ()) -> list[str]:
    keys = (*_at(holder, "metadata", "labels"), *_at(holder, "metadata", "annotations"))
    return [key for key in keys if f"{_KUEUE}/" in str(key) and key not in honoured]


def _holds_pod_template(manifest: Manifest) -> bool:
    if manifest.kind == "ControllerRevision":  # the past of a workload, which makes no pods
        return False
    content = [value for name, value in manifest.body.items() if name not in ("metadata", "status")]
    return any(isinstance(each.get("containers"), list) for each in _maps_in(content))


def _templates_in(spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (each for each in _maps_in([spec]) if "containers" in _at(each, "spec"))


def _maps_in(values: list[Any]) -> Iterator[dict[str, Any]]:
    while values:
        value = values.pop()
        if isinstance(value, dict):
            yield value
            values.extend(value.values())
        elif isinstance(value, list):
            values.extend(value)
