"""One cluster as the scheduler sees it. It has one writer, and plugins only read it."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from berth.api.apps import ReplicaSet, ReplicationController, Service, StatefulSet
from berth.api.batch import JobView
from berth.api.codec import FieldError
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.fit_kinds import fit_kinds
from berth.api.foreign_groups import GROUP_KINDS, AnyPodGroup, gang_of, group_key, group_size
from berth.api.meta import Labels, Namespace, Object, ObjectMeta
from berth.api.node import Node
from berth.api.node_scores import NodeSample, NodeScores
from berth.api.pod import Pod
from berth.api.resource import DEVICE_KINDS, ResourceSlice
from berth.api.topology import Topology
from berth.schedule.core.budgets import Budgets
from berth.schedule.core.change import Change
from berth.schedule.core.counts import Holders, PodCounts, QueryIndex, bump
from berth.schedule.core.devices.state import Devices
from berth.schedule.core.footprint import Footprint, HostPort, InlineDisk, LabelClass, PodQuery, Term
from berth.schedule.core.gangs import FailedPod, Gangs, SucceededPod
from berth.schedule.core.gpus import SharedGpus, WaitingForGpus
from berth.schedule.core.nodes import Nodes, NodeWithConditions
from berth.schedule.core.quorum import Quorum, quorum
from berth.schedule.core.replicas import Replicas
from berth.schedule.core.storage import Storage
from berth.schedule.core.topology import Topologies

__all__ = [
    "KINDS",
    "OPTIONAL_KINDS",
    "PREEMPTED",
    "WATCHED_KINDS",
    "Change",
    "Cluster",
    "NominatedPod",
    "PlacedPod",
]

PREEMPTED = "PreemptionByScheduler"
_OWNERS = (Service, ReplicationController, ReplicaSet, StatefulSet)

OPTIONAL_KINDS: tuple[type[Object], ...] = (*DEVICE_KINDS, Topology)
"""A cluster may not serve them."""
KINDS = fit_kinds(*_OWNERS, *OPTIONAL_KINDS)
"""What choosing a node depends on. Preemption also reads budgets, and gangs PodGroups and Jobs."""
WATCHED_KINDS = fit_kinds(*_OWNERS, NodeWithConditions)
"""Those of them that every cluster serves, with what only some profiles read."""


class PlacedPod(Struct, gc=False):
    row: int
    footprint: Footprint
    uid: str = ""
    """Empty for an assumed pod."""
    started: float = math.inf


class NominatedPod(NamedTuple):
    """A pod for which room is being made. Only pods of higher priority may take that room."""

    node: str
    footprint: Footprint


class Cluster:
    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self.nodes = Nodes()
        self.gpus = SharedGpus(self.nodes)
        self.waiting = WaitingForGpus()
        self.samples: dict[str, NodeSample] = {}
        """By the key of their ConfigMap."""
        self.now = math.inf
        """Unix time, for the age of samples and of a gang's pods. Until it is set, all are old."""
        self.storage = Storage()
        self.devices = Devices(self.nodes)
        self.topologies = Topologies(self.nodes)
        self.replicas = Replicas()
        self.pods = PodCounts(self.nodes, self.selects)
        self.terms = Holders[Term](self.nodes)
        self.ports = Holders[HostPort](self.nodes)
        """Each port is also held once with an empty address, which counts its users on any address."""
        self.volumes = Holders[str | InlineDisk](self.nodes)
        """Claims by key, and inline disks."""
        self.volumes_on: dict[int, dict[str | InlineDisk, int]] = {}
        """The same by row."""
        self.placed_pods: dict[str, PlacedPod] = {}
        self.priorities: dict[int, int] = {}
        """How many placed pods have each."""
        self.nominated_pods: dict[str, NominatedPod] = {}
        self.evicting: set[str] = set()
        """Victims of preemption that have not left yet."""
        self.budgets = Budgets()
        self.gangs = Gangs(self.evicting)
        self._by_row: dict[int, dict[str, PlacedPod]] | None = None
        """Kept only once preemption has asked."""
        self._last_selecting: tuple[LabelClass | None, list[Term]] = None, []
        self._term_index = QueryIndex[Term]()
        self._namespaces: dict[str, Labels] = {}
        for item in objects:
            self.put(item)

    def without_pods(self) -> "Cluster":
        """A new one with the same nodes, devices and topologies, and no pod, claim or volume."""
        devices, empty = self.devices, Cluster()
        empty.nodes.copy_from(self.nodes)
        slices = (ResourceSlice(ObjectMeta(each.name), each.spec) for each in devices.slices.by_name.values())
        topologies = self.topologies.by_name.values()
        for item in (*devices.classes.values(), *devices.templates.values(), *slices, *topologies):
            empty.put(item)
        return empty

    def put(self, item: Object) -> Change:
        """Add or update an object. A pod counts while it has a node and has not finished."""
        if isinstance(item, Pod):
            return self.put_pod(item)
        if isinstance(item, Node):
            return Change.NODE if self.nodes.put(item) else Change.NOTHING
        if isinstance(item, Namespace):
            return self._label_namespace(item.name, item.metadata.labels)
        if isinstance(item, _OWNERS):
            if self.replicas.put(item):
                self.nodes.clear_caches()
        elif type(item) in self.storage.stores:
            self.storage.put(item)
            return Change.STORAGE
        elif isinstance(item, DEVICE_KINDS):
            return self.devices.put(item)
        elif isinstance(item, Topology):
            self.topologies.put(item)
            return Change.NODE
        elif isinstance(item, PodDisruptionBudget):
            self.budgets.put(item)
        elif isinstance(item, NodeScores):
            self.samples.pop(item.key, None)
            with suppress(FieldError):  # What cannot be read is unknown.
                self.samples[item.key] = item.sample()
        elif isinstance(item, SucceededPod | FailedPod):
            self.gangs.put_ended(item)
            return Change.GANG
        elif isinstance(item, JobView):
            return Change.GANG if self.gangs.put_job(item) else Change.NOTHING
        elif isinstance(item, AnyPodGroup) and self.gangs.put_group(
            group_key(type(item), item.key), group_size(item)
        ):
            return Change.GANG
        return Change.NOTHING

    def put_pod(
        self, pod: Pod, footprint: Footprint | None = None, *, keep_nomination: bool = False
    ) -> Change:
        """`keep_nomination` is for the scheduler that nominates this pod, and so is ahead of its status."""
        key, meta, status = pod.key, pod.metadata, pod.status
        if pod.finished:
            return self._forget(key)
        if key in self.waiting.pods:
            self.waiting.forget(key, is_placed=key in self.placed_pods)
        if node := pod.spec.node_name:
            started = status.start_time.timestamp() if status.start_time else math.inf
            change = self._place(key, footprint or Footprint.of(pod), node, meta.uid, started)
            if meta.deletion_timestamp and _was_preempted(pod):
                self.evicting.add(key)
        else:
            change = self.remove(key)
            if pod.awaits_node:
                self.waiting.put(pod)
            if (self.nominated_pods or status.nominated_node_name) and not (
                keep_nomination and pod.awaits_node
            ):
                change |= self.nominate(pod, status.nominated_node_name if pod.awaits_node else "")
        gang = gang_of(meta, pod.spec.scheduling_group)
        if (gang or self.gangs.by_key) and (self.gangs.put_pod(gang, pod) or (gang and node and change)):
            change |= Change.GANG
        return change

    def delete(self, kind: type[Object], key: str) -> Change:
        if kind is Pod:
            return self._forget(key)
        if kind is PodDisruptionBudget:
            self.budgets.delete(key)
            return Change.NOTHING
        if kind in DEVICE_KINDS:
            return self.devices.delete(kind, key)
        if kind is Topology:
            self.topologies.delete(key)
            return Change.NODE
        if kind is NodeScores:
            self.samples.pop(key, None)
            return Change.NOTHING
        if kind is JobView:
            return Change.GANG if self.gangs.delete_job(key) else Change.NOTHING
        if kind in (SucceededPod, FailedPod):
            self.gangs.forget_ended(key)
            return Change.GANG
        if kind in GROUP_KINDS:
            self.gangs.delete_group(group_key(kind, key))
            return Change.GANG
        if issubclass(kind, Node):
            self.nodes.delete(key)
            return Change.NODE
        if kind is Namespace:
            return self._label_namespace(key, None)
        if kind in self.storage.stores:
            self.storage.delete(kind, key)
            return Change.STORAGE
        self.replicas.delete(kind.resource, key)
        self.nodes.clear_caches()
        return Change.NOTHING

    def place(
        self, key: str, footprint: Footprint, node: str, uid: str = "", started: float = math.inf
    ) -> Change:
        """Count a pod on a node, with devices, instead of wherever it was counted or nominated before."""
        if not footprint.allocations and (footprint.device_claims or self.devices.extended.class_of):
            footprint = self.devices.with_allocations(footprint, self.nodes.row(node))
        return self._place(key, footprint, node, uid, started)

    def _place(self, key: str, footprint: Footprint, node: str, uid: str, started: float) -> Change:
        before, row = self.placed_pods.get(key), self.nodes.row(node)
        if footprint.share and footprint.device is None:
            footprint = footprint._replace(device=self.gpus.device_for(row, footprint.share))
        if before is not None and (before.row, before.footprint) == (row, footprint):
            if before.started != started and self._by_row is not None:
                self.nodes.touch(node)  # Those who read pods by row also read when they started.
            before.uid, before.started = uid, started
            return Change.NOTHING
        placed_pod = self.placed_pods[key] = PlacedPod(row, footprint, uid, started)
        self._count(placed_pod, 1)
        if before is not None:
            self._leave(key, before)
        elif key in self.waiting.pods:
            self.waiting.count(key, -1)
        if self._by_row is not None:
            self._by_row.setdefault(row, {})[key] = placed_pod
        if (label_class := footprint.label_class).gang and not label_class.terminating:
            self.gangs.count(label_class.gang, key, 1)
        nominated_pod = self.nominated_pods.pop(key, None) if self.nominated_pods else None
        if before and before.row == row and before.footprint._replace(allocations=()) == footprint:
            return Change.NOTHING  # It is bound, and its claims hold the devices now.
        if before is None and (nominated_pod is None or nominated_pod.node == node):
            return Change.POD_ARRIVED
        return Change.POD_ARRIVED | Change.POD_LEFT

    def remove(self, key: str) -> Change:
        """Take a pod off its node."""
        if key not in self.placed_pods:
            return Change.NOTHING
        self._leave(key, self.placed_pods.pop(key))
        if key in self.waiting.pods:
            self.waiting.count(key, 1)
        return Change.POD_LEFT

    def take_off(self, key: str) -> None:
        """Like `remove`, but in thought, so its claims give up their devices at once."""
        if claims := self.placed_pods[key].footprint.device_claims:
            self.devices.vacate(claims, is_gone=True)
        self.remove(key)

    def restore(self, key: str, placed_pod: PlacedPod, node: str) -> None:
        """Undo a `take_off` or a `remove`."""
        if claims := placed_pod.footprint.device_claims:
            self.devices.vacate(claims, is_gone=False)
        self._place(key, placed_pod.footprint, node, placed_pod.uid, placed_pod.started)

    def nominate(self, pod: Pod, node: str) -> Change:
        """With no node, the pod's nomination ends."""
        before = self.nominated_pods.pop(pod.key, None)
        if node:
            nominated_pod = self.nominated_pods[pod.key] = NominatedPod(node, Footprint.of(pod))
            if nominated_pod.footprint.share:
                self.gpus.begin()
        return Change.POD_LEFT if before and before.node != node else Change.NOTHING

    def quorum(self, pod: Pod) -> Quorum:
        """For a pending pod that the cluster has been given: how many of its gang must be placed at once."""
        gang = self.gangs.of(pod)
        return quorum(self.gangs.member_counts(gang, pod, self.now)) if gang else Quorum(0)

    def pods_on(self, row: int) -> Mapping[str, PlacedPod]:
        if self._by_row is None:
            self._by_row = {}
            for key, placed_pod in self.placed_pods.items():
                self._by_row.setdefault(placed_pod.row, {})[key] = placed_pod
        return self._by_row.get(row, {})

    def selects(self, query: PodQuery, label_class: LabelClass) -> bool:
        needed = query.namespace_selector is not None
        return query.selects(label_class, self._namespace_labels(label_class.namespace) if needed else {})

    def terms_selecting(self, label_class: LabelClass) -> list[Term]:
        """The affinity terms of placed pods that select such a pod."""
        if (
            self._last_selecting[0] is not label_class
        ):  # Filtering and scoring both ask, as does the next replica.
            candidates = self._term_index.candidates(label_class)
            self._last_selecting = (
                label_class,
                [term for term in candidates if self.selects(term.query, label_class)],
            )
        return self._last_selecting[1]

    def _forget(self, key: str) -> Change:
        victim = self.placed_pods.get(key) if key in self.evicting else None
        if victim and victim.footprint.device_claims:
            self.devices.victim_left(victim.footprint.device_claims, self.nodes.names[victim.row])
        change = self.remove(key)
        if key in self.waiting.pods:
            self.waiting.forget(key, is_placed=False)
        self.evicting.discard(key)
        if self.gangs.forget_pod(key):
            change |= Change.GANG
        return change | Change.POD_LEFT if self.nominated_pods.pop(key, None) else change

    def _leave(self, key: str, placed_pod: PlacedPod) -> None:
        if self._by_row is not None:
            del self._by_row[placed_pod.row][key]
        if (label_class := placed_pod.footprint.label_class).gang and not label_class.terminating:
            self.gangs.count(label_class.gang, key, -1)
        self._count(placed_pod, -1)

    def _count(self, placed_pod: PlacedPod, pods: int) -> None:
        row, footprint = placed_pod.row, placed_pod.footprint
        self.nodes.charge(row, footprint.requests, pods)
        if footprint.device is not None:
            self.gpus.charge(row, footprint.device, footprint.share, pods)
        if footprint.device_claims or footprint.allocations:
            self.devices.count(footprint, row, pods)
        if footprint.topology and not footprint.label_class.terminating:
            for members in filter(None, (footprint.topology.group, footprint.topology.slice)):
                self.topologies.members.add(members, row, pods)
        bump(self.priorities, footprint.priority, pods)
        self.pods.add(footprint.label_class, row, pods)
        for term in footprint.terms:
            if self.terms.add(term, row, pods):
                self._last_selecting = None, []
                if pods > 0:
                    self._term_index.add(term, term.query)
                else:
                    self._term_index.remove(term)
        for port in footprint.ports:
            self.ports.add(port, row, pods)
            self.ports.add(port._replace(address=""), row, pods)
        for volume in footprint.claims + footprint.disks:
            self.volumes.add(volume, row, pods)
            bump(self.volumes_on.setdefault(row, {}), volume, pods)
        if pods < 0:
            self.nodes.release_if_unused(row)

    def _namespace_labels(self, name: str) -> Mapping[str, str]:
        return {**self._namespaces.get(name, {}), "kubernetes.io/metadata.name": name}

    def _label_namespace(self, name: str, labels: Labels | None) -> Change:
        before = self._namespace_labels(name)
        self._namespaces.pop(name, None)
        if labels:
            self._namespaces[name] = labels
        if self._namespace_labels(name) == before:
            return Change.NOTHING
        self.pods.forget_columns()
        self._last_selecting = None, []
        return Change.NAMESPACE


def _was_preempted(pod: Pod) -> bool:
    condition = pod.status.condition("DisruptionTarget")
    return condition is not None and (condition.status, condition.reason) == ("True", PREEMPTED)
