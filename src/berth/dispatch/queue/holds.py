"""Quota and nodes that are kept for a waiting Workload, so that later ones do not take them first.

A hold is not stored. A hub that starts makes it again, as soon as its Workload would be overtaken.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from berth.api.kueue import JobKey, Workload
from berth.dispatch.queue.cohorts import QuotaNode
from berth.dispatch.queue.preemption import Holder
from berth.dispatch.queue.quota import QuotaUsage, Usage
from berth.schedule.core.footprint import Footprint


@dataclass(slots=True, eq=False)
class Hold:
    """Times are Unix seconds."""

    key: str
    job: JobKey
    node: QuotaNode
    request: Usage
    priority: int
    borrows: bool
    made: float
    local_queue: str
    cluster: str = ""
    nodes: frozenset[str] = frozenset()
    pods: Sequence[tuple[Footprint, str]] = ()
    """Its own, each with the node that it should get."""
    awaited: dict[str, Holder] = field(default_factory=dict)
    """Those whose end it waits for, by key. It counts on their quota."""
    until: float = -math.inf
    """Until when they should surely run. A job that should end by then may use what is held."""
    order: tuple[int, int] = 0, 0
    """Its Workload's place in line."""
    lacked_quota: bool = False
    """Then it holds no nodes yet."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For a preemptor: why each of the awaited is evicted."""

    @classmethod
    def of(cls, workload: Workload, node: QuotaNode, request: Usage, now: float, *, borrows: bool) -> Self:
        return cls(
            workload.key,
            workload.job_key,
            node,
            request,
            workload.spec.priority,
            borrows,
            now,
            workload.local_queue,
        )

    def keep(self, cluster: str, pods: Sequence[tuple[Footprint, str]]) -> None:
        self.cluster, self.pods, self.nodes = cluster, pods, frozenset(node for _, node in pods)

    def binds(self, node: QuotaNode, ends: float, *, outranks: bool, is_owed: bool, reclaims: bool) -> bool:
        """Whether another Workload must leave it alone. One `is_owed` if its queue's own quota covers it."""
        if self.reasons:
            return True
        if ends <= self.until:
            return False
        if node is not self.node and node.root is self.node.root:
            if is_owed and (self.borrows or reclaims):
                return False
            if not (is_owed or self.borrows):
                return True
        return not outranks


@contextmanager
def charged(usage: QuotaUsage, holds: Collection[Hold]) -> Iterator[None]:
    """The usage as it will be once these have started."""
    changes = [(hold.node.name, hold.request, 1) for hold in holds]
    changes += [(each.node.name, each.usage, -1) for each in awaited_by(holds).values()]
    for change in changes:
        usage.charge(*change)
    try:
        yield
    finally:
        for queue, amounts, sign in changes:
            usage.charge(queue, amounts, -sign)


def awaited_by(holds: Iterable[Hold]) -> dict[str, Holder]:
    return {key: each for hold in holds for key, each in hold.awaited.items()}


def nodes_of(holds: Iterable[Hold], cluster: str) -> frozenset[str]:
    return frozenset().union(*(each.nodes for each in holds if each.cluster == cluster))
