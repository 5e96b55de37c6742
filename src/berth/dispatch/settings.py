"""What the flags of the hub choose."""

import math
from typing import NamedTuple

from berth.dispatch.jobs.generic import GenericJob


class Timeouts(NamedTuple):
    """How long dispatch waits, in seconds, before it gives up on a cluster or removes a copy."""

    unschedulable: float = 120.0
    scale_up: float = 900.0
    """In place of `unschedulable`, on an elastic cluster."""
    lost: float = math.inf
    """For a Job whose own annotations and queues say nothing."""
    keep_finished: float = 3600.0
    """The copy of a finished Job stays this long, for its logs."""

    def to_start(self, is_elastic: bool, boot_seconds: float) -> float:
        return max(self.scale_up, 2 * boot_seconds) if is_elastic else self.unschedulable


class DispatchSettings(NamedTuple):
    hub: str = ""
    """Tells this hub's copies from another's. Without it, those of any hub count."""
    kueue_namespace: str = "kueue-system"
    timeouts: Timeouts = Timeouts()
    standalone: bool = True
    """False beside Kueue."""
    fair_sharing: bool = False
    decides_workloads: bool = False
    """For `plan`: whether a Workload that has no job gets a verdict."""
    by_quota_alone: bool = False
    """For `plan`, when it knows no cluster."""
    reports: bool = True
    """Whether the statuses of queues, clusters and running jobs are kept, and why each Workload waits."""
    declared: tuple[type[GenericJob], ...] = ()
    """The adapters of the hub's JobKinds."""
