"""Places a pod near, or away from, other pods: by its own terms, and by theirs that select it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.objects.pod import Pod
from berth.objects.selectors import Requirement
from berth.schedule.core.cluster import Change
from berth.schedule.core.counts import Counts, by_domain
from berth.schedule.core.footprint import Footprint, Term
from berth.schedule.core.framework import MAX_SCORE, FilterPlugin, Rejection, ScorePlugin, Scores

_REQUIRED_AFFINITY_WEIGHT = 1
"""What a placed pod's required affinity adds to its domain, for a pod that it selects."""


class _Required(NamedTuple):
    footprint: Footprint
    affinity: list[Term]
    anti_affinity: list[Term]
    held_against: list[Term]


class InterPodAffinity(FilterPlugin[_Required], ScorePlugin[NDArray[np.intp]]):
    retry_on = Change.POD_ARRIVED | Change.POD_LEFT | Change.NAMESPACE

    def pre_filter(self, pod: Pod, footprint: Footprint) -> _Required | None:
        theirs = self.cluster.terms_selecting(footprint.cohort)
        if not footprint.terms and not theirs:
            return None
        return _Required(
            footprint,
            affinity=[term for term in footprint.terms if term.kind == "affinity"],
            anti_affinity=[term for term in footprint.terms if term.kind == "anti-affinity"],
            held_against=[term for term in theirs if term.kind == "anti-affinity"],
        )

    def filter(self, required: _Required) -> Iterator[Rejection]:
        if required.affinity:
            yield Rejection("node(s) didn't match pod affinity rules", ~self._near_partners(required))
        for term in required.anti_affinity:
            near = self._near(self.cluster.pods.column(term.query), term)
            yield Rejection("node(s) didn't match pod anti-affinity rules", near)
        for term in required.held_against:
            near = self._near(self.cluster.terms.column(term), term)
            yield Rejection("node(s) didn't satisfy existing pods anti-affinity rules", near)

    def pre_score(self, pod: Pod, footprint: Footprint) -> NDArray[np.intp] | None:
        """The weights of all matching terms, summed over each node's domains."""
        cluster = self.cluster
        pulls = [
            (term, cluster.pods.column(term.query)) for term in footprint.terms if term.kind == "preference"
        ]
        for term in cluster.terms_selecting(footprint.cohort):
            if term.kind != "anti-affinity":
                pulls.append((term, cluster.terms.column(term)))
        total = None
        for term, counts in pulls:
            domains = self.nodes.labels.column(term.topology_key)
            pods = by_domain(counts, domains)
            if pods.any():
                weight = term.weight if term.kind == "preference" else _REQUIRED_AFFINITY_WEIGHT
                pull = (pods * weight).take(domains.codes)
                total = pull if total is None else total + pull
        return total

    def score(self, total: NDArray[np.intp], feasible: Mask) -> Scores:
        candidates = total[feasible]
        lowest, highest = candidates.min(), candidates.max()
        if lowest == highest:
            return 0
        scores: Counts = (MAX_SCORE * ((total - lowest) / (highest - lowest))).astype(np.int32)
        return scores

    def _near(self, counts: Counts, term: Term) -> Mask:
        domains = self.nodes.labels.column(term.topology_key)
        return (by_domain(counts, domains) > 0).take(domains.codes)

    def _near_partners(self, required: _Required) -> Mask:
        """A partner is a pod that all the terms select."""
        terms, cohort = required.affinity, required.footprint.cohort
        partners = self.cluster.pods.column(*(term.query for term in terms))
        near = np.array([self._near(partners, term) for term in terms])
        if not near.any() and all(self.cluster.selects(term.query, cohort) for term in terms):
            # The first of a group that wants its own company must be able to start somewhere.
            return self.nodes.labels.select(Requirement(term.topology_key, "Exists") for term in terms)
        everywhere: Mask = np.logical_and.reduce(near)
        return everywhere
