"""What the hub knows of one cluster."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from berth.api.kueue import JobKey
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.ended import EndedJobs
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.generic import GenericJob

BEING_READ = Unavailable("its nodes and pods are being read", loading=True)


@dataclass(slots=True)
class RemoteCluster:
    fit: FitChecker
    unavailable: Unavailable | None = BEING_READ
    """None while all that it holds is current."""
    copies: dict[JobKey, GenericJob] = field(default_factory=dict)
    """This hub's. Beside Kueue, Kueue's."""
    unknown: set[JobKey] = field(default_factory=set)
    """The copies that run although the hub does not know their jobs."""
    ended: defaultdict[str, EndedJobs] = field(default_factory=lambda: defaultdict(EndedJobs))
    """By namespace."""
    refused_record_at: datetime | None = None
    """When it last forbade the hub to record ended Jobs. Waiting for that would keep each copy for ever."""

    def is_current(self, namespace: str) -> bool:
        return self.unavailable is None and self.fit.is_open(namespace)
