"""Prefers the node on which a pod takes the least away from the GPU pods that are likely to follow.

The idea is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). A node's worth to a shape is the
mean of two counts of such pods: those that would really fit, and those that its usable GPU would feed if one
fits. The first sees CPU and memory run out; the second sees that a remainder can serve a mix of shapes.
"""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.api.gpu import GPU_SHARE, GPUS, WHOLE, whole_gpus
from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import MAX_SCORE, ScorePlugin, Scores
from berth.schedule.core.nodes import MAX_AMOUNT, Amounts

MAX_SHAPES = 64
"""The commonest are scored against."""
MAX_REMEMBERED = 256
LONGEST_RECOUNT = 4096
"""In changes to the cluster. A smaller one is counted again once its pods could have grown by half."""
_WAITING_SIZES = 3
"""Room is kept for the waiting pods of so many numbers of GPUs, the largest."""
_MAX_SPARE = 256
_POINTS = 12
"""For each factor of e in the loss, from a thousandth of a pod. Zero is then a loss of four pods."""

_Floats: TypeAlias = NDArray[np.float32]
_Rows: TypeAlias = NDArray[np.intp]


class Shape(NamedTuple):
    cpu: int
    memory: int
    whole: int
    share: int

    @classmethod
    def of(cls, amounts: tuple[tuple[str, int], ...]) -> Self:
        named = dict(amounts)
        sizes = named.get("cpu", 0), named.get("memory", 0), whole_gpus(named), named.get(GPU_SHARE, 0)
        return cls(*(min(each, MAX_AMOUNT) for each in sizes))

    @property
    def gpu(self) -> int:
        """In thousandths."""
        return WHOLE * self.whole + self.share


@lru_cache(MAX_REMEMBERED)
def _waiting_shape(amounts: tuple[tuple[str, int], ...]) -> tuple[tuple[int, str], Shape]:
    """With the number and the name of its GPUs."""
    shape = Shape.of(amounts)
    return (shape.whole, next(name for name, _ in amounts if name in GPUS)), shape


