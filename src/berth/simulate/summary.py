"""What a simulation comes to: waits by team and by size, GPU use and work lost."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.api.meta import Model
from berth.simulate.machines import GroupUse
from berth.simulate.run import JobResult, Outcome

SIZES = {"no GPU": 0, "1 GPU": 1, "2 to 7 GPUs": 2, "8 to 15 GPUs": 8, "16 GPUs or more": 16}
"""Each with its least size."""

Table: TypeAlias = list[list[str]]
"""The first row is the header."""


class Waits(Model, omit_defaults=False):
    """In seconds, from submission to the first start, of the jobs that started. None if none did."""

    jobs: int
    never_started: int
    mean: float | None
    median: float | None
    p90: float | None
    longest: float | None
    gpu_hours: float
    lost_gpu_hours: float
    """Of runs that did not succeed: they were preempted, or reached their limit."""


class GroupCost(Model, omit_defaults=False):
    """Until the last submission or end."""

    most_nodes: int
    node_hours: float
    cost: float | None
    """None without a price."""


class Summary(Model, omit_defaults=False):
    gpus: int
    """On average, if groups grow and shrink."""
    seconds: float
    """From the first submission to the last submission or end."""
    gpu_use: float
    """The share of the fleet's GPUs that jobs used over that time."""
    all: Waits
    by_queue: dict[str, Waits]
    by_size: dict[str, Waits]
    reasons: dict[str, int]
    """Why jobs never ended, with how many."""
    cost: float | None
    """Of the groups that have a price. None if none has."""
    by_group: dict[str, GroupCost]


def summarise(outcome: Outcome) -> Summary:
    jobs, (first, last) = outcome.jobs, span_of(outcome)
    total, namespaces = _waits(jobs), {each.job.namespace for each in jobs}
    by_size = _grouped(jobs, _size)
    by_queue = _grouped(jobs, lambda each: f"{each.job.namespace}/" * (len(namespaces) > 1) + each.job.queue)
    hours, elastic = (
        (last - first) / 3600,
        sum(each.gpus * each.hours(last, ready=True) for each in outcome.groups),
    )
    available = outcome.gpus * hours + elastic
    by_group = {each.name: _group_cost(each, last) for each in outcome.groups}
    costs = [each.cost for each in by_group.values() if each.cost is not None]
    return Summary(
        outcome.gpus + (round(elastic / hours) if hours else 0),
        round(last - first, 3),
        round(total.gpu_hours / available, 4) if available else 0.0,
        total,
        dict(sorted(by_queue.items())),
        {name: by_size[name] for name in SIZES if name in by_size},
        dict(Counter(each.reason for each in jobs if each.reason).most_common()),
        round(sum(costs), 2) if costs else None,
        by_group,
    )


def span_of(outcome: Outcome) -> tuple[float, float]:
    jobs = outcome.jobs
    return min(each.job.submit for each in jobs), max(
        each.runs[-1].end if each.runs else each.job.submit for each in jobs
    )


