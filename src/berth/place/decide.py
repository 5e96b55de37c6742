"""Sets, predicates, taints, scores, the best N, groups: each step works on all clusters at once."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from berth.place.api import DISABLE_ANNOTATION, Placement, PlacementSpec
from berth.place.decision import Decision
from berth.place.explain import Trace
from berth.place.fleet import Fleet, Rows
from berth.place.groups import deal
from berth.place.policy import policy_of
from berth.place.predicates import Matched, match_any, members
from berth.place.prioritizers import score

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def decide(placement: Placement, fleet: Fleet, now: datetime) -> Decision:
    """A Placement that cannot be followed gives a Decision that says so, never an exception."""
    spec, table, clock = placement.spec, fleet.table, now.timestamp()
    policy = policy_of(spec)
    entries = fleet.entries(placement)

    bound = fleet.bound_sets(placement.namespace)
    sets = [item for item in bound if not spec.cluster_sets or item.name in spec.cluster_sets]
    candidates, set_warnings = members(sets, table)

    if policy.misconfiguration:
        matched = Matched(np.zeros_like(candidates))
    else:
        matched = match_any(policy.predicates, candidates, fleet)

    decided = entries.own > 0
    tolerated_until = table.taints.tolerated_until(policy.tolerations, decided)
    feasible = (matched.passing & (clock < tolerated_until)).nonzero()[0]

    scored = [score(prioritizer, feasible, fleet, entries, clock) for prioritizer in policy.prioritizers]
    totals = np.zeros(len(feasible), np.int64)
    for part in scored:
        totals += part.prioritizer.weight * part.values
    selected = _best(feasible, totals, spec.number_of_clusters)

    trace = Trace(
        policy=policy,
        now=clock,
        clusters=table.clusters,
        sets=[item.name for item in sets],
        candidates=candidates,
        matched=matched,
        decided=decided,
        feasible=feasible,
        scored=scored,
        totals=totals,
        selected=len(selected),
    )
    reason, message = _satisfaction(spec, bool(bound), trace)
    return Decision(
        placement=placement,
        clusters=tuple(table.names[selected].tolist()),
        reason=reason,
        message=message,
        misconfiguration=policy.misconfiguration,
        groups=deal(placement.name, policy, selected, table),
        look_again_at=_next_expiry(tolerated_until[feasible], trace),
        warnings=tuple(dict.fromkeys([*policy.warnings, *set_warnings, *_warnings(placement, fleet, trace)])),
        _trace=trace,
    )


def _best(rows: Rows, totals: NDArray[np.int64], wanted: int | None) -> Rows:
    """The rows of the highest totals, ascending. On a tie the earlier row, and so the earlier name, wins."""
    if wanted is None or wanted >= len(rows):
        return rows
    order = np.arange(len(rows)) - totals * len(rows)
    return np.sort(rows[order.argpartition(wanted)[:wanted]])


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
    if not trace.selected:
        return "NoManagedClusterMatched", "No ManagedCluster matches any of the cluster predicate"
    if spec.number_of_clusters in (None, trace.selected):
        return "AllDecisionsScheduled", "All cluster decisions scheduled"
    lacking = (spec.number_of_clusters or 0) - trace.selected
    return "NotAllDecisionsScheduled", f"{lacking} cluster decisions unscheduled"


def _next_expiry(tolerated_until: NDArray[np.float64], trace: Trace) -> datetime | None:
    toleration = tolerated_until.min(initial=np.inf)
    valid_until = min((scored.valid_until for scored in trace.scored), default=np.inf)
    if min(toleration, valid_until) > _END_OF_TIME:
        return None
    if toleration <= valid_until:
        return datetime.fromtimestamp(toleration, UTC)
    # A score still counts at the very moment of its validUntil.
    return datetime.fromtimestamp(valid_until, UTC) + timedelta.resolution


def _warnings(placement: Placement, fleet: Fleet, trace: Trace) -> Iterator[str]:
    if placement.scheduling_disabled:
        yield f"the annotation {DISABLE_ANNOTATION} is set, so no controller acts on this answer"
    names = fleet.table.names
    for resource, readers in trace.matched.score_readers.items():
        column, rows = fleet.scores(resource, None), np.flatnonzero(readers)
        yield from column.warnings(column.states(rows, trace.now), names, rows)
    for scored in trace.scored:
        if scored.problems:
            column, states = scored.problems
            yield from column.warnings(states, names, trace.feasible)
