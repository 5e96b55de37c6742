"""What each queue and cohort holds, what it may still take, and its fair share. All is in thousandths."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from berth.api.kueue import Admission, PodSetAssignment
from berth.dispatch.queue.cohorts import FlavorResource, QuotaNode

Usage: TypeAlias = defaultdict[FlavorResource, int]
Share: TypeAlias = tuple[float, float]
"""Weighted; and, between borrowers of weight 0, unweighted."""

NO_SHARE: Share = 0.0, 0.0


def add_usage(usage: Usage, assignments: Sequence[PodSetAssignment], sign: int = 1) -> Usage:
    for each in assignments:
        for resource, amount in each.resource_usage.items():
            usage[each.flavors.get(resource, ""), resource] += sign * amount
    return usage


def usage_of(admission: Admission) -> Usage:
    return add_usage(defaultdict(int), admission.pod_set_assignments)


def flavors_of(admission: Admission, pod_set: str = "") -> list[str]:
    assignments = [each for each in admission.pod_set_assignments if pod_set in ("", each.name)]
    return sorted({flavor for each in assignments for flavor in each.flavors.values()})


class QuotaUsage:
    """`nodes` has that of each ClusterQueue."""

    def __init__(self, nodes: Mapping[str, QuotaNode]) -> None:
        self.held: dict[str, Admission] = {}
        """By Workload."""
        self.by_queue = defaultdict[str, dict[str, Usage]](dict)
        """The same, by ClusterQueue."""
        self.set_tree(nodes)

    def set_tree(self, nodes: Mapping[str, QuotaNode]) -> None:
        self._nodes = nodes
        self._used = defaultdict[QuotaNode, Usage](lambda: defaultdict(int))
        """For a cohort, what its children use beyond the quota that they keep."""
        for queue, held in self.by_queue.items():
            for usage in held.values():
                self.charge(queue, usage)

    def record(self, workload: str, admission: Admission | None) -> bool:
        """What a Workload holds from now on. True if it gave some back."""
        if (before := self.held.get(workload)) == admission:
            return False
        if before:
            del self.held[workload]
            self.charge(before.cluster_queue, self.by_queue[before.cluster_queue].pop(workload), -1)
        if admission:
            self.held[workload] = admission
            usage = self.by_queue[admission.cluster_queue][workload] = usage_of(admission)
            self.charge(admission.cluster_queue, usage)
        return before is not None

    def charge(self, queue: str, usage: Mapping[FlavorResource, int], sign: int = 1) -> None:
        """For a trial, which must take it back."""
        for slot, amount in usage.items() if queue in self._nodes else ():
            change = sign * amount
            for node in self._nodes[queue].path:
                used = self._used[node]
                used[slot] = after = used[slot] + change
                if kept := node.kept.get(slot):
                    change = max(after - kept, 0) - max(after - change - kept, 0)

    def unused(self, node: QuotaNode, slot: FlavorResource) -> int:
        """Of its own quota. Negative while it borrows."""
        return node.quota.get(slot, 0) - self._used[node][slot]

    def unused_kept(self, node: QuotaNode, slot: FlavorResource) -> int:
        return max(node.kept.get(slot, 0) - self._used[node][slot], 0)

    def available(self, node: QuotaNode, slot: FlavorResource) -> int:
        if not node.parent:
            return self.unused(node, slot)
        reach, limit = (
            self.unused_kept(node, slot) + self.available(node.parent, slot),
            node.borrowing_limit(slot),
        )
        return reach if limit is None else min(reach, self.unused(node, slot) + limit)

    def fits(self, node: QuotaNode, request: Usage) -> bool:
        return all(amount <= self.available(node, slot) for slot, amount in request.items())

    def is_within_quota(self, node: QuotaNode, request: Mapping[FlavorResource, int]) -> bool:
        return all(amount <= self.unused(node, slot) for slot, amount in request.items())

    def settles_at(self, node: QuotaNode, slot: FlavorResource, amount: int) -> QuotaNode:
        """The lowest node whose own quota covers that much more, or else the root."""
        while node.parent and amount > self.unused(node, slot):
            node, amount = node.parent, amount - self.unused_kept(node, slot)
        return node

    def share(self, node: QuotaNode) -> Share:
        """The most that it borrows of any resource, in thousandths of what its cohort can lend."""
        borrowed = Counter[str]()
        for slot in node.quota if node.parent else ():
            borrowed[slot[1]] += max(-self.unused(node, slot), 0)
        lendable = node.parent.lendable if node.parent else borrowed
        ratio = max(
            (amount * 1000 / lendable[name] for name, amount in borrowed.items() if lendable[name]), default=0
        )
        if not ratio:
            return NO_SHARE
        return (ratio / node.weight, 0.0) if node.weight else (math.inf, ratio)

    def weighted_share(self, node: QuotaNode) -> int:
        """As a status gives it."""
        share, _ = self.share(node)
        return 2**63 - 1 if share >= 2**63 else math.ceil(share)

    def is_overdrawn(self, admission: Admission) -> bool:
        """Whether more is held than there is, of anything that this admission holds."""
        node = self._nodes.get(admission.cluster_queue)
        return node is not None and any(
            slot in node.limits and self.available(node, slot) < 0 for slot in usage_of(admission)
        )
