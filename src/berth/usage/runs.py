"""A run is one stay of a job on a cluster, from its admission to its end or eviction."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from berth.api.gpu import GPU_SHARE, GPUS, WHOLE
from berth.api.kueue import USER_ANNOTATION, PodSetAssignment, Workload

RUNNING, SUCCEEDED, FAILED, DELETED = "Running", "Succeeded", "Failed", "JobDeleted"
RESIZED = "Resized"
"""Of the part of a run before it was scaled. It is stored with the start of the whole run."""
PREEMPTED = "Preempted"
"""This and any other outcome is the reason of an eviction, after which the job starts again."""

RunKey: TypeAlias = tuple[str, int, int]


class Run(Struct, frozen=True, array_like=True, gc=False):
    """It is stored as a list, so a new field goes last and has a default. Times are Unix seconds."""

    uid: str
    """Of the Workload, so the runs of one job share it."""
    kind: str
    namespace: str
    name: str
    user: str
    local_queue: str
    """Its name in that namespace."""
    cluster_queue: str
    cluster: str
    submit: int
    start: int
    end: int
    outcome: str
    gpus_by_flavor: dict[str, float]
    pods: int = 1
    """Those that have GPUs, if any has."""
    cpu: float = 0.0
    memory: float = 0.0
    """Cores and bytes, of all pods."""
    priority: int = 0
    limit: int = 0

    @property
    def key(self) -> RunKey:
        return self.uid, self.start, self.end if self.outcome == RESIZED else -1

    @property
    def gpus(self) -> float:
        return sum(self.gpus_by_flavor.values())

    @property
    def is_finished(self) -> bool:
        return self.outcome in (SUCCEEDED, FAILED)

    @property
    def is_lost(self) -> bool:
        return self.outcome not in (RUNNING, SUCCEEDED, FAILED, DELETED, RESIZED)

    def supersedes(self, other: "Run") -> bool:
        """Of two accounts of one run. An eviction can be taken back, and the hub can see an end late."""
        if self.is_finished or other.is_finished:
            return self.is_finished and not (other.is_finished and other.end <= self.end)
        return (self.end, other.outcome == RUNNING) > (other.end, self.outcome == RUNNING)


def has_ended_run(workload: Workload) -> bool:
    status = workload.status
    return bool(status.cluster_name) and (status.holds("Finished") or status.holds("Evicted"))


def run_of(workload: Workload, now: int) -> Run | None:
    """The one that it shows, if any. One that goes on has `now` for its end."""
    status, metadata = workload.status, workload.metadata
    admission, admitted = status.admission, status.since("Admitted")
    if not (admission and admitted and status.cluster_name and workload.is_berths):
        return None
    outcome, end, start = RUNNING, now, int(admitted.timestamp())
    for ending in map(status.condition, ("Evicted", "Finished")):
        if ending and ending.status == "True" and ending.last_transition_time:
            outcome, end = ending.reason, int(ending.last_transition_time.timestamp())
    pod_sets, job = admission.pod_set_assignments, workload.job_key
    gpus: dict[str, float] = {}
    for each in pod_sets:
        for flavor, count in _gpus(each):
            gpus[flavor] = gpus.get(flavor, 0) + count
    return Run(
        metadata.uid,
        job.kind,
        job.namespace,
        job.name,
        metadata.annotations.get(USER_ANNOTATION, "")[:253],
        workload.spec.queue_name,
        admission.cluster_queue,
        status.cluster_name,
        min(int((metadata.creation_timestamp or admitted).timestamp()), start),
        start,
        max(end, start),
        outcome,
        gpus,
        sum(each.count or 0 for each in pod_sets if not gpus or any(_gpus(each))),
        sum(each.resource_usage.get("cpu", 0) for each in pod_sets) / 1000,
        sum(each.resource_usage.get("memory", 0) for each in pod_sets) / 1000,
        workload.spec.priority,
        workload.spec.maximum_execution_time_seconds or 0,
    )


def each_once(runs: Iterable[Run]) -> list[Run]:
    """The best account of each run, by its start. One that was scaled comes in parts."""
    best: dict[RunKey, Run] = {}
    for run in runs:
        if (other := best.get(run.key)) is None or run.supersedes(other):
            best[run.key] = run
    parts = sorted((each for each in best.values() if each.outcome == RESIZED), key=lambda each: each.end)
    ends: dict[RunKey, int] = {}
    for part in parts:
        whole = part.uid, part.start, -1
        best[part.key], ends[whole] = replace(part, start=ends.get(whole, part.start)), part.end
    for key in ends.keys() & best.keys():
        best[key] = replace(best[key], start=ends[key], end=max(best[key].end, ends[key]))
    return sorted(best.values(), key=lambda each: each.start)


def _gpus(pods: PodSetAssignment) -> Iterator[tuple[str, float]]:
    for resource, thousandths in pods.resource_usage.items():
        if thousandths and (resource in GPUS or resource == GPU_SHARE):
            yield pods.flavors.get(resource, ""), thousandths / 1000 / (WHOLE if resource == GPU_SHARE else 1)
