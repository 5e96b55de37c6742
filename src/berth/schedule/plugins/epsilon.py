"""The three plugins that Epsilon adds to kube-scheduler's."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import MAX_SCORE, FilterPlugin, Rejection, ScorePlugin, Scores
from berth.schedule.core.nodes import RowCache, Rows


class NodeStatus(FilterPlugin[Mask]):
    """Keeps pods off nodes that are not ready, whatever they tolerate."""

    reads_any_label = False
    reads_only_node_rules = True

    def pre_filter(self, pod: Pod, footprint: Footprint) -> Mask | None:
        unready = self.nodes.present > self.nodes.ready
        return unready if unready.any() else None

    def filter(self, unready: Mask) -> Iterator[Rejection]:
        yield Rejection("node(s) not ready to accept pods", unready)


class ResourcePriority(ScorePlugin[bool]):
    """Prefers the nodes that have the least of their memory requested."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._scores = RowCache(self.nodes, self._by_memory)

    def pre_score(self, pod: Pod, footprint: Footprint) -> bool:
        return True

    def score(self, state: bool, feasible: Mask) -> Scores:
        return self._scores(None)

    def _by_memory(self, _: None, rows: Rows) -> NDArray[np.int32]:
        capacity = self.nodes.memory_capacity[rows]
        return _decay(self.nodes.non_zero("memory", rows) / capacity.clip(min=1)) * (capacity > 0)


class RepeatPriority(ScorePlugin[bool]):
    """Prefers the nodes that this process has chosen least often."""

    def pre_score(self, pod: Pod, footprint: Footprint) -> bool:
        return True

    def score(self, state: bool, feasible: Mask) -> Scores:
        chosen = self.nodes.times_chosen
        return _decay(chosen / max(int(chosen.max()), 1))


def _decay(share: NDArray[np.float64]) -> NDArray[np.int32]:
    scores: NDArray[np.int32] = (MAX_SCORE * np.exp(-5 * share)).astype(np.int32)
    return scores
