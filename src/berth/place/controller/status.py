"""What a user reads of a decision: the Placement's status, and its Events."""

from collections.abc import Iterable, Iterator
from typing import Any

from berth.api import conditions
from berth.api.placement import PlacementDecision, PlacementStatus
from berth.place.core.decision import PlacementResult
from berth.runtime.events import EventRecorder

NAMES_IN_AN_EVENT = 3


def status_json(status: PlacementStatus) -> dict[str, Any]:
    """With every field spelled out, as OCM writes them and as a merge patch needs."""
    groups = [
        {
            "decisionGroupIndex": group.decision_group_index,
            "decisionGroupName": group.decision_group_name,
            "decisions": group.decisions,
            "clusterCount": group.cluster_count,
        }
        for group in status.decision_groups
    ]
    return {
        "numberOfSelectedClusters": status.number_of_selected_clusters,
        "decisionGroups": groups,
        "conditions": conditions.to_json(status.conditions),
        "lastScoreUpdateTime": status.last_score_update_time,
    }


def of_change(
    events: EventRecorder, decision: PlacementResult, pages_before: Iterable[PlacementDecision]
) -> None:
    before, after = {name for page in pages_before for name in page.clusters}, set(decision.clusters)
    if parts := [*_some("Selected", after - before, decision), *_some("Dropped", before - after, decision)]:
        events.record(decision.placement, "DecisionChanged", "Placing", " ".join(parts))


def of_problems(events: EventRecorder, decision: PlacementResult, is_edited: bool) -> None:
    """Those of scores have a condition. The others are said once for each edit of the Placement."""
    for warning in decision.warnings if is_edited else ():
        if warning not in decision.score_warnings:
            events.record(decision.placement, "PlacementWarning", "Placing", warning, warning=True)


def _some(verb: str, names: set[str], decision: PlacementResult) -> Iterator[str]:
    for name in sorted(names)[:NAMES_IN_AN_EVENT]:
        yield f"{verb} {name}: {decision.why(name)}."
    if len(names) > NAMES_IN_AN_EVENT:
        yield f"{verb} {len(names) - NAMES_IN_AN_EVENT} more."
