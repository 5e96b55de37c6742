"""The scheduler core on a cluster to which nodes are added, and from which they are taken."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from berth.api.foreign_groups import gang_of
from berth.api.node import HOSTNAME, Node
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.api.sizing import CPU, GPU, MEMORY
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.fit import Fit, NewNodes, place
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import ScorePlugin, Scores
from berth.schedule.core.schedule_one import gang_start
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.transaction import Transaction
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.size.core.eviction import Evictions
from berth.size.core.groups import NodeGroup
from berth.size.core.replicas import Replica
from berth.size.core.snapshot import ClusterSnapshot, NodeView, PodView, requested
from berth.size.core.templates import NodeShape, node_like

SCHEDULER_NAME = "berth"
MAX_WAITING = 5000
"""Once so many have been given a node, the rest are left for a later round."""


class _FirstFit(ScorePlugin[bool]):
    """Pods are packed, and land in the same places from one round to the next."""

    def pre_score(self, pod: Pod, footprint: Footprint) -> bool:
        return True

    def score(self, state: bool, feasible: Mask, /) -> Scores:
        return np.arange(len(feasible), 0, -1, dtype=np.int32)


@dataclass(eq=False)
class PodBatch:
    """Waiting pods that are alike, or a gang."""

    pods: list[Pod] = field(default_factory=list)
    at_least: int = 0
    """Fewer would not start."""
    is_gang: bool = False
    unbound: list[Pod] = field(default_factory=list)
    """All that wait now, placed or not. The others have yet to be evicted."""
    nodes: set[str] = field(default_factory=set)
    """Those that its pods got."""

    def parts(self) -> list["PodBatch"]:
        """Its pods that are alike, as if they were no gang."""
        alike = defaultdict[Hashable, PodBatch](PodBatch)
        for pod in self.pods:
            alike[_likeness(pod)].pods.append(pod)
        return list(alike.values())

    def remove(self, fit: Fit) -> None:
        self.pods = [pod for pod in self.pods if pod.key not in fit.placed]
        self.at_least = max(self.at_least - len(fit.placed), 0)


class Simulation:
    def __init__(
        self, snapshot: ClusterSnapshot, groups: Sequence[NodeGroup], passed_over: Collection[str], now: float
    ) -> None:
        """No room is sought for the pods that are `passed_over`, nor for those like them."""
        self.evictions = Evictions(snapshot)
        self.arrivals = defaultdict[str, list[Pod]](list)
        """The waiting pods that got each node."""
        self.upcoming_nodes: dict[Replica, str] = {}
        """The node that stands for each replica that boots."""
        self.new_nodes: list[str] = []
        self.shrinking: NodeGroup | None = None
        """One that loses a node, and it is not known which. No pod may be counted onto any of them."""
        self.passed_over: list[PodBatch] = []
        self.incomplete_gang = ""
        """Why some gang would not start, whatever the nodes."""
        self._placed = 0
        self._snapshot, self._now = snapshot, now
        self._serial = itertools.count()
        self._schedulers: dict[tuple[str, bool], Scheduler] = {}
        self._destinations: set[str] = set()
        """The nodes that evicted pods would go to."""
        leaving = [each.node.name for group in groups for each in group.having("Leaving") if each.node]
        members = (each for group in groups for each in group.members)
        unstarted = [each.node.name for each in members if each.node and each.state in ("Booting", "Failed")]
        self._gone = {
            *leaving,
            *unstarted,
            *(
                name
                for name, node in snapshot.nodes.items()
                if not node.ready or node.metadata.deletion_timestamp
            ),
        }
        for name in leaving:
            self.evictions.spend(name)
        self._waiting = [
            *(pod for pod in snapshot.workload("") if pod.lacks_node),
            *(pod for name in leaving for pod in self._successors(name)),
        ]
        self.batches = self._batched(passed_over)
        for group in groups if self.batches else ():
            for member in group.having("Booting"):
                if group.shape:
                    name = self.upcoming_nodes[member] = self.add_node(group.shape)
                    for pod in snapshot.workload(member.node.name) if member.node else ():
                        self._cluster.place(f"{name} {pod.key}", Footprint.of(pod), name)

    @property
    def overflows(self) -> bool:
        return self._placed >= MAX_WAITING and any(batch.pods for batch in self.batches)

    @property
    def has_budget(self) -> bool:
        return self._placed < MAX_WAITING

    def kind_of(self, batch: PodBatch) -> Hashable:
        """Where no node is found for one batch, none is found for a later one of its kind."""
        if batch.is_gang:
            return batch
        return _likeness(batch.pods[0], by_controller=self._labels_matter)

    @cached_property
    def _labels_matter(self) -> bool:
        """Anti-affinity by host name keeps no pod off a new node."""
        pods = (pod for on_node in self._snapshot.pods.values() for pod in on_node)
        terms = (term for pod in pods for term in pod.spec.affinity.pod_anti_affinity.required)
        return any(term.topology_key != HOSTNAME for term in terms)

    def transaction(self) -> Transaction:
        return Transaction(self._cluster)

    def add_node(self, shape: NodeShape) -> str:
        self.new_nodes.append(name := self.try_node(shape, self.transaction()))
        return name

    def try_node(self, shape: NodeShape, within: Transaction) -> str:
        within.add_node(*(new := next(self._nodes_like(shape))))
        return new[0].name

    def pack(self, batch: PodBatch, shape: NodeShape | None = None, most: int = 0) -> Fit:
        """As many of the pods as fit, on up to `most` new nodes too. Undo it, or `keep` it."""
        return place(
            self._scheduler(batch.pods[0].spec.scheduler_name, first_fit=not batch.is_gang),
            batch.pods if batch.is_gang else batch.pods[: max(MAX_WAITING - self._placed, 1)],
            at_least=batch.at_least,
            new_nodes=itertools.islice(self._nodes_like(shape), most) if shape else None,
            alike=not batch.is_gang,
        )

    def fits(self, pod: Pod, shape: NodeShape) -> bool:
        """On a node that there is, or on a new one of that shape."""
        with self.pack(PodBatch([pod], at_least=1), shape, 1) as fit:
            return fit.fits

    def refusal(self, pod: Pod, shape: NodeShape) -> str:
        """Why the pod does not fit on a new node of that shape, in the scheduler's words."""
        others = (each for each in self._snapshot.objects if not isinstance(each, NodeView | PodView))
        self.try_node(shape, Transaction(cluster := Cluster(others)))
        profile = self._snapshot.profiles.get(pod.spec.scheduler_name, DEFAULT_PROFILE)
        return Scheduler(cluster, profile).filter(pod).message

    def keep(self, batch: PodBatch, fit: Fit) -> None:
        for pod in batch.pods:
            if (decision := fit.placed.get(pod.key)) and decision.node:
                self.arrivals[decision.node].append(pod)
                batch.nodes.add(decision.node)
        batch.remove(fit)
        self._placed += len(fit.placed)
        self.new_nodes += fit.new_nodes

    def close_new_nodes(self) -> None:
        """An evicted pod needs a node that is Ready now."""
        for name in self.new_nodes:
            self._cluster.delete(Node, name)

    def drain(self, node: NodeView, *, for_good: bool = True) -> str:
        """Why the node must stay. If there is no reason, it goes and its pods move."""
        if self.arrivals.get(node.name) or node.name in self._destinations:
            return "other pods need it"
        if blocker := self.evictions.blocker(node):
            return blocker
        if not (pods := self._successors(node.name)):
            if for_good:
                self._remove(node)
            return ""
        drain, destinations = Transaction(self._cluster), set[str]()
        drain.drain(node.name)
        for name in sorted({pod.spec.scheduler_name for pod in pods}):
            moved = [pod for pod in pods if pod.spec.scheduler_name == name]
            drain.include(fit := place(self._scheduler(name, first_fit=True), moved))
            if not fit.fits:
                drain.undo()
                return f"pod {next(iter(fit.refused))} fits on no other Ready node"
            destinations |= {each.node for each in fit.placed.values() if each.node}
        if for_good:
            self._destinations |= destinations
            self.evictions.spend(node.name)
        else:
            drain.undo()
        return ""

    @cached_property
    def _cluster(self) -> Cluster:
        """Made only if some pod waits or would move. The fullest nodes come first."""
        snapshot = self._snapshot
        nodes = [node for name, node in snapshot.nodes.items() if name not in self._gone]
        nodes.sort(key=lambda node: (_size(*snapshot.workload(node.name)), node.name), reverse=True)
        others = (each for each in snapshot.objects if not isinstance(each, NodeView | PodView))
        pods = (pod for node in nodes for pod in snapshot.pods.get(node.name, ()))
        cluster = Cluster([*nodes, *others, *pods])
        cluster.now = self._now
        for pod in self._waiting:
            if gang := gang_of(pod.metadata, pod.spec.scheduling_group):
                cluster.gangs.put_pod(gang, pod)
        return cluster

    def _scheduler(self, name: str, *, first_fit: bool) -> Scheduler:
        """Whether a gang fits depends on the scores, so only other pods may be packed more tightly."""
        if (name, first_fit) not in self._schedulers:
            profile = self._snapshot.profiles.get(name, DEFAULT_PROFILE)
            profile = profile._replace(weights={_FirstFit: 1}) if first_fit else profile
            self._schedulers[name, first_fit] = Scheduler(self._cluster, profile)
        return self._schedulers[name, first_fit]

    def _nodes_like(self, shape: NodeShape) -> NewNodes:
        return (
            (node_like(shape.template, f"new node {serial}"), shape.daemons, shape.slices)
            for serial in self._serial
        )

    def _remove(self, node: NodeView) -> None:
        self._gone.add(node.name)
        if "_cluster" in vars(self):
            self._cluster.delete(Node, node.name)

    def _successors(self, node: str) -> list[Pod]:
        return [
            replace(
                pod,
                spec=replace(pod.spec, node_name=""),
                status=replace(pod.status, resource_claim_statuses=(), extended_resource_claim_status=None),
            )
            for pod in self._snapshot.workload(node)
            if not pod.metadata.deletion_timestamp
        ]

    def _batched(self, passed_over: Collection[str]) -> list[PodBatch]:
        """Largest first."""
        unbound = {pod.key for pod in self._snapshot.pods.get("", ())}
        found = list(self._grouped())
        for batch in found:
            batch.unbound = [pod for pod in batch.pods if pod.key in unbound]
            batch.pods.sort(key=lambda pod: (_size(pod), pod.key), reverse=True)
        batches = []
        for batch in sorted(found, key=lambda each: (_size(each.pods[0]), each.pods[0].key), reverse=True):
            if any(pod.key in passed_over for pod in batch.unbound):
                self.passed_over.append(batch)
            elif len(batch.pods) >= batch.at_least:
                batches.append(batch)
        return batches

    def _grouped(self) -> Iterator[PodBatch]:
        """A gang that its scheduler would not start, whatever the nodes, is left out."""
        by_likeness, seen = defaultdict[Hashable, PodBatch](PodBatch), set[str]()
        for pod in self._waiting:
            if pod.key in seen:
                continue
            gangs, profile = self._cluster.gangs, self._snapshot.profiles.get(name := pod.spec.scheduler_name)
            gang = gangs.of(pod) if (profile or DEFAULT_PROFILE).gangs else None
            # Another scheduler may not know the label, and then waits for no size.
            if not gang or (gangs.size(gang) is None and not profile and name != SCHEDULER_NAME):
                by_likeness[_likeness(pod)].pods.append(pod)
                continue
            start, members = gang_start(self._cluster, gang, pod), gangs.peers(gang, pod)
            members = [each for each in members if each.key not in seen]
            seen.update(each.key for each in members)
            self.incomplete_gang = self.incomplete_gang or start.waits_for.removesuffix(".")
            if members and not start.waits_for:
                yield PodBatch(members, start.at_least, is_gang=True)
        yield from by_likeness.values()


def _size(*pods: Pod) -> tuple[int, int, int]:
    amounts = requested(pods)
    return amounts[GPU], amounts[CPU], amounts[MEMORY]


def _likeness(pod: Pod, *, by_controller: bool = True) -> Hashable:
    spec, footprint = pod.spec, Footprint.of(pod)
    selects_pods = bool(footprint.terms or spec.topology_spread_constraints)
    return (
        (pod.namespace, spec.scheduler_name, pod_requests(pod)),
        (spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints),
        (footprint.ports, footprint.claims, footprint.disks, spec.resource_claims),
        footprint.label_class if selects_pods or (by_controller and pod.metadata.controller) else None,
    )
