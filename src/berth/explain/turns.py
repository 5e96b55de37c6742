"""Which of a hub's jobs and Workloads take their turns in a dry run that is about a few of them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from berth.api.kueue import JobKey, Workload, WorkloadStatus
from berth.api.meta import Object
from berth.dispatch.jobs.custom import OUTCOME_ANNOTATION
from berth.dispatch.jobs.generic import GenericJob
from berth.dispatch.queue.manager import UNDATED
from berth.dispatch.starts import waits

MAX_TURNS = 1_000
"""Each is a verdict over the whole fleet. A running hub has found that none of those behind can start."""


def as_if_submitted(
    subjects: Collection[JobKey], jobs: Iterable[GenericJob], workloads: Sequence[Workload]
) -> Iterator[Object]:
    """All but those far back in line, and the subjects without what they have done so far."""
    left_out = _far_back(workloads).difference(subjects)
    for job in jobs:
        if job.key not in left_out:
            yield _without_status(job.item) if job.key in subjects else job.item
    for each in workloads:
        if each.job_key in subjects and (each.cluster or each.finished):
            yield replace(each, status=WorkloadStatus())
        elif each.job_key not in left_out:
            yield each


def _far_back(workloads: Sequence[Workload]) -> set[JobKey]:
    """The first of each LocalQueue is not among them, since under StrictFIFO it holds up the rest."""
    waiting = sorted(
        (each for each in workloads if waits(each) and not each.status.admission),
        key=lambda each: (-each.spec.priority, each.metadata.creation_timestamp or UNDATED),
    )
    first = {each.local_queue: each for each in reversed(waiting)}
    return {each.job_key for each in waiting[MAX_TURNS:] if first[each.local_queue] is not each}


def _without_status(job: Any) -> Object:
    annotations = {key: each for key, each in job.metadata.annotations.items() if key != OUTCOME_ANNOTATION}
    fresh: Object = type(job)(replace(job.metadata, annotations=annotations), job.spec)
    return fresh
