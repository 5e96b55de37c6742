"""Sets, predicates, taints, scores, the best N, groups: each step works on all clusters at once."""

from collections.abc import Callable, Generator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import cast

import numpy as np
from numpy.typing import NDArray

from berth.api.placement import Placement, PlacementSpec
from berth.columns import Mask
from berth.place.core.cache import ClusterCache, ClusterTable, Rows
from berth.place.core.decision import PlacementResult
from berth.place.core.explain import Trace
from berth.place.core.groups import as_published, split_into_groups
from berth.place.core.policy import policy_for
from berth.place.core.predicates import Matched, match_any, members
from berth.place.core.prioritizers import Scored, score
from berth.place.core.ranking import Ranking, best, by_priority
from berth.place.core.spread import spread

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def decide(placement: Placement, fleet: ClusterCache, now: datetime) -> PlacementResult:
    """A Placement that cannot be followed keeps what it had, in a result that says so."""
    steps = decide_in_steps(placement, fleet, now, lambda: False)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return cast("PlacementResult", end.value)


def decide_in_steps(
    placement: Placement, fleet: ClusterCache, now: datetime, interrupt: Callable[[], bool]
) -> Generator[None, None, PlacementResult]:
    """It yields only once it has ranked the clusters, so `fleet` may change at a yield.

    `interrupt` is asked after each evaluation of CEL. If it is true, this raises DecisionInterruptedError.
    """
    spec, table, clock = placement.spec, fleet.table, now.timestamp()
    policy, options = policy_for(placement)
    entries = fleet.entries(placement)
    decided = entries.own > 0

    bound = fleet.bound_sets(placement.namespace)
    sets = [item for item in bound if not spec.cluster_sets or item.name in spec.cluster_sets]
    candidates, set_warnings = members(sets, table)

    if policy.misconfiguration:
        matched = Matched(candidates & decided)
    else:
        matched = match_any(policy.predicates, candidates, fleet, interrupt)

    tolerated_until = table.taints.tolerated_until(policy.tolerations, decided)
    feasible = (matched.passing & (clock < tolerated_until)).nonzero()[0]
    soft_tolerated_until = table.soft_taints.tolerated_until(policy.tolerations, decided)[feasible]

    scored = [score(prioritizer, feasible, fleet, entries, clock) for prioritizer in policy.prioritizers]
    totals, unknown = np.zeros(len(feasible), np.int64), np.zeros(len(feasible), np.bool_)
    for part in scored:
        totals += part.prioritizer.weight * part.values
        if part.problems:
            unknown |= part.problems[1] > 0

    since = _selected_since(placement, fleet, now) if options.dwell_seconds else {}
    dwelling = _dwelling(since, clock - options.dwell_seconds, table)[feasible]
    ranking = Ranking(options, totals, decided[feasible], dwelling, unknown, soft_tolerated_until <= clock)
    score_warnings, scores_valid_until = _score_problems(
        fleet, matched, scored, feasible, options.unknown, clock
    )
    ranked_clusters = table.clusters
    chosen = (
        ranking.eligible()
        if policy.misconfiguration
        else (yield from _choose(spec, ranking, feasible, table))
    )

    trace = Trace(
        policy=policy,
        now=clock,
        clusters=ranked_clusters,
        sets=[item.name for item in sets],
        candidates=candidates,
        matched=matched,
        decided=decided,
        feasible=feasible,
        scored=scored,
        ranking=ranking,
        chosen=chosen,
        spec=spec,
    )
    clusters = tuple(table.names[feasible[chosen]].tolist())
    reason, message = _satisfaction(spec, bool(bound), trace)
    listed = by_priority(chosen, totals) if spec.sort_by == "Score" else chosen
    groups = split_into_groups(placement.name, policy, feasible[listed], table)
    if policy.misconfiguration and (
        kept := sorted({name for decision in fleet.decisions(placement) for name in decision.clusters})
    ):
        clusters, groups = tuple(kept), as_published(fleet.decisions(placement))
        reason, message = "LastDecisionKept", "The Placement is misconfigured, so its last decision stands"

    selected_at = {name: since.get(name, now) for name in clusters} if options.dwell_seconds else {}
    dwell_ends = np.array([time.timestamp() + options.dwell_seconds for time in selected_at.values()])
    return PlacementResult(
        placement=placement,
        clusters=clusters,
        reason=reason,
        message=message,
        misconfiguration=policy.misconfiguration,
        groups=groups,
        selected_at=selected_at,
        look_again_at=_next_change(
            clock, scores_valid_until, tolerated_until[feasible], soft_tolerated_until, dwell_ends
        ),
        warnings=tuple(dict.fromkeys([*policy.warnings, *set_warnings, *score_warnings])),
        score_warnings=score_warnings,
        _trace=trace,
    )


