"""Places a pod near, or away from, other pods: by its own terms, and by theirs that select it."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from berth.api.pod import Pod
from berth.api.selectors import Requirement
from berth.columns import Mask
from berth.schedule.core.cluster import Change
from berth.schedule.core.counts import Counts, by_domain
from berth.schedule.core.footprint import Footprint, LabelClass, Term
from berth.schedule.core.framework import (
    MAX_SCORE,
    Arguments,
    FilterPlugin,
    Rejection,
    Room,
    ScorePlugin,
    Scores,
)
from berth.schedule.core.nodes import MAX_AMOUNT


class AffinityArgs(Arguments):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    """What a placed pod's required affinity adds to its domain, for a pod that it selects."""
    ignore_preferred_terms_of_existing_pods: bool = False
    """For pods that have no preferred terms themselves."""


class _Terms(NamedTuple):
    label_class: LabelClass
    affinity: list[Term]
    anti_affinity: list[Term]
    preferences: list[Term]


class InterPodAffinity(FilterPlugin[_Terms], ScorePlugin[_Terms]):
    reads_any_label = False
    Args = AffinityArgs
    retry_on = Change.POD_ARRIVED | Change.POD_LEFT | Change.NAMESPACE

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Terms:
        by_kind: dict[str, list[Term]] = {"affinity": [], "anti-affinity": [], "preference": []}
        for term in footprint.terms:
            by_kind[term.kind].append(term)
        return _Terms(footprint.label_class, *by_kind.values())

    def filter(self, own: _Terms) -> Iterator[Rejection]:
        if own.affinity:
            yield Rejection("node(s) didn't match pod affinity rules", ~self._near_partners(own))
        for term in own.anti_affinity:
            near = self._near(self.cluster.pods.column(term.query), term)
            yield Rejection("node(s) didn't match pod anti-affinity rules", near, evicting_helps=True)
        for term in self.cluster.terms_selecting(own.label_class):
            if term.kind == "anti-affinity":
                near = self._near(self.cluster.terms.column(term), term)
                yield Rejection(
                    "node(s) didn't satisfy existing pods anti-affinity rules", near, evicting_helps=True
                )

    def minds(self, own: _Terms, other: Footprint) -> bool:
        if not (own.affinity or own.anti_affinity or other.terms):
            return False
        selects = self.cluster.selects
        return any(
            selects(term.query, other.label_class) for term in own.affinity + own.anti_affinity
        ) or any(
            term.kind == "anti-affinity" and selects(term.query, own.label_class) for term in other.terms
        )

    def minds_only_terms(self, own: _Terms) -> bool:
        return not (own.affinity or own.anti_affinity)

    def room(self, own: _Terms) -> Room | None:
        if not (barring := [each for each in self.filter(own) if each.evicting_helps]):
            return None
        room = np.full(self.nodes.width, MAX_AMOUNT)
        for term in own.anti_affinity:
            if self.cluster.selects(term.query, own.label_class):
                room[self.nodes.labels.column(term.topology_key).codes > 0] = 1
        for each in barring:
            room[each.nodes] = 0
        return Room(room, barring[0].reason)

    def room_is_exact(self, own: _Terms) -> bool:
        return self.minds_only_terms(own)

    def excludes(self, own: _Terms, other: Footprint) -> bool:
        return any(
            self.cluster.selects(term.query, other.label_class)
            and bool(self.nodes.labels.column(term.topology_key).codes[self.nodes.present].all())
            for term in own.anti_affinity
        )

    def pre_score(self, pod: Pod, footprint: Footprint) -> _Terms | None:
        own = self.pre_filter(pod, footprint)
        return own if own.preferences or not self.args.ignore_preferred_terms_of_existing_pods else None

    def score(self, own: _Terms, feasible: Mask) -> Scores | None:
        pull = self._pull(own)
        if pull is None:
            return None
        candidates = pull[feasible]
        lowest, highest = candidates.min(), candidates.max()
        if lowest == highest:
            return 0
        scores: Counts = (MAX_SCORE * ((pull - lowest) / (highest - lowest))).astype(np.int32)
        return scores

    def _pull(self, own: _Terms) -> NDArray[np.floating] | None:
        """The weights of the matching terms, summed over each node's domains. None if no term matches."""
        cluster, required_weight = self.cluster, self.args.hard_pod_affinity_weight
        matches = [(term, cluster.pods.column(term.query)) for term in own.preferences]
        for term in cluster.terms_selecting(own.label_class):
            if term.kind == "preference" or (term.kind == "affinity" and required_weight):
                matches.append((term, cluster.terms.column(term)))
        total = None
        for term, counts in matches:
            domains = self.nodes.labels.column(term.topology_key)
            pods = by_domain(counts, domains)
            if np.count_nonzero(pods):
                weight = term.weight if term.kind == "preference" else required_weight
                pull = (pods * float(weight)).take(domains.codes)
                total = pull if total is None else total + pull
        return total

    def _near(self, counts: Counts, term: Term) -> Mask:
        domains = self.nodes.labels.column(term.topology_key)
        return (by_domain(counts, domains) > 0).take(domains.codes)

    def _near_partners(self, own: _Terms) -> Mask:
        """A partner is a pod that all the terms select."""
        terms, label_class = own.affinity, own.label_class
        partners = self.cluster.pods.column(*(term.query for term in terms))
        near = np.array([self._near(partners, term) for term in terms])
        if not near.any() and all(self.cluster.selects(term.query, label_class) for term in terms):
            # The first of a group that wants its own company must be able to start somewhere.
            return self.nodes.labels.select(Requirement(term.topology_key, "Exists") for term in terms)
        everywhere: Mask = np.logical_and.reduce(near)
        return everywhere
