"""The GPUs that pods share.

A device is open while it holds a share, and is then lost to the pods that want whole ones. Those are only
counted, in `nodes.free`: the kubelet chooses their devices.
"""

from itertools import count

import numpy as np

from berth.api.gpu import GPU, GPUS, UNRECORDED, WHOLE, whole_gpus
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.schedule.core.counts import bump
from berth.schedule.core.nodes import Amounts, Nodes, Rows


class SharedGpus:
    def __init__(self, nodes: Nodes) -> None:
        self.in_use = False
        """Whether there has ever been a share. Until then, whole GPUs need no second look."""
        self.opened: Amounts = np.zeros(nodes.width, np.int64)
        self.free_shares: Amounts = np.zeros((1, nodes.width), np.int64)
        """A column for each node: the thousandths left on its open devices, most first, and then zeros."""
        self._nodes = nodes
        self._taken: dict[int, dict[int, int]] = {}
        """By row and device."""
        nodes.when_widened.append(self._widen)

    def spare(self, rows: Rows = slice(None)) -> Amounts:
        """The devices that nobody uses. Below zero if a node has lost some."""
        return self._nodes.free[GPU][rows] - self.opened[rows]

    def spare_of_any_vendor(self, rows: Rows = slice(None)) -> Amounts:
        free = self._nodes.free
        return sum((free[each][rows] for each in GPUS[1:] if each in free), self.spare(rows))

    def total_of_any_vendor(self) -> Amounts:
        allocatable = self._nodes.allocatable
        return sum((allocatable[each] for each in GPUS[1:] if each in allocatable), allocatable[GPU])

    def device_for(self, row: int, share: int) -> int | None:
        """The fullest open device that has room, or else the first that is not open. None for no share."""
        if not share:
            return None
        taken = self._taken.get(row, {})
        if fitting := [device for device, amount in taken.items() if amount + share <= WHOLE]:
            return min(fitting, key=lambda device: (-taken[device], device))
        return next(device for device in count() if device not in taken)

    def begin(self) -> None:
        if not self.in_use:
            self.in_use = True
            self._nodes.clear_caches()

    def charge(self, row: int, device: int, share: int, pods: int) -> None:
        """Count one pod in (`pods` is 1) or out (-1)."""
        self.begin()
        if device == UNRECORDED:
            self.opened[row] += pods
            return
        taken = self._taken.setdefault(row, {})
        before = len(taken)
        bump(taken, device, pods * share)
        self.opened[row] += len(taken) - before
        if len(taken) > len(self.free_shares):
            self.free_shares = np.pad(self.free_shares, ((0, 1), (0, 0)))
        self.free_shares[:, row] = 0
        self.free_shares[: len(taken), row] = [max(WHOLE - amount, 0) for amount in sorted(taken.values())]

    def _widen(self) -> None:
        extra = self._nodes.width - len(self.opened)
        self.opened = np.pad(self.opened, (0, extra))
        self.free_shares = np.pad(self.free_shares, ((0, 0), (0, extra)))


class WaitingForGpus:
    """The pending pods that need several GPUs on one node."""

    def __init__(self) -> None:
        self.sizes: dict[tuple[tuple[str, int], ...], int] = {}
        """How many that are not assumed have each of these requests."""
        self.pods: dict[str, tuple[tuple[str, int], ...]] = {}

    def put(self, pod: Pod) -> None:
        """One that is not placed, and not known."""
        amounts = pod_requests(pod).amounts
        if whole_gpus(dict(amounts)) > 1 and not pod.spec.scheduling_gates:
            self.pods[pod.key] = amounts
            self.count(pod.key, 1)

    def forget(self, key: str, *, is_placed: bool) -> None:
        if not is_placed:
            self.count(key, -1)
        del self.pods[key]

    def count(self, key: str, pods: int) -> None:
        bump(self.sizes, self.pods[key], pods)
