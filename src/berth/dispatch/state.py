"""What the cache keeps of one Workload."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from berth.api.codec import FieldError
from berth.api.kueue import Admission, JobKey, Workload
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle.view import Notes
from berth.dispatch.queue.pending import Line
from berth.dispatch.queue.preemption import Holder
from berth.dispatch.queue.verdicts import Inadmissible, Nomination, PendingWorkload


@dataclass(slots=True, eq=False)
class WorkloadState:
    """All but the Workload follows from objects, or only spares work. So a restart loses nothing."""

    workload: Workload
    key: str
    job: JobKey
    info: WorkloadInfo | FieldError
    arrival: int
    is_deleted: bool = False
    is_learnt: bool = False
    """Whether its duration has been."""
    nomination: Nomination | None = None
    """It is assumed: it holds quota and room until the Workload's next version shows whether it landed."""
    recharged: Admission | None = None
    """Assumed in the same way, for a serving workload that grows."""
    cluster: str = ""
    """The one that may have its copy."""
    checks: tuple[str, ...] = ()
    """Those under which that cluster is in use."""
    expected_on: str = ""
    """The cluster that keeps room for its pods."""
    held_nodes: frozenset[str] = frozenset()
    """There, those that were held for others when it was nominated."""
    holder: Holder | None = None
    """It is made when it is first asked for."""
    displaced_by: str = ""
    retry_at: float = -math.inf
    notes: Notes = field(default_factory=Notes)

    line: Line | None = None
    """Where it waits for its turn."""
    queued_as: object = None
    avoided: dict[str, str] = field(default_factory=dict)
    seconds: float = math.inf
    """How long it should run."""
    grows_at: float = math.inf
    """From then on it no longer waits where a cluster could grow for it."""
    reason: Inadmissible | None = None
    """Why it waits."""
    reason_kind: object = None
    explained_kind: object = None
    explained_at: float = -math.inf

    def as_pending(self, likely_wait: Callable[[], float] = lambda: math.inf) -> PendingWorkload:
        assert isinstance(self.info, WorkloadInfo)
        return PendingWorkload(self.workload, self.info, self.avoided, self.seconds, likely_wait)


def info_of(workload: Workload) -> WorkloadInfo | FieldError:
    try:
        return WorkloadInfo.of(workload)
    except FieldError as error:
        return error
