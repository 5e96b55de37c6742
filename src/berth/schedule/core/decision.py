"""The scheduler's answer for one pod. `plan` prints it, and the live scheduler writes it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from berth.schedule.core.cluster import Change
from berth.schedule.core.storage import ClaimBinding


class Ranked(Struct, frozen=True):
    node: str
    scores: Mapping[str, int]
    """Weighted, by plugin. Empty when only one node was feasible."""

    @property
    def total(self) -> int:
        return sum(self.scores.values())


class Rejected(NamedTuple):
    """Nodes that one plugin turned down for one reason."""

    plugin: str
    reason: str
    nodes: list[str]


class Explanation(NamedTuple):
    feasible: list[Ranked]
    """Best first, beginning with the chosen node."""
    rejected: list[Rejected]


class Decision(Struct, frozen=True):
    nodes: int
    feasible: int = 0
    chosen: Ranked | None = None
    runner_up: Ranked | None = None
    claims: tuple[ClaimBinding, ...] = ()
    message: str = ""
    """Why no node fits, in kube-scheduler's words."""
    retry_on: Change = Change.NOTHING
    explanation: Explanation | None = None

    @property
    def node(self) -> str | None:
        return self.chosen.node if self.chosen else None

    def summary(self) -> dict[str, Any]:
        """What is recorded on a bound pod. Users keep it, so keys are only ever added."""
        summary: dict[str, Any] = {"nodes": self.nodes, "feasible": self.feasible}
        if self.chosen and self.runner_up:
            summary["scores"] = self.chosen.scores
            summary["runnerUp"] = {"node": self.runner_up.node, "total": self.runner_up.total}
        return summary
