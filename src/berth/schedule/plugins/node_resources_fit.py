"""A pod fits where its requests are free. It prefers the emptiest node, the fullest, or one in between."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from berth.api.gpu import GPU_SHARE
from berth.api.pod import Pod
from berth.api.schema import check_choice
from berth.columns import Mask
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import (
    MAX_SCORE,
    Arguments,
    Need,
    Rejection,
    ResourceFilter,
    ScorePlugin,
    Scores,
)
from berth.schedule.core.nodes import CACHE_SIZE, MAX_AMOUNT, Amounts, RowCache, Rows, as_column

_LEAST, _MOST, _SHAPED = _STRATEGIES = "LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"
_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class Weighted(Arguments):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1
    """0 means 1."""


CPU_AND_MEMORY = (Weighted("cpu"), Weighted("memory"))


class _Point(Arguments):
    utilization: Annotated[int, Meta(ge=0, le=100)] = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class _Curve(Arguments):
    shape: Annotated[tuple[_Point, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if any(left.utilization >= right.utilization for left, right in pairwise(self.shape)):
            raise ValueError(
                "shape is out of order; give each point a higher utilization than the one before"
            )

    def by_percent(self) -> Amounts:
        """The score at each whole utilization. A slope is rounded towards the point on its left."""
        scores = np.full(101, 10 * self.shape[0].score)
        for left, right in pairwise(self.shape):
            run = right.utilization - left.utilization
            rise = 10 * (right.score - left.score) * np.arange(101 - left.utilization).clip(max=run)
            scores[left.utilization :] = 10 * left.score + np.trunc(rise / run)
        return scores


class _Strategy(Arguments):
    type: str = _LEAST
    resources: tuple[Weighted, ...] = CPU_AND_MEMORY
    requested_to_capacity_ratio: _Curve | None = None

    def __post_init__(self) -> None:
        check_choice("type", self.type, _STRATEGIES)
        if self.type == _SHAPED and not self.requested_to_capacity_ratio:
            raise ValueError(f"{_SHAPED} has no curve; add requestedToCapacityRatio.shape")


class FitArgs(Arguments):
    scoring_strategy: _Strategy = _Strategy()
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()

    def ignores(self, resource: str) -> bool:
        """Only extended resources can be ignored. Shares of a GPU are left to GpuShares."""
        if resource == GPU_SHARE:
            return True
        group, slash, _ = resource.partition("/")
        listed = resource in self.ignored_resources or group in self.ignored_resource_groups
        return listed and bool(slash) and "kubernetes.io/" not in resource


def is_scored(resource: str, request: int) -> bool:
    """A device counts only for the pods that ask for it."""
    return bool(request) or resource in _ALWAYS_SCORED


class NodeResourcesFit(ResourceFilter, ScorePlugin[tuple[int, ...]]):
    reads_any_label = False
    Args = FitArgs
    retry_on = Change.POD_LEFT
    gives_every_reason = True

    def __init__(self, cluster: Cluster, args: FitArgs) -> None:
        super().__init__(cluster, args)
        strategy = args.scoring_strategy
        self._type, self._resources = strategy.type, strategy.resources or CPU_AND_MEMORY
        self._curve = strategy.requested_to_capacity_ratio
        self._usual = (self._type, self._resources) == (_LEAST, CPU_AND_MEMORY)
        self._by_percent = self._curve.by_percent() if self._curve else np.zeros(0, np.int64)
        self._needs = lru_cache(CACHE_SIZE)(self._find_needs)
        self._scores = RowCache(
            self.nodes, self._least_allocated if self._usual else self._by_strategy, np.int8
        )

    def pre_filter(self, pod: Pod, footprint: Footprint) -> tuple[Need, ...]:
        return self._needs(footprint.requests.amounts)

    def filter(self, needs: tuple[Need, ...]) -> Iterator[Rejection]:
        for resource, amount, reason in needs:
            if (short := self.nodes.short_of(resource, amount)) is not None:
                yield Rejection(reason, short, evicting_helps=True)

    def pre_score(self, pod: Pod, footprint: Footprint) -> tuple[int, ...]:
        # kube-scheduler leaves the incoming pod's pod-level requests out of this score.
        cpu, memory = footprint.requests.containers_non_zero
        if self._usual:
            return cpu, memory
        amounts = dict(footprint.requests.amounts, cpu=cpu, memory=memory)
        return tuple([min(amounts.get(each.name, 0), MAX_AMOUNT) for each in self._resources])

    def score(self, requests: tuple[int, ...], feasible: Mask) -> Scores:
        return self._scores(requests)

    def _find_needs(self, amounts: tuple[tuple[str, int], ...]) -> tuple[Need, ...]:
        checked = ((resource, amount) for resource, amount in amounts if not self.args.ignores(resource))
        return (
            Need("pods", 1, "Too many pods"),
            *(
                Need(resource, min(amount, MAX_AMOUNT), f"Insufficient {resource}")
                for resource, amount in checked
            ),
        )

    def _least_allocated(self, requests: tuple[int, ...], rows: Rows) -> NDArray[np.float64]:
        """The default, faster. In floats, which give the integer quotient for any node under 80 TiB."""
        allocatable, _, free, resources = self.nodes.usage(rows)
        left = free - as_column(requests)
        np.maximum(left, 0.0, out=left)
        left *= float(MAX_SCORE)
        left /= allocatable
        percent = np.floor(left, out=left)
        mean: NDArray[np.float64] = (percent[0] + percent[1]) / resources
        return mean

    def _by_strategy(self, requests: tuple[int, ...], rows: Rows) -> Amounts:
        nodes = self.nodes
        total, weights = np.zeros((2, len(nodes.present[rows])), np.int64)
        for each, request in zip(self._resources, requests, strict=True):
            if not is_scored(each.name, request):
                continue
            allocatable = nodes.allocatable[each.name][rows]
            if each.name in ("cpu", "memory"):
                taken = nodes.non_zero(each.name, rows)
            else:
                taken = allocatable - nodes.free[each.name][rows]
            taken = np.minimum(taken + request, allocatable)
            scores = (
                MAX_SCORE
                * (allocatable - taken if self._type == _LEAST else taken)
                // allocatable.clip(min=1)
            )
            counted = allocatable > 0
            if self._type == _SHAPED:
                scores = self._by_percent.take(scores, mode="clip")
                counted &= scores > 0
            total += (each.weight or 1) * counted * scores
            weights += (each.weight or 1) * counted
        weights = weights.clip(min=1)
        mean: Amounts = (2 * total + weights) // (2 * weights) if self._type == _SHAPED else total // weights
        return mean
