"""What a round asks for. Each write holds only at the version of the object that the round saw."""

from typing import NamedTuple, TypeAlias

from berth.api.machines import Machine
from berth.api.placeholders import PlaceholderSet
from berth.api.sizing import PoolStatus
from berth.size.core.decide import PolicyDecision
from berth.size.core.groups import FoundGroup
from berth.size.core.plan import Resize
from berth.size.core.snapshot import NodeView


class WriteStatus(NamedTuple):
    """It keeps the hold, and fails if the policy has changed. Then skip the decision's other actions."""

    decision: PolicyDecision


class Recommend(NamedTuple):
    """Record an Event."""

    decision: PolicyDecision
    resize: Resize


class Scale(NamedTuple):
    """Mark the victims' Machines for deletion, and then set the replicas."""

    decision: PolicyDecision
    resize: Resize


class KeepPlaceholders(NamedTuple):
    decision: PolicyDecision
    status: PoolStatus


class DeletePlaceholders(NamedTuple):
    found: PlaceholderSet


class Unmark(NamedTuple):
    found: FoundGroup
    machines: list[Machine]


class Taint(NamedTuple):
    node: NodeView
    decision: PolicyDecision | None = None


class Untaint(NamedTuple):
    node: NodeView


Action: TypeAlias = (
    WriteStatus | Recommend | Scale | KeepPlaceholders | DeletePlaceholders | Unmark | Taint | Untaint
)
