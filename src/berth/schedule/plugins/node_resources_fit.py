"""A pod fits where its requests are free, and prefers the node with the most CPU and memory left."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.objects.pod import Pod
from berth.objects.requests import Requests
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import (
    Footprint,
)
from berth.schedule.core.framework import MAX_SCORE, FilterPlugin, Rejection, ScorePlugin, Scores
from berth.schedule.core.nodes import RowCache, Rows, as_column


class NodeResourcesFit(FilterPlugin[Requests], ScorePlugin[tuple[int, int]]):
    retry_on = Change.POD_LEFT
    gives_every_reason = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._scores = RowCache(self.nodes, self._least_allocated)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> Requests:
        return footprint.requests

    def filter(self, requests: Requests) -> Iterator[Rejection]:
        if (full := self.nodes.short_of("pods", 1)) is not None:
            yield Rejection("Too many pods", full)
        for resource, amount in requests.amounts:
            if (short := self.nodes.short_of(resource, amount)) is not None:
                yield Rejection(f"Insufficient {resource}", short)

    def pre_score(self, pod: Pod, footprint: Footprint) -> tuple[int, int]:
        # kube-scheduler leaves the incoming pod's pod-level requests out of this score.
        return footprint.requests.containers_non_zero

    def score(self, requests: tuple[int, int], feasible: Mask) -> Scores:
        return self._scores(requests)

    def _least_allocated(self, requests: tuple[int, int], rows: Rows) -> NDArray[np.float64]:
        """In floats, which give the integer quotient for any node under 80 TiB."""
        allocatable, _, left, resources = self.nodes.usage(rows)
        left -= as_column(requests)
        np.maximum(left, 0.0, out=left)
        left *= float(MAX_SCORE)
        left /= allocatable
        percent = np.floor(left, out=left)
        mean: NDArray[np.float64] = (percent[0] + percent[1]) / resources
        return mean
