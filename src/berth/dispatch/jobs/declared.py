"""The adapters that JobKinds declare."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import ClassVar

import msgspec

from berth.api.dependencies import DEPENDENCY_KINDS
from berth.api.job_kind import JobKind, JobKindSpec
from berth.api.job_kinds import RUNTIME_KINDS, JobObject
from berth.api.kueue import Document, Workload
from berth.api.meta import Condition, Object
from berth.api.multikueue import FIT_KINDS, OPTIONAL_FIT_KINDS
from berth.dispatch.configuration import KINDS, STANDALONE_KINDS
from berth.dispatch.jobs.custom import CustomJob, Part
from berth.dispatch.jobs.documents import Path, at, count_at, with_value
from berth.dispatch.jobs.generic import COMPLETE, FAILED
from berth.dispatch.jobs.kinds import ADAPTERS

_READ: tuple[type[Object], ...] = (
    *KINDS,
    *STANDALONE_KINDS,
    *FIT_KINDS,
    *OPTIONAL_FIT_KINDS,
    *RUNTIME_KINDS,
    Workload,
)
_OF_DISPATCH = frozenset((*(each.resource.kind for each in _READ), *DEPENDENCY_KINDS))
"""The kinds that it reads for other purposes."""


class DeclaredJob(CustomJob):
    declaration: ClassVar[JobKindSpec]

    def parts(self) -> Iterator[Part]:
        for each in self.declaration.pod_sets:
            if at(self.spec, *(path := _path(each.template))):
                pods = count_at(self.spec, *_path(each.count)) if each.count else 1
                yield Part(each.name, pods, path, each.stage)

    @property
    def readiness(self) -> tuple[bool, str]:
        running = self.declaration.running
        is_running = self._phase == running if self.declaration.phase else bool(self._condition(running))
        return is_running, f"It is {'' if is_running else 'not '}{running}"

    def suspended_status(self, now: datetime) -> Document:
        """Its CRD may allow no other."""
        return {}

    @property
    def _phase(self) -> object:
        return at(self.status, *_path(self.declaration.phase))

    def _outcome(self) -> Condition | None:
        if not self.declaration.phase:
            return super()._outcome()
        endings = zip((COMPLETE, FAILED), self.ending_types, strict=True)
        return next(
            (Condition(outcome, "True", phase) for outcome, phase in endings if phase == self._phase), None
        )

    def _ended_status(self, outcome: Condition) -> Document:
        if not self.declaration.phase:
            return super()._ended_status(outcome)
        status: Document = with_value(
            {}, _path(self.declaration.phase), self.ending_types[outcome.type == FAILED]
        )
        return status


def adapters_of(
    kinds: Iterable[JobKind], on_taken: Callable[[JobKind], object] = lambda _: None
) -> tuple[type[DeclaredJob], ...]:
    """Jobs are told apart by kind alone, so `on_taken` gets each whose kind has an adapter already."""
    found: dict[str, type[DeclaredJob]] = {}
    for each in sorted(kinds, key=lambda each: each.name):
        if each.spec.kind in ADAPTERS or each.spec.kind in found or each.spec.kind in _OF_DISPATCH:
            on_taken(each)
        else:
            found[each.spec.kind] = _adapter(each.spec)
    return tuple(found.values())


@lru_cache(maxsize=256)
def _adapter(declaration: JobKindSpec) -> type[DeclaredJob]:
    class Declared(DeclaredJob):
        suspend_path, managed_by_path = _path(declaration.suspend), _path(declaration.managed_by)
        is_mirrored = bool(declaration.managed_by)
        ending_types = declaration.succeeded, declaration.failed

    Declared.declaration = declaration
    Declared.model = msgspec.defstruct(  # type: ignore[assignment]
        declaration.kind,
        (),
        bases=(JobObject,),
        namespace={"resource": declaration.resource, "adapter": Declared},
    )
    return Declared


def _path(written: str | None) -> Path:
    """Without its first field."""
    steps = re.findall(r"\.([-\w]+)|\[([0-9]+)\]", written or "")
    return tuple(name or int(index) for name, index in steps)
