"""One policy's groups, while nodes are added to them and taken away."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from berth.api.sizing import CPU, GPU, MEMORY, RESOURCES, GroupKey, PoolStatus, SizingPolicy, Unscheduled
from berth.size.core.groups import Cause, NodeGroup
from berth.size.core.replicas import Replica
from berth.size.core.rule import ForecastPeak, Recommendation
from berth.size.core.snapshot import Amounts, ClusterSnapshot, amounts, total

SCALE = {CPU: 1, MEMORY: 2**20, GPU: 1}
"""From the units of a policy and its history to those of `Amounts`."""

Holds: TypeAlias = Mapping[GroupKey | str, tuple[Recommendation, ...]]
"""What was wanted within the hold time: the replicas of each group, or a pool's amount of each resource."""


class Forecasts(NamedTuple):
    """What the history and the forecast say, by resource, in millicores, MiB and GPUs."""

    peaks: Mapping[str, ForecastPeak] = {}
    latest: Mapping[str, float] = {}
    """The demand now, where a query gives it."""
    unknown: Cause | None = None
    """With one, no node is removed."""


class ResourceDemand(NamedTuple):
    """Of one resource, in the unit of `Amounts`."""

    requested: int
    used: int | None
    waiting: int
    current: float
    forecast: ForecastPeak
    wanted: float
    decided_by: str


@dataclass(eq=False)
class GroupPlan:
    group: NodeGroup
    serves: tuple[str, ...]
    cost: float
    may_grow: bool
    added: int = 0
    new_nodes: list[str] = field(default_factory=list)
    removable: list[Replica] = field(default_factory=list)
    """In the order in which they should go."""
    one_at_a_time: bool = False
    abandoned_since: float = math.inf
    """Its spare nodes from that time on were for a gang whose other nodes failed."""
    why: Cause | None = None
    """For the last node that was added, or else for the first that had to stay."""

    @property
    def wanted(self) -> int:
        return self.group.replicas + self.added - len(self.removable)

    def is_useless(self, member: Replica) -> bool:
        return member.state == "Failed" or member.since >= self.abandoned_since

    @property
    def space(self) -> int:
        """How many more it may get."""
        return max(self.group.spec.max_replicas - self.wanted, 0) if self.may_grow else 0


class Resize(NamedTuple):
    group: NodeGroup
    wanted: int
    replicas: int
    """After the hold. It may be what the group has."""
    why: Cause
    victims: list[Replica]

    @property
    def shrinks(self) -> bool:
        return self.replicas < self.group.replicas

    @property
    def nodes_at_risk(self) -> set[str]:
        """Of a scale-in. Without Machines to mark, the provider may take any."""
        members = self.group.members if self.group.lacks_machines else self.victims
        return {each.node.name for each in members if each.node}


class PolicyPlan:
    def __init__(
        self,
        snapshot: ClusterSnapshot,
        policy: SizingPolicy,
        groups: Sequence[NodeGroup],
        forecasts: Forecasts,
    ) -> None:
        self.snapshot, self.policy, self.forecasts = snapshot, policy, forecasts
        self.unknown = Cause("ReadFailed", snapshot.read_error) if snapshot.read_error else forecasts.unknown
        self.demand: dict[str, ResourceDemand] = {}
        self.shortfall: Cause | None = None
        self.unscheduled: tuple[Unscheduled, ...] = ()
        self.pool: PoolStatus | None = None
        self.pool_fault: Cause | None = None
        self.pool_capacity: Amounts = Counter()
        only_gpus = all(group.has_gpus for group in groups if group.shape)
        priced = all(group.spec.price is not None for group in groups)
        self.group_plans = [
            GroupPlan(
                group,
                # GPUs are too dear to be bought for their CPUs, and are mostly tainted.
                (RESOURCES if only_gpus else (GPU,)) if group.has_gpus else (CPU, MEMORY),
                group.spec.price or 0 if priced else _size(group),
                may_grow=not group.left_alone,
            )
            for group in groups
        ]

    @property
    def resources(self) -> list[str]:
        return [
            name for name in RESOURCES if any(name in group_plan.serves for group_plan in self.group_plans)
        ]

    def capacity(self, group_plan: GroupPlan, member: Replica | None = None) -> Amounts:
        """What a member, or else a new node, holds of the resources that its group is there for."""
        if member and member.state == "Ready" and member.node:
            capacity = amounts(member.node.allocatable) - self.snapshot.overhead(member.node)
        elif group_plan.group.shape and (member is None or member.state == "Booting"):
            capacity = group_plan.group.shape.capacity
        else:
            capacity = Counter()
        return served(group_plan, capacity)

    def ready(self) -> Amounts:
        """Where it is not known which members are about to go, the largest are taken to."""
        capacities = [self.pool_capacity]
        for group_plan in self.group_plans:
            each = [self.capacity(group_plan, member) for member in group_plan.group.having("Ready")]
            capacities += sorted(each, key=Counter.total, reverse=True)[group_plan.group.unseen_excess :]
        return total(capacities)

    def booting(self) -> Amounts:
        return total(
            self.capacity(group_plan, each)
            for group_plan in self.group_plans
            for each in group_plan.group.having("Booting")
        )

    def added(self) -> Amounts:
        return total(
            self.capacity(group_plan) for group_plan in self.group_plans for _ in range(group_plan.added)
        )

    def short_of(self, capacity: Amounts) -> dict[str, float]:
        lack = {name: demand.wanted - capacity[name] for name, demand in self.demand.items()}
        return {name: amount for name, amount in lack.items() if amount > 1e-9 * capacity[name]}


def served(group_plan: GroupPlan, amounts: Amounts) -> Amounts:
    return Counter({name: amounts[name] for name in group_plan.serves if amounts[name]})


def _size(group: NodeGroup) -> float:
    """In place of a price: a CPU, 4 GiB and a 32nd of a GPU count the same."""
    size = amounts(group.shape.template.allocatable) if group.shape else Counter()
    return size[CPU] / 1000 + size[MEMORY] / 2**32 + 32 * size[GPU]
