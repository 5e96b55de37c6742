"""From the PlacementDecisions that exist to those that should, one write at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from berth.api.placement import (
    GROUP_INDEX_LABEL,
    GROUP_NAME_LABEL,
    PlacementDecision,
    PlacementDecisionStatus,
)
from berth.place.core.decision import PlacementResult


def shows_selection(current: Mapping[str, PlacementDecision], result: PlacementResult) -> bool:
    """Whether `current`, by name, differs at most in scores and in the order that follows from those."""
    if len(current) != sum(len(group.decisions) for group in result.groups):
        return False
    by_score, uid = result.placement.spec.sort_by == "Score", result.placement.metadata.uid
    shown, wanted = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    times: dict[str, datetime] = {}
    for group in result.groups:
        for decision in group.decisions:
            if not (old := current.get(decision.name)) or not old.status:
                return False
            labels, owner, names = old.metadata.labels, old.metadata.controller, tuple(old.clusters)
            marks = (
                labels.get(GROUP_NAME_LABEL),
                labels.get(GROUP_INDEX_LABEL),
                owner and owner.uid,
                len(names),
            )
            if marks != (group.name, str(group.index), uid, len(decision.clusters)):
                return False
            if by_score:
                shown[group.name].update(names)
                wanted[group.name].update(decision.clusters)
            elif names != decision.clusters:
                return False
            times |= old.selected_at()
    return shown == wanted and times == result.selected_at


def steps(
    current: Mapping[str, PlacementDecision], wanted: Sequence[PlacementDecision]
) -> Iterator[PlacementDecision]:
    """What to write, in an order that always leaves each cluster that stays selected listed somewhere.

    A cluster that joins pushes others to later PlacementDecisions, and one that leaves pulls them to earlier
    ones, so one pass in each direction usually does. Two that trade clusters first hold both the old and the
    new. Surplus ones are to be deleted afterwards.
    """
    staying = {name for decision in wanted for name in decision.clusters}
    listed = {name: set(decision.clusters) & staying for name, decision in current.items()}
    copies = Counter(cluster for clusters in listed.values() for cluster in clusters)

    def only_here(decision: PlacementDecision) -> set[str]:
        return {
            name
            for name in listed.get(decision.name, set()).difference(decision.clusters)
            if copies[name] == 1
        }

    def written(decision: PlacementDecision) -> PlacementDecision:
        copies.subtract(listed.get(decision.name, ()))
        listed[decision.name] = set(decision.clusters)
        copies.update(listed[decision.name])
        return decision

    waiting = list(wanted)
    for _ in range(2):
        blocked = []
        for decision in waiting:
            if only_here(decision):
                blocked.append(decision)
            else:
                yield written(decision)
        waiting = blocked[::-1]

    overfull = []
    for decision in waiting:
        if moving := only_here(decision):
            overfull.append(decision)
            extra = (entry for entry in current[decision.name].entries if entry.cluster_name in moving)
            decision = replace(decision, status=PlacementDecisionStatus((*decision.entries, *extra)))
        yield written(decision)
    yield from overfull
