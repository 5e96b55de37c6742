"""A pod that names a node goes to no other."""

from collections.abc import Iterator

from berth.api.pod import Pod
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import FilterPlugin, Rejection


class NodeName(FilterPlugin[str]):
    reads_any_label = False

    def pre_filter(self, pod: Pod, footprint: Footprint) -> str | None:
        return pod.spec.node_name or None

    def filter(self, name: str) -> Iterator[Rejection]:
        yield Rejection("node(s) didn't match the requested node name", ~self.nodes.named(name))
