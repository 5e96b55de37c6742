"""One cluster as the scheduler sees it. It has one writer, and plugins only read it."""

from collections.abc import Iterable, Mapping
from enum import Flag, auto
from typing import NamedTuple

from berth.objects.meta import Labels, Namespace, Object
from berth.objects.node import Node
from berth.objects.owners import ReplicaSet, ReplicationController, Service, StatefulSet
from berth.objects.pod import Pod
from berth.schedule.core.counts import Holders, PodCounts, QueryIndex, bump
from berth.schedule.core.footprint import Cohort, Footprint, HostPort, InlineDisk, PodQuery, Term
from berth.schedule.core.nodes import Nodes
from berth.schedule.core.replicas import Replicas
from berth.schedule.core.storage import Storage

_OWNERS = (Service, ReplicationController, ReplicaSet, StatefulSet)

KINDS: tuple[type[Object], ...] = (Namespace, Node, *_OWNERS, *Storage().stores, Pod)
"""All that a cluster reads."""


class Change(Flag):
    """What happened that may let a waiting pod fit."""

    NOTHING = 0
    NODE = auto()
    POD_ARRIVED = auto()
    POD_LEFT = auto()
    STORAGE = auto()
    NAMESPACE = auto()


class _Resident(NamedTuple):
    row: int
    footprint: Footprint


class Cluster:
    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self.nodes = Nodes()
        self.storage = Storage()
        self.replicas = Replicas()
        self.pods = PodCounts(self.nodes, self.selects)
        self.terms = Holders[Term](self.nodes)
        self.ports = Holders[HostPort](self.nodes)
        """Each port is also held once with an empty address, which counts its users on any address."""
        self.volumes = Holders[str | InlineDisk](self.nodes)
        """Claims by key, and inline disks."""
        self.volumes_on: dict[int, dict[str | InlineDisk, int]] = {}
        """The same by row."""
        self._term_index = QueryIndex[Term]()
        self._namespaces: dict[str, Labels] = {}
        self._residents: dict[str, _Resident] = {}
        for item in objects:
            self.put(item)

    def put(self, item: Object) -> Change:
        """Add or update an object. A pod counts while it has a node and has not finished."""
        if isinstance(item, Pod):
            if item.spec.node_name and not item.finished:
                return self.place(item.key, Footprint.of(item), item.spec.node_name)
            return self.remove(item.key)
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
        return Change.NOTHING

    def delete(self, kind: type[Object], key: str) -> Change:
        if kind is Pod:
            return self.remove(key)
        if kind is Node:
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

    def place(self, key: str, footprint: Footprint, node: str) -> Change:
        """Count a pod on a node, instead of wherever it was counted before."""
        before = self._residents.get(key)
        resident = _Resident(self.nodes.row(node), footprint)
        if resident == before:
            return Change.NOTHING
        self._residents[key] = resident
        self._count(resident, 1)
        if before is None:
            return Change.POD_ARRIVED
        self._count(before, -1)
        return Change.POD_ARRIVED | Change.POD_LEFT

    def remove(self, key: str) -> Change:
        if key not in self._residents:
            return Change.NOTHING
        self._count(self._residents.pop(key), -1)
        return Change.POD_LEFT

    def selects(self, query: PodQuery, cohort: Cohort) -> bool:
        needed = query.namespace_selector is not None
        return query.selects(cohort, self._namespace_labels(cohort.namespace) if needed else {})

    def terms_selecting(self, cohort: Cohort) -> list[Term]:
        """The affinity terms of placed pods that select such a pod."""
        return [term for term in self._term_index.candidates(cohort) if self.selects(term.query, cohort)]

    def _count(self, resident: _Resident, pods: int) -> None:
        row, footprint = resident
        self.nodes.charge(row, footprint.requests, pods)
        self.pods.add(footprint.cohort, row, pods)
        for term in footprint.terms:
            if self.terms.add(term, row, pods):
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
        return Change.NAMESPACE
