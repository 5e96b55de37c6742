"""What the adapters of all kinds but the batch Job share. Each says where its templates are."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from berth.api.codec import FieldError, convert
from berth.api.job_kinds import JobObject
from berth.api.kueue import GENERATION_ANNOTATION, MULTIKUEUE, QUEUE_LABEL, Document, PodSet
from berth.api.meta import Condition
from berth.api.patch import to_json
from berth.api.pod import Pod
from berth.dispatch.jobs.documents import Path, at, map_at, maps_at, with_value, written
from berth.dispatch.jobs.generic import COMPLETE, FAILED, WAITING, GenericJob, Runtimes, no_runtimes

HELD_ANNOTATION = "berth.dev/held"
"""On the hub's object of a kind without managedBy: the webhook keeps it from running there."""
OUTCOME_ANNOTATION = "berth.dev/outcome"
"""On such an object, whose status is its operator's: its uid, and how its copy ended."""
MAX_POD_SETS = 18
_CONTAINERS = "containers", "initContainers"


class UndispatchableError(FieldError):
    """The job is valid, but berth cannot queue it as it is."""


class Part(NamedTuple):
    """One pod set."""

    name: str
    pods: int
    path: Path
    """Of its template, in the spec."""
    stage: int = 0
    """The pods of a later stage are made only once those of an earlier one run or have ended."""
    is_gang: bool = True
    """False if some are made only once others have a node."""
    at_first: int | None = None
    """If its operator may add the others later."""
    template: Document | None = None
    """If it is not the one at `path`."""
    added: Document | None = None
    """What its operator adds to each pod, as further containers."""


