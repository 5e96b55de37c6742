"""The scheduler's answer for one pod. `plan` prints it, and the live scheduler writes it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from berth.schedule.core.change import Change
from berth.schedule.core.reservation import Reservation

DECISION_ANNOTATION = "berth.dev/decision"

R = TypeVar("R", bound=Reservation)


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


class Victim(NamedTuple):
    key: str
    node: str
    priority: int
    beyond_budget: bool
    """A disruption budget does not allow its eviction."""


class Preemption(NamedTuple):
    """What evictions can do for a pod that fits nowhere."""

    node: str = ""
    """The pod is nominated for it, and waits there for the victims to leave."""
    victims: tuple[Victim, ...] = ()
    remark: str = ""
    """Why there are no victims, in kube-scheduler's words."""


class Decision(Struct, frozen=True):
    nodes: int
    feasible: int = 0
    chosen: Ranked | None = None
    runner_up: Ranked | None = None
    reservations: tuple[Reservation, ...] = ()
    message: str = ""
    """Why no node fits, in kube-scheduler's words."""
    retry_on: Change = Change.NOTHING
    explanation: Explanation | None = None
    preemption: Preemption | None = None
    is_error: bool = False
    """The message is that of a fault in a claim, a class or a pool, which ended the attempt on all nodes."""
    deallocate: tuple[str, ...] | None = None
    """The ResourceClaims whose allocations keep the pod from every node. None if it has no claims."""

    @property
    def node(self) -> str | None:
        return self.chosen.node if self.chosen else None

    @property
    def condition(self) -> str:
        """The message of the pod's PodScheduled condition."""
        remark = self.preemption.remark if self.preemption else ""
        remarks = [f"preemption: {remark}"] if remark else []
        if self.deallocate is not None:
            done = "deallocation of ResourceClaim completed"
            remarks.insert(0, done if self.deallocate else "still not schedulable")
        return f"{self.message} {', '.join(remarks)}" if remarks else self.message

    @property
    def needs_pre_bind(self) -> bool:
        return any(each.needs_pre_bind for each in self.reservations)

    def reservation(self, kind: type[R]) -> R | None:
        return next((each for each in self.reservations if isinstance(each, kind)), None)

    def summary(self) -> dict[str, Any]:
        """What is recorded on a bound pod. Users keep it, so keys are only ever added."""
        summary: dict[str, Any] = {"nodes": self.nodes, "feasible": self.feasible}
        if self.chosen and self.runner_up:
            summary["scores"] = self.chosen.scores
            summary["runnerUp"] = {"node": self.runner_up.node, "total": self.runner_up.total}
        return summary


@lru_cache(maxsize=256)  # A backlog repeats its messages.
def unavailable(nodes: int, *reasons: tuple[str, int]) -> str:
    """Each reason with the number of nodes that give it."""
    counted = sorted([f"{count} {reason}" for reason, count in reasons if count])
    return f"0/{nodes} nodes are available: {', '.join(counted)}."
