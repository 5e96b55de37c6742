"""The answer to one demand on every node. Only the nodes that have changed are searched again."""

import numpy as np

from berth.columns import Mask
from berth.schedule.core.devices.allocator import (
    MAX_STEPS,
    AllocationError,
    Demand,
    Search,
    TooManyStepsError,
)
from berth.schedule.core.devices.results import result_of
from berth.schedule.core.devices.state import Devices
from berth.schedule.core.nodes import Amounts, Nodes

_FEW_STEPS = MAX_STEPS // 100
"""For the other nodes, once a search has run out of steps."""


class DemandColumn:
    """How many times over each node can meet the demand, up to `most`."""

    def __init__(self, devices: Devices, nodes: Nodes, demand: Demand, most: int) -> None:
        self.times: Amounts = np.zeros(nodes.width, np.int64)
        self.gave_up: Mask = np.zeros(nodes.width, np.bool_)
        self.errors: dict[int, AllocationError] = {}
        """By row."""
        self._devices, self._nodes, self._demand, self._most = devices, nodes, demand, most
        self._reads_shared: Mask = np.zeros(nodes.width, np.bool_)
        self._clock = self._shared_version = self._shared_uses = -1

    def stale(self) -> Mask:
        devices, nodes = self._devices, self._nodes
        if devices.slices.shared_version != self._shared_version:
            return nodes.present
        stale = nodes.changed_at > self._clock
        return nodes.present & (
            stale if devices.shared_uses == self._shared_uses else stale | self._reads_shared
        )

    def update(self) -> None:
        steps = MAX_STEPS
        for row in self.stale().nonzero()[0].tolist():
            self.errors.pop(row, None)
            self.times[row] = self.gave_up[row] = False
            try:
                self._count(row, steps)
            except AllocationError as error:
                self.errors[row] = error.with_traceback(None)
            except TooManyStepsError:
                self.gave_up[row], steps = True, _FEW_STEPS
        self._clock = self._nodes.clock
        self._shared_version, self._shared_uses = (
            self._devices.slices.shared_version,
            self._devices.shared_uses,
        )

    def _count(self, row: int, steps: int) -> None:
        usage, taken = self._devices.usage, []
        try:
            for times in range(1, self._most + 1):
                search = Search(self._devices.slices, usage, row, steps)
                try:
                    chosen = search.run(self._demand)
                finally:
                    self._reads_shared[row] = search.reads_shared
                if chosen is None:
                    return
                self.times[row] = times
                if times < self._most:
                    usage.charge(results := [result_of(each) for each in chosen], 1)
                    taken += results
        finally:
            usage.charge(taken, -1)
