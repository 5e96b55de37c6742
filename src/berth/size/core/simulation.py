"""The scheduler core on a cluster to which nodes are added, and from which they are taken."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.gang import gang_key
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.api.sizing import CPU, GPU, MEMORY
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import ScorePlugin, Scores
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.transaction import Transaction, place_all
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.size.core.eviction import Evictions
from berth.size.core.gangs import Quorums
from berth.size.core.groups import NodeGroup
from berth.size.core.replicas import Replica
from berth.size.core.snapshot import ClusterSnapshot, NodeView, PodView, requested
from berth.size.core.templates import NodeShape, node_like

MAX_WAITING = 5000
"""More are left for a later round."""


class _FirstFit(ScorePlugin[bool]):
    """Pods are packed, and land in the same places from one round to the next."""

    def pre_score(self, pod: Pod, footprint: Footprint) -> bool:
        return True

    def score(self, state: bool, feasible: Mask, /) -> Scores:
        return np.arange(len(feasible), 0, -1, dtype=np.int32)


_PROFILE = DEFAULT_PROFILE._replace(weights={_FirstFit: 1}, preemption=None)


@dataclass(eq=False)
class PodBatch:
    """Waiting pods that are alike, or a gang."""

    pods: list[Pod] = field(default_factory=list)
    at_least: int = 0
    """Fewer would not start."""
    refusal: str = ""
    unbound: list[Pod] = field(default_factory=list)
    """All that wait now, placed or not. The others have yet to be evicted."""
    nodes: set[str] = field(default_factory=set)
    """Those that its pods got."""


class Packing(NamedTuple):
    trial: Transaction
    nodes: list[str]
    """Those that were added."""


class Simulation:
    def __init__(
        self, snapshot: ClusterSnapshot, groups: Sequence[NodeGroup], passed_over: Collection[str], now: float
    ) -> None:
        """No room is sought for the pods that are `passed_over`, nor for those like them."""
        self.evictions = Evictions(snapshot)
        self.arrivals = defaultdict[str, list[Pod]](list)
        """The waiting pods that got each node."""
        self.stand_ins: dict[Replica, str] = {}
        """The node that stands for each member that boots."""
        self.new_nodes: dict[str, NodeShape] = {}
        self.unsettled: NodeGroup | None = None
        """One that loses a node, and it is not known which. No pod may be counted onto any of them."""
        self.passed_over: list[PodBatch] = []
        self._snapshot, self._now = snapshot, now
        self._serial = itertools.count()
        self._refuges: set[str] = set()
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
        self._waiting = waiting = [
            *(pod for pod in snapshot.workload("") if pod.lacks_node),
            *(pod for name in leaving for pod in self._successors(name)),
        ]
        self.batches = self._batched(passed_over)
        self.overflows = len(waiting) - sum(len(each.pods) for each in self.passed_over) > MAX_WAITING
        for group in groups if self.batches else ():
            for member in group.having("Booting"):
                if group.shape:
                    name = self.stand_ins[member] = self.add_node(group.shape)
                    for pod in snapshot.workload(member.node.name) if member.node else ():
                        self._scheduler.cluster.place(f"{name} {pod.key}", Footprint.of(pod), name)

    def add_node(self, shape: NodeShape) -> str:
        name, cluster = f"new node {next(self._serial)}", self._scheduler.cluster
        self.new_nodes[name] = shape
        cluster.put(node_like(shape.template, name))
        for pod in shape.daemons:
            cluster.place(f"{name} {pod.key}", Footprint.of(pod), name)
        return name

    def pack(self, batch: PodBatch, shape: NodeShape | None = None, most: int = 0) -> Packing:
        """As many of the pods as fit, on up to `most` new nodes too. `keep` or `undo` must follow."""
        packing = Packing(Transaction(self._scheduler), [])
        for pod in batch.pods:
            decision = packing.trial.schedule(pod)
            if not decision.node and shape and len(packing.nodes) < most:
                packing.nodes.append(self.add_node(shape))
                if not (decision := packing.trial.schedule(pod)).node:
                    self._drop(packing.nodes.pop())
            if not decision.node:
                batch.refusal = decision.message
                if not batch.at_least:  # The others are like it.
                    break
        return packing

    def fits(self, pod: Pod, shape: NodeShape) -> bool:
        """On a node that there is, or on a new one of that shape."""
        packing = self.pack(PodBatch([pod]), shape, 1)
        self.undo(packing)
        return bool(packing.trial.placed)

    def undo(self, packing: Packing) -> None:
        packing.trial.undo()
        for name in reversed(packing.nodes):
            self._drop(name)

    def keep(self, batch: PodBatch, packing: Packing) -> None:
        placed = packing.trial.placed
        for pod in batch.pods:
            if (decision := placed.get(pod.key)) and decision.node:
                self.arrivals[decision.node].append(pod)
                batch.nodes.add(decision.node)
        batch.pods = [pod for pod in batch.pods if pod.key not in placed]
        batch.at_least = max(batch.at_least - len(placed), 0)

    def close_new_nodes(self) -> None:
        """An evicted pod needs a node that is Ready now."""
        for name in self.new_nodes:
            self._scheduler.cluster.delete(Node, name)

    def drain(self, node: NodeView, *, for_good: bool = True) -> str:
        """Why the node must stay. If there is no reason, it goes and its pods move."""
        if self.arrivals.get(node.name) or node.name in self._refuges:
            return "other pods need it"
        if objection := self.evictions.objection(node):
            return objection
        if not (pods := sorted(self._successors(node.name), key=_size, reverse=True)):
            if for_good:
                self._remove(node)
            return ""
        cluster = self._scheduler.cluster
        cluster.delete(Node, node.name)
        departure = Transaction(self._scheduler)
        for pod in self._snapshot.pods[node.name]:
            departure.evict(pod.key)
        moves = place_all(self._scheduler, pods)
        if moves.fits and for_good:
            self._refuges |= {each.node for each in moves.placed.values() if each.node}
            self.evictions.spend(node.name)
            return ""
        moves.undo()
        departure.undo()
        if node.name not in self._gone:
            cluster.put(node)
        return "" if moves.fits else f"pod {next(iter(moves.refused))} fits on no other Ready node"

    @cached_property
    def _scheduler(self) -> Scheduler:
        """Made only if some pod waits or would move. The fullest nodes come first."""
        snapshot = self._snapshot
        nodes = [node for name, node in snapshot.nodes.items() if name not in self._gone]
        nodes.sort(key=lambda node: (_size(*snapshot.workload(node.name)), node.name), reverse=True)
        others = (each for each in snapshot.objects if not isinstance(each, NodeView | PodView))
        pods = (pod for node in nodes for pod in snapshot.pods.get(node.name, ()))
        return Scheduler(Cluster([*nodes, *others, *pods]), _PROFILE)

    @cached_property
    def _quorums(self) -> Quorums:
        snapshot = self._snapshot
        bound = (pod for name in snapshot.nodes.keys() - self._gone for pod in snapshot.pods.get(name, ()))
        return Quorums(snapshot.objects, [*bound, *self._waiting], self._now)

    def _remove(self, node: NodeView) -> None:
        self._gone.add(node.name)
        if "_scheduler" in vars(self):
            self._scheduler.cluster.delete(Node, node.name)

    def _drop(self, name: str) -> None:
        for pod in self.new_nodes.pop(name).daemons:
            self._scheduler.cluster.remove(f"{name} {pod.key}")
        self._scheduler.cluster.delete(Node, name)

    def _successors(self, node: str) -> list[Pod]:
        return [
            replace(pod, spec=replace(pod.spec, node_name=""))
            for pod in self._snapshot.workload(node)
            if not pod.metadata.deletion_timestamp
        ]

    def _batched(self, passed_over: Collection[str]) -> list[PodBatch]:
        """Largest first. A gang that still lacks members is left out."""
        by_likeness = defaultdict[Hashable, PodBatch](PodBatch)
        for pod in self._waiting:
            by_likeness[gang_key(pod.namespace, pod.metadata.labels) or _likeness(pod)].pods.append(pod)
        unbound = {pod.key for pod in self._snapshot.pods.get("", ())}
        for gang, batch in by_likeness.items():
            batch.unbound = [pod for pod in batch.pods if pod.key in unbound]
            batch.pods.sort(key=lambda pod: (_size(pod), pod.key), reverse=True)
            if isinstance(gang, str):
                batch.at_least = self._quorums.at_least(batch.pods)
        batches, room = [], MAX_WAITING
        for batch in sorted(by_likeness.values(), key=lambda each: (_size(each.pods[0]), each.pods[0].key))[
            ::-1
        ]:
            if any(pod.key in passed_over for pod in batch.unbound):
                self.passed_over.append(batch)
                continue
            del batch.pods[room:]
            if len(batch.pods) >= max(batch.at_least, 1):
                batches.append(batch)
                room -= len(batch.pods)
        return batches


def _size(*pods: Pod) -> tuple[int, int, int]:
    amounts = requested(pods)
    return amounts[GPU], amounts[CPU], amounts[MEMORY]


def _likeness(pod: Pod) -> Hashable:
    spec, footprint = pod.spec, Footprint.of(pod)
    selects_pods = bool(footprint.terms or spec.topology_spread_constraints)
    return (
        (pod.namespace, spec.scheduler_name, pod_requests(pod)),
        (spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints),
        (footprint.ports, footprint.claims, footprint.disks, spec.resource_claims),
        footprint.label_class if selects_pods or pod.metadata.controller else None,
    )
