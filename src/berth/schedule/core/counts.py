"""Counts of pods by node, kept current as pods come and go, so that no decision walks the pods.

What is true is stored sparsely. Dense columns exist only for what was asked about lately.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import product
from typing import Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from berth.columns import Categorical, Mask
from berth.schedule.core.footprint import LabelClass, PodQuery
from berth.schedule.core.nodes import Nodes

Counts: TypeAlias = NDArray[np.int32]
K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

MAX_COLUMNS = 1024
_FEW_ROWS = 48


def bump(counts: dict[K, int], key: K, by: int) -> None:
    """Add to a count, and drop it at zero."""
    if total := counts.get(key, 0) + by:
        counts[key] = total
    else:
        del counts[key]


def discard(index: dict[K, set[V]], key: K, member: V) -> None:
    """Take a member out of a set, and drop the set when it is empty."""
    index[key].discard(member)
    if not index[key]:
        del index[key]


class Tally:
    """Pods by row. A dense column is made when it is asked for, or once they are on many rows."""

    def __init__(self, width: int, rows: dict[int, int]) -> None:
        self._width = width
        self._rows: dict[int, int] | None = rows
        self._column: Counts | None = None

    def add(self, row: int, pods: int) -> None:
        if self._column is not None:
            self._column[row] += pods
        if self._rows is not None:
            bump(self._rows, row, pods)

    @property
    def column(self) -> Counts:
        if self._column is None:
            assert self._rows is not None
            self._column = np.zeros(self._width, np.int32)
            self._column[list(self._rows)] = list(self._rows.values())
        return self._column

    def by_domain(self, domains: Categorical[str | None], among: Mask | None = None) -> NDArray[np.intp]:
        """The total for each value of a topology label, by its code. Nodes without it count nowhere."""
        rows, pods = self._occupied()
        if among is not None:
            pods = pods * among[rows]
        totals = np.bincount(domains.codes[rows].repeat(pods), minlength=domains.size)
        totals[0] = 0
        return totals

    def near(self, domains: Categorical[str | None]) -> Mask:
        """The nodes in whose domain there is one."""
        has_one = np.zeros(domains.size, np.bool_)
        has_one[domains.codes[self._occupied()[0]]] = True
        has_one[0] = False
        return domains.expand(has_one)

    def _occupied(self) -> tuple[NDArray[np.intp], Counts]:
        if (rows := self._rows) is not None and len(rows) <= _FEW_ROWS + self._width // 256:
            return np.fromiter(rows, np.intp, len(rows)), np.fromiter(rows.values(), np.int32, len(rows))
        occupied, self._rows = self.column.astype(np.bool_).nonzero()[0], None
        return occupied, self.column[occupied]


class Holders(Generic[K]):
    """How many pods on each node hold a thing: a port, a claim, an affinity term."""

    def __init__(self, nodes: Nodes) -> None:
        self.rows: dict[K, dict[int, int]] = {}
        self._nodes = nodes
        self._tallies: dict[K, Tally] = {}
        nodes.when_widened.append(self._tallies.clear)

    def add(self, key: K, row: int, pods: int) -> bool:
        """Count a pod in (1) or out (-1). True if it is the first or the last to hold `key`."""
        rows = self.rows.setdefault(key, {})
        is_first = not rows
        bump(rows, row, pods)
        if not rows:
            del self.rows[key]
        if tally := self._tallies.get(key):
            tally.add(row, pods)
        return is_first or not rows

    def column(self, key: K) -> Counts:
        return self.tally(key).column

    def tally(self, key: K) -> Tally:
        if key not in self._tallies:
            if len(self._tallies) >= MAX_COLUMNS:
                del self._tallies[next(iter(self._tallies))]
            self._tallies[key] = self.total([key])
        return self._tallies[key]

    def total(self, keys: Iterable[K]) -> Tally:
        total: dict[int, int] = {}
        for held in filter(None, map(self.rows.get, keys)):
            for row, pods in held.items():
                total[row] = total.get(row, 0) + pods
        return Tally(self._nodes.width, total)


_Label: TypeAlias = tuple[str, str]


class QueryIndex(Generic[K]):
    """Finds, among many queries, the few that could select a pod.

    Each is filed under the namespaces and the values of one label that a pod must have. None stands for any.
    """

    def __init__(self) -> None:
        self._filed: dict[str | None, dict[_Label | None, set[K]]] = {}
        self._places: dict[K, set[tuple[str | None, _Label | None]]] = {}

    def add(self, key: K, query: PodQuery) -> None:
        def crowding(places: set[tuple[str | None, _Label | None]]) -> int:
            return sum(len(self._filed.get(namespace, {}).get(label, ())) for namespace, label in places)

        namespaces = query.namespaces if query.namespace_selector is None else (None,)
        choices: list[list[_Label | None]] = [
            [(needed.key, value) for value in needed.values]
            for needed in query.selector
            if needed.operator == "In"
        ]
        self._places[key] = min(
            (set(product(namespaces, labels)) for labels in choices or [[None]]), key=crowding
        )
        for namespace, label in self._places[key]:
            self._filed.setdefault(namespace, {}).setdefault(label, set()).add(key)

    def remove(self, key: K) -> None:
        for namespace, label in self._places.pop(key):
            discard(self._filed[namespace], label, key)
            if not self._filed[namespace]:
                del self._filed[namespace]

    def candidates(self, label_class: LabelClass) -> list[K]:
        """Each at most once, since a query's places exclude one another."""
        found: list[K] = []
        for namespace in (label_class.namespace, None):
            if by_label := self._filed.get(namespace):
                for label in (*label_class.labels.items(), None):
                    found += by_label.get(label, ())
        return found


