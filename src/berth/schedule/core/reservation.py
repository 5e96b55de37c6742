"""What a pod takes besides its requests: volumes, a share of a GPU, devices."""

from collections.abc import Mapping
from typing import ClassVar

from msgspec import Struct

from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import Footprint


class Reservation(Struct, frozen=True):
    """A plugin's choice for one pod on one node. `unreserve` follows `reserve` exactly once."""

    needs_pre_bind: ClassVar[bool] = False
    """Whether something is written before the Binding. `controller/pre_bind.py` then has a step for it."""

    @property
    def is_written(self) -> bool:
        """Whether the cluster's objects already show all that pre-bind would write."""
        return not self.needs_pre_bind

    def reserve(self, cluster: Cluster, footprint: Footprint) -> Footprint:
        """Keep it from other pods. The pod is counted with the footprint that this gives."""
        return footprint

    def unreserve(self, cluster: Cluster) -> Change:
        """The pod is bound, so the cluster's objects show what it took; or it will not be."""
        return Change.NOTHING

    def annotations(self) -> Mapping[str, str]:
        """What the Binding records on the pod."""
        return {}
