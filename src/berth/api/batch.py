"""batch/v1 Jobs."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import field

from berth.api.meta import Condition, Int32, MetaWithFinalizers, Model, Object, ObjectMeta, Resource, Time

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
    active: Int32 = 0
    ready: Int32 = 0
    terminating: Int32 = 0
    succeeded: Int32 = 0
    failed: Int32 = 0
    start_time: Time | None = None
    completion_time: Time | None = None
    completed_indexes: str = ""
    failed_indexes: str | None = None

    def condition(self, *kinds: str) -> Condition | None:
        """The first of these kinds that holds."""
        for each in self.conditions:
            if each.type in kinds and each.status == "True":
                return each
        return None

    @property
    def outcome(self) -> Condition | None:
        return self.condition("Complete", "Failed")

    @property
    def ended(self) -> bool:
        """Or is about to."""
        return self.condition(*_ENDINGS) is not None

    def pods_due(self, parallelism: int, completions: int | None) -> int:
        """How many pods the Job controller keeps in being now."""
        if self.ended:
            return 0
        if completions is None:  # a work queue: one success means that it is empty
            return 0 if self.succeeded else parallelism
        return max(min(parallelism, completions - self.done), 0)

    @property
    def done(self) -> int:
        """The completions that get no further pod: they have succeeded, or used up their retries."""
        failed = _ranges(self.failed_indexes) if self.failed_indexes else ()
        return self.succeeded + sum(last - first + 1 for first, last in failed)

    def open_indexes(self, completions: int) -> Iterator[int]:
        index = 0
        for first, last in _ranges(f"{self.completed_indexes},{self.failed_indexes or ''}"):
            yield from range(index, min(first, completions))
            index = max(index, last + 1)
        yield from range(index, completions)


class Job(Object):
    """With its whole spec, as a copy of it needs."""

    resource = Resource("batch/v1", "Job", "jobs")
    metadata: MetaWithFinalizers
    spec: dict[str, Any] = field(default_factory=dict)
    status: JobStatus = JobStatus()


class JobView(Object):
    """As far as it says which pods it has had and which it will make."""

    resource = Job.resource
    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = JobStatus()

    @property
    def wanted(self) -> int:
        spec = self.spec
        if spec.suspend or spec.managed_by != JOB_CONTROLLER:
            return 0
        return self.status.pods_due(spec.parallelism, spec.completions)


def _ranges(indexes: str) -> list[tuple[int, int]]:
    return sorted((int(first), int(last or first)) for first, last in _INDEX_RANGE.findall(indexes))