class CustomJob(GenericJob):
    model: ClassVar[type[JobObject]]
    suspend_path: ClassVar[Path] = ("suspend",)
    managed_by_path: ClassVar[Path] = ("managedBy",)
    operator: ClassVar[str] = ""
    """Its own value of managedBy."""
    deadline_path: ClassVar[Path] = ()
    hub_only: ClassVar[tuple[Path, ...]] = ()
    ending_types: ClassVar[tuple[str, str]] = COMPLETE, FAILED
    """Of the conditions of success and of failure."""
    name_label: ClassVar[str] = ""
    pod_set_label: ClassVar[str] = ""
    """Its operator gives each pod these two."""
    status: Document

    def __init__(self, item: JobObject, runtimes: Runtimes = no_runtimes) -> None:
        super().__init__(item, runtimes)
        self.suspended = at(self.spec, *self.suspend_path) is True
        self.succeeded = self.failed = 0
        if self.is_mirrored:
            self.is_dispatched = at(self.spec, *self.managed_by_path) == MULTIKUEUE
        else:
            self.is_dispatched = HELD_ANNOTATION in self.metadata.annotations
        self.outcome = (
            self._noted_outcome() if self.is_dispatched and not self.is_mirrored else self._outcome()
        )

    @abstractmethod
    def parts(self) -> Iterable[Part]:
        """Raises FieldError."""

    @property
    @abstractmethod
    def readiness(self) -> tuple[bool, str]:
        """Whether all its pods are ready, and how far they are."""

    def pod_sets(self) -> tuple[PodSet, ...]:
        return tuple(PodSet(part.name, part.pods, self._template(part)) for part in self.checked_parts())

    def pods_due(self) -> dict[str, int]:
        with suppress(FieldError):
            return {part.name: 0 if self.outcome else self._due(part) for part in self.checked_parts()}
        return {}

    def gangs(self, pod_sets: Sequence[PodSet]) -> list[dict[str, int]]:
        stages: dict[int, dict[str, int]] = {}
        for part in self.checked_parts():
            if pods := part.is_gang and (part.pods if part.at_first is None else part.at_first):
                stages.setdefault(part.stage, {})[part.name] = pods
        return [stages[stage] for stage in sorted(stages)]

    @classmethod
    def owner_of(cls, pod: Pod) -> tuple[str, str] | None:
        labels = pod.metadata.labels
        return (
            (name, labels.get(cls.pod_set_label, "").lower())
            if (name := labels.get(cls.name_label))
            else None
        )

    @classmethod
    def pod_labels(cls, name: str, uid: str) -> dict[str, str]:
        return {cls.name_label: name} if cls.name_label else {}

    @property
    def has_made_pods(self) -> bool:
        return bool(self.succeeded or self.failed or self.has_ready_pods)

    @property
    def has_ready_pods(self) -> bool:
        return self.readiness[0]

    @property
    def version(self) -> str:
        """Not its generation, which suspending changes and, for a Deployment, so does an annotation."""
        return self._digest

    @property
    def time_limit(self) -> int | None:
        return super().time_limit if self.deadline_path else None

    @property
    def min_count(self) -> None:
        """Its operator makes all of its pods."""

    @property
    def deadline(self) -> int | None:
        own = at(self.spec, *self.deadline_path) if self.deadline_path else None
        return min(
            (each for each in (self.time_limit, own) if isinstance(each, int) and each > 0), default=None
        )

    def held_spec(self) -> Document:
        """With which the hub's own operator leaves it alone. Raises FieldError."""
        self.check_dispatchable()
        if not self.is_mirrored:
            return self.spec_with_suspend(True)
        if (manager := at(self.spec, *self.managed_by_path)) not in (None, self.operator, MULTIKUEUE):
            problem = f"it is {manager!r}, but berth manages what has the label {QUEUE_LABEL}; keep only one"
            raise FieldError(written(self.managed_by_path), problem)
        held: Document = with_value(self.spec_with_suspend(True), self.managed_by_path, MULTIKUEUE)
        return held

    def spec_with_suspend(self, suspend: bool) -> Document:
        changed: Document = with_value(self.spec, self.suspend_path, suspend)
        return changed

    def copy_spec(self, pod_sets: Sequence[PodSet]) -> Document:
        spec = self._with_templates(self.spec_with_suspend(True), pod_sets)
        for path in filter(None, (self.managed_by_path, *self.hub_only)):
            spec = with_value(spec, path, None)
        return with_value(spec, self.deadline_path, self.deadline) if self.deadline else spec

    def copy_annotations(self) -> dict[str, str]:
        return {GENERATION_ANNOTATION: self.version} if self.is_serving else {}

    def suspended_status(self, now: datetime) -> Document:
        if (mark := self._condition("Suspended")) and mark.message == WAITING:
            return self.status
        return self._status_with(
            Condition("Suspended", "True", "Suspended", WAITING, now.replace(microsecond=0))
        )

    def mirrored_status(self, copy: Self, earlier_failures: int) -> Document:
        """Without the copy's generations, by which kubectl would take it for outdated."""
        status: Document = with_value(copy.status, ("observedGeneration",), None)
        conditions = [
            with_value(each, ("observedGeneration",), None) for each in maps_at(status, "conditions")
        ]
        return status | {"conditions": conditions} if conditions else status

    def outcome_annotations(self, outcome: Condition) -> dict[str, str]:
        return {OUTCOME_ANNOTATION: f"{self.metadata.uid} {msgspec.json.encode(outcome).decode()}"}

    def ended_as(self, outcome: Condition, succeeded: int, failed: int) -> Self:
        metadata = replace(self.metadata, annotations={})
        return type(self)(self.model(metadata, self.spec, self._ended_status(outcome)), self.runtimes)

    def checked_parts(self) -> list[Part]:
        parts = [part._replace(name=pod_set_name(part.name)) for part in self.parts()]
        if not 0 < len(parts) <= MAX_POD_SETS:
            raise FieldError("spec", f"it has {len(parts)} pod templates; write 1 to {MAX_POD_SETS}")
        names = [part.name for part in parts]
        for part in parts:
            if not part.name or names.count(part.name) > 1:
                raise FieldError(
                    written(part.path), f"its pod set is called {part.name!r}; name each differently"
                )
        return parts

    def _template(self, part: Part) -> Document:
        template = part.template or map_at(self.spec, *part.path)
        if not maps_at(spec := map_at(template, "spec"), "containers"):
            raise FieldError(written((*part.path, "spec", "containers")), "not set; add a container")
        added = {field: [*maps_at(spec, field), *more] for field, more in (part.added or {}).items() if more}
        marks = {field: map_at(template, "metadata", field) for field in ("labels", "annotations")}
        return {"metadata": marks, "spec": spec | added}

    def _with_templates(self, spec: Document, pod_sets: Sequence[PodSet]) -> Document:
        for part, pods in zip(self.checked_parts(), pod_sets, strict=True):
            own, pod = part.template or map_at(spec, *part.path), pods.template["spec"]
            for field in _CONTAINERS:
                pod = with_value(pod, (field,), at(own, "spec", field))
            metadata = map_at(own, "metadata") | pods.template["metadata"]
            spec = with_value(spec, part.path, {"metadata": metadata, "spec": pod})
        return spec

    def _due(self, part: Part) -> int:
        return part.pods

    @cached_property
    def _digest(self) -> str:
        return digest(with_value(self.spec, self.suspend_path, None))

    def _condition(self, kind: str) -> Condition | None:
        """If it holds."""
        for each in maps_at(self.status, "conditions"):
            if (each.get("type"), each.get("status")) == (kind, "True"):
                with suppress(FieldError):
                    return convert(each, Condition)
                return Condition(kind, "True")
        return None

    def _outcome(self) -> Condition | None:
        for outcome, kind in zip((COMPLETE, FAILED), self.ending_types, strict=True):
            if found := self._condition(kind):
                return replace(found, type=outcome)
        return None

    def _noted_outcome(self) -> Condition | None:
        uid, _, text = self.metadata.annotations.get(OUTCOME_ANNOTATION, "").partition(" ")
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(text, type=Condition) if uid == self.metadata.uid else None
        return None

    def _ended_status(self, outcome: Condition) -> Document:
        return self._status_with(replace(outcome, type=self.ending_types[outcome.type == FAILED]))

    def _status_with(self, condition: Condition) -> Document:
        return {"conditions": [to_json(condition)]}


def pod_set_name(name: str) -> str:
    """As a Workload allows it."""
    return re.sub("[^a-z0-9-]", "-", name.lower())[:63].strip("-")


def digest(*documents: Document) -> str:
    return "sha256-" + hashlib.sha256(msgspec.json.encode(documents, order="sorted")).hexdigest()[:16]
