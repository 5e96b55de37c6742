"""A cluster's record of the Jobs that ended there, which outlasts their copies and any backup of the hub."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Self

from berth.api.config import ConfigMap
from berth.api.multikueue import ENDED_JOBS
from berth.dispatch.jobs.batch_job import JobStatus

MAX_ENTRIES = 5000
"""For each namespace of a cluster. The oldest give way."""

_ENTRY = re.compile(r"(Complete|Failed) (\d{1,10}) (\d{1,9}) (\d{1,9})", re.ASCII)


class EndedJobs(dict[str, str]):
    """By the uid of the hub's Job, oldest first: the outcome, its time, and the succeeded and failed pods."""

    @classmethod
    def of(cls, stored: ConfigMap) -> Self:
        return cls(line.partition(" ")[::2] for line in stored.data.get("jobs", "").splitlines())

    def status(self, uid: str, cluster: str) -> JobStatus | None:
        if not (entry := _ENTRY.fullmatch(self.get(uid, ""))):
            return None
        outcome, (seconds, succeeded, failed) = entry[1], map(int, entry.groups()[1:])
        time = datetime.fromtimestamp(seconds, UTC)
        condition = {
            "type": outcome,
            "status": "True",
            "reason": "RecordedOnCluster",
            "message": f"It ended on {cluster}, as that cluster's ConfigMap {ENDED_JOBS} records",
            "lastTransitionTime": time.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        completed = time if outcome == "Complete" else None
        return JobStatus(
            succeeded=succeeded,
            failed=failed,
            start_time=time,
            completion_time=completed,
            conditions=(condition,),
        )

    def data_with(self, news: Mapping[str, JobStatus]) -> dict[str, str]:
        """For the ConfigMap."""
        entries = self | {uid: _entry(status) for uid, status in news.items()}
        kept = islice(entries.items(), max(len(entries) - MAX_ENTRIES, 0), None)
        return {"jobs": "".join(f"{uid} {entry}\n" for uid, entry in kept)}


def _entry(status: JobStatus) -> str:
    assert status.outcome
    seconds = int(status.ended_at.timestamp()) if status.ended_at else 0
    return f"{status.outcome['type']} {seconds} {status.succeeded} {status.failed}"
