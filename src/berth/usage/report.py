"""GPU-hours, cost, waits and work lost, for groups of runs over a range of time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Literal, TypeAlias

from msgspec import Struct

from berth.usage.prices import Prices
from berth.usage.runs import PREEMPTED, Run

Dimension: TypeAlias = Literal["queue", "namespace", "user", "cluster"]
_FIELDS = {"queue": "cluster_queue"}


class Totals(Struct, rename="camel"):
    jobs: int
    runs: int
    gpu_hours: float
    cost: float | None
    """None unless all of its GPU-hours have a price."""
    mean_wait_seconds: float | None
    p90_wait_seconds: int | None
    """Both are to the first start, of the jobs that had it in the range."""
    preemptions: int
    lost_gpu_hours: float


class Report:
    """`runs` come by their start. Earlier ones tell which is a job's first, and count for nothing else."""

    def __init__(self, runs: Iterable[Run], since: float, until: float, prices: Prices) -> None:
        self._since, self._until, self._prices = since, until, prices
        self._first_starts: dict[str, int] = {}
        self._runs: list[Run] = []
        for run in runs:
            self._first_starts.setdefault(run.uid, run.start)
            if run.start < until and (run.end > since or run.start >= since):
                self._runs.append(run)
        self.unpriced = set[str]()
        """The flavors, once totals have been asked for."""

    def total(self) -> Totals:
        return self._totals(self._runs)

    def by(self, dimensions: Sequence[Dimension]) -> list[tuple[tuple[str, ...], Totals]]:
        """The most GPU-hours first."""
        groups = defaultdict[tuple[str, ...], list[Run]](list)
        getters = [attrgetter(_FIELDS.get(each, each)) for each in dimensions]
        for run in self._runs:
            groups[tuple(get(run) for get in getters)].append(run)
        rows = [(names, self._totals(runs)) for names, runs in groups.items()]
        return sorted(rows, key=lambda row: (-row[1].gpu_hours, row[0]))

    def _totals(self, runs: Sequence[Run]) -> Totals:
        hours, lost, waits, preemptions = defaultdict[tuple[str, str], float](float), 0.0, [], 0
        for run in runs:
            in_range = (min(run.end, self._until) - max(run.start, self._since)) / 3600
            for flavor, gpus in run.gpus_by_flavor.items():
                hours[flavor, run.cluster] += gpus * in_range
            if run.is_lost:
                lost += run.gpus * in_range
                preemptions += run.outcome == PREEMPTED and run.end <= self._until
            if self._since <= run.start == self._first_starts[run.uid]:
                waits.append(run.start - run.submit)
        prices = {slot: self._prices.of(*slot) for slot in hours}
        unpriced = {flavor for (flavor, _), price in prices.items() if price is None}
        self.unpriced |= unpriced
        cost = sum(hours[slot] * (price or 0) for slot, price in prices.items())
        return Totals(
            len({each.uid for each in runs}),
            len(runs),
            round(sum(hours.values()), 6),
            None if unpriced or not self._prices else round(cost, 6),
            round(sum(waits) / len(waits), 1) if waits else None,
            sorted(waits)[math.ceil(0.9 * len(waits)) - 1] if waits else None,
            preemptions,
            round(lost, 6),
        )