def _choose(
    spec: PlacementSpec, ranking: Ranking, feasible: Rows, table: ClusterTable
) -> Generator[None, None, NDArray[np.intp]]:
    """Positions in `feasible`, ascending."""
    eligible, priority = ranking.eligible(), ranking.priority()
    if not (constraints := spec.spread_policy.spread_constraints):
        return best(eligible, priority, spec.number_of_clusters)
    ranked = by_priority(eligible, priority)
    return np.sort(ranked[(yield from spread(constraints, feasible[ranked], spec.number_of_clusters, table))])


def _selected_since(placement: Placement, fleet: ClusterCache, now: datetime) -> dict[str, datetime]:
    """A cluster that was selected before the Placement had a dwell time starts it now."""
    decisions = fleet.decisions(placement)
    since = {name: now for decision in decisions for name in decision.clusters}
    for decision in decisions:
        since |= decision.selected_at()
    return since


def _dwelling(since: Mapping[str, datetime], threshold: float, table: ClusterTable) -> Mask:
    dwelling = np.zeros(len(table), np.bool_)
    for name, time in since.items():
        if name in table.row_of and time.timestamp() > threshold:
            dwelling[table.row_of[name]] = True
    return dwelling


def _satisfaction(spec: PlacementSpec, has_binding: bool, trace: Trace) -> tuple[str, str]:
    """The reason and the message of the condition PlacementSatisfied."""
    if not has_binding:
        return (
            "NoManagedClusterSetBindings",
            "No valid ManagedClusterSetBindings found in placement namespace",
        )
    if not trace.sets:
        asked = ",".join(spec.cluster_sets)
        return "NoIntersection", f"None of ManagedClusterSets [{asked}] is bound to placement namespace"
    if not trace.candidates.any():
        sets = ",".join(trace.sets)
        return "AllManagedClusterSetsEmpty", f"All ManagedClusterSets [{sets}] have no member ManagedCluster"
    if not (selected := len(trace.chosen)):
        if len(trace.feasible) and spec.number_of_clusters != 0:
            return (
                "NoManagedClusterMatched",
                "Scores or spreadPolicy rule out every ManagedCluster that matches",
            )
        return "NoManagedClusterMatched", "No ManagedCluster matches any of the cluster predicate"
    if spec.number_of_clusters in (None, selected):
        return "AllDecisionsScheduled", "All cluster decisions scheduled"
    lacking = (spec.number_of_clusters or 0) - selected
    return "NotAllDecisionsScheduled", f"{lacking} cluster decisions unscheduled"


def _next_change(clock: float, valid_until: float, *deadlines: NDArray[np.float64]) -> datetime | None:
    times = np.concatenate(deadlines)
    deadline = times[times > clock].min(initial=np.inf)
    if min(deadline, valid_until) > _END_OF_TIME:
        return None
    if deadline <= valid_until:
        return datetime.fromtimestamp(deadline, UTC)
    # A score still counts at the very moment of its validUntil.
    return datetime.fromtimestamp(valid_until, UTC) + timedelta.resolution


def _score_problems(
    fleet: ClusterCache, matched: Matched, parts: Sequence[Scored], feasible: Rows, unknown: str, clock: float
) -> tuple[tuple[str, ...], float]:
    """Warnings, and until when there will be no other."""
    names, warnings = fleet.table.names, list[str]()
    valid_until = min((scored.valid_until for scored in parts), default=np.inf)
    for resource, readers in matched.score_readers.items():
        column, rows = fleet.scores(resource, None), np.flatnonzero(readers)
        states = column.states(rows, clock)
        warnings += column.warnings(states, names, rows)
        valid_until = column.valid_until[rows].min(initial=valid_until, where=states == 0)
    for scored in parts:
        if scored.problems:
            column, states = scored.problems
            warnings += column.warnings(states, names, feasible, unknown)
    return tuple(dict.fromkeys(warnings)), valid_until
