"""The adapter of Kubeflow's TrainJobs. Each runs as the JobSet of its runtime, with its own changes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from berth.api import job_kinds
from berth.api.codec import FieldError
from berth.api.kueue import Document, PodSet
from berth.api.meta import object_key
from berth.api.pod import Pod
from berth.api.topology import TOPOLOGY_ANNOTATIONS
from berth.dispatch.jobs.custom import Part, UndispatchableError, digest
from berth.dispatch.jobs.documents import at, count_at, map_at, maps_at, text_at, with_value
from berth.dispatch.jobs.generic import COMPLETE, FAILED
from berth.dispatch.jobs.job_set import JobSet
from berth.dispatch.jobs.references import RUNTIME_ANNOTATION

_STEP = "template", "metadata", "labels", "trainer.kubeflow.org/trainjob-ancestor-step"
_POD = "template", "spec", "template"
_NODE = "node"
_MANAGER = "berth.dev/dispatch"
_PATCHED = "nodeSelector", "tolerations", "affinity"


class TrainJob(JobSet):
    model = job_kinds.TrainJob
    operator = "trainer.kubeflow.org/trainjob-controller"
    deadline_path = ("activeDeadlineSeconds",)
    ending_types = COMPLETE, FAILED
    jobs_field = "jobsStatus"
    owns_templates = False

    @classmethod
    def owner_of(cls, pod: Pod) -> None:
        """Its pods look like those of a JobSet."""

    @property
    def version(self) -> str:
        with suppress(FieldError):
            return digest({"job": super().version}, self._runtime().spec)
        return super().version

    @property
    def readiness(self) -> tuple[bool, str]:
        with suppress(FieldError):
            return super().readiness
        return self.has_ready_pods, "Its runtime is not on the hub"

    def unhonoured(self, pod_sets: Sequence[PodSet]) -> list[str]:
        """Only its runtime can name berth's scheduler, which finds a domain."""
        others = (each.template for each in pod_sets if each.template["spec"].get("schedulerName") != "berth")
        marks = (key for each in others for key in each["metadata"]["annotations"])
        return super().unhonoured(pod_sets) + sorted(TOPOLOGY_ANNOTATIONS.intersection(marks))

    def job_set(self) -> Document:
        runtime = self._runtime().spec
        spec = map_at(runtime, "template", "spec")
        for patch in maps_at(self.spec, "runtimePatches"):
            spec = _merged(spec, map_at(patch, "trainingRuntimeSpec", "template", "spec"))
        jobs = [self._changed(each, map_at(runtime, "mlPolicy")) for each in maps_at(spec, "replicatedJobs")]
        return spec | {"replicatedJobs": jobs}

    def _runtime(self) -> job_kinds.Runtime:
        name, is_local = text_at(self.spec, "runtimeRef", "name"), at(self.spec, "runtimeRef", "kind")
        model = (
            job_kinds.TrainingRuntime if is_local == "TrainingRuntime" else job_kinds.ClusterTrainingRuntime
        )
        key = object_key(self.key.namespace * model.resource.namespaced, name)
        if not (found := self.runtimes(model).get(key)):
            problem = f"{model.resource.kind} {key} does not exist; create it beside the TrainJob too"
            raise UndispatchableError("spec.runtimeRef", problem)
        assert isinstance(found, job_kinds.Runtime)
        return found

    def _changed(self, job: Document, policy: Document) -> Document:
        """One of the runtime's replicated Jobs."""
        step, trainer, mpi = text_at(job, *_STEP), map_at(self.spec, "trainer"), at(policy, "mpi")
        nodes = count_at(self.spec, "trainer", "numNodes", default=count_at(policy, "numNodes"))
        container, pods = Document(), None
        if step == "trainer":
            container = {"name": _NODE, "resources": map_at(trainer, "resourcesPerNode")}
            container |= {field: trainer[field] for field in ("image", "env") if trainer.get(field)}
            pods = nodes if mpi is None else 1
        elif mpi is not None and job.get("name") == _NODE:
            launcher_is_one = at(mpi, "runLauncherAsNode") is True
            resources = map_at(trainer, "resourcesPerNode") if launcher_is_one else {}
            container, pods = {"name": _NODE, "resources": resources}, max(nodes - launcher_is_one, 1)
        elif secret := at(self.spec, "initializer", step.removesuffix("-initializer"), "secretRef"):
            container = {"name": step, "envFrom": [{"secretRef": secret}]}
        change: Document = {"replicas": 1} if step else {}
        if pods is not None:
            change["template"] = {"spec": {"parallelism": pods, "completions": pods}}
        if any(
            each.get("name") == container.get("name") for each in maps_at(job, *_POD, "spec", "containers")
        ):
            change = with_value(change, (*_POD, "spec", "containers"), [container])
        changed: Document = _merged(job, change)
        return changed

    def _template(self, part: Part) -> Document:
        runtime = self._runtime()
        mark = "metadata", "annotations", RUNTIME_ANNOTATION
        marked: Document = with_value(
            super()._template(part), mark, f"{runtime.resource.kind}/{runtime.name}"
        )
        return marked

    def _with_templates(self, spec: Document, pod_sets: Sequence[PodSet]) -> Document:
        jobs = []
        for each in pod_sets:
            pod = {field: value for field in _PATCHED if (value := each.template["spec"].get(field))}
            jobs.append(
                with_value({"name": each.name}, _POD, {"metadata": each.template["metadata"], "spec": pod})
            )
        patch = {"manager": _MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
        others = [each for each in maps_at(spec, "runtimePatches") if each.get("manager") != _MANAGER]
        return spec | {"runtimePatches": [*others, patch]}


def _merged(base: Any, patch: Any) -> Any:
    """Lists of named items are merged by name, and others are replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {field: _merged(base.get(field), value) for field, value in patch.items()}
    if (
        isinstance(base, list)
        and isinstance(patch, list)
        and all(text_at(each, "name") for each in base + patch)
    ):
        by_name = _merged(*({each["name"]: each for each in items} for items in (base, patch)))
        return list(by_name.values())
    return patch
