"""All that a step of the lifecycle knows of one Job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.api.kueue import ClusterQueue, Workload, WorkloadPriorityClass
from berth.api.pod_policies import PriorityClass
from berth.dispatch.actions import Notes
from berth.dispatch.clusters.pods import JobPods
from berth.dispatch.jobs.batch_job import Job, JobStatus
from berth.dispatch.lifecycle.copies import Copy
from berth.dispatch.queue.cycle import Nomination
from berth.dispatch.queue.queues import Queues
from berth.dispatch.timeouts import Timeouts


class Outage(NamedTuple):
    reason: str
    seconds: float
    is_loading: bool = False
    """The cluster answers, or has only just stopped to, and is being read."""


class AssignedCluster(NamedTuple):
    """The one that the Workload names."""

    outage: Outage | None = None
    pods: JobPods = JobPods()
    """Under the Job's name, which they can outlast its copy."""
    is_elastic: bool = False
    berth_schedules: bool = False


@dataclass(frozen=True)
class Policy:
    """What is the same for every Job. `hub` tells this hub's copies from another's."""

    hub: str
    timeouts: Timeouts
    queues: Queues
    cluster_queues: Mapping[str, ClusterQueue] = field(default_factory=dict)
    workload_classes: Mapping[str, WorkloadPriorityClass] = field(default_factory=dict)
    pod_classes: Mapping[str, PriorityClass] = field(default_factory=dict)


@dataclass(frozen=True)
class View:
    policy: Policy
    job: Job | None
    """None once it has been deleted."""
    workload: Workload | None
    copies: Sequence[Copy] = ()
    """Its own, on the clusters that can be read. On its assigned cluster, an absence has been confirmed."""
    unknown_copies: Sequence[Copy] = ()
    """Under its name, but of no Job or Workload that the hub has."""
    assigned: AssignedCluster = field(default_factory=AssignedCluster)
    recorded: tuple[str, JobStatus] | None = None
    """A cluster whose record says that the Job ended there, and how."""
    grant: Nomination | None = None
    displaced_by: str = ""
    """A Workload that would start now with the quota that this one holds for nodes that may never come."""
    notes: Notes = field(default_factory=Notes)

    @property
    def copy(self) -> Copy | None:
        """The one on its assigned cluster."""
        return next(
            (each for each in self.copies if self.workload and each.cluster == self.workload.cluster), None
        )

    @property
    def others(self) -> list[Copy]:
        return [each for each in self.copies if not self.workload or each.cluster != self.workload.cluster]

    @property
    def start_timeout(self) -> float:
        timeouts = self.policy.timeouts
        return timeouts.scale_up if self.assigned.is_elastic else timeouts.unschedulable
