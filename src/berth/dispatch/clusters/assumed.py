"""The pods of jobs that were sent to a cluster and have no node yet.

Each is assumed onto a node by the scheduler core, and is forgotten once a real one is bound.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from berth.api.codec import FieldError
from berth.api.kueue import JobKey
from berth.api.pod import Pod
from berth.dispatch.clusters.pods import PodTracker
from berth.dispatch.jobs.workload_info import PodSetInfo, WorkloadInfo
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.fit import PodSet, largest_first, place
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.scheduler import Scheduler

_Slot: TypeAlias = tuple[str, int]
"""A pod set, and a number within it."""


@dataclass(slots=True)
class _Expected:
    info: WorkloadInfo
    due: Mapping[str, int]
    """How many pods should run at once by now, for each pod set of which that is known."""
    nodes: dict[_Slot, str] = field(default_factory=dict)
    """Where each unbound pod is assumed to go."""


class AssumedPods:
    """`admit` makes a pod as the cluster's API server would. `on_free` gets a node that has gained room."""

    def __init__(
        self,
        cluster: Cluster,
        scheduler: Callable[[Pod], Scheduler],
        pods: PodTracker,
        admit: Callable[[str, PodSetInfo], Pod],
        on_free: Callable[[str], object],
    ) -> None:
        self._cluster, self._scheduler, self._pods = cluster, scheduler, pods
        self._admit, self._on_free = admit, on_free
        self._expected: dict[JobKey, _Expected] = {}
        self._on_node: dict[str, dict[tuple[JobKey, _Slot], None]] = {}
        self._outdated: dict[JobKey, None] = {}
        self.short: dict[JobKey, list[PodSet]] = {}
        """The pods that found no node."""
        self._crowded: dict[str, None] = {}

    def expect(self, job: JobKey, info: WorkloadInfo, due: Mapping[str, int]) -> None:
        known = self._expected.get(job)
        if not (known and (known.info, known.due) == (info, due)):
            self._expected[job] = _Expected(info, due, known.nodes if known else {})
            self._outdated[job] = None

    def release(self, job: JobKey) -> None:
        if expected := self._expected.get(job):
            for slot in list(expected.nodes):
                self._forget(job, slot)
            del self._expected[job]
            self._outdated.pop(job, None)
            self.short.pop(job, None)

    def keys(self, job: JobKey) -> list[str]:
        """In the cluster."""
        return [f"{job!r} {slot}" for slot in self._expected[job].nodes] if job in self._expected else []

    def pods_changed(self, job: JobKey | None) -> None:
        if job in self._expected:
            self._outdated[job] = None

    def pod_bound(self, node: str) -> None:
        """The cluster's scheduler may have given it the room that is assumed for another pod."""
        if node in self._on_node:
            self._crowded[node] = None

    def node_changed(self, node: str) -> None:
        for job, slot in list(self._on_node.get(node, ())):
            self._forget(job, slot)
            self._outdated[job] = None

    def room_grew(self) -> None:
        if self.short:
            self._outdated = dict.fromkeys(self.short) | self._outdated

    def settle(self) -> None:
        """The first sent are assumed first, once all that must give way have."""
        for job in list(self._outdated):
            if assumed := self._expected[job].nodes:
                unbound = self._beyond(job, self._pods.bound(job))
                for slot in [each for each in assumed if each not in unbound]:
                    self._forget(job, slot)
        nodes = self._cluster.nodes
        while self._crowded:
            row = nodes.row_of.get(node := self._crowded.popitem()[0])
            if row is not None and any(free[row] < 0 for free in nodes.free.values()):
                self.node_changed(node)
        outdated, self._outdated = self._outdated, {}
        for job in outdated:
            if self._assume(job):
                self.short.pop(job, None)
            else:
                self.short[job] = self._without_nodes(job)

    def uncounted(self, namespace: str) -> Iterator[PodSetInfo]:
        """One for each pod that the namespace's ResourceQuotas may not be known to count yet."""
        for job, expected in self._expected.items():
            if expected.info.namespace == namespace:
                # Quotas and pods come by separate watches. A scheduler's answer comes later than both.
                yield from self._beyond(job, self._pods.examined(job)).values()

    def _beyond(self, job: JobKey, counted: Mapping[str, int]) -> dict[_Slot, PodSetInfo]:
        """The pods that it wants, apart from so many of each pod set."""
        expected = self._expected[job]
        return {
            (each.name, number): each
            for each in expected.info.pod_sets
            for number in range(
                min(each.count, expected.due.get(each.name, each.count)) - counted.get(each.name, 0)
            )
        }

    def _without_nodes(self, job: JobKey) -> list[PodSet]:
        expected, wanted = self._expected[job], self._beyond(job, self._pods.bound(job))
        sizes = Counter(each for slot, each in wanted.items() if slot not in expected.nodes)
        try:
            return [PodSet(self._admit(expected.info.namespace, each), size) for each, size in sizes.items()]
        except FieldError:
            return []

    def _assume(self, job: JobKey) -> bool:
        expected = self._expected[job]
        wanted = self._beyond(job, self._pods.bound(job))
        try:
            pods = {
                slot: self._admit(expected.info.namespace, each)
                for slot, each in wanted.items()
                if slot not in expected.nodes
            }
        except FieldError:
            return False
        info = expected.info
        needs_search = len(info.pod_sets) > 1 or info.pod_sets[0].selects_pods
        if pods and (info.has_topology or (needs_search and not expected.nodes)):
            for slot in list(expected.nodes):  # They share their domain with the others.
                self._forget(job, slot)
            if self._assume_together(job, wanted):
                return True
            if info.has_topology:
                return False
        size = largest_first(self._cluster)
        for slot, pod in sorted(pods.items(), key=lambda each: size(each[1]), reverse=True):
            if not (node := self._scheduler(pod).decide(pod).node):
                return False
            self._place(job, slot, Footprint.of(pod), node)
        return True

    def _assume_together(self, job: JobKey, wanted: Mapping[_Slot, PodSetInfo]) -> bool:
        namespace, cluster = self._expected[job].info.namespace, self._cluster
        sets = [PodSet(self._admit(namespace, each), size) for each, size in Counter(wanted.values()).items()]
        with place(self._scheduler(sets[0].template), sets) as answer:
            if not answer.fits:
                return False
            keys = {(name, number): f"{namespace}/{name}#{number}" for name, number in wanted}
            placed = {slot: cluster.placed_pods[key] for slot, key in keys.items()}
        for slot, each in placed.items():
            self._place(job, slot, each.footprint, cluster.nodes.names[each.row])
        return True

    def _place(self, job: JobKey, slot: _Slot, footprint: Footprint, node: str) -> None:
        self._expected[job].nodes[slot] = node
        self._on_node.setdefault(node, {})[job, slot] = None
        self._cluster.place(f"{job!r} {slot}", footprint, node)

    def _forget(self, job: JobKey, slot: _Slot) -> None:
        node = self._expected[job].nodes.pop(slot)
        del self._on_node[node][job, slot]
        if not self._on_node[node]:
            del self._on_node[node]
        self._cluster.remove(f"{job!r} {slot}")
        self._on_free(node)
