"""The adapters of PyTorchJobs and MPIJobs."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from berth.api import job_kinds
from berth.api.kueue import Document, PodSet
from berth.api.meta import Condition
from berth.api.pod import Pod
from berth.dispatch.jobs.custom import CustomJob, Part
from berth.dispatch.jobs.documents import at, count_at, map_at, number_at, text_at, with_value
from berth.dispatch.jobs.generic import FAILED, Runtimes, no_runtimes

_LABELS = "training.kubeflow.org/"
_CLEAN_UP = "runPolicy", "cleanPodPolicy"


class _KubeflowJob(CustomJob):
    suspend_path, managed_by_path = ("runPolicy", "suspend"), ("runPolicy", "managedBy")
    deadline_path = "runPolicy", "activeDeadlineSeconds"
    hub_only = (("runPolicy", "ttlSecondsAfterFinished"),)
    ending_types = "Succeeded", FAILED
    name_label = f"{_LABELS}job-name"
    replicas_field: ClassVar[str]
    roles: ClassVar[tuple[str, str]]
    operator_label: ClassVar[str]

    def __init__(self, item: job_kinds.JobObject, runtimes: Runtimes = no_runtimes) -> None:
        super().__init__(item, runtimes)
        self.succeeded, self.failed = self._total("succeeded"), self._total("failed")

    def parts(self) -> Iterator[Part]:
        for role in self.roles:
            if at(self.spec, *(path := (self.replicas_field, role))):
                yield Part(
                    role, count_at(self.spec, *path, "replicas"), (*path, "template"), self._stage(role)
                )

    @classmethod
    def owner_of(cls, pod: Pod) -> tuple[str, str] | None:
        is_own = pod.metadata.labels.get(f"{_LABELS}operator-name") == cls.operator_label
        return super().owner_of(pod) if is_own else None

    @property
    def readiness(self) -> tuple[bool, str]:
        return bool(self._condition("Running")), f"{self._total('active')} pods are active"

    def priority_class(self, pod_sets: Sequence[PodSet]) -> str:
        own = text_at(self.spec, "runPolicy", "schedulingPolicy", "priorityClass")
        return own or super().priority_class(pod_sets)

    def copy_spec(self, pod_sets: Sequence[PodSet]) -> Document:
        """By default its workers would outlast it, and so its quota."""
        spec = super().copy_spec(pod_sets)
        return spec if at(spec, *_CLEAN_UP) == "All" else with_value(spec, _CLEAN_UP, "Running")

    def _stage(self, role: str) -> int:
        return 0

    def _total(self, counter: str) -> int:
        return sum(number_at(each, counter) for each in map_at(self.status, "replicaStatuses").values())

    def _status_with(self, condition: Condition) -> Document:
        return super()._status_with(condition) | {"replicaStatuses": {}}


class PyTorchJob(_KubeflowJob):
    model = job_kinds.PyTorchJob
    operator, operator_label = "kubeflow.org/training-operator", "pytorchjob-controller"
    pod_set_label = f"{_LABELS}replica-type"
    replicas_field, roles = "pytorchReplicaSpecs", ("Master", "Worker")


class MPIJob(_KubeflowJob):
    model = job_kinds.MPIJob
    operator, operator_label = "kubeflow.org/mpi-operator", "mpi-operator"
    pod_set_label = f"{_LABELS}job-role"
    replicas_field, roles = "mpiReplicaSpecs", ("Launcher", "Worker")

    def _stage(self, role: str) -> int:
        return role == "Launcher" and self.spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
