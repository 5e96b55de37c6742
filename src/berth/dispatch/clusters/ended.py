"""A cluster's record of the Jobs that ended there, which outlasts their copies and any backup of the hub.

Each line has the uid of the hub's Job, the outcome, its time, and the succeeded and failed pods.
"""

import re
from datetime import UTC, datetime

from berth.api.config import ConfigMap
from berth.api.kueue import JobKey
from berth.api.meta import Condition, ObjectMeta
from berth.api.multikueue import ENDED_JOBS
from berth.dispatch.jobs.generic import GenericJob

MAX_ENTRIES = 5000
"""For each namespace of a cluster. The oldest give way."""

_ENTRY = re.compile(r"(Complete|Failed) (\d{1,10}) (\d{1,9}) (\d{1,9})", re.ASCII)


class EndedJobs:
    """Of one namespace."""

    def __init__(self) -> None:
        self.entries: dict[str, str] = {}
        """By uid, oldest first."""
        self.unwritten: dict[str, tuple[JobKey, str]] = {}
        self._version = ""

    def put(self, stored: ConfigMap | None) -> list[JobKey]:
        """Gives the jobs that were waiting for what it now has."""
        lines = stored.data.get("jobs", "").splitlines() if stored else ()
        self.entries = dict(line.partition(" ")[::2] for line in lines)
        self._version = stored.metadata.resource_version if stored else ""
        return [self.unwritten.pop(uid)[0] for uid in list(self.unwritten) if uid in self.entries]

    def add(self, uid: str, copy: GenericJob, failed: int) -> None:
        assert copy.outcome
        seconds = int(time.timestamp()) if (time := copy.outcome.last_transition_time) else 0
        self.unwritten[uid] = copy.key, f"{copy.outcome.type} {seconds} {copy.succeeded} {failed}"

    def config_map(self, namespace: str) -> ConfigMap:
        """With all that is unwritten, at the version that was last seen."""
        entries = [*self.entries.items(), *((uid, entry) for uid, (_, entry) in self.unwritten.items())]
        text = "".join([f"{uid} {entry}\n" for uid, entry in entries[-MAX_ENTRIES:]])
        return ConfigMap(
            ObjectMeta(ENDED_JOBS, "", namespace, resource_version=self._version), {"jobs": text}
        )

    def recorded(self, job: GenericJob, cluster: str) -> GenericJob | None:
        """The job as it ended there."""
        uid = job.metadata.uid
        text = self.unwritten[uid][1] if uid in self.unwritten else self.entries.get(uid, "")
        if not (entry := _ENTRY.fullmatch(text)):
            return None
        seconds, succeeded, failed = map(int, entry.groups()[1:])
        message = f"It ended on {cluster}, as that cluster's ConfigMap {ENDED_JOBS} records"
        outcome = Condition(
            entry[1], "True", "RecordedOnCluster", message, datetime.fromtimestamp(seconds, UTC)
        )
        return job.ended_as(outcome, succeeded, failed)
