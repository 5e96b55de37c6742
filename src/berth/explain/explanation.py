"""The one shape of every explanation. The command prints it, and the API, MCP and the dashboard show it."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["job", "pod", "placement", "nodegroup"]
Cell: TypeAlias = str | int

MAX_ROWS = 20


@dataclass(frozen=True)
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    rows: list[list[Cell]] = field(default_factory=list)


@dataclass(frozen=True)
class Explanation:
    kind: Kind
    namespace: str
    name: str
    verdict: str
    recorded: list[Section]
    """What was written when the decision was made."""
    now: list[Section]
    """What would be decided now."""
    advice: list[str] = field(default_factory=list)
    """For something that waits, the smallest changes that would let it run."""


def tabled(title: str, columns: list[str], rows: list[list[Cell]], *text: str) -> Section:
    more = [f"These are the first {MAX_ROWS} of {len(rows):,}."] if len(rows) > MAX_ROWS else []
    return Section(title, [*text, *more], columns if rows else [], rows[:MAX_ROWS])
