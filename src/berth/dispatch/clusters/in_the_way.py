"""The jobs that would have to leave one cluster's nodes for another job's pods to fit."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from berth.api.pod import Pod
from berth.api.requests import pod_requests
from berth.columns import Mask
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.preemption import Holder, Search
from berth.schedule.core import fit
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.groups import Group, Part
from berth.schedule.core.nodes import Amounts
from berth.schedule.core.shapes import limits
from berth.schedule.core.transaction import Transaction

_MAX_FURTHER = 64
_DOMAINS_COMPARED, _DOMAINS_OF_A_SLICE = 16, 4
_NODES_TRIED_AT_ONCE = 64
"""For a pod with claims, where only a trial tells who has its devices."""

_Cost: TypeAlias = Callable[[list[Holder]], Any]


class JobsInTheWay:
    """`cost` ranks the sets of jobs that would each make room for one pod. The lowest goes first."""

    def __init__(self, name: str, checker: FitChecker, info: WorkloadInfo, cost: _Cost) -> None:
        self.name, self._checker, self._cost, self._cluster = name, checker, cost, checker.cluster
        self._pod_sets = sorted(checker.pod_sets(info), key=fit.largest_first(self._cluster), reverse=True)
        self._scheduler = checker.scheduler(self._pod_sets[0].template)

    def clear(self, candidates: Sequence[Holder], search: Search) -> bool:
        """Has `search` take those that the pods need gone. False if it may take too few."""
        here = [each for each in candidates if each.cluster == self.name]
        with _Clearing(self._checker, self._pod_sets, here, search, self._cost) as clearing:
            if not clearing.run():
                return False
        # Their requests may not be all that is in the way.
        others = islice(filter(search.take, here), _MAX_FURTHER)
        return self.fits_without(search.taken) or any(self.fits_without(search.taken) for _ in others)

    def fits_without(self, holders: Iterable[Holder]) -> bool:
        with self._without(holders):
            return fit.check(self._scheduler, self._pod_sets).fits

    def pods_without(self, holders: Iterable[Holder]) -> list[tuple[Footprint, str]]:
        """Each with the node that it would get."""
        with self._without(holders), fit.place(self._scheduler, self._pod_sets) as answer:
            return [
                (self._cluster.placed_pods[key].footprint, each.node or "")
                for key, each in answer.placed.items()
            ]

    def by_cost(self, candidates: Sequence[Holder], search: Search) -> list[tuple[Any, str]]:
        """The nodes on which some of these keep its largest pod out, each with their cost, cheapest first."""
        here = [each for each in candidates if each.cluster == self.name]
        with _Clearing(self._checker, self._pod_sets, here, search, self._cost) as clearing:
            return sorted(clearing.costs(self._pod_sets[0].template))

    def after(self, holds: Iterable[Hold]) -> Transaction:
        """Until it is undone, the cluster is as it will be once these have started."""
        trial = Transaction(self._cluster)
        for hold in holds:
            trial.include(self._without(hold.awaited.values()))
            for number, (footprint, node) in enumerate(hold.pods if hold.cluster == self.name else ()):
                trial.place(f"{hold.key} {number}", footprint, node)
        return trial

    def _without(self, holders: Iterable[Holder]) -> Transaction:
        return _without(self._checker, (each for each in holders if each.cluster == self.name))


class _Clearing(Transaction):
    """One attempt. Until it is undone, those that `search` has taken for it are off their nodes."""

    def __init__(
        self,
        checker: FitChecker,
        pod_sets: list[fit.PodSet],
        candidates: list[Holder],
        search: Search,
        cost: _Cost,
    ) -> None:
        super().__init__(checker.cluster)
        self._checker, self._pod_sets, self._search, self._cost = checker, pod_sets, search, cost
        self._nodes, self._scheduler = checker.nodes, checker.scheduler(pod_sets[0].template)
        self._on_row = defaultdict[int, dict[Holder, Counter[str]]](dict)
        """What each of the candidates takes there, in their order."""
        for holder in candidates:
            for placed in checker.placed_pods(holder.job).values():
                amounts = self._on_row[placed.row].setdefault(holder, Counter())
                amounts.update(dict(placed.footprint.requests.amounts, pods=1))

    def run(self) -> bool:
        groups, others = fit.strict_groups(self._scheduler, self._pod_sets)
        for group in groups:
            domains = islice(self._domains(group), _DOMAINS_COMPARED)
            if not self._in_cheapest(domains, partial(self._for_group, group)):
                return False
            if others or group is not groups[-1]:
                self.include(fit.place(self._scheduler, [pod for each in group.shapes for pod in each.pods]))
        for pod_set in others:
            if not self._gain(*pod_set, self._nodes.present):
                return False
            if pod_set is not others[-1]:
                self.include(fit.place(self._scheduler, [pod_set]))
        return True

    # Domains

    def _domains(self, group: Group) -> list[Mask]:
        """Those that could hold the group, with the most free room first."""
        if not (group.request.is_required or group.by_affinity):
            return [group.levels.codes[0] > 0]
        free = {each: self._room(each.pod) for each in group.shapes}
        possible = {each: self._room_at_most(each.pod) for each in group.shapes}
        return sorted(
            (each.rows for each in group.domains(possible, group.size)),
            key=lambda rows: -sum(min(int(room[rows].sum()), each.size) for each, room in free.items()),
        )

    def _in_cheapest(self, domains: Iterable[Mask], clear: Callable[[Mask], bool]) -> bool:
        search, found = self._search, []
        for rows in domains:
            before, mark = set(search.taken), len(self._undo)
            is_cleared = clear(rows)
            taken = {each: search.give_back(each) for each in list(search.taken) if each not in before}
            while len(self._undo) > mark:
                self._undo.pop()()
            if is_cleared and not taken:
                return True
            found += [taken] * is_cleared
        if not found:
            return False
        cheapest = min(found, key=lambda each: self._cost(list(each)))
        for holder, reason in cheapest.items():
            search.take(holder, reason)
        self.include(_without(self._checker, cheapest))
        return True

    def _for_group(self, group: Group, within: Mask) -> bool:
        with Transaction(self.cluster) as earlier:
            for part, shape in ((each, shape) for each in group.parts for shape in each.shapes):
                if part.request.slice_level and not self._for_slices(group, part, shape.pod, within):
                    return False
                if not self._gain(shape.pod, shape.size, within):
                    return False
                if shape is not group.shapes[-1]:  # The next pod set must not count on the same room.
                    rows = np.arange(len(within)).repeat(
                        np.minimum(self._room(shape.pod), shape.size) * within
                    )
                    for pod, row in zip(shape.pods, rows.tolist(), strict=False):
                        earlier.place(pod.key, Footprint.of(pod), self._nodes.names[row])
        return True

    def _for_slices(self, group: Group, part: Part, pod: Pod, within: Mask) -> bool:
        """One slice more at a time, in the domains that lack the least for it."""
        levels, slices = group.levels, part.slices()
        depth, size = levels.depth(part.request.slice_level), len(slices[0])
        possible = levels.totals(depth, self._room_at_most(pod) * within) // size

        def one_more(rows: Mask) -> bool:
            return self._gain(pod, (int(self._room(pod)[rows].sum()) // size + 1) * size, rows)

        while ((free := levels.totals(depth, self._room(pod) * within)) // size).sum() < len(slices):
            codes = sorted((possible > free // size).nonzero()[0], key=lambda code: -(free[code] % size))
            domains = (within & (levels.codes[depth] == code) for code in codes[:_DOMAINS_OF_A_SLICE])
            if not self._in_cheapest(domains, one_more):
                return False
        return True

    def _room(self, pod: Pod) -> Amounts:
        return limits(self._scheduler, pod).room()

    def _room_at_most(self, pod: Pod) -> Amounts:
        """If all the candidates were gone."""
        own = limits(self._scheduler, pod, rules_only=True)
        gained = {name: np.zeros_like(own.most) for name in own.needs}
        for row, holders in self._on_row.items():
            for name, column in gained.items():
                column[row] = sum(each[name] for each in holders.values())
        return own.room(gained)

    # Nodes

    def costs(self, pod: Pod) -> Iterator[tuple[Any, str]]:
        """Of room for one more such pod, on each node. It takes nobody, and goes by requests alone."""
        for_one_more = self._by_requests(pod)
        for row in self._rows_for(pod, self._nodes.present):
            if chosen := for_one_more(row, lambda _: True):
                yield self._cost(chosen), self._nodes.names[row]

    def _rows_for(self, pod: Pod, within: Mask) -> Iterator[int]:
        nodes, spec = self._nodes, pod.spec
        allowed = within & nodes.matching(spec.node_selector, spec.affinity.node_affinity.required)
        allowed = allowed > (nodes.unschedulable | nodes.repelling(spec.tolerations))
        return (each for each in self._on_row if allowed[each])

    def _gain(self, pod: Pod, wanted: int, within: Mask) -> bool:
        """Until these rows have room for so many such pods."""
        spec, search, rows = pod.spec, self._search, self._rows_for(pod, within)
        for_one_more = partial(self._by_trial, pod) if spec.resource_claims else self._by_requests(pod)
        options: list[tuple[Any, int]] = []

        def offer(row: int) -> None:
            if chosen := for_one_more(row, lambda each: each not in search.taken):
                heapq.heappush(options, (self._cost(chosen), row))

        while self._scheduler.capacity(pod, wanted, within) < wanted:
            for row in rows if not options else ():
                offer(row)
                if spec.resource_claims and len(options) >= _NODES_TRIED_AT_ONCE:
                    break
            if not options:
                return False
            before, (_, row) = set(search.taken), heapq.heappop(options)
            chosen = for_one_more(row, search.take)
            for spared in [each for each in search.taken if each not in before and each not in chosen]:
                search.give_back(spared)
            if chosen:
                self.include(_without(self._checker, chosen))
                offer(row)
        return True

    def _by_requests(self, pod: Pod) -> Callable[[int, Callable[[Holder], bool]], list[Holder]]:
        amounts = pod_requests(pod).amounts
        needs = {name: amount for name, amount in amounts if name in self._nodes.free} | {"pods": 1}
        return partial(self._for_needs, needs)

    def _for_needs(self, needs: dict[str, int], row: int, take: Callable[[Holder], bool]) -> list[Holder]:
        """The first without which the node holds one more pod, less those that are not needed."""
        pods, free = self._on_row[row], {name: self._nodes.free[name].item(row) for name in needs}
        count = 1 + min(max(free[name], 0) // amount for name, amount in needs.items())
        lack = {name: count * amount - free[name] for name, amount in needs.items()}
        chosen = []
        for holder, amounts in pods.items():
            if any(lack[name] > 0 and amounts[name] for name in lack) and take(holder):
                chosen.append(holder)
                lack = {name: amount - amounts[name] for name, amount in lack.items()}
        if max(lack.values()) > 0:
            return []
        for holder in chosen[-2::-1]:
            again = {name: amount + pods[holder][name] for name, amount in lack.items()}
            if max(again.values()) <= 0:
                chosen.remove(holder)
                lack = again
        return chosen

    def _by_trial(self, pod: Pod, row: int, take: Callable[[Holder], bool]) -> list[Holder]:
        """The same, by taking their pods off the node."""
        before, chosen = self._room(pod)[row], list[Holder]()

        def is_enough(holders: list[Holder]) -> bool:
            with _without(self._checker, holders, row):
                return bool(self._room(pod)[row] > before)

        for holder in filter(take, self._on_row[row]):
            chosen.append(holder)
            if is_enough(chosen):
                break
        else:
            return []
        for holder in chosen[-2::-1]:
            if is_enough([each for each in chosen if each is not holder]):
                chosen.remove(holder)
        return chosen


def _without(checker: FitChecker, holders: Iterable[Holder], row: int | None = None) -> Transaction:
    trial = Transaction(checker.cluster)
    for holder in holders:
        for key, placed in checker.placed_pods(holder.job).items():
            if row in (None, placed.row):
                trial.evict(key)
    return trial
