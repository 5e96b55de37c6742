"""No two pods on a node use the same host port."""

from collections.abc import Iterator

import numpy as np

from berth.api.pod import Pod
from berth.schedule.core.cluster import Change
from berth.schedule.core.footprint import ANY_ADDRESS, Footprint, HostPort
from berth.schedule.core.framework import FilterPlugin, Rejection, Room

_TAKEN = "node(s) didn't have free ports for the requested pod ports"


class NodePorts(FilterPlugin[tuple[HostPort, ...]]):
    reads_any_label = False
    retry_on = Change.POD_LEFT

    def pre_filter(self, pod: Pod, footprint: Footprint) -> tuple[HostPort, ...] | None:
        return footprint.ports or None

    def filter(self, ports: tuple[HostPort, ...]) -> Iterator[Rejection]:
        for port in ports:
            for address in ("",) if port.address == ANY_ADDRESS else (port.address, ANY_ADDRESS):
                if (other := port._replace(address=address)) in self.cluster.ports.rows:
                    taken = self.cluster.ports.column(other) > 0
                    yield Rejection(_TAKEN, taken, evicting_helps=True)

    def minds(self, ports: tuple[HostPort, ...], other: Footprint) -> bool:
        return bool(other.ports)

    def room(self, ports: tuple[HostPort, ...]) -> Room:
        room = np.ones(self.nodes.width, np.int64)
        for each in self.filter(ports):
            room[each.nodes] = 0
        return Room(room, _TAKEN)

    def excludes(self, ports: tuple[HostPort, ...], other: Footprint) -> bool:
        return any(
            own[:2] == theirs[:2] and (own == theirs or ANY_ADDRESS in (own.address, theirs.address))
            for own in ports
            for theirs in other.ports
        )
