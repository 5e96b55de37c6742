"""Prefers the node on which the pod leaves CPU and memory equally full."""

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.objects.pod import Pod
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import MAX_SCORE, ScorePlugin, Scores
from berth.schedule.core.nodes import RowCache, Rows, as_column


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
        allocatable, share, _, resources = self.nodes.usage(rows)
        share += as_column(requests)
        share /= allocatable
        np.minimum(share, 1.0, out=share)
        gap = np.abs(share[0] - share[1])
        deviation = gap - gap / resources  # half the gap, or none where there is only one resource
        scores: NDArray[np.float64] = (1.0 - deviation) * float(MAX_SCORE)
        return scores
