"""Prefers the node on which the pod leaves CPU and memory equally full."""

import numpy as np
from numpy.typing import NDArray

from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import MAX_SCORE, Arguments, ScorePlugin, Scores
from berth.schedule.core.nodes import RowCache, Rows, as_column
from berth.schedule.plugins.node_resources_fit import CPU_AND_MEMORY, Weighted, is_scored


class BalanceArgs(Arguments):
    resources: tuple[Weighted, ...] = CPU_AND_MEMORY

    def __post_init__(self) -> None:
        if any(each.weight > 1 for each in self.resources):
            raise ValueError("resources cannot be weighted for this plugin; give each the weight 1")
        if len({each.name for each in self.resources}) < len(self.resources):
            raise ValueError("resources names one twice; remove the second")


class NodeResourcesBalancedAllocation(ScorePlugin[tuple[int, ...]]):
    Args = BalanceArgs

    def __init__(self, cluster: Cluster, args: BalanceArgs) -> None:
        super().__init__(cluster, args)
        self._resources = [each.name for each in args.resources or CPU_AND_MEMORY]
        self._scores = RowCache(
            self.nodes, self._balance if self._resources == ["cpu", "memory"] else self._balance_any, np.int8
        )

    def pre_score(self, pod: Pod, footprint: Footprint) -> tuple[int, ...] | None:
        amounts = dict(footprint.requests.amounts)
        requests = tuple([amounts.get(resource, 0) for resource in self._resources])
        return requests if any(requests) else None

    def score(self, requests: tuple[int, ...], feasible: Mask) -> Scores:
        return self._scores(requests)

    def _balance_any(self, requests: tuple[int, ...], rows: Rows) -> NDArray[np.float64]:
        """By the standard deviation of the shares, over the resources that each node has."""
        scored = [each for each in zip(self._resources, requests, strict=True) if is_scored(*each)]
        allocatable = np.array([self.nodes.allocatable[resource][rows] for resource, _ in scored])
        left = np.array([self.nodes.free[resource][rows] - float(request) for resource, request in scored])
        has = allocatable > 0
        count = has.sum(0).clip(min=1)
        share = np.minimum((allocatable - left) / allocatable.clip(min=1), 1.0) * has
        deviation = np.sqrt((((share - share.sum(0) / count) * has) ** 2).sum(0) / count)
        # For two it is half their gap, which rounds differently.
        gap = share.max(0) - share.min(0, where=has, initial=1.0)
        scores: NDArray[np.float64] = (1.0 - np.where(count == 2, gap / 2, deviation)) * float(MAX_SCORE)
        return scores

    def _balance(self, requests: tuple[int, ...], rows: Rows) -> NDArray[np.float64]:
        allocatable, requested, _, resources = self.nodes.usage(rows)
        share = requested + as_column(requests)
        share /= allocatable
        np.minimum(share, 1.0, out=share)
        gap = np.abs(share[0] - share[1])
        deviation = gap - gap / resources  # half the gap, or none where there is only one resource
        scores: NDArray[np.float64] = (1.0 - deviation) * float(MAX_SCORE)
        return scores
