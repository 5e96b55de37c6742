"""Keeps a pod in the domain of the others of its pod set and its slice, or near them if it only prefers that.

Which domain the first of them gets is decided for all at once, in `core/fit`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.cluster import Change
from berth.schedule.core.footprint import Footprint, PodTopology
from berth.schedule.core.framework import (
    MAX_SCORE,
    FilterPlugin,
    Rejection,
    Room,
    ScorePlugin,
    Scores,
    Unschedulable,
)
from berth.schedule.core.nodes import MAX_AMOUNT
from berth.schedule.core.topology import Levels

_UNLABELLED = "node(s) didn't have the labels of the requested topology"
_ELSEWHERE = "node(s) were outside the topology domain of the pod's pod set"


class _Place(NamedTuple):
    own: PodTopology
    levels: Levels


class PodSetTopology(FilterPlugin[_Place], ScorePlugin[_Place]):
    reads_any_label = False
    retry_on = Change.POD_LEFT

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Place | None:
        if (own := footprint.topology) and own.request.problem:
            raise Unschedulable(own.request.problem)
        return self._place(own) if own and (own.request.is_required or own.request.slice_level) else None

    def filter(self, place: _Place) -> Iterator[Rejection]:
        (request, group, _, own_slice), levels = place
        yield Rejection(_UNLABELLED, levels.codes[0] < 1)
        for label, members in (
            (request.level * request.is_required, group),
            (request.slice_level, own_slice),
        ):
            if label and (rows := self.cluster.topologies.members.rows.get(members)):
                codes = levels.codes[levels.depth(label)]
                if domain := next(filter(None, map(codes.item, rows)), 0):
                    yield Rejection(_ELSEWHERE, codes != domain)

    def minds(self, place: _Place, other: Footprint) -> bool:
        return other.topology is not None and other.topology.group == place.own.group

    def room(self, place: _Place) -> Room:
        *others, last = self.filter(place)
        barred = np.logical_or.reduce([each.nodes for each in (*others, last)])
        return Room(np.where(barred, 0, MAX_AMOUNT), last.reason)

    def room_is_exact(self, place: _Place) -> bool:
        """For pods that are given one domain."""
        return True

    def pre_score(self, pod: Pod, footprint: Footprint) -> _Place | None:
        return self._place(own) if (own := footprint.topology) and own.request.level else None

    def score(self, place: _Place, feasible: Mask) -> Scores | None:
        """By the share of the levels at which a node has the company of the others."""
        if not (rows := list(self.cluster.topologies.members.rows.get(place.own.group, ()))):
            return None
        shared = np.zeros(self.nodes.width, np.int32)
        for codes in place.levels.codes:
            shared += np.isin(codes, codes[rows]) & (codes > 0)
        return MAX_SCORE * shared // len(place.levels.codes)

    def _place(self, own: PodTopology) -> _Place:
        return _Place(own, self.cluster.topologies.levels(own.request.level, own.request.slice_level))
