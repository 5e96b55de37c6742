"""What a step asks for.

Requests are made in order, and the first that fails ends its task. Each write holds only if its object is as
the step saw it, or as the task's last write left it. So a step that rests on a stale cache, or that a paused
process takes up again, stops at its first write. An empty `cluster` means the hub.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from berth.api.kueue import Admission, AdmissionCheckState, Document, JobKey, Workload
from berth.api.meta import Model, Object


class Create(Struct, gc=False):
    item: Object
    cluster: str = ""


class Apply(Struct, gc=False):
    """Creates or updates. It is conditional only if the item has a resourceVersion."""

    item: Object
    cluster: str = ""


class Update(Struct, gc=False):
    """What is left out stays as it is. An annotation that is None is removed."""

    item: Object
    cluster: str = ""
    spec: Any = None
    annotations: Mapping[str, str | None] | None = None
    finalizers: tuple[str, ...] | None = None
    any_version: bool = False
    """Then only the uid must be the same."""

    def applied_to(self, item: Any) -> Any:
        """What a server makes of that version of the object."""
        metadata = item.metadata
        if self.annotations is not None:
            merged = {**metadata.annotations, **self.annotations}
            metadata = replace(
                metadata, annotations={key: text for key, text in merged.items() if text is not None}
            )
        if self.finalizers is not None:
            metadata = replace(metadata, finalizers=self.finalizers)
        if self.spec is None or self.spec == item.spec:
            return replace(item, metadata=metadata)
        return replace(item, metadata=replace(metadata, generation=metadata.generation + 1), spec=self.spec)


class UpdateStatus(Struct, gc=False):
    item: Object
    status: Model | Document
    cluster: str = ""


class Delete(Struct, gc=False):
    item: Object
    cluster: str = ""
    foreground: bool = False
    """The object stays until its pods are gone."""


class Get(Struct, gc=False):
    """Asks the server whether there is such an object, since the cache may be behind. It ends a task."""

    item: Object
    cluster: str
    version: str
    """The Workload's, for which the answer holds."""


class ListEvents(Struct, gc=False):
    """It ends a task."""

    item: Object
    cluster: str = ""


class Event(Struct, gc=False):
    item: Object
    reason: str
    message: str
    warning: bool = True
    eviction: str = ""
    """The reason of the eviction that it tells of."""
    cluster: str = ""


class SetCheck(Struct, gc=False):
    """Beside Kueue: the Placement's check on a Workload, and with it the nomination."""

    item: Workload
    check: AdmissionCheckState
    nominated: str = ""
    is_first: bool = False
    """Whether this sends the Workload."""
    cluster: str = ""


class ClearActivePods(Struct, gc=False):
    """Beside Kueue: in the status of the hub's Job, if its Workload has not changed."""

    item: Workload
    cluster: str = ""


Request: TypeAlias = (
    Create | Apply | Update | UpdateStatus | Delete | Get | ListEvents | Event | SetCheck | ClearActivePods
)


class StepAgain(Struct, frozen=True, gc=False):
    seconds: float


class Enqueue(Struct, frozen=True, gc=False):
    """The Workload waits for its turn or, with a `hindrance`, for that to pass."""

    hindrance: tuple[str, str] | None = None
    """A reason and a message."""


class RecordOutcome(Struct, frozen=True, gc=False):
    """In the cluster's record, together with those of other copies."""

    cluster: str
    job_uid: str


class ReleaseCluster(Struct):
    """Beside Kueue: it may leave the MultiKueueConfig, and the Workload may be given another."""


class Recharge(Struct, frozen=True, gc=False):
    """The Workload holds this quota already while it is being written."""

    admission: Admission


Action: TypeAlias = Request | StepAgain | Enqueue | RecordOutcome | ReleaseCluster | Recharge
Actions: TypeAlias = Iterator[Action]
"""Those that are no requests change only the cache."""


class Failure(NamedTuple):
    """Of a request."""

    message: str
    status: int = 0
    """0 if there was no answer."""
    outcome_unknown: bool = False


FORBIDDEN, NOT_FOUND, CONFLICT = 403, 404, 409


class Task(Struct, gc=False):
    """The requests of one step. Make those that it gives, hand it each reply, and then `finish` it."""

    key: JobKey
    requests: list[Request]
    state: Any = None
    """Of the Workload that the step was for."""
    examined: Any = None
    """The state of the Workload that got a verdict in this step."""
    last: Request | None = None
    reply: Any = None
    _written: dict[tuple[str, type], Object] = field(default_factory=dict)

    def __iter__(self) -> Iterator[tuple[Request, Object]]:
        """Each with the version of its object that is its precondition."""
        for self.last in self.requests:  # noqa: B020
            item, self.reply = self.last.item, None
            written = self._written.get((self.last.cluster, type(item)))
            yield self.last, written if written and written.metadata.name == item.metadata.name else item

    def succeeded(self, reply: Any) -> None:
        """With the object as written or read, or the list of Events."""
        assert self.last
        self.reply = reply
        if isinstance(reply, Object):
            self._written[self.last.cluster, type(reply)] = reply
