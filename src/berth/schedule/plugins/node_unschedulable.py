"""Keeps pods off cordoned nodes."""

from collections.abc import Iterator

from berth.api.node import Taint
from berth.api.pod import Pod, Toleration, tolerated
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import FilterPlugin, Rejection

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


class NodeUnschedulable(FilterPlugin[Mask]):
    reads_any_label = False
    reads_only_node_rules = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._closed_to = self.nodes.cached(self._find_closed)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> Mask | None:
        return self._closed_to(pod.spec.tolerations)

    def filter(self, closed: Mask) -> Iterator[Rejection]:
        yield Rejection("node(s) were unschedulable", closed)

    def _find_closed(self, tolerations: tuple[Toleration, ...]) -> Mask | None:
        cordoned = self.nodes.unschedulable
        return cordoned if cordoned.any() and not tolerated(_CORDON, tolerations) else None
