"""Figures of a simulated month, from the output of `berth simulate` and the GPUs of each job."""

import heapq
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Jobs = Sequence[dict[str, Any]]
LARGE = 16


def _wait(job: dict[str, Any]) -> float:
    return float(job["runs"][0]["start"] - job["submit"])


def waits(jobs: Jobs, gpus: Sequence[int]) -> str:
    hours, sizes = np.array([_wait(each) for each in jobs]) / 3600, np.array(gpus)
    large = hours[sizes >= LARGE]
    return (
        f"Waits in hours: mean {hours.mean():.2f}, by GPUs {np.average(hours, weights=sizes):.2f}; "
        f"large jobs: mean {large.mean():.1f}, longest {large.max():.1f}"
    )


def estimates(jobs: Jobs) -> str:
    """Beside the 90th percentile of the last 200 waits over zero. A missing estimate counts as no wait."""
    actual, likely, latest, plain = np.array(list(_foreseen(jobs))).T

    def loss(foreseen: Any) -> float:
        return float(np.maximum(0.9 * (actual - foreseen), 0.1 * (foreseen - actual)).mean())

    return (
        f"Of {len(actual):,} jobs that waited, {(actual <= likely).mean():.1%} started by their likely time, "
        f"and {(actual <= latest).mean():.1%} by their latest. "
        f"The pinball loss is {loss(latest) / loss(plain):.2f} of the plain rule's"
    )


def _foreseen(jobs: Jobs) -> Iterator[tuple[float, ...]]:
    last, waiting = deque[float](maxlen=200), list[tuple[float, float]]()
    for job in filter(_wait, jobs):
        while waiting and waiting[0][0] <= job["submit"]:
            last.append(heapq.heappop(waiting)[1])
        heapq.heappush(waiting, (job["runs"][0]["start"], _wait(job)))
        times = (
            job.get("estimate", {}).get(key, job["submit"]) - job["submit"] for key in ("likely", "latest")
        )
        yield _wait(job), *times, float(np.percentile(last, 90)) if last else 0.0


def guarantees(jobs: Jobs, gpus: Sequence[int], quotas: Mapping[str, int]) -> str:
    """A job is within its team's quota if that covers it and all the team's jobs that have not ended."""
    asked, ends, within = Counter[str](), list[tuple[float, str, int]](), []
    for job, size in zip(jobs, gpus, strict=True):
        while ends and ends[0][0] <= job["submit"]:
            _, queue, freed = heapq.heappop(ends)
            asked[queue] -= freed
        asked[job["queue"]] += size
        heapq.heappush(ends, (job["runs"][-1]["end"], job["queue"], size))
        if asked[job["queue"]] <= quotas[job["queue"]]:
            within.append(_wait(job) <= 600)
    return f"Of {len(within):,} jobs within their team's quota, {np.mean(within):.2%} started in 10 minutes"