def over_time(
    outcome: Outcome, edges: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean GPUs in use, and the mean GPUs that waiting jobs ask for, between each two edges."""
    used, wanted = [], []
    for each in outcome.jobs:
        since = each.job.submit
        for run in each.runs:
            used.append((run.start, run.end, each.job.total_gpus))
            wanted.append((since, run.start, each.job.total_gpus))
            since = run.end
    return _mean_level(used, edges), _mean_level(wanted, edges)


def tables(summaries: Sequence[Summary]) -> Iterator[tuple[str, Table]]:
    """With their titles. Of two summaries, each cell has both values."""

    def cell(values: Sequence[str]) -> str:
        return " → ".join(dict.fromkeys(values))

    def rows(label: str, groups: Sequence[dict[str, Waits]]) -> Table:
        shown = {title: text for title, text in _COLUMNS.items() if title != "NEVER STARTED" or has_unstarted}
        body = [
            [name, *(cell([text(each[name]) for each in groups]) for text in shown.values())]
            for name in groups[0]
        ]
        return [[label, *shown], *body]

    has_unstarted = any(each.all.never_started for each in summaries)
    yield "Waits by team", rows("QUEUE", [each.by_queue | {"(all)": each.all} for each in summaries])
    yield "Waits by job size", rows("SIZE", [each.by_size for each in summaries])
    if names := list(summaries[0].by_group):
        groups = {
            name: [each.by_group[name] for each in summaries if name in each.by_group] for name in names
        }
        body = [[name, *(cell(list(map(text, groups[name]))) for text in _GROUPS.values())] for name in names]
        yield "Node groups", [["GROUP", *_GROUPS], *body]
    fleet = {title: text for title, text in _FLEET.items() if title != "COST" or names}
    yield "The fleet", [list(fleet), [cell([text(each) for each in summaries]) for text in fleet.values()]]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 120:
        return f"{seconds:.0f}s"
    return f"{seconds / 60:.0f}m" if seconds < 7200 else f"{seconds / 3600:,.1f}h"


_COLUMNS: dict[str, Callable[[Waits], str]] = {
    "JOBS": lambda each: f"{each.jobs:,}",
    "NEVER STARTED": lambda each: f"{each.never_started:,}",
    "MEAN": lambda each: duration(each.mean),
    "MEDIAN": lambda each: duration(each.median),
    "90%": lambda each: duration(each.p90),
    "LONGEST": lambda each: duration(each.longest),
    "GPU-HOURS": lambda each: f"{each.gpu_hours:,.0f}",
    "LOST": lambda each: f"{each.lost_gpu_hours:,.0f}",
}
_FLEET: dict[str, Callable[[Summary], str]] = {
    "GPUS": lambda each: f"{each.gpus:,}",
    "IN USE": lambda each: f"{each.gpu_use:.1%}",
    "TIME TO THE LAST END": lambda each: duration(each.seconds),
    "GPU-HOURS LOST": lambda each: f"{each.all.lost_gpu_hours:,.0f}",
    "COST": lambda each: _money(each.cost),
}
_GROUPS: dict[str, Callable[[GroupCost], str]] = {
    "MOST NODES": lambda each: f"{each.most_nodes:,}",
    "NODE-HOURS": lambda each: f"{each.node_hours:,.0f}",
    "COST": lambda each: _money(each.cost),
}


def _money(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:,.0f}"


def _group_cost(group: GroupUse, until: float) -> GroupCost:
    hours = group.hours(until)
    return GroupCost(
        group.most_nodes(), round(hours, 4), None if group.price is None else round(group.price * hours, 2)
    )


def _size(result: JobResult) -> str:
    return next(name for name, least in reversed(SIZES.items()) if result.job.total_gpus >= least)


def _grouped(jobs: Sequence[JobResult], key: Callable[[JobResult], str]) -> dict[str, Waits]:
    groups = defaultdict[str, list[JobResult]](list)
    for each in jobs:
        groups[key(each)].append(each)
    return {name: _waits(members) for name, members in groups.items()}


def _waits(jobs: Sequence[JobResult]) -> Waits:
    waits = np.array([max(each.runs[0].start - each.job.submit, 0.0) for each in jobs if each.runs])
    hours = [
        ((run.end - run.start) * each.job.total_gpus / 3600, run.succeeded)
        for each in jobs
        for run in each.runs
    ]
    figures = (
        np.round([waits.mean(), *np.percentile(waits, [50, 90, 100])], 3).tolist()
        if len(waits)
        else [None] * 4
    )
    mean, median, p90, longest = figures
    used, lost = (
        sum(amount for amount, _ in hours),
        sum(amount for amount, succeeded in hours if not succeeded),
    )
    return Waits(
        len(jobs), len(jobs) - len(waits), mean, median, p90, longest, round(used, 6), round(lost, 6)
    )


def _mean_level(periods: list[tuple[float, float, int]], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each period has a start, an end and an amount."""
    starts, ends, amounts = np.array(periods or [(0, 0, 0)], np.float64).T
    order = (times := np.concatenate([starts, ends])).argsort()
    levels = np.concatenate([amounts, -amounts])[order].cumsum()
    integral = np.concatenate([[0], (levels[:-1] * np.diff(times[order])).cumsum()])
    return np.asarray(np.diff(np.interp(edges, times[order], integral)) / np.diff(edges))
