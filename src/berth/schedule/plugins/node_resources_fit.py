"""A pod fits where its requests are free, and prefers the node with the most CPU and memory left."""

from collections.abc import Iterator

import numpy as np

from berth.columns import Mask
from berth.objects.pod import Pod
from berth.objects.requests import Requests
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import (
    Footprint,
)
from berth.schedule.core.framework import MAX_SCORE, FilterPlugin, Rejection, ScorePlugin, Scores
from berth.schedule.core.nodes import MAX_AMOUNT, Amounts, RowCache, Rows


class NodeResourcesFit(FilterPlugin[Requests], ScorePlugin[tuple[int, int]]):
    retry_on = Change.POD_LEFT
    gives_every_reason = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._scores = RowCache(self.nodes, self._least_allocated)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> Requests:
        return footprint.requests

    def filter(self, requests: Requests) -> Iterator[Rejection]:
        free = self.nodes.free
        yield Rejection("Too many pods", free["pods"] < 1)
        for resource, amount in requests.amounts:
            short = free[resource] < min(amount, MAX_AMOUNT) if resource in free else self.nodes.present
            yield Rejection(f"Insufficient {resource}", short)

    def pre_score(self, pod: Pod, footprint: Footprint) -> tuple[int, int]:
        # kube-scheduler leaves the incoming pod's pod-level requests out of this score.
        cpu, memory = footprint.requests.containers_non_zero
        return min(cpu, MAX_AMOUNT), min(memory, MAX_AMOUNT)

    def score(self, requests: tuple[int, int], feasible: Mask) -> Scores:
        return self._scores(requests)

    def _least_allocated(self, requests: tuple[int, int], rows: Rows) -> Amounts:
        nodes = self.nodes
        cpu, memory = nodes.allocatable["cpu"][rows], nodes.allocatable["memory"][rows]
        total = _percent_left(cpu, nodes.non_zero_cpu[rows] + requests[0])
        total += _percent_left(memory, nodes.non_zero_memory[rows] + requests[1])
        # The mean is over the resources that the node has.
        return np.where(np.logical_and(cpu, memory), total // 2, total)


def _percent_left(allocatable: Amounts, requested: Amounts) -> Amounts:
    left: Amounts = np.maximum(allocatable - requested, 0)
    left *= MAX_SCORE
    left //= np.maximum(allocatable, 1)
    return left
