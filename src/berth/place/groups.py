"""Selected clusters are dealt into groups for a rollout, and each group into pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from berth.place.fleet import ClusterTable, Rows
from berth.place.policy import Policy

PAGE_SIZE = 100


@dataclass(frozen=True, slots=True)
class Page:
    """What one PlacementDecision holds."""

    name: str
    clusters: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    index: int
    clusters: tuple[str, ...]
    pages: tuple[Page, ...]


def deal(placement: str, policy: Policy, selected: Rows, table: ClusterTable) -> tuple[Group, ...]:
    """`selected` is ascending. With nothing selected there is still one group, with one empty page."""
    size = _group_size(policy.group_size, len(selected))
    pieces = [(name, piece) for name, lot in _lots(policy, selected, table) for piece in _cut(lot, size)]
    page_names = (f"{placement}-decision-{number}" for number in count(1))
    return tuple(
        Group(
            name, index, piece, tuple(Page(next(page_names), page) for page in _cut(piece, PAGE_SIZE) or [()])
        )
        for index, (name, piece) in enumerate(pieces or [("", ())])
    )


def _group_size(size: int | str, selected: int) -> int:
    if isinstance(size, str):
        size = -(-int(size.removesuffix("%")) * selected // 100)  # rounded up, with no float to err
    return size if size > 0 else max(selected, 1)


def _lots(policy: Policy, rows: Rows, table: ClusterTable) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, match in policy.groups:
        taken = table.select(match.labels, match.claims)[rows]
        yield name, tuple(table.names[rows[taken]].tolist())
        rows = rows[~taken]
    yield "", tuple(table.names[rows].tolist())


def _cut(names: tuple[str, ...], size: int) -> list[tuple[str, ...]]:
    return [names[start : start + size] for start in range(0, len(names), size)]
