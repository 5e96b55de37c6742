"""The tables of `berth score list`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from berth.cli.terminal import table
from berth.score.hub.listing import ScoreRow
from berth.text import span

_MOST_COLUMNS = 3
"""For one AddOnPlacementScore. One with more items, such as one for each pod, is summed up in one."""


def overview(clusters: Sequence[str], rows: Sequence[ScoreRow], now: datetime) -> Iterator[str]:
    """A line for each cluster."""
    items: defaultdict[str, set[str]] = defaultdict(set)
    objects: defaultdict[tuple[str, str], list[ScoreRow]] = defaultdict(list)
    for row in rows:
        items[row.resource_name].update([row.score_name] if row.score_name else ())
        objects[row.cluster, row.resource_name].append(row)
    columns = [
        (resource, item)
        for resource, names in sorted(items.items())
        for item in (sorted(names) if 0 < len(names) <= _MOST_COLUMNS else [""])
    ]
    lines = [["CLUSTER", *(_name(*column) for column in columns)]]
    for cluster in clusters:
        cells = (_cell(objects.get((cluster, resource), ()), item, now) for resource, item in columns)
        lines.append([cluster, *cells])
    return table(lines)


def details(clusters: Sequence[str], rows: Sequence[ScoreRow], now: datetime) -> Iterator[str]:
    """A line for each value, and for each cluster that has none."""
    lines: list[list[str]] = []
    for row in rows:
        expires = "never"
        if row.valid_until:
            left = span(abs(row.valid_until - now))
            expires = f"expired {left} ago" if row.expired else f"in {left}"
        value = "-" if row.value is None else str(row.value)
        name = _name(row.resource_name, row.score_name)
        lines.append([row.cluster, name, value.rjust(5), _age(row, now), expires, row.problem or ""])
    scored = {row.cluster for row in rows}
    lines += ([cluster, "-", "-".rjust(5), "-", "-", ""] for cluster in clusters if cluster not in scored)
    lines.sort(key=lambda line: line[0])
    return table([["CLUSTER", "SCORE", "VALUE", "AGE", "EXPIRES", "PROBLEM"], *lines])


def _cell(rows: Sequence[ScoreRow], item: str, now: datetime) -> str:
    if not (rows := [row for row in rows if not item or row.score_name in (item, None)]):
        return "-"
    oldest = min(rows, key=lambda row: row.updated or now)
    if not (values := [row.value for row in rows if row.value is not None]):
        return "empty"
    state = ", expired" if oldest.expired else ", failing" if oldest.problem else ""
    shown = str(values[0]) if len(values) == 1 else f"{len(values):,} values, {min(values)}..{max(values)}"
    return f"{shown:>4} ({_age(oldest, now)}{state})"


def _name(resource: str, item: str | None) -> str:
    return f"{resource}/{item}" if item and item != resource else resource


def _age(row: ScoreRow, now: datetime) -> str:
    return span(now - row.updated) if row.updated else "?"
