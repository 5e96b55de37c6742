"""Prefers the node on which the pod leaves CPU and memory equally full."""

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.objects.pod import Pod
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import MAX_SCORE, ScorePlugin, Scores
from berth.schedule.core.nodes import Amounts, RowCache, Rows


class NodeResourcesBalancedAllocation(ScorePlugin[tuple[int, int]]):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._scores = RowCache(self.nodes, self._balance)

    def pre_score(self, pod: Pod, footprint: Footprint) -> tuple[int, int] | None:
        amounts = dict(footprint.requests.amounts)
        requests = amounts.get("cpu", 0), amounts.get("memory", 0)
        return requests if any(requests) else None

    def score(self, requests: tuple[int, int], feasible: Mask) -> Scores:
        return self._scores(requests)

    def _balance(self, requests: tuple[int, int], rows: Rows) -> NDArray[np.float64]:
        nodes = self.nodes
        cpu, memory = nodes.allocatable["cpu"][rows], nodes.allocatable["memory"][rows]
        gap = _share_used(cpu, nodes.free["cpu"][rows] - requests[0])
        gap -= _share_used(memory, nodes.free["memory"][rows] - requests[1])
        gap *= np.logical_and(cpu, memory)  # with one resource there is nothing to balance
        return (1 - np.abs(gap) / 2) * MAX_SCORE


def _share_used(allocatable: Amounts, left: Amounts) -> NDArray[np.float64]:
    share: NDArray[np.float64] = np.minimum((allocatable - left) / np.maximum(allocatable, 1), 1.0)
    return share
