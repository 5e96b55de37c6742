"""A pod's node selector, and its required and preferred node affinity."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from berth.api import pod as pods
from berth.api.codec import FieldError
from berth.api.meta import NO_LABELS
from berth.api.pod import Pod, PreferredNodeTerm
from berth.api.selectors import NodeSelector
from berth.columns import Mask
from berth.manifests.validation import check_node_affinity
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.counts import Counts
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import (
    Arguments,
    FilterPlugin,
    Rejection,
    ScorePlugin,
    Scores,
    Unschedulable,
    share_of_highest,
)


class NodeAffinityArgs(Arguments):
    added_affinity: pods.NodeAffinity = pods.NodeAffinity()
    """For every pod, on top of its own."""

    def __post_init__(self) -> None:
        try:
            check_node_affinity("addedAffinity", self.added_affinity)
        except FieldError as error:
            raise ValueError(str(error)) from None


class _Required(NamedTuple):
    matching: Mask
    pinned_to: set[str] | None


class NodeAffinity(FilterPlugin[_Required], ScorePlugin[Counts]):
    reads_any_label = False
    Args = NodeAffinityArgs
    reads_only_node_rules = True

    def __init__(self, cluster: Cluster, args: NodeAffinityArgs) -> None:
        super().__init__(cluster, args)
        self._added = args.added_affinity
        self._weights = self.nodes.cached(self._sum_weights)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Required | None:
        labels, required = pod.spec.node_selector, pod.spec.affinity.node_affinity.required
        if not labels and required is None and self._added.required is None:
            return None
        pinned_to = _pinned_names(required) if required else None
        if pinned_to == set():
            raise Unschedulable("pod affinity terms conflict")
        return _Required(self.nodes.matching(labels, required), pinned_to)

    def filter(self, required: _Required) -> Iterator[Rejection]:
        if required.pinned_to:
            others = ~self.nodes.named(*required.pinned_to)
            yield Rejection("node(s) didn't satisfy plugin(s) [NodeAffinity]", others, before_filters=True)
        if self._added.required is not None:
            barred = ~self.nodes.matching(NO_LABELS, self._added.required)
            yield Rejection("node(s) didn't match scheduler-enforced node affinity", barred)
        yield Rejection("node(s) didn't match Pod's node affinity/selector", ~required.matching)

    def pre_score(self, pod: Pod, footprint: Footprint) -> Counts | None:
        preferred = pod.spec.affinity.node_affinity.preferred + self._added.preferred
        return self._weights(preferred) if preferred else None

    def score(self, weights: Counts, feasible: Mask) -> Scores:
        return share_of_highest(weights, feasible)

    def _sum_weights(self, preferred: tuple[PreferredNodeTerm, ...]) -> Counts:
        weights = np.zeros(self.nodes.width, np.int32)
        for term in preferred:
            weights += self.nodes.matching_term(term.preference) * np.int32(term.weight)
        return weights


def _pinned_names(required: NodeSelector) -> set[str] | None:
    """The only nodes that can match, if every term lists nodes by name, as a DaemonSet's does."""
    names: set[str] = set()
    for term in required.node_selector_terms:
        lists = [
            set(each.values)
            for each in term.match_fields
            if (each.key, each.operator) == ("metadata.name", "In")
        ]
        if not lists:
            return None
        names |= set.intersection(*lists)
    return names if required.node_selector_terms else None
