"""What a step of a Job's lifecycle asks for.

They are performed in order, and the first that fails ends the step. Each write holds only if its object is
as the step saw it, so a step that rests on a stale cache stops at its first write.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeAlias

from berth.api.kueue import Document
from berth.dispatch.jobs.batch_job import JobStatus
from berth.dispatch.lifecycle.copies import Copy


class SendFailure(NamedTuple):
    message: str
    is_final: bool


class Notes(NamedTuple):
    """What the hub remembers of a Workload's stay on one cluster. Losing it only makes berth wait longer."""

    nothing_sent: bool = False
    """True only if no copy can exist on the cluster that it is nominated for."""
    send_failure: SendFailure | None = None
    mirrored_at: datetime | None = None
    short_since: datetime | None = None
    """Of fewer pods existing than the Job wants."""
    events_read_at: datetime | None = None
    create_failure: str = ""
    """From the copy's Events."""
    troubled_since: datetime | None = None
    reported_at: datetime | None = None
    warned: frozenset[str] = frozenset()


@dataclass(frozen=True)
class CreateWorkload:
    manifest: Document


@dataclass(frozen=True)
class PatchWorkload:
    body: Document


@dataclass(frozen=True)
class PatchWorkloadStatus:
    status: Document


@dataclass(frozen=True)
class Evict:
    reason: str
    message: str
    status: Document


@dataclass(frozen=True)
class RemoveWorkload:
    """Without waiting for its finalizer."""


@dataclass(frozen=True)
class SetSuspend:
    value: bool


@dataclass(frozen=True)
class SetJobStatus:
    status: JobStatus


@dataclass(frozen=True)
class CreateCopy:
    """A failure goes into the notes."""

    cluster: str
    manifest: Document


@dataclass(frozen=True)
class PatchCopy:
    copy: Copy
    metadata: Document


@dataclass(frozen=True)
class ReleaseCopy:
    """Records its outcome on the cluster if it has one, removes the finalizer, and perhaps deletes it."""

    copy: Copy
    job_uid: str
    delete: bool


@dataclass(frozen=True)
class ReadEvents:
    """Into the notes."""

    copy: Copy


@dataclass(frozen=True)
class AbandonCopy:
    """So that it is known when its cluster returns, even if the Job has been deleted by then."""

    cluster: str


@dataclass(frozen=True)
class BackOffCluster:
    cluster: str
    reason: str
    seconds: float


@dataclass(frozen=True)
class DelayAdmission:
    seconds: float


@dataclass(frozen=True)
class Remember:
    changes: Document
    """Fields of the notes."""


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    warning: bool = True


@dataclass(frozen=True)
class StepAgain:
    seconds: float


Action: TypeAlias = (
    CreateWorkload
    | PatchWorkload
    | PatchWorkloadStatus
    | Evict
    | RemoveWorkload
    | SetSuspend
    | SetJobStatus
    | CreateCopy
    | PatchCopy
    | ReleaseCopy
    | ReadEvents
    | AbandonCopy
    | BackOffCluster
    | DelayAdmission
    | Remember
    | Event
    | StepAgain
)
