"""Putting the pods of one gang on nodes and taking them off again, one by one or by a search."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, permutations
from typing import Self, TypeAlias

from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.resource import ResourceSlice
from berth.columns import Mask
from berth.schedule.core.cluster import Change
from berth.schedule.core.decision import Decision
from berth.schedule.core.packing import MAX_SHAPES, Packing, TooLargeError
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.shapes import Shape, limits, shapes_of
from berth.schedule.core.transaction import Transaction

NewNode: TypeAlias = tuple[Node, Sequence[Pod]] | tuple[Node, Sequence[Pod], Sequence[ResourceSlice]]
"""One that may be added, with its daemons, and with the slices of a node that is like it."""
NewNodes: TypeAlias = Iterator[NewNode]

MAX_STEPS = 2000
"""Decisions that are taken back, or spent on a search, before a gang is refused."""
MAX_SEARCHED_PODS = 256


class Placer:
    """Each way of placing holds what it placed if that is enough, and otherwise takes all of it back."""

    def __init__(self, scheduler: Scheduler, pods: Sequence[Pod], explain: bool) -> None:
        self.scheduler, self.cluster = scheduler, scheduler.cluster
        self.placed: dict[str, Decision] = {}
        self.refused: dict[str, Decision] = {}
        self.new_nodes: dict[str, str] = {}
        """By the pod that each was added for."""
        self.first_failure: tuple[dict[str, Decision], dict[str, Decision]] | None = None
        """What was placed and what was refused, when pods were first placed one by one and too few fitted."""
        self.wasted = 0
        self._pods, self._explain = pods, explain
        self._transactions: list[Transaction] = []

    def __enter__(self) -> Self:
        # The pods need not keep nodes free for each other, which would cost each a look at all the others.
        nominated = self.cluster.nominated_pods
        self._nominations = {pod.key: nominated.pop(pod.key) for pod in self._pods if pod.key in nominated}
        return self

    def __exit__(self, *_: object) -> None:
        self.cluster.nominated_pods.update(
            {key: each for key, each in self._nominations.items() if key not in self.placed}
        )

    @property
    def gives_up(self) -> bool:
        return self.wasted > MAX_STEPS + 2 * len(self._pods)

    def hand_over(self, owner: Transaction) -> None:
        for each in self._transactions:
            owner.include(each)

    def try_on(self, pod: Pod, within: Mask | int | None = None, new_node: NewNode | None = None) -> bool:
        """`within` is some rows, or one."""
        key, nominated, transaction = pod.key, self.cluster.nominated_pods, Transaction(self.cluster)
        if key in self._nominations:
            nominated[key] = self._nominations[key]
        if new_node:
            transaction.add_node(*new_node)
            within = self.cluster.nodes.row_of[new_node[0].name]
        try:
            decision = transaction.schedule(self.scheduler, pod, explain=self._explain, within=within)
        except BaseException:
            transaction.undo()
            raise
        finally:
            nominated.pop(key, None)
        if not decision.chosen:
            transaction.undo()
            self.refused[key] = decision
            return False
        self.placed[key] = decision
        self.refused.pop(key, None)
        self._transactions.append(transaction)
        if new_node:
            self.new_nodes[key] = new_node[0].name
        return True

    def on_rows(self, pods: Sequence[Pod], rows: Sequence[int], within: Mask) -> None:
        """Pods of one shape, each on its row, which has room. It stops at the first that gets no node."""
        is_plain = not (self._explain or self._nominations) and _are_alike(Shape(list(pods), len(pods)))
        is_certain = is_plain and self.scheduler.room_is_exact(pods[0])
        for pod, row in zip(pods, rows, strict=False):
            if is_certain:
                self._transactions.append(transaction := Transaction(self.cluster))
                self.placed[pod.key] = transaction.assume(self.scheduler, pod, row)
                self.refused.pop(pod.key, None)
            elif not (self.try_on(pod, row) or self.try_on(pod, within)):
                return

    def rewind(self, placed: int) -> None:
        """Until only so many are placed."""
        self.wasted += 1
        while len(self.placed) > placed:
            key, _ = self.placed.popitem()
            self._transactions.pop().undo()
            self.cluster.nominated_pods.pop(key, None)
            self.new_nodes.pop(key, None)
            self.wasted += 1

    def one_by_one(
        self,
        pods: Sequence[Pod],
        needed: int,
        within: Mask | None = None,
        *,
        new_nodes: NewNodes | None = None,
        alike: bool = False,
    ) -> bool:
        """Each on its best node. One that may need another's company is tried again after the others."""
        start, spare = len(self.placed), len(pods) - needed
        while pods and spare >= 0:
            again, before = [], len(self.placed)
            for pod in pods:
                if self.try_on(pod, within):
                    continue
                if new_nodes and (new := next(new_nodes, None)):
                    if self.try_on(pod, new_node=new):
                        continue
                    new_nodes = chain([new], new_nodes)
                if not alike and Change.POD_ARRIVED in self.refused[pod.key].retry_on:
                    again.append(pod)
                elif (spare := -1 if alike else spare - 1) < 0:
                    break
            pods = again if len(self.placed) > before else []
        if len(self.placed) - start >= needed:
            return True
        if within is None and not self.first_failure:
            self.first_failure = dict(self.placed), dict(self.refused)
        self.rewind(start)
        return False

    def packed(self, shapes: Sequence[Shape], needed: int, within: Mapping[Shape, Mask]) -> bool | None:
        """By the best packing of their requests. None if that settles nothing, as when a rule forbids it."""
        if len(shapes) > MAX_SHAPES:
            return None
        scheduler, start = self.scheduler, len(self.placed)
        each_limits = [limits(scheduler, each.pod) for each in shapes]
        each_limits = [
            own._replace(most=own.most * within.get(each, True))
            for each, own in zip(shapes, each_limits, strict=True)
        ]
        pairs = permutations(range(len(shapes)), 2)
        apart = {
            pair
            for a, b in pairs
            if scheduler.excludes(shapes[a].pod, shapes[b].pod)
            for pair in ((a, b), (b, a))
        }
        packing = Packing([each.size for each in shapes], each_limits, apart)
        try:
            rows = packing.solve(needed)
        except TooLargeError:
            return None
        finally:
            self.wasted += len(shapes) + packing.steps
        if rows is None:
            return False
        left = [
            pair for each, own in zip(shapes, rows, strict=True) for pair in zip(each.pods, own, strict=False)
        ]
        while left and len(left) > len(left := [each for each in left if not self.try_on(*each)]):
            pass
        if len(self.placed) - start >= needed:
            return True
        self.rewind(start)
        return None

    def searched(self, shapes: Sequence[Shape], needed: int, within: Mask | None = None) -> bool:
        """Depth first, with the real filters: each node in turn for the pod that has the fewest."""
        if sum(each.size for each in shapes) > MAX_SEARCHED_PODS:
            return False
        runs = [
            run
            for each in shapes
            for run in ([each.pods] if _are_alike(each) else [[pod] for pod in each.pods])
        ]
        return self._search([(run, 0) for run in runs], needed, within)

    def exactly(self, pods: Sequence[Pod], needed: int, within: Mask | None = None) -> bool:
        """For when placing them one by one has failed."""
        shapes = shapes_of(self.cluster, pods)
        if self.gives_up or (len(shapes) == 1 and _order_is_no_matter(shapes[0])):
            return False
        packed = self.packed(shapes, needed, {} if within is None else dict.fromkeys(shapes, within))
        return self.searched(shapes, needed, within) if packed is None else packed

    def _search(self, runs: list[tuple[list[Pod], int]], needed: int, within: Mask | None) -> bool:
        """A run is of pods that are alike, and so take rows in rising order, from the given one."""
        if needed <= 0:
            return True
        if self.gives_up:
            return False
        self.wasted += 2 * len(runs)
        if sum(self.scheduler.capacity(pods[0], len(pods)) for pods, _ in runs) < needed:
            return False
        choices = []
        for at, (pods, first) in enumerate(runs):
            feasible = self.scheduler.feasible(pods[0])
            allowed = feasible if within is None else feasible & within
            if rows := (allowed[first:].nonzero()[0] + first).tolist():
                choices.append((len(rows), at, rows))
        if not choices:
            return False
        _, at, rows = min(choices)
        (pod, *alike), others, start = runs[at][0], runs[:at] + runs[at + 1 :], len(self.placed)
        for row in rows:
            if self.gives_up:
                return False
            if self.try_on(pod, row):
                first = 0 if pod.spec.topology_spread_constraints else row
                if self._search([(alike, first), *others] if alike else others, needed - 1, within):
                    return True
                self.rewind(start)
        return sum(len(pods) for pods, _ in others) >= needed and self._search(others, needed, within)


def _are_alike(shape: Shape) -> bool:
    return shape.size == 1 or not any(volume.is_storage for pod in shape.pods for volume in pod.spec.volumes)


def _order_is_no_matter(shape: Shape) -> bool:
    """Whether as many fit whichever nodes the first of them take."""
    spec = shape.pod.spec
    spreads = [
        each for each in spec.topology_spread_constraints if each.when_unsatisfiable == "DoNotSchedule"
    ]
    rules = len(spreads) + len(spec.affinity.pod_anti_affinity.required)
    shares_claims = any(each.resource_claim_name for each in spec.resource_claims)
    return _are_alike(shape) and rules < 2 and not (spec.affinity.pod_affinity.required or shares_claims)