class PodCounts:
    """How many pods on each node a set of queries all select."""

    def __init__(self, nodes: Nodes, selects: Callable[[PodQuery, LabelClass], bool]) -> None:
        self._selects = selects
        self._label_classes = Holders[LabelClass](nodes)
        self._by_namespace: dict[str, set[LabelClass]] = {}
        self._by_label: dict[str, dict[str, set[LabelClass]]] = {}
        """Only for the label keys that queries have used."""
        self.forget_columns()
        nodes.when_widened.append(self.forget_columns)

    def forget_columns(self) -> None:
        self._tallies: dict[tuple[PodQuery, ...], Tally] = {}
        self._queries = QueryIndex[tuple[PodQuery, ...]]()

    def add(self, label_class: LabelClass, row: int, pods: int) -> None:
        if self._label_classes.add(label_class, row, pods):
            entries = [
                (self._by_label[key], value)
                for key, value in label_class.labels.items()
                if key in self._by_label
            ]
            for index, value in (*entries, (self._by_namespace, label_class.namespace)):
                if pods > 0:
                    index.setdefault(value, set()).add(label_class)
                else:
                    discard(index, value, label_class)
        for queries in self._queries.candidates(label_class):
            if self._all_select(queries, label_class):
                self._tallies[queries].add(row, pods)

    def column(self, *queries: PodQuery) -> Counts:
        return self.tally(*queries).column

    def tally(self, *queries: PodQuery) -> Tally:
        tally = self._tallies.get(queries)
        if tally is None:
            if len(self._tallies) >= MAX_COLUMNS:
                oldest = next(iter(self._tallies))
                del self._tallies[oldest]
                self._queries.remove(oldest)
            selected = (
                label_class
                for label_class in self._candidates(queries[0])
                if self._all_select(queries, label_class)
            )
            tally = self._tallies[queries] = self._label_classes.total(selected)
            self._queries.add(queries, queries[0])
        return tally

    def _all_select(self, queries: tuple[PodQuery, ...], label_class: LabelClass) -> bool:
        return all(self._selects(query, label_class) for query in queries)

    def _candidates(self, query: PodQuery) -> Iterator[LabelClass]:
        """The fewest label classes that are sure to include all that the query selects."""
        namespaces = query.namespaces if query.namespace_selector is None else self._by_namespace
        choices = [_look_up(self._by_namespace, namespaces)]
        for needed in query.selector:
            if needed.operator in ("In", "Exists"):
                index = self._label_index(needed.key)
                choices.append(_look_up(index, needed.values or index))
        for label_classes in min(choices, key=lambda sets: sum(map(len, sets))):
            yield from label_classes

    def _label_index(self, key: str) -> dict[str, set[LabelClass]]:
        if key not in self._by_label:
            if len(self._by_label) >= MAX_COLUMNS:
                del self._by_label[next(iter(self._by_label))]
            index = self._by_label[key] = {}
            for label_class in self._label_classes.rows:
                if key in label_class.labels:
                    index.setdefault(label_class.labels[key], set()).add(label_class)
        return self._by_label[key]


def _look_up(index: Mapping[str, set[LabelClass]], values: Iterable[str]) -> list[set[LabelClass]]:
    return [index[value] for value in set(values) if value in index]
