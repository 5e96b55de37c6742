"""Selected clusters are split into groups for a rollout, and each group into PlacementDecisions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, groupby

from berth.api.placement import GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PlacementDecision
from berth.place.core.cache import ClusterTable, Rows
from berth.place.core.policy import CompiledPlacement

CLUSTERS_PER_DECISION = 100


@dataclass(frozen=True, slots=True)
class DecisionSlice:
    """What one PlacementDecision holds."""

    name: str
    clusters: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ClusterGroup:
    name: str
    index: int
    clusters: tuple[str, ...]
    decisions: tuple[DecisionSlice, ...]


def split_into_groups(
    placement: str, policy: CompiledPlacement, selected: Rows, table: ClusterTable
) -> tuple[ClusterGroup, ...]:
    """`selected` is in its final order. With nothing selected there is still one empty group."""
    size = _group_size(policy.group_size, len(selected))
    pieces = [
        (name, piece) for name, members in _by_group(policy, selected, table) for piece in _cut(members, size)
    ]
    decision_names = (f"{placement}-decision-{number}" for number in count(1))
    return tuple(
        ClusterGroup(
            name,
            index,
            piece,
            tuple(
                DecisionSlice(next(decision_names), each)
                for each in _cut(piece, CLUSTERS_PER_DECISION) or [()]
            ),
        )
        for index, (name, piece) in enumerate(pieces or [("", ())])
    )


def as_published(decisions: Iterable[PlacementDecision]) -> tuple[ClusterGroup, ...]:
    def group_of(decision: PlacementDecision) -> tuple[int, str]:
        index = decision.metadata.labels.get(GROUP_INDEX_LABEL, "")
        return int(index[:9]) if index.isdecimal() else 0, decision.metadata.labels.get(GROUP_NAME_LABEL, "")

    ordered = sorted(decisions, key=lambda each: (group_of(each), len(each.name), each.name))
    groups = []
    for (index, name), members in groupby(ordered, group_of):
        slices = tuple(DecisionSlice(each.name, tuple(each.clusters)) for each in members)
        clusters = tuple(cluster for each in slices for cluster in each.clusters)
        groups.append(ClusterGroup(name, index, clusters, slices))
    return tuple(groups)


def _group_size(size: int | str, selected: int) -> int:
    if isinstance(size, str):
        size = -(-int(size.removesuffix("%")) * selected // 100)  # rounded up, with no float to err
    return size if size > 0 else max(selected, 1)


def _by_group(
    policy: CompiledPlacement, rows: Rows, table: ClusterTable
) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, match in policy.groups:
        taken = table.select(match.labels, match.claims)[rows]
        yield name, tuple(table.names[rows[taken]].tolist())
        rows = rows[~taken]
    yield "", tuple(table.names[rows].tolist())


def _cut(names: tuple[str, ...], size: int) -> list[tuple[str, ...]]:
    return [names[start : start + size] for start in range(0, len(names), size)]
