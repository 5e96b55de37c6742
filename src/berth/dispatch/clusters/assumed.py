"""The pods of Jobs that were sent to a cluster and have no node yet.

Each is assumed onto a node by the scheduler core, and is forgotten once a real one is bound.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from berth.api.codec import FieldError
from berth.api.pod import Pod
from berth.dispatch.clusters.pods import PodTracker
from berth.dispatch.jobs.workload_info import PodSetInfo, WorkloadInfo
from berth.schedule.core.counts import discard
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.scheduler import Scheduler


@dataclass
class _Expected:
    demand: WorkloadInfo
    pods: int | None
    """How many should run at once by now. None for all."""
    nodes: dict[int, str] = field(default_factory=dict)
    """Where each unbound pod is assumed to go, by its number."""


class AssumedPods:
    """`admit` makes a pod of a namespace and a part, as the cluster's API server would."""

    def __init__(
        self, scheduler: Scheduler, pods: PodTracker, admit: Callable[[str, PodSetInfo], Pod]
    ) -> None:
        self._scheduler, self._cluster, self._pods, self._admit = scheduler, scheduler.cluster, pods, admit
        self._expected: dict[str, _Expected] = {}
        self._on_node: dict[str, set[tuple[str, int]]] = {}
        self._outdated: dict[str, None] = {}
        self._short: dict[str, None] = {}
        """Jobs with a pod that found no node."""
        self._crowded: set[str] = set()

    def expect(self, job: str, demand: WorkloadInfo, pods: int | None) -> None:
        known = self._expected.get(job)
        if not (known and (known.demand, known.pods) == (demand, pods)):
            self._expected[job] = _Expected(demand, pods, known.nodes if known else {})
            self._outdated[job] = None

    def release(self, job: str) -> bool:
        """True if it was expected."""
        if not (expected := self._expected.get(job)):
            return False
        for number in list(expected.nodes):
            self._forget(job, number)
        del self._expected[job]
        self._outdated.pop(job, None)
        self._short.pop(job, None)
        return True

    def pods_changed(self, job: str) -> None:
        if job in self._expected:
            self._outdated[job] = None

    def pod_bound(self, node: str) -> None:
        """The cluster's scheduler may have given it the room that is assumed for another pod."""
        if node in self._on_node:
            self._crowded.add(node)

    def node_changed(self, node: str) -> None:
        for job, number in sorted(self._on_node.get(node, ())):
            self._forget(job, number)
            self._outdated[job] = None

    def room_grew(self) -> None:
        self._outdated = self._short | self._outdated

    def settle(self) -> bool:
        """The first sent are assumed first, once all that must give way have. True if some did."""
        gave_way = False
        for job in self._outdated:
            unbound = len(self._parts_after(job, self._pods.of(job).bound))
            for number in [each for each in self._expected[job].nodes if each >= unbound]:
                self._forget(job, number)
                gave_way = True
        if gave_way:
            self.room_grew()
        nodes = self._cluster.nodes
        while self._crowded:
            row = nodes.row_of.get(node := self._crowded.pop())
            if row is not None and any(free[row] < 0 for free in nodes.free.values()):
                self.node_changed(node)
        outdated, self._outdated = self._outdated, {}
        for job in outdated:
            self._short.pop(job, None)
            if not self._assume(job):
                self._short[job] = None
        return gave_way

    def uncounted(self, namespace: str) -> Iterator[PodSetInfo]:
        """One for each pod that the namespace's ResourceQuotas may not be known to count yet."""
        for job, expected in self._expected.items():
            if expected.demand.namespace == namespace:
                # Quotas and pods come by separate watches. A scheduler's answer comes later than both.
                yield from self._parts_after(job, self._pods.of(job).examined)

    def _parts_after(self, job: str, skipped: int) -> list[PodSetInfo]:
        expected = self._expected[job]
        each_pod = [part for part in expected.demand.parts for _ in range(part.pods)]
        return each_pod[: expected.pods][skipped:]

    def _assume(self, job: str) -> bool:
        expected = self._expected[job]
        for number, part in enumerate(self._parts_after(job, self._pods.of(job).bound)):
            if number in expected.nodes:
                continue
            try:
                pod = self._admit(expected.demand.namespace, part)
            except FieldError:
                return False
            if not (node := self._scheduler.decide(pod).node):
                return False
            expected.nodes[number] = node
            self._on_node.setdefault(node, set()).add((job, number))
            self._cluster.place(f"{job} {number}", Footprint.of(pod), node)
        return True

    def _forget(self, job: str, number: int) -> None:
        discard(self._on_node, self._expected[job].nodes.pop(number), (job, number))
        self._cluster.remove(f"{job} {number}")
