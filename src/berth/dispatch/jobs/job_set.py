"""The adapter of JobSets."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from berth.api import job_kinds
from berth.api.kueue import Document, PodSet
from berth.api.topology import SLICE_LEVEL, SLICE_SIZE
from berth.dispatch.jobs.custom import CustomJob, Part
from berth.dispatch.jobs.disruptions import ignoring_disruptions
from berth.dispatch.jobs.documents import at, count_at, map_at, maps_at, number_at, text_at, with_value
from berth.dispatch.jobs.generic import FAILED, Runtimes, no_runtimes

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
"""With it, a Job's other pods are made only once its first has a node."""


class JobSet(CustomJob):
    model: ClassVar[type[job_kinds.JobObject]] = job_kinds.JobSet
    operator = "jobset.sigs.k8s.io/jobset-controller"
    hub_only = (("ttlSecondsAfterFinished",),)
    ending_types = "Completed", FAILED
    name_label, pod_set_label = "jobset.sigs.k8s.io/jobset-name", "jobset.sigs.k8s.io/replicatedjob-name"
    jobs_field = "replicatedJobsStatus"

    def __init__(self, item: job_kinds.JobObject, runtimes: Runtimes = no_runtimes) -> None:
        super().__init__(item, runtimes)
        self._jobs = {text_at(each, "name"): each for each in maps_at(self.status, self.jobs_field)}
        self.succeeded, self.failed = self._total("succeeded"), self._total("failed")

    def job_set(self) -> Document:
        """Its spec. Raises FieldError."""
        return self.spec

    def parts(self) -> Iterator[Part]:
        spec, stages = self.job_set(), dict[str, int]()
        in_order = at(spec, "startupPolicy", "startupPolicyOrder") == "InOrder"
        for index, job in enumerate(maps_at(spec, "replicatedJobs")):
            name, path = text_at(job, "name"), ("replicatedJobs", index, "template", "spec", "template")
            earlier = (stages.get(text_at(each, "name"), 0) for each in maps_at(job, "dependsOn"))
            stages[name] = index if in_order else max(earlier, default=-1) + 1
            marks = *self.metadata.annotations, *map_at(job, "template", "metadata", "annotations")
            pods = count_at(spec, "replicatedJobs", index, "replicas") * _width(spec, index)
            yield Part(name, pods, path, stages[name], _EXCLUSIVE not in marks, template=map_at(spec, *path))

    def copy_spec(self, pod_sets: Sequence[PodSet]) -> Document:
        spec = super().copy_spec(pod_sets)
        for index, _ in enumerate(maps_at(spec, "replicatedJobs")):
            path = "replicatedJobs", index, "template", "spec"
            spec = with_value(spec, path, ignoring_disruptions(map_at(spec, *path)))
        return spec

    @property
    def has_ready_pods(self) -> bool:
        return bool(self._total("ready"))

    @property
    def readiness(self) -> tuple[bool, str]:
        jobs = maps_at(self.job_set(), "replicatedJobs")
        wanted = sum(number_at({"replicas": 1} | each, "replicas") for each in jobs)
        ready = self._total("ready") + self.succeeded
        return ready >= wanted, f"{ready} of {wanted} Jobs are ready or have succeeded"

    def _template(self, part: Part) -> Document:
        """As in Kueue, each Job is a slice unless a size is given."""
        template = super()._template(part)
        marks, width = template["metadata"]["annotations"], width_of(self.job_set(), part)
        if SLICE_LEVEL in marks and SLICE_SIZE not in marks:
            template["metadata"]["annotations"] = marks | {SLICE_SIZE: str(width)}
        return template

    def _due(self, part: Part) -> int:
        """A Job that has succeeded runs again if the JobSet restarts."""
        spec = self.job_set()
        if (
            not self.succeeded
            or number_at(spec, "failurePolicy", "maxRestarts")
            or at(spec, "failurePolicy", "rules")
        ):
            return part.pods
        done = number_at(self._jobs, part.name, "succeeded") * width_of(spec, part)
        return max(part.pods - done, 0)

    def _total(self, counter: str) -> int:
        return sum(number_at(each, counter) for each in self._jobs.values())


def width_of(spec: Document, part: Part) -> int:
    """The pods that each of its Jobs runs at once."""
    return _width(spec, int(part.path[1]))


def _width(spec: Document, index: int) -> int:
    path = "replicatedJobs", index, "template", "spec"
    parallelism = count_at(spec, *path, "parallelism")
    return min(parallelism, count_at(spec, *path, "completions", default=parallelism))
