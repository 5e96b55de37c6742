"""A batch Job, as far as it says which pods it has had and which it will make."""

import re
from collections.abc import Iterator

from msgspec import field

from berth.api.meta import Condition, Int32, Model, Object, ObjectMeta, Resource

JOB_CONTROLLER = "kubernetes.io/job-controller"
_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_INDEX_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


class Template(Model):
    metadata: ObjectMeta = field(default_factory=ObjectMeta)


class JobSpec(Model):
    template: Template = field(default_factory=Template)
    parallelism: Int32 = 1
    completions: Int32 | None = None
    suspend: bool = False
    managed_by: str = JOB_CONTROLLER

    @property
    def width(self) -> int:
        """How many pods it starts with."""
        return self.parallelism if self.completions is None else min(self.parallelism, self.completions)


class JobStatus(Model):
    conditions: tuple[Condition, ...] = ()
    succeeded: Int32 = 0
    failed: Int32 = 0
    completed_indexes: str = ""
    failed_indexes: str = ""

    @property
    def ended(self) -> bool:
        return any(each.type in _ENDINGS and each.status == "True" for each in self.conditions)

    @property
    def done(self) -> int:
        """The completions that get no further pod: they have succeeded, or used up their retries."""
        return self.succeeded + sum(last - first + 1 for first, last in _ranges(self.failed_indexes))

    def open_indexes(self, completions: int) -> Iterator[int]:
        index = 0
        for first, last in _ranges(f"{self.completed_indexes},{self.failed_indexes}"):
            yield from range(index, min(first, completions))
            index = max(index, last + 1)
        yield from range(index, completions)


class Job(Object):
    resource = Resource("batch/v1", "Job", "jobs")
    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = JobStatus()

    @property
    def wanted(self) -> int:
        """How many pods its controller keeps in being now."""
        spec, status = self.spec, self.status
        if status.ended or spec.suspend or spec.managed_by != JOB_CONTROLLER:
            return 0
        if spec.completions is None:  # a work queue: one success means that it is empty
            return 0 if status.succeeded else spec.parallelism
        return max(min(spec.parallelism, spec.completions - status.done), 0)


def _ranges(indexes: str) -> list[tuple[int, int]]:
    return sorted((int(first), int(last or first)) for first, last in _INDEX_RANGE.findall(indexes))
