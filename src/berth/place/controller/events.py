"""The Events of a Placement."""

from collections.abc import Iterable, Iterator

from berth.api.placement import PlacementDecision
from berth.place.core.decision import PlacementResult
from berth.runtime.events import EventRecorder

NAMES_IN_AN_EVENT = 3


def of_change(
    events: EventRecorder, result: PlacementResult, decisions_before: Iterable[PlacementDecision]
) -> None:
    before, after = (
        {name for decision in decisions_before for name in decision.clusters},
        set(result.clusters),
    )
    if parts := [*_some("Selected", after - before, result), *_some("Dropped", before - after, result)]:
        events.record(result.placement, "DecisionChanged", "Placing", " ".join(parts))


def of_problems(events: EventRecorder, result: PlacementResult, is_edited: bool) -> None:
    """Those of scores have a condition. The others are said once for each edit of the Placement."""
    for warning in result.warnings if is_edited else ():
        if warning not in result.score_warnings:
            events.record(result.placement, "PlacementWarning", "Placing", warning, warning=True)


def _some(verb: str, names: set[str], result: PlacementResult) -> Iterator[str]:
    for name in sorted(names)[:NAMES_IN_AN_EVENT]:
        yield f"{verb} {name}: {result.why(name)}."
    if len(names) > NAMES_IN_AN_EVENT:
        yield f"{verb} {len(names) - NAMES_IN_AN_EVENT} more."
