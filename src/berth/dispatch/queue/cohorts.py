"""The tree of cohorts, with ClusterQueues for leaves, and the quota that each of its nodes has."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

FlavorResource: TypeAlias = tuple[str, str]


class Limits(NamedTuple):
    """In thousandths. None is no limit."""

    nominal: int = 0
    borrowing: int | None = None
    lending: int | None = None


_NO_QUOTA = Limits()


@dataclass(eq=False)
class QuotaNode:
    """A ClusterQueue or a Cohort. Link the whole tree before reading anything that follows from it."""

    name: str
    limits: dict[FlavorResource, Limits]
    weight: float = 1.0
    is_queue: bool = True
    lends: bool = True
    """An inactive queue does not, though what it has borrowed counts."""
    parent: "QuotaNode | None" = None
    children: list["QuotaNode"] = field(default_factory=list)

    def adopt(self, child: "QuotaNode") -> None:
        child.parent = self
        self.children.append(child)

    @cached_property
    def path(self) -> tuple["QuotaNode", ...]:
        """From itself to the root."""
        return (self, *self.parent.path) if self.parent else (self,)

    @cached_property
    def root(self) -> "QuotaNode":
        return self.path[-1]

    @cached_property
    def height(self) -> int:
        return max((each.height + 1 for each in self.children), default=0)

    @cached_property
    def queues(self) -> list["QuotaNode"]:
        return [self] if self.is_queue else [queue for each in self.children for queue in each.queues]

    @cached_property
    def quota(self) -> Counter[FlavorResource]:
        """Its own, and what its children lend."""
        total = Counter({slot: each.nominal for slot, each in self.limits.items()})
        for child in self.children:
            total.update({slot: amount - child.kept[slot] for slot, amount in child.quota.items()})
        return total

    @cached_property
    def kept(self) -> Counter[FlavorResource]:
        """The part of `quota` that it never lends."""
        if not self.lends:
            return self.quota
        limited = ((slot, each.lending) for slot, each in self.limits.items() if each.lending is not None)
        return Counter({slot: max(self.quota[slot] - lending, 0) for slot, lending in limited})

    @cached_property
    def lendable(self) -> Counter[str]:
        """By resource, the most that its children could have between them."""
        total = Counter[str]()
        for slot in self.root.quota:
            total[slot[1]] += self.potential(slot)
        return total

    def borrowing_limit(self, slot: FlavorResource) -> int | None:
        return self.limits.get(slot, _NO_QUOTA).borrowing

    def potential(self, slot: FlavorResource) -> int:
        """What it could have if nothing were in use."""
        if not self.parent:
            return self.quota[slot]
        reach, limit = self.kept[slot] + self.parent.potential(slot), self.borrowing_limit(slot)
        return reach if limit is None else min(reach, self.quota[slot] + limit)

    def sides(self, other: "QuotaNode") -> tuple["QuotaNode", "QuotaNode"]:
        """For two queues of one tree: the children of their lowest common cohort that lead to them."""
        pairs = zip(reversed(self.path), reversed(other.path), strict=False)
        return next((own, theirs) for own, theirs in pairs if own is not theirs)

    def __str__(self) -> str:
        return "".join(f"/{each.name}" for each in reversed(self.path))
