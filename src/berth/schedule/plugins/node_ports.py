"""No two pods on a node use the same host port."""

from collections.abc import Iterator

from berth.api.pod import Pod
from berth.schedule.core.cluster import Change
from berth.schedule.core.footprint import ANY_ADDRESS, Footprint, HostPort
from berth.schedule.core.framework import FilterPlugin, Rejection


class NodePorts(FilterPlugin[tuple[HostPort, ...]]):
    retry_on = Change.POD_LEFT

    def pre_filter(self, pod: Pod, footprint: Footprint) -> tuple[HostPort, ...] | None:
        return footprint.ports or None

    def filter(self, ports: tuple[HostPort, ...]) -> Iterator[Rejection]:
        for port in ports:
            for address in ("",) if port.address == ANY_ADDRESS else (port.address, ANY_ADDRESS):
                if (other := port._replace(address=address)) in self.cluster.ports.rows:
                    taken = self.cluster.ports.column(other) > 0
                    yield Rejection(
                        "node(s) didn't have free ports for the requested pod ports",
                        taken,
                        evicting_helps=True,
                    )

    def minds(self, ports: tuple[HostPort, ...], other: Footprint) -> bool:
        return bool(other.ports)
