"""Whom a pending Workload may evict under its queue's policies, and the fewest of those that it needs.

The rules and the order are Kueue's. Where nodes count too, those in the way there are taken first.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from msgspec import Struct

from berth.api.kueue import JobKey
from berth.dispatch.queue.cohorts import FlavorResource, QuotaNode
from berth.dispatch.queue.quota import NO_SHARE, QuotaUsage, Usage
from berth.dispatch.queue.specs import PreemptionSpec

IN_QUEUE, RECLAMATION = "InClusterQueue", "InCohortReclamation"
WHILE_BORROWING, FAIR_SHARING = "InCohortReclaimWhileBorrowing", "InCohortFairSharing"
CAUSES = {
    IN_QUEUE: "prioritization in the ClusterQueue",
    RECLAMATION: "reclamation within the cohort",
    WHILE_BORROWING: "reclamation within the cohort while borrowing",
    FAIR_SHARING: "Fair Sharing within the cohort",
}


class Holder(Struct, eq=False, gc=False):
    """A Workload that holds quota. Times are Unix seconds."""

    key: str
    job: JobKey
    node: QuotaNode
    usage: Usage
    priority: int
    created: float
    reserved: float
    cluster: str = ""
    is_evicted: bool = False
    devices: float = 0.0
    uid: str = ""
    is_assumed: bool = False
    """Its nomination is not written yet."""
    seconds: float = math.inf
    """How long it should run in all."""
    has_limit: bool = False
    local_queue: str = ""

    def seconds_left(self, now: float) -> float:
        """A job that has outlived its estimate is taken to be half way."""
        age = max(now - self.reserved, 0)
        if self.is_evicted or self.has_limit:
            return 0 if self.is_evicted else max(self.seconds - age, 0)
        return max(age, self.seconds - age) if self.seconds < math.inf else age


class Victim(NamedTuple):
    holder: Holder
    reason: str


class InTheWay(Protocol):
    """The nodes of one cluster."""

    def clear(self, candidates: Sequence[Holder], search: "Search") -> bool:
        """Has `search` take those that the pods need gone. False if it may take too few."""

    def fits_without(self, holders: Iterable[Holder]) -> bool: ...


class Search:
    """Those that are taken hold no quota until the `with` block ends."""

    def __init__(self, usage: QuotaUsage, reason_for: Callable[[Holder], str]) -> None:
        self.taken: dict[Holder, str] = {}
        self._usage, self._reason_for = usage, reason_for

    def __enter__(self) -> "Search":
        return self

    def __exit__(self, *_: object) -> None:
        for each in list(self.taken):
            self.give_back(each)

    def take(self, holder: Holder, reason: str = "") -> bool:
        """Without a reason, only if the policies allow it now."""
        if holder in self.taken or not (reason := reason or self._reason_for(holder)):
            return False
        self.taken[holder] = reason
        self._usage.charge(holder.node.name, holder.usage, -1)
        return True

    def give_back(self, holder: Holder) -> str:
        self._usage.charge(holder.node.name, holder.usage)
        return self.taken.pop(holder)


class Preemptor:
    """`holders` gives those of a queue that can be evicted now, and `loss` the work that one would lose."""

    def __init__(
        self,
        node: QuotaNode,
        policy: PreemptionSpec,
        rank: tuple[int, float],
        usage: QuotaUsage,
        holders: Callable[[QuotaNode], Iterable[Holder]],
        loss: Callable[[Holder], float],
        *,
        fair_sharing: bool,
        local_usage: Callable[[str], float],
    ) -> None:
        self._node, self._policy, self._usage = node, policy, usage
        self._priority, self._created = rank
        self._holders, self._loss, self._fair_sharing = holders, loss, fair_sharing
        self._local_usage = local_usage
        self._request: Mapping[FlavorResource, int] = {}
        self._contested: Collection[FlavorResource] = ()

    @property
    def may_borrow(self) -> bool:
        """Whether it may evict for quota that is not its own."""
        reclaims = self._policy.reclaim_within_cohort != "Never"
        return self._policy.borrow_within_cohort.policy != "Never" or (self._fair_sharing and reclaims)

    def victims(
        self,
        request: Usage,
        contested: Collection[FlavorResource],
        nodes: Iterable[InTheWay | None] = (None,),
    ) -> Iterator[tuple[int, list[Victim]]]:
        """For each of `nodes` on which some would do, its index and those. None stands for any nodes."""
        self._request, self._contested = request, contested
        if not (self.may_borrow or self._policy.within_cluster_queue != "Never" or self._cohorts_that_owe()):
            return  # It may take back only what is owed to it.
        if not (candidates := sorted(self._candidates(), key=self.order)):
            return
        search = (
            partial(self._by_fair_sharing, candidates)
            if self._fair_sharing
            else self._classically(candidates)
        )
        for index, each in enumerate(nodes):
            if found := search(each):
                yield index, found

    def rank(self, holder: Holder) -> tuple[bool, float, int]:
        """The lowest is evicted first."""
        is_own = holder.node is self._node
        return is_own, -self._local_usage(holder.local_queue) if is_own else 0, holder.priority

    def order(self, holder: Holder) -> tuple[bool, tuple[float, ...], float, str]:
        return not holder.is_evicted, self.rank(holder), self._loss(holder), holder.uid

    def _candidates(self) -> Iterator[Holder]:
        for node in self._node.root.queues:
            is_own = node is self._node
            rule = self._policy.within_cluster_queue if is_own else self._policy.reclaim_within_cohort
            if rule == "Never" or not (is_own or self._borrows(node)):
                continue
            for each in self._holders(node):
                is_newer_equal = each.priority == self._priority and each.created > self._created
                is_allowed = each.priority < self._priority or (
                    rule == "LowerOrNewerEqualPriority" and is_newer_equal
                )
                if (is_allowed or rule == "Any") and any(slot in each.usage for slot in self._contested):
                    yield each

    def _borrows(self, node: QuotaNode) -> bool:
        return any(self._usage.unused(node, slot) < 0 for slot in self._contested)

    def _borrows_from_us(self, queue: QuotaNode) -> bool:
        """Whether it borrows, and so does each cohort above it that the preemptor is not in."""
        return all(self._borrows(each) for each in queue.path if each not in self._node.path)

    def _complete(
        self, search: Search, more: Iterable[object], nodes: InTheWay | None, has_quota: Callable[[], bool]
    ) -> list[Victim]:
        """Takes `more` until the quota suffices, and then spares each that is not needed, the last first."""
        if not (has_quota() or any(has_quota() for _ in more)):
            return []
        for holder in reversed(list(search.taken)):
            reason = search.give_back(holder)
            if not has_quota() or (nodes and holder.cluster and not nodes.fits_without(search.taken)):
                search.take(holder, reason)
        return [Victim(*each) for each in search.taken.items()]

    # Without fair sharing

    def _classically(self, candidates: list[Holder]) -> Callable[[InTheWay | None], list[Victim]]:
        owed = self._cohorts_that_owe()
        own, usage = self._node, self._usage
        borrowers = [each for each in own.root.queues if each is not own and self._borrows_from_us(each)]
        owes = {each: own.sides(each)[0].parent in owed for each in borrowers}
        others = [each for each in candidates if each.node in owes]
        owing = {each for each in others if owes[each.node]}
        ordered = [*others, *(each for each in candidates if each.node is own)]
        ordered.sort(key=lambda each: (not each.is_evicted, each not in owing))
        rule = self._policy.borrow_within_cohort
        is_under_quota = all(usage.unused(own, slot) > 0 for slot in self._contested)
        if not others or (rule.policy == "Never" and not is_under_quota):
            attempts: tuple[bool, ...] = (True,)
        else:
            attempts = (False, True) if rule.policy == "Never" and not owing else (True, False)

        def reason_for(may_borrow: bool, holder: Holder) -> str:
            if holder.node is own:
                return IN_QUEUE
            if not self._borrows_from_us(holder.node):
                return ""
            if holder not in owing and holder.priority < self._priority and rule.covers(holder.priority):
                return WHILE_BORROWING
            return RECLAMATION if holder in owing or not may_borrow else ""

        def has_quota(may_borrow: bool) -> bool:
            return (may_borrow or usage.is_within_quota(own, self._request)) and self._fits()

        def attempt(nodes: InTheWay | None) -> list[Victim]:
            for may_borrow in attempts:
                with Search(usage, partial(reason_for, may_borrow)) as search:
                    if not nodes or nodes.clear(ordered, search):
                        more = filter(search.take, ordered)
                        if found := self._complete(search, more, nodes, partial(has_quota, may_borrow)):
                            return found
            return []

        return attempt

    def _cohorts_that_owe(self) -> tuple[QuotaNode, ...]:
        """Those above the lowest node on the preemptor's path whose own quota covers the whole request."""
        request = dict(self._request)
        for index, node in enumerate(self._node.path):
            if self._usage.is_within_quota(node, request):
                return self._node.path[index + 1 :]
            request = {
                slot: max(amount - self._usage.unused_kept(node, slot), 0) for slot, amount in request.items()
            }
        return ()

    def _fits(self) -> bool:
        return all(
            amount <= self._usage.available(self._node, slot) for slot, amount in self._request.items()
        )

    # With fair sharing

    def _by_fair_sharing(self, candidates: list[Holder], nodes: InTheWay | None) -> list[Victim]:
        own, usage = self._node, self._usage

        def has_quota() -> bool:
            usage.charge(own.name, self._request, -1)
            fits = self._fits()
            usage.charge(own.name, self._request)
            return fits

        usage.charge(own.name, self._request)  # Shares are compared as if it ran already.
        try:
            with Search(usage, partial(self._fair_reason, not self._borrows(own))) as search:
                if nodes and not nodes.clear(candidates, search):
                    return []
                return self._complete(search, self._take_by_share(candidates, search), nodes, has_quota)
        finally:
            usage.charge(own.name, self._request, -1)

    def _fair_reason(self, is_within_quota: bool, holder: Holder) -> str:
        """By the strategy LessThanOrEqualToFinalShare."""
        if holder.node is self._node:
            return IN_QUEUE
        if is_within_quota:
            return (
                RECLAMATION if all(map(self._has_share, set(holder.node.path) - set(self._node.path))) else ""
            )
        ours, theirs = self._node.sides(holder.node)
        self._usage.charge(holder.node.name, holder.usage, -1)
        final = self._usage.share(theirs)
        self._usage.charge(holder.node.name, holder.usage)
        return FAIR_SHARING if self._usage.share(ours) <= final else ""

    def _take_by_share(self, candidates: list[Holder], search: Search) -> Iterator[None]:
        left = _by_queue(each for each in candidates if each not in search.taken)
        set_aside: list[Holder] = []
        while queue := self._richest(self._node.root, left):
            while left[queue] and not search.take(holder := left[queue].pop()):
                set_aside.append(holder)
            yield
        left = _by_queue(set_aside)
        while queue := self._richest(self._node.root, left):  # By the strategy LessThanInitialShare.
            ours, theirs = self._node.sides(queue)
            holder = left.pop(queue)[-1]
            if self._usage.share(ours) < self._usage.share(theirs):
                search.take(holder, FAIR_SHARING)
                yield

    def _richest(self, node: QuotaNode, left: Mapping[QuotaNode, list[Holder]]) -> QuotaNode | None:
        """The queue with candidates that the highest shares lead to. On a tie a cohort comes first."""
        if node.is_queue:
            return node if left.get(node) else None
        children = [each for each in node.children if left.get(each) or not each.is_queue]
        children = [each for each in children if each in self._node.path or self._has_share(each)]
        children.sort(key=lambda each: (1, self.order(left[each][-1])) if each.is_queue else (0,))
        children.sort(key=self._usage.share, reverse=True)
        return next(filter(None, (self._richest(each, left) for each in children)), None)

    def _has_share(self, node: QuotaNode) -> bool:
        return self._usage.share(node) > NO_SHARE


def _by_queue(holders: Iterable[Holder]) -> dict[QuotaNode, list[Holder]]:
    """Each list has its first at the end."""
    found: dict[QuotaNode, list[Holder]] = {}
    for each in reversed(list(holders)):
        found.setdefault(each.node, []).append(each)
    return found
