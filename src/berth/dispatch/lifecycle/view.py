"""All that a step of the lifecycle knows of one job."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from berth.api.codec import FieldError
from berth.api.kueue import Admission, JobKey, PodSet, Workload
from berth.api.meta import Object
from berth.dispatch.actions import Failure
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.pods import JobPods
from berth.dispatch.configuration import Configuration
from berth.dispatch.jobs.dependencies import Dependencies
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.queue.verdicts import Nomination
from berth.dispatch.settings import DispatchSettings

_NO_DEPENDENCIES = Dependencies()


class Notes(Struct, gc=False):
    """What spares requests during a Workload's stay on one cluster. Losing it costs only those."""

    send_failure: Failure | None = None
    dependency_failure: Failure | None = None
    copy_absent_at: str = ""
    job_absent_at: str = ""
    """Each is the Workload's version at which the server itself said so."""
    fetched: dict[str, Any] = field(default_factory=dict)
    """Beside Kueue: the cluster's answers for the next step, by kind: an object, None or a Failure."""
    unmirrored_since: datetime | None = None
    troubled_since: datetime | None = None
    reported_at: datetime | None = None
    short_since: datetime | None = None
    """Of fewer pods existing than the job wants."""
    events_read_at: datetime | None = None
    create_failure: str = ""
    """From the copy's Events."""
    warned: frozenset[str] = frozenset()


class AssignedCluster(Struct, frozen=True, gc=False):
    """The one that the Workload names."""

    outage: Unavailable | None = None
    pods: JobPods = JobPods()
    """Under the job's name, which they can outlast its copy."""
    is_elastic: bool = False
    berth_schedules: bool = False
    boot_seconds: int = 0
    """Of its slowest node group."""
    dependencies: Dependencies = _NO_DEPENDENCIES


class Resize(Struct, frozen=True, gc=False):
    """What a serving workload is to become where it runs."""

    pod_sets: tuple[PodSet, ...]
    info: WorkloadInfo
    admission: Admission
    grows: bool
    """Whether it needs more of some quota."""


class Preemption(Struct, frozen=True, gc=False):
    preemptor: Workload
    reason: str
    message: str


class View(Struct, gc=False):
    settings: DispatchSettings
    configuration: Configuration
    key: JobKey
    job: GenericJob | None
    """None once it has been deleted."""
    workload: Workload | None
    info: WorkloadInfo | FieldError | None
    notes: Notes
    assigned: AssignedCluster
    model: type[Object]
    copy: Copy | None = None
    """Its own on its assigned cluster."""
    others: Sequence[Copy] = ()
    """Its own on the other clusters that can be read."""
    namesakes: Sequence[Copy] = ()
    """Under its name, but of another job or of none that the hub has."""
    unknown: Sequence[Copy] = ()
    """Those of the namesakes that are of none."""
    unrecorded: Sequence[Copy] = ()
    """Those of all these that have ended, and that their cluster's record has yet to get."""
    recorded: Copy | None = None
    """What a cluster's record says of how the job ended there."""
    predecessor: Workload | None = None
    """Of an earlier job of this name, while it still has a cluster."""
    nomination: Nomination | None = None
    held_nodes: frozenset[str] = frozenset()
    """Those that its pods are to keep off."""
    preemption: Preemption | None = None
    resize: Resize | str = ""
    """Or what hinders one."""
    has_read_all: bool = True
    """Until each cluster has been tried, any may have a copy that a restored hub does not know."""
    is_overdrawn: bool = False
    """Whether it is nominated for quota that others hold."""
    displaced_by: str = ""
    """A job that would start now with the quota that this one holds for nodes that may never come."""

    @property
    def copies(self) -> Sequence[Copy]:
        return [self.copy, *self.others] if self.copy else self.others

    @property
    def start_timeout(self) -> float:
        return self.settings.timeouts.to_start(self.assigned.is_elastic, self.assigned.boot_seconds)
