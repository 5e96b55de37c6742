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


def shows_selection(current: Mapping[str, PlacementDecision], decision: PlacementResult) -> bool:
    """Whether the pages, by name, differ at most in scores and in the order that follows from those."""
    if len(current) != sum(len(group.pages) for group in decision.groups):
        return False
    by_score, uid = decision.placement.spec.sort_by == "Score", decision.placement.metadata.uid
    shown, wanted = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    times: dict[str, datetime] = {}
    for group in decision.groups:
        for page in group.pages:
            if not (old := current.get(page.name)) or not old.status:
                return False
            labels, owner, names = old.metadata.labels, old.metadata.controller, tuple(old.clusters)
            marks = (
                labels.get(GROUP_NAME_LABEL),
                labels.get(GROUP_INDEX_LABEL),
                owner and owner.uid,
                len(names),
            )
            if marks != (group.name, str(group.index), uid, len(page.clusters)):
                return False
            if by_score:
                shown[group.name].update(names)
                wanted[group.name].update(page.clusters)
            elif names != page.clusters:
                return False
            times |= old.selected_at()
    return shown == wanted and times == decision.selected_at


def steps(
    current: Mapping[str, PlacementDecision], wanted: Sequence[PlacementDecision]
) -> Iterator[PlacementDecision]:
    """Pages to write, in an order that always leaves each cluster that stays selected on some page.

    A cluster that joins pushes others to later pages, and one that leaves pulls them to earlier ones, so one
    pass in each direction usually does. Pages that trade clusters first hold both the old and the new.
    Surplus pages are to be deleted afterwards.
    """
    staying = {name for page in wanted for name in page.clusters}
    listed = {name: set(page.clusters) & staying for name, page in current.items()}
    copies = Counter(cluster for clusters in listed.values() for cluster in clusters)

    def only_here(page: PlacementDecision) -> set[str]:
        return {name for name in listed.get(page.name, set()).difference(page.clusters) if copies[name] == 1}

    def written(page: PlacementDecision) -> PlacementDecision:
        copies.subtract(listed.get(page.name, ()))
        listed[page.name] = set(page.clusters)
        copies.update(listed[page.name])
        return page

    waiting = list(wanted)
    for _ in range(2):
        blocked = []
        for page in waiting:
            if only_here(page):
                blocked.append(page)
            else:
                yield written(page)
        waiting = blocked[::-1]

    overfull = []
    for page in waiting:
        if guests := only_here(page):
            overfull.append(page)
            extra = (entry for entry in current[page.name].entries if entry.cluster_name in guests)
            page = replace(page, status=PlacementDecisionStatus((*page.entries, *extra)))
        yield written(page)
    yield from overfull
