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
from berth.schedule.core.counts import Tally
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
            near = self._near(self.cluster.pods.tally(term.query), term)
            yield Rejection("node(s) didn't match pod anti-affinity rules", near, evicting_helps=True)
        for term in self.cluster.terms_selecting(own.label_class):
            if term.kind == "anti-affinity":
                near = self._near(self.cluster.terms.tally(term), term)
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
        if not (pulls := self._pulls(own)):
            return None
        columns = [(self.nodes.labels.column(key), pull) for key, pull in pulls.items()]
        if len(columns) > 1:
            by_node = np.sum([pull.take(domains.codes) for domains, pull in columns], axis=0)
            return _normalised(by_node, feasible)
        [(domains, pull)] = columns  # Then all the nodes of a domain score the same.
        scores = _normalised(pull, domains.among(feasible))
        return scores if isinstance(scores, int) else domains.expand(scores)

    def _pulls(self, own: _Terms) -> dict[str, NDArray[np.floating]]:
        """By topology key, the weights of the matching terms in each domain."""
        cluster, required_weight = self.cluster, self.args.hard_pod_affinity_weight
        matches = [(term, cluster.pods.tally(term.query)) for term in own.preferences]
        for term in cluster.terms_selecting(own.label_class):
            if term.kind == "preference" or (term.kind == "affinity" and required_weight):
                matches.append((term, cluster.terms.tally(term)))
        pulls: dict[str, NDArray[np.floating]] = {}
        for term, counts in matches:
            pods = counts.by_domain(self.nodes.labels.column(key := term.topology_key))
            if np.count_nonzero(pods):
                pull = pods * float(term.weight if term.kind == "preference" else required_weight)
                pulls[key] = pulls[key] + pull if key in pulls else pull
        return pulls

    def _near(self, counts: Tally, term: Term) -> Mask:
        return counts.near(self.nodes.labels.column(term.topology_key))

    def _near_partners(self, own: _Terms) -> Mask:
        """A partner is a pod that all the terms select."""
        terms, label_class = own.affinity, own.label_class
        partners = self.cluster.pods.tally(*(term.query for term in terms))
        near = np.array([self._near(partners, term) for term in terms])
        if not near.any() and all(self.cluster.selects(term.query, label_class) for term in terms):
            # The first of a group that wants its own company must be able to start somewhere.
            return self.nodes.labels.select(Requirement(term.topology_key, "Exists") for term in terms)
        everywhere: Mask = np.logical_and.reduce(near)
        return everywhere


def _normalised(pull: NDArray[np.floating], among: Mask) -> NDArray[np.int8] | int:
    candidates = pull[among]
    lowest, highest = candidates.min(), candidates.max()
    if lowest == highest:
        return 0
    scores: NDArray[np.int8] = (MAX_SCORE * ((pull - lowest) / (highest - lowest)) * among).astype(np.int8)
    return scores
