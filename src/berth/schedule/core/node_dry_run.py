"""Would a pod pass the filters on one node, if some pods left it and the nominated ones came?

Resources are plain arithmetic here. Only a pod that some other filter minds is really taken out of the
cluster for the time of the question, since each answer then costs a pass over all nodes.
"""

from collections.abc import Iterator
from functools import cached_property
from operator import add, sub
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from berth.schedule.core.cluster import Cluster, PlacedPod
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import FilterPlugin, Rejection, Verdict
from berth.schedule.core.nodes import MAX_AMOUNT, Amounts
from berth.schedule.core.preparation import Prepared


class FilterFailure(NamedTuple):
    plugin: FilterPlugin[Any]
    reasons: list[str]
    evicting_helps: bool


class FilteredPod:
    """A pod, and what the filters say of it as the cluster is."""

    def __init__(self, cluster: Cluster, key: str, prepared: Prepared, verdicts: list[Verdict]) -> None:
        self.cluster = cluster
        self.prepared = prepared
        self.verdicts = verdicts
        self.needs = prepared.needs
        self.nominated: dict[int, list[Footprint]] = {}
        """By row, the nominated pods that it must leave room for."""
        self._reading_pods = [
            each
            for each in prepared.filters
            if each[0].reads_pods and each[0] is not prepared.resource_filter
        ]
        self.minded_rows: dict[int, None] = {}
        """Those of them where more than the nominated pods' requests may matter."""
        self._shares: dict[tuple[tuple[str, int], ...], list[int]] = {}
        for other, (node, footprint) in cluster.nominated_pods.items():
            row = cluster.nodes.row_of.get(node)
            if row is not None and other != key and footprint.priority >= prepared.footprint.priority:
                self.nominated.setdefault(row, []).append(footprint)
        minds_only_terms = self.minds_only_terms
        for row, footprints in self.nominated.items():
            for each in footprints:
                if (each.terms or not minds_only_terms) and self.minds(each):
                    self.minded_rows[row] = None

    @cached_property
    def free(self) -> dict[str, Amounts]:
        """Of the `needs`, beside the nominated pods."""
        free = {need.resource: self.cluster.nodes.free[need.resource] for need in self.needs}
        if not (self.nominated and free):
            return free
        rows = [row for row, footprints in self.nominated.items() for _ in footprints]
        shares = np.array([self.share(each) for footprints in self.nominated.values() for each in footprints])
        free = {resource: column.copy() for resource, column in free.items()}
        for column, taken in zip(free.values(), shares.T, strict=True):
            np.subtract.at(column, rows, taken)
        return free

    def share(self, footprint: Footprint) -> list[int]:
        """What another pod takes of each of the `needs`."""
        amounts = footprint.requests.amounts
        if (share := self._shares.get(amounts)) is None:
            taken = dict(amounts, pods=1)
            share = self._shares[amounts] = [
                min(taken.get(need.resource, 0), MAX_AMOUNT) for need in self.needs
            ]
        return share

    @property
    def minds_only_terms(self) -> bool:
        return all(plugin.minds_only_terms(state) for plugin, state in self._reading_pods)

    def minds(self, footprint: Footprint) -> bool:
        for plugin, state in self._reading_pods:  # noqa: SIM110 - runs for each pod on each node
            if plugin.minds(state, footprint):
                return True
        return False

    def verdicts_with_nominated(self) -> list[Verdict]:
        merged = {plugin: list(rejections) for plugin, rejections in self.verdicts}
        rows: dict[tuple[FilterPlugin[Any], str, bool], list[int]] = {}
        if plugin := self.prepared.resource_filter:
            plain = np.array([row for row in self.nominated if row not in self.minded_rows], np.intp)
            for resource, amount, reason in self.needs:
                if short := plain[self.free[resource][plain] < amount].tolist():
                    rows[plugin, reason, True] = short
        for row in self.minded_rows:
            if objection := NodeDryRun(self, row).objection():
                for reason in objection.reasons:
                    rows.setdefault((objection.plugin, reason, objection.evicting_helps), []).append(row)
        for (objector, reason, evicting_helps), rejected in rows.items():
            mask = np.zeros(self.cluster.nodes.width, np.bool_)
            mask[rejected] = True
            for index, known in enumerate(merged[objector]):
                if known.reason == reason:
                    merged[objector][index] = replace(known, nodes=known.nodes | mask)
                    break
            else:
                merged[objector].append(Rejection(reason, mask, evicting_helps=evicting_helps))
        return list(merged.items())


class NodeDryRun:
    """One node. Leaving the `with` block brings back the pods that were taken off."""

    def __init__(self, filtered: FilteredPod, row: int) -> None:
        self._filtered = filtered
        self._cluster = cluster = filtered.cluster
        self._row = row
        self._node = cluster.nodes.names[row]
        self._away: dict[str, PlacedPod] = {}
        self._slack = [cluster.nodes.free[need.resource].item(row) - need.amount for need in filtered.needs]
        nominated = filtered.nominated.get(row, ())
        for other in nominated:
            self._slack = list(map(sub, self._slack, filtered.share(other)))
        self._minded_nominated = list(filter(filtered.minds, nominated))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for key, placed_pod in self._away.items():
            self._cluster.restore(key, placed_pod, self._node)

    def take_off(self, key: str, placed_pod: PlacedPod) -> None:
        self._slack = list(map(add, self._slack, self._filtered.share(placed_pod.footprint)))
        if self._filtered.minds(placed_pod.footprint):
            self._cluster.take_off(key)
            self._away[key] = placed_pod

    def spare(self, key: str, placed_pod: PlacedPod) -> bool:
        """Bring back a pod that was taken off, unless the filtered pod would then fit no longer."""
        slack = list(map(sub, self._slack, self._filtered.share(placed_pod.footprint)))
        if slack and min(slack) < 0:
            return False
        if key in self._away:
            self._cluster.restore(key, placed_pod, self._node)
            if self.objection():
                self._cluster.take_off(key)
                return False
            del self._away[key]
        self._slack = slack
        return True

    def objection(self) -> FilterFailure | None:
        """The pod must fit both with the nominated pods and without, since they may never come."""
        if self._minded_nominated:
            assumed = {f"nominated {index}": each for index, each in enumerate(self._minded_nominated)}
            for key, footprint in assumed.items():
                self._cluster.place(key, footprint, self._node)
            try:
                objection = next(self._objections(afresh=True), None)
            finally:
                for key in assumed:
                    self._cluster.remove(key)
            if objection:
                return objection
        return next(self._objections(afresh=bool(self._away)), None)

    def _objections(self, *, afresh: bool) -> Iterator[FilterFailure]:
        filtered = self._filtered
        for (plugin, state), (_, known) in zip(filtered.prepared.filters, filtered.verdicts, strict=True):
            if plugin is filtered.prepared.resource_filter:
                short = zip(filtered.needs, self._slack, strict=True)
                if reasons := [need.reason for need, slack in short if slack < 0]:
                    yield FilterFailure(plugin, reasons, evicting_helps=True)
                continue
            rejections = plugin.filter(state) if afresh and plugin.reads_pods else known
            if against := [each for each in rejections if each.nodes[self._row]]:
                given = against if plugin.gives_every_reason else against[:1]
                yield FilterFailure(plugin, [each.reason for each in given], given[0].evicting_helps)
