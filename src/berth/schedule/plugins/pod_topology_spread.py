"""Spreads pods evenly over zones, hosts or any other label: as a rule, or as a preference."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.api.meta import NO_LABELS, Labels
from berth.api.node import HOSTNAME, ZONE
from berth.api.pod import Pod, PodSpec, SpreadConstraint, Toleration
from berth.api.schema import check_choice
from berth.api.selectors import NodeSelector, Requirement, Selector, equal_to, matches
from berth.columns import Categorical, Mask
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.footprint import NO_PODS, Footprint, PodQuery
from berth.schedule.core.framework import MAX_SCORE, Arguments, FilterPlugin, Rejection, ScorePlugin, Scores

_SKEWED = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = (
    SpreadConstraint(3, HOSTNAME, "ScheduleAnyway"),
    SpreadConstraint(5, ZONE, "ScheduleAnyway"),
)


class SpreadArgs(Arguments):
    """The constraints of a pod that has none, but is one of several replicas."""

    defaulting_type: str = "System"
    default_constraints: tuple[SpreadConstraint, ...] = ()

    def __post_init__(self) -> None:
        check_choice("defaultingType", self.defaulting_type, ("System", "List"))
        if self.default_constraints and self.defaulting_type == "System":
            raise ValueError("defaultConstraints are not used with defaultingType System; write List")
        for index, each in enumerate(self.default_constraints):
            field = f"defaultConstraints[{index}]"
            check_choice(
                f"{field}.whenUnsatisfiable", each.when_unsatisfiable, ("DoNotSchedule", "ScheduleAnyway")
            )
            if each.max_skew < 1 or not each.topology_key:
                raise ValueError(f"{field} is incomplete; give it a topologyKey, and a maxSkew of 1 or more")
            if each.label_selector is not None:
                raise ValueError(f"{field}.labelSelector comes from the pod's owners; remove it")


class _Scope(NamedTuple):
    """The nodes whose pods a constraint counts."""

    domains: Categorical[str | None]
    unlabelled: Mask
    counted: Mask
    counted_domains: NDArray[np.intp]


class _Spread(NamedTuple):
    constraint: SpreadConstraint
    query: PodQuery
    scope: _Scope
    selects_itself: bool


class _Preferences(NamedTuple):
    spreads: list[_Spread]
    need_every_label: bool


class PodTopologySpread(FilterPlugin[list[_Spread]], ScorePlugin[_Preferences]):
    Args = SpreadArgs
    retry_on = Change.POD_ARRIVED | Change.POD_LEFT

    def __init__(self, cluster: Cluster, args: SpreadArgs) -> None:
        super().__init__(cluster, args)
        self._listed = args.defaulting_type == "List"
        defaults = args.default_constraints if self._listed else _SYSTEM_DEFAULTS
        self._hard_defaults = [each for each in defaults if each.when_unsatisfiable == "DoNotSchedule"]
        self.reads_any_label = bool(self._hard_defaults)
        self._soft_defaults = [each for each in defaults if each.when_unsatisfiable == "ScheduleAnyway"]
        self._scope = self.nodes.cached(self._find_scope)

    def pre_filter(self, pod: Pod, footprint: Footprint) -> list[_Spread] | None:
        if pod.spec.topology_spread_constraints:
            return self._declared(pod, "DoNotSchedule") or None
        return (self._defaults(pod, self._hard_defaults) or None) if self._hard_defaults else None

    def filter(self, spreads: list[_Spread]) -> Iterator[Rejection]:
        for constraint, query, scope, selects_itself in spreads:
            yield Rejection(f"{_SKEWED} (missing required label)", scope.unlabelled)
            pods = self.cluster.pods.tally(query).by_domain(scope.domains, scope.counted)
            enough_domains = len(scope.counted_domains) >= max(constraint.min_domains, 1)
            fewest = int(pods.take(scope.counted_domains).min()) if enough_domains else 0
            too_full = pods > fewest + constraint.max_skew - selects_itself
            yield Rejection(_SKEWED, scope.domains.expand(too_full), evicting_helps=True)

    def minds(self, spreads: list[_Spread], other: Footprint) -> bool:
        return any(self.cluster.selects(spread.query, other.label_class) for spread in spreads)

    def pre_score(self, pod: Pod, footprint: Footprint) -> _Preferences | None:
        declares = bool(pod.spec.topology_spread_constraints)
        spreads = (
            self._declared(pod, "ScheduleAnyway") if declares else self._defaults(pod, self._soft_defaults)
        )
        return _Preferences(spreads, need_every_label=declares or self._listed) if spreads else None

    def score(self, preferences: _Preferences, feasible: Mask) -> Scores:
        scored = feasible
        if preferences.need_every_label:
            for spread in preferences.spreads:
                scored = scored & ~spread.scope.unlabelled
            if not scored.any():
                return 0
        crowding = np.zeros(self.nodes.width)
        for spread in preferences.spreads:
            crowding += self._crowding(spread, scored)
        rounded = (crowding + 0.5).astype(np.int32)
        candidates = rounded[scored]
        lowest, highest = int(candidates.min()), int(candidates.max())
        if not highest:
            return scored * np.int32(MAX_SCORE)
        # In floats, where 100 times a large maxSkew cannot overflow. Truncating is still exact.
        return (float(MAX_SCORE) * (float(highest + lowest) - rounded) / highest).astype(np.int32) * scored

    def _crowding(self, spread: _Spread, scored: Mask) -> NDArray[np.float64]:
        constraint, query, scope, _ = spread
        counts, slack = self.cluster.pods.tally(query), constraint.max_skew - 1
        if constraint.topology_key == HOSTNAME:
            crowding = counts.column * math.log(np.count_nonzero(scored) + 2) + slack
            crowding[scope.unlabelled] = 0
            return crowding
        domains = scope.domains
        in_play = domains.among(scored)
        of_domain = counts.by_domain(domains, scope.counted) * math.log(np.count_nonzero(in_play) + 2) + slack
        of_domain[0] = 0
        return of_domain.take(domains.codes)

    def _declared(self, pod: Pod, when_unsatisfiable: str) -> list[_Spread]:
        spec, labels = pod.spec, pod.metadata.labels
        constraints = [
            c for c in spec.topology_spread_constraints if c.when_unsatisfiable == when_unsatisfiable
        ]
        needed = tuple([constraint.topology_key for constraint in constraints])
        spreads = []
        for constraint in constraints:
            selector = _selector(constraint, labels)
            query = _query(selector, pod.namespace) if selector else NO_PODS
            selects_itself = selector is not None and matches(selector, labels)
            spreads.append(
                _Spread(constraint, query, self._scope_for(spec, constraint, needed), selects_itself)
            )
        return spreads

    def _defaults(self, pod: Pod, constraints: list[SpreadConstraint]) -> list[_Spread]:
        if not constraints or not (selector := self.cluster.replicas.selector(pod)):
            return []
        query, selects_itself = _query(selector, pod.namespace), matches(selector, pod.metadata.labels)
        needed = tuple([each.topology_key for each in constraints]) if self._listed else ()
        return [
            _Spread(each, query, self._scope_for(pod.spec, each, needed), selects_itself)
            for each in constraints
        ]

    def _scope_for(self, spec: PodSpec, constraint: SpreadConstraint, needed: tuple[str, ...]) -> _Scope:
        honours_affinity = constraint.node_affinity_policy == "Honor"
        return self._scope(
            constraint.topology_key,
            needed,
            spec.node_selector if honours_affinity else NO_LABELS,
            spec.affinity.node_affinity.required if honours_affinity else None,
            spec.tolerations if constraint.node_taints_policy == "Honor" else None,
        )

    def _find_scope(
        self,
        key: str,
        needed: tuple[str, ...],
        labels: Labels,
        affinity: NodeSelector | None,
        tolerations: tuple[Toleration, ...] | None,
    ) -> _Scope:
        nodes = self.nodes
        counted = nodes.labels.select(Requirement(each, "Exists") for each in (key, *needed))
        counted &= nodes.matching(labels, affinity)
        if tolerations is not None:
            counted &= ~nodes.repelling(tolerations)
        domains = nodes.labels.column(key)
        return _Scope(domains, domains.codes < 1, counted, np.bincount(domains.codes[counted]).nonzero()[0])


def _selector(constraint: SpreadConstraint, labels: Labels) -> Selector | None:
    if constraint.label_selector is None:
        return None
    own = {key: labels[key] for key in constraint.match_label_keys if key in labels}
    return constraint.label_selector.requirements + equal_to(own)


def _query(selector: Selector, namespace: str) -> PodQuery:
    return PodQuery(selector, (namespace,), include_terminating=False)
