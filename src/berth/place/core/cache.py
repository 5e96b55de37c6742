"""Everything that Placements choose from, as columns that all of them share.

There is one row for each cluster, in order of name, so ties and groups need no sort by name.
A column is built when a Placement first asks for it, and a change then rewrites only its own row.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from berth.api.managed_clusters import (
    AddOnPlacementScore,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
)
from berth.api.meta import Object
from berth.api.placement import PlacementDecision, SpreadConstraintsTerm
from berth.api.selectors import Selector
from berth.columns import LabelTable, Mask
from berth.place.core.amounts import approximate_float
from berth.place.core.decision_counts import DecisionCounts, Entries
from berth.place.core.scores import ScoreColumn
from berth.place.core.taints import TaintTable

if TYPE_CHECKING:
    from berth.place.core.cel import Program

Rows: TypeAlias = NDArray[np.intp]

KINDS = (ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding, AddOnPlacementScore, PlacementDecision)
MAX_CACHED_COLUMNS = 1024


class DecisionInterruptedError(Exception):
    """CEL has taken as long as the caller allows. Its verdicts are kept, so the next attempt gets further."""


class ClusterTable:
    """The columns that come from the ManagedClusters themselves."""

    def __init__(self, clusters: Iterable[ManagedCluster]) -> None:
        self.clusters = tuple(sorted(clusters, key=lambda cluster: cluster.name))
        self.names = np.array([cluster.name for cluster in self.clusters], dtype=object)
        self.row_of: dict[str, int] = {name: row for row, name in enumerate(self.names)}
        self._live: Mask = np.array([not c.metadata.deletion_timestamp for c in self.clusters], np.bool_)
        self._labels = LabelTable([cluster.metadata.labels for cluster in self.clusters])
        self._claims = LabelTable([cluster.claims for cluster in self.clusters])
        self._selections: LRUCache[tuple[Selector, Selector], Mask] = LRUCache(MAX_CACHED_COLUMNS)
        self._allocatable: dict[str, NDArray[np.float64]] = {}

    def __len__(self) -> int:
        return len(self.clusters)

    def __setitem__(self, row: int, cluster: ManagedCluster) -> None:
        if cluster.spec.taints != self.clusters[row].spec.taints:
            vars(self).pop("taints", None)
            vars(self).pop("soft_taints", None)
        # A new tuple, because earlier decisions explain themselves from the old one.
        self.clusters = (*self.clusters[:row], cluster, *self.clusters[row + 1 :])
        self._live[row] = not cluster.metadata.deletion_timestamp
        self._labels[row] = cluster.metadata.labels
        self._claims[row] = cluster.claims
        self._selections.clear()
        for resource, column in self._allocatable.items():
            column[row] = _allocatable(cluster, resource)

    def select(self, labels: Selector, claims: Selector = ()) -> Mask:
        """The live clusters that match both. The mask is shared, so never change it."""
        try:
            return self._selections[labels, claims]
        except KeyError:
            selected = self._live & self._labels.select(labels) & self._claims.select(claims)
            self._selections[labels, claims] = selected
            return selected

    @cached_property
    def taints(self) -> TaintTable:
        return TaintTable(self.clusters, soft=False)

    @cached_property
    def soft_taints(self) -> TaintTable:
        return TaintTable(self.clusters, soft=True)

    def domains(self, constraint: SpreadConstraintsTerm) -> NDArray[np.intp]:
        """A number for each value of its key, and 0 where a cluster lacks the key."""
        table = self._labels if constraint.topology_key_type == "Label" else self._claims
        return table.column(constraint.topology_key).codes

    def allocatable(self, resource: str) -> NDArray[np.float64]:
        """NaN where either `allocatable` or `capacity` lacks the resource."""
        if resource not in self._allocatable:
            amounts = [_allocatable(cluster, resource) for cluster in self.clusters]
            self._allocatable[resource] = np.array(amounts, np.float64)
        return self._allocatable[resource]


def _allocatable(cluster: ManagedCluster, resource: str) -> float:
    status = cluster.status
    if resource in status.allocatable and resource in status.capacity:
        return approximate_float(str(status.allocatable[resource]).strip())
    return np.nan


class ClusterCache:
    """Takes objects of the kinds in KINDS, and passes over any other."""

    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self._clusters: dict[str, ManagedCluster] = {}
        self._sets: dict[str, ManagedClusterSet] = {}
        self._bindings: dict[str, set[str]] = {}
        self._scores: dict[tuple[str, str], AddOnPlacementScore] = {}
        self._table = ClusterTable(())
        self._rows_are_stale = False
        self._history = DecisionCounts()
        self._score_columns: LRUCache[tuple[str, str | None], ScoreColumn] = LRUCache(MAX_CACHED_COLUMNS)
        self._verdicts: LRUCache[Program, NDArray[np.object_]] = LRUCache(MAX_CACHED_COLUMNS)
        for item in objects:
            self.apply(item)

    def apply(self, item: Object) -> None:
        """Add an object, or replace the one of its kind and name."""
        match item:
            case ManagedCluster():
                self._clusters[item.name] = item
                if (row := self._table.row_of.get(item.name)) is None:
                    self._rows_are_stale = True
                else:
                    self._table[row] = item
                    for verdicts in self._verdicts.values():
                        verdicts[row] = None
            case ManagedClusterSet():
                self._sets[item.name] = item
            case ManagedClusterSetBinding():
                self._bindings.setdefault(item.namespace, set()).add(item.name)
            case AddOnPlacementScore():
                self._scores[item.namespace, item.name] = item
                self._score_changed(item.namespace, item.name)
            case PlacementDecision():
                self._history.apply(item)

    def remove(self, item: Object) -> None:
        match item:
            case ManagedCluster():
                self._clusters.pop(item.name, None)
                self._rows_are_stale = True
            case ManagedClusterSet():
                self._sets.pop(item.name, None)
            case ManagedClusterSetBinding() if item.namespace in self._bindings:
                self._bindings[item.namespace].discard(item.name)
                if not self._bindings[item.namespace]:
                    del self._bindings[item.namespace]
            case AddOnPlacementScore():
                self._scores.pop((item.namespace, item.name), None)
                self._score_changed(item.namespace, item.name)
            case PlacementDecision():
                self._history.remove(item)

    @property
    def table(self) -> ClusterTable:
        if self._rows_are_stale:
            self._renumber()
        return self._table

    def bound_sets(self, namespace: str) -> list[ManagedClusterSet]:
        return [self._sets[name] for name in sorted(self._bindings.get(namespace, ())) if name in self._sets]

    def entries(self, placement: Object) -> Entries:
        """How often PlacementDecisions name each cluster."""
        return self._history.entries(placement, self.table.row_of)

    def decisions(self, placement: Object) -> list[PlacementDecision]:
        return self._history.decisions(placement)

    def scores(self, resource: str, entry: str | None) -> ScoreColumn:
        """One entry of the AddOnPlacementScores called `resource`. With None, only their state."""
        names = self.table.names
        try:
            return self._score_columns[resource, entry]
        except KeyError:
            column = ScoreColumn(resource, entry, [self._scores.get((name, resource)) for name in names])
            self._score_columns[resource, entry] = column
            return column

    def verdicts(self, program: "Program", rows: Rows, interrupt: Callable[[], bool]) -> NDArray[np.object_]:
        """For each of `rows`, "" if the expression is true, or else why it is not."""
        clusters = self.table.clusters
        if (verdicts := self._verdicts.get(program)) is None:
            verdicts = self._verdicts[program] = np.full(len(clusters), None)
        for row in rows[np.equal(verdicts[rows], None)].tolist():  # type: ignore[call-overload]
            verdicts[row] = program.mismatch(clusters[row], self._scores)
            if interrupt():
                raise DecisionInterruptedError
        return verdicts[rows]

    def _score_changed(self, cluster: str, resource: str) -> None:
        if (row := self._table.row_of.get(cluster)) is None:
            return
        for key in [key for key in self._score_columns if key[0] == resource]:
            self._score_columns[key][row] = self._scores.get((cluster, resource))
        for program in [program for program in self._verdicts if program.may_read(resource)]:
            self._verdicts[program][row] = None

    def _renumber(self) -> None:
        """Clusters came or went. CEL is the costly part, so its verdicts move to the new rows."""
        old, self._table = self._table, ClusterTable(self._clusters.values())
        old_rows = np.array([old.row_of.get(name, len(old)) for name in self._table.names], np.intp)
        for program, verdicts in list(self._verdicts.items()):
            self._verdicts[program] = np.append(verdicts, np.full(1, None))[old_rows]
        self._score_columns.clear()
        self._rows_are_stale = False
