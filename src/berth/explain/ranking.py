"""A Placement's ranking as sections: each cluster's filter result and total, and the scores behind them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from berth.api.placement import AddOnScore, Placement
from berth.explain.explanation import MAX_ROWS, Cell, Section, tabled
from berth.place.core.decision import PlacementResult
from berth.place.core.policy import policy_for
from berth.score.hub.listing import ScoreRow
from berth.text import some_of, span

_BY_HAND = "no MetricScore or DynamicScorer makes it; it is set by hand, or by an agent from its nodes"
_NAMES_SHOWN = 5
_TO_ADMIT = {
    "sets": "Bind and name a set that has",
    "predicates": "Change its predicates, or the labels and claims of",
    "taints": "Add a toleration, or end the taint of",
    "scores": "Publish the score, or ask less of",
    "spread": "Loosen its spread policy for",
}


def scores_of(placement: Placement) -> list[AddOnScore]:
    return [
        each.source for each in policy_for(placement)[0].prioritizers if isinstance(each.source, AddOnScore)
    ]


def clusters(decision: PlacementResult, fit: Mapping[str, str] | None = None) -> Section:
    """`fit` has the fit check's answer for some clusters."""
    rows: list[list[Cell]] = []
    for each in decision.explain():
        result = "selected" if not each.lost_at else "ranked" if each.rank else f"excluded by {each.lost_at}"
        parts = " + ".join(f"{part.weight} x {part.score} ({part.prioritizer})" for part in each.scores)
        why = [*each.reasons, *(part.note for part in each.scores if part.note)]
        row: list[Cell] = [
            each.cluster,
            result,
            "" if each.total is None else each.total,
            parts,
            "; ".join(why),
        ]
        rows.append(row if fit is None else [*row, fit.get(each.cluster, "")])
    columns = ["Cluster", "Result", "Total", "From", "Why", *(() if fit is None else ["Fit"])]
    return tabled(
        f"Clusters of Placement {decision.placement.key}",
        columns,
        rows,
        *filter(None, [decision.misconfiguration]),
    )


def changes(decision: PlacementResult) -> list[str]:
    """What would satisfy it."""
    placement = decision.placement
    if decision.misconfiguration:
        return [f"Correct it: {decision.misconfiguration}"]
    if decision.satisfied:
        return []
    if decision.reason in ("NoManagedClusterSetBindings", "NoIntersection"):
        wanted = " or ".join(placement.spec.cluster_sets) or "a set of clusters, such as global,"
        return [f"Create a ManagedClusterSetBinding for {wanted} in namespace {placement.namespace}."]
    excluded = defaultdict[tuple[str, str], list[str]](list)
    for each in decision.explain():
        if each.lost_at in _TO_ADMIT:
            excluded[each.lost_at, "; ".join(each.reasons)].append(each.cluster)
    commonest = sorted(excluded.items(), key=lambda each: -len(each[1]))[:_NAMES_SHOWN]
    said = [f"{_TO_ADMIT[stage]} {some_of(names, _NAMES_SHOWN)}: {why}." for (stage, why), names in commonest]
    if selected := len(decision.clusters):
        said.append(f"Lower numberOfClusters to {selected}, which is as many as it finds.")
    return said or ["Add a cluster with `berth join`."]


def scores(
    decision: PlacementResult, score_rows: Sequence[ScoreRow], queries: Mapping[str, str], now: datetime
) -> list[Section]:
    """`queries` are by the name of the AddOnPlacementScore."""
    ranked = [name for name, _ in decision.ranking[:MAX_ROWS]]
    sections = []
    for source in scores_of(decision.placement):
        wanted = source.resource_name, source.score_name
        found = {row.cluster: row for row in score_rows if (row.resource_name, row.score_name) == wanted}
        query = queries.get(source.resource_name)
        rows = [_score_row(name, found.get(name), now) for name in ranked]
        title = f"Score {source.resource_name}/{source.score_name}"
        sections.append(
            tabled(title, ["Cluster", "Value", "Age", "Problem"], rows, f"Query: {query or _BY_HAND}")
        )
    return sections


def _score_row(cluster: str, row: ScoreRow | None, now: datetime) -> list[Cell]:
    if row is None or row.value is None:
        return [cluster, "", "", "missing"]
    age = span(now - row.updated) if row.updated else "?"
    return [cluster, row.value, age, "expired" if row.expired else row.problem or ""]