class _Demand:
    """Shapes, as the last axis of each array. The tables have both counts on the axis before it."""

    def __init__(self, pods: Mapping[Shape, int]) -> None:
        self._cpu, self._memory, gpu = np.array(
            [(max(each.cpu, 1), max(each.memory, 1), each.gpu) for each in pods], np.float32
        ).T.copy()
        self._weights = np.array(list(pods.values()), np.float32) / (2 * sum(pods.values()))
        free_share, spare = np.arange(WHOLE + 1)[:, None], np.arange(_MAX_SPARE + 1)[:, None]
        self.by_free_share = _counts(free_share // gpu, free_share / gpu)
        """What one open device with so many thousandths left is worth."""
        fitting = np.where(gpu < WHOLE, spare * (WHOLE // gpu), spare // np.ceil(gpu / WHOLE))
        self._by_spare = _counts(fitting, spare * WHOLE / gpu)

    def worth(self, cpu: Amounts, memory: Amounts, spare: Amounts, in_open: _Floats) -> _Floats:
        """Of nodes that have this much free, in pods."""
        hosted = cpu.astype(np.float32)[:, None] / self._cpu
        np.minimum(hosted, memory.astype(np.float32)[:, None] / self._memory, out=hosted)
        np.floor(hosted, out=hosted)
        by_gpu = self._by_spare.take(spare, 0, mode="clip") + in_open
        pods = np.minimum(by_gpu[:, 0], hosted) + by_gpu[:, 1] * (hosted > 0)
        # Not a matrix product, whose rounding depends on a row's place: equal nodes must tie.
        worth: _Floats = np.einsum("ns,s->n", pods, self._weights)
        return worth


def _counts(fitting: NDArray[np.floating], fed: NDArray[np.floating]) -> _Floats:
    return np.stack([fitting, fed * (fitting > 0)], axis=1).astype(np.float32)


class _Losses:
    """What each shape would cost each node, under one demand. Only rows that changed are worked out again."""

    def __init__(self, cluster: Cluster, demand: _Demand) -> None:
        self._nodes, self._gpus, self._demand = cluster.nodes, cluster.gpus, demand
        width = cluster.nodes.width
        self._clock = -1
        self._in_open = np.zeros((width, *demand.by_free_share.shape[1:]), np.float32)
        self._worth = np.zeros(width, np.float32)
        self._known = lru_cache(MAX_REMEMBERED)(lambda _: (np.zeros(width, np.float32), np.full(width, -1)))

    def of(self, shape: Shape, feasible: Mask) -> _Floats:
        nodes = self._nodes
        self._catch_up()
        losses, as_of = self._known(shape)
        rows = (feasible & (nodes.changed_at > as_of) & (self._worth > 0)).nonzero()[0]
        losses[rows] = self._worth[rows] - self._worth_with(shape, rows)
        as_of[rows] = nodes.clock
        return losses * (self._worth > 0)

    def _catch_up(self) -> None:
        rows = (self._nodes.changed_at > self._clock).nonzero()[0]
        self._clock = self._nodes.clock
        self._in_open[rows] = self._demand.by_free_share.take(self._gpus.free_shares[:, rows], 0).sum(0)
        self._worth[rows] = self._worth_with(Shape(0, 0, 0, 0), rows)

    def _worth_with(self, shape: Shape, rows: _Rows) -> _Floats:
        free, by_free_share = self._nodes.free, self._demand.by_free_share
        spare, in_open = self._gpus.spare_of_any_vendor(rows) - shape.whole, self._in_open.take(rows, 0)
        if shape.share:
            free_shares = self._gpus.free_shares.take(rows, 1)
            free_share = np.where(free_shares < shape.share, WHOLE, free_shares).min(0)
            opens = free_share == WHOLE
            spare -= opens
            in_open -= by_free_share.take(free_share * ~opens, 0)
            in_open += by_free_share.take(free_share - shape.share, 0)
        cpu, memory = free["cpu"][rows] - shape.cpu, free["memory"][rows] - shape.memory
        return self._demand.worth(np.maximum(cpu, 0), np.maximum(memory, 0), spare, in_open)


class GpuFragmentation(ScorePlugin[Shape]):
    """The demand is the pods on the nodes, and one more of each shape that was lately asked for."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._asked: dict[Shape, None] = {}
        self._pods: dict[Shape, int] = {}
        self._losses: _Losses | None = None
        self._recount_at = 0
        self.nodes.when_widened.append(self._forget)

    def pre_score(self, pod: Pod, footprint: Footprint) -> Shape:
        shape = Shape.of(footprint.requests.amounts)
        if shape.gpu:
            self._asked.pop(shape, None)
            self._asked[shape] = None
            if len(self._asked) > MAX_REMEMBERED:
                del self._asked[next(iter(self._asked))]
        return shape

    def score(self, shape: Shape, feasible: Mask) -> Scores:
        if self.nodes.clock >= self._recount_at or (self._asked and not self._losses):
            self._recount()
        scores = np.full(self.nodes.width, MAX_SCORE, np.int32)
        if self._losses:
            losses = self._losses.of(shape, feasible)
            excess = np.maximum(losses - losses[feasible].min(), 0)
            scores -= (_POINTS * np.log1p(1000 * excess)).astype(np.int32)
        if not shape.gpu:  # Even where it costs nothing yet, a node without GPUs is the better place.
            scores -= self.cluster.gpus.total_of_any_vendor() > 0
        np.maximum(scores, 0, out=scores)
        if self.cluster.waiting.sizes and (spoilt := self._spoilt(shape) & feasible).any():
            return np.where(spoilt, scores // 4, (MAX_SCORE + scores) // 2)
        return scores

    def _spoilt(self, shape: Shape) -> Mask:
        """Where it would take the place of a larger pod that waits, and that has no places to spare."""
        nodes, gpus = self.nodes, self.cluster.gpus
        larger = Counter[tuple[int, str]]()
        smallest: dict[tuple[int, str], Shape] = {}
        for amounts, pods in islice(self.cluster.waiting.sizes.items(), MAX_REMEMBERED):
            size, other = _waiting_shape(amounts)
            if other.whole > shape.whole:
                larger[size] += pods
                smallest[size] = min(other, smallest.get(size, other))
        spoilt = np.zeros(nodes.width, np.bool_)
        opens = shape.whole + (gpus.free_shares[0] < shape.share)
        for size in sorted(larger, reverse=True)[:_WAITING_SIZES]:
            (whole, resource), other = size, smallest[size]
            spare = gpus.spare() if resource == GPUS[0] else nodes.free[resource]
            rows = (spare >= whole).nonzero()[0]
            free = np.array([spare[rows], nodes.free["cpu"][rows], nodes.free["memory"][rows]])
            needs = np.array([[whole], [max(other.cpu, 1)], [max(other.memory, 1)]])
            places = (free // needs).min(0).clip(min=0)
            if places.sum() <= larger[size]:
                free[0] -= opens[rows]
                free[1:] -= [[shape.cpu], [shape.memory]]
                spoilt[rows] |= (free // needs).min(0).clip(min=0) < places
        return spoilt

    def _recount(self) -> None:
        placed_pods = self.cluster.placed_pods.values()
        self._recount_at = self.nodes.clock + min(len(placed_pods) // 2 + 1, LONGEST_RECOUNT)
        seen = Counter(self._asked.keys())
        for amounts, pods in Counter([each.footprint.requests.amounts for each in placed_pods]).items():
            if (shape := Shape.of(amounts)).gpu:
                seen[shape] += pods
        commonest = dict(sorted(seen.items(), key=lambda each: (-each[1], each[0]))[:MAX_SHAPES])
        if commonest != self._pods:
            self._pods = commonest
            self._losses = _Losses(self.cluster, _Demand(commonest)) if commonest else None

    def _forget(self) -> None:
        self._pods, self._losses, self._recount_at = {}, None, 0
