"""Keeps pods off nodes whose taints they do not tolerate, or makes those nodes less attractive."""

from collections.abc import Iterator

import numpy as np

from berth.api.node import Taint
from berth.api.pod import Pod, Toleration, tolerated
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.counts import Counts
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import (
    MAX_SCORE,
    FilterPlugin,
    Rejection,
    ScorePlugin,
    Scores,
    share_of_highest,
)


class TaintToleration(FilterPlugin[Mask], ScorePlugin[Counts | int]):
    reads_any_label = False
    reads_only_node_rules = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._discouraging = self.nodes.cached(self._count_discouraging)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> Mask | None:
        repelling = self.nodes.repelling(pod.spec.tolerations)
        return repelling if np.count_nonzero(repelling) else None

    def filter(self, repelling: Mask) -> Iterator[Rejection]:
        yield Rejection("node(s) had untolerated taint(s)", repelling)

    def pre_score(self, pod: Pod, footprint: Footprint) -> Counts | int:
        return self._discouraging(pod.spec.tolerations)

    def score(self, counts: Counts | int, feasible: Mask) -> Scores:
        return MAX_SCORE if isinstance(counts, int) else MAX_SCORE - share_of_highest(counts, feasible)

    def _count_discouraging(self, tolerations: tuple[Toleration, ...]) -> Counts | int:
        def discourages(taint: Taint) -> bool:
            return taint.effect == "PreferNoSchedule" and not tolerated(taint, tolerations)

        counts = self.nodes.taints.map(lambda taints: sum(map(discourages, taints)))
        return counts if counts.any() else 0
