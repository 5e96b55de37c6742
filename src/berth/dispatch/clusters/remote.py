"""What the hub knows of one cluster."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from berth.api.kueue import JobKey
from berth.api.meta import Object
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.ended import EndedJobs
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.generic import COMPLETE, GenericJob
from berth.dispatch.lifecycle.copies import Copy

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
    runtimes: defaultdict[type[Object], dict[str, Object]] = field(default_factory=lambda: defaultdict(dict))

    def record_outcome(self, job_uid: str, copy: Copy) -> None:
        self.ended[copy.job.key.namespace].add(job_uid, copy.job, copy.job.failed + copy.earlier_failures)

    def note_success(self, copy: Copy) -> bool:
        """For one that ends after its finalizer went, just before its deletion. A TTL may take it at once."""
        ended, outcome = self.ended[copy.job.key.namespace], copy.outcome
        if copy.is_held or self.refused_record_at or not copy.job_uid or copy.job_uid in ended.entries:
            return False
        if is_news := outcome is not None and outcome.type == COMPLETE:
            self.record_outcome(copy.job_uid, copy)
        return is_news

    def is_current(self, namespace: str) -> bool:
        return self.unavailable is None and self.fit.is_open(namespace)

    def outage(self, job: JobKey) -> Unavailable | None:
        """Why it is not known whether that job has a copy there."""
        if not self.is_current(job.namespace):
            return self.unavailable or Unavailable(
                f"its owner has closed namespace {job.namespace} to the hub"
            )
        unread = self.fit.unread_kinds.get(job.kind)
        return Unavailable(unread.reason, unread.loading) if unread and not unread.is_absent else None

    @property
    def has_read_all_kinds(self) -> bool:
        """Of which it can have a copy."""
        return all(each.is_absent or each.is_forbidden for each in self.fit.unread_kinds.values())
