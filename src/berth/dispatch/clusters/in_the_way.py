"""The jobs that would have to leave one cluster's nodes for another job's pods to fit."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

from berth.api.requests import pod_requests
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.holds import Hold
from berth.dispatch.queue.preemption import Holder, Search
from berth.schedule.core import fit
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.transaction import Transaction

_MAX_FURTHER = 64


class JobsInTheWay:
    """`cost` ranks the sets of jobs that would each make room for one pod. The lowest goes first."""

    def __init__(
        self, name: str, checker: FitChecker, info: WorkloadInfo, cost: Callable[[list[Holder]], Any]
    ) -> None:
        self.name, self._checker, self._cost = name, checker, cost
        self._cluster, self._nodes = checker.cluster, checker.nodes
        self._pod_sets = sorted(checker.pod_sets(info), key=fit.largest_first(self._cluster), reverse=True)
        self._scheduler = checker.scheduler(self._pod_sets[0].template)

    def clear(self, candidates: Sequence[Holder], search: Search) -> bool:
        """Has `search` take those that the pods need gone. False if it may take too few."""
        pods = defaultdict[int, dict[Holder, Counter[str]]](dict)
        for holder in (each for each in candidates if each.cluster == self.name):
            for placed in self._checker.placed_pods(holder.job).values():
                amounts = pods[placed.row].setdefault(holder, Counter())
                amounts.update(dict(placed.footprint.requests.amounts, pods=1))
        with Transaction(self._cluster) as trial:
            for pod_set in self._pod_sets:
                if not self._clear_for(pod_set, pods, search, trial):
                    return False
                if pod_set is not self._pod_sets[-1]:
                    trial.include(fit.place(self._scheduler, [pod_set]))
        # Their requests may not be all that is in the way.
        others = (each for each in candidates if each.cluster == self.name and search.take(each))
        return self.fits_without(search.taken) or any(
            self.fits_without(search.taken) for _ in islice(others, _MAX_FURTHER)
        )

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

    def after(self, holds: Iterable[Hold]) -> Transaction:
        """Until it is undone, the cluster is as it will be once these have started."""
        trial = Transaction(self._cluster)
        for hold in holds:
            trial.include(self._without(hold.awaited.values()))
            for number, (footprint, node) in enumerate(hold.pods if hold.cluster == self.name else ()):
                trial.place(f"{hold.key} {number}", footprint, node)
        return trial

    def _without(self, holders: Iterable[Holder]) -> Transaction:
        trial = Transaction(self._cluster)
        for holder in (each for each in holders if each.cluster == self.name):
            for key in self._checker.placed_pods(holder.job):
                trial.evict(key)
        return trial

    def _clear_for(
        self,
        pod_set: fit.PodSet,
        pods: dict[int, dict[Holder, Counter[str]]],
        search: Search,
        trial: Transaction,
    ) -> bool:
        pod, size = pod_set
        nodes, spec = self._nodes, pod.spec
        needs = {name: amount for name, amount in pod_requests(pod).amounts if name in nodes.free} | {
            "pods": 1
        }
        allowed = nodes.present & nodes.matching(spec.node_selector, spec.affinity.node_affinity.required)
        allowed = allowed > (nodes.unschedulable | nodes.repelling(spec.tolerations))
        options: list[tuple[Any, int]] = []

        def offer(row: int) -> None:
            if chosen := self._for_one_more(needs, row, pods[row], lambda each: each not in search.taken):
                heapq.heappush(options, (self._cost(chosen), row))

        if self._scheduler.capacity(pod, size) < size:
            for row in (each for each in pods if allowed[each]):
                offer(row)
        while self._scheduler.capacity(pod, size) < size:
            if not options:
                return False
            before, (_, row) = set(search.taken), heapq.heappop(options)
            chosen = self._for_one_more(needs, row, pods[row], search.take)
            for spared in [each for each in search.taken if each not in before and each not in chosen]:
                search.give_back(spared)
            if chosen:
                trial.include(self._without(chosen))
                offer(row)
        return True

    def _for_one_more(
        self,
        needs: dict[str, int],
        row: int,
        pods: dict[Holder, Counter[str]],
        take: Callable[[Holder], bool],
    ) -> list[Holder]:
        """The first of `pods` without which the node holds one more pod, less those that are not needed."""
        free = {name: max(self._nodes.free[name].item(row), 0) for name in needs}
        count = 1 + min(free[name] // amount for name, amount in needs.items())
        lack = {name: count * amount - self._nodes.free[name].item(row) for name, amount in needs.items()}
        chosen = []
        for holder, amounts in pods.items():
            if any(lack[name] > 0 and amounts[name] for name in lack) and take(holder):
                chosen.append(holder)
                lack = {name: amount - amounts[name] for name, amount in lack.items()}
        if max(lack.values()) > 0:
            return []
        for holder in chosen[-2::-1]:
            if (
                max((again := {name: amount + pods[holder][name] for name, amount in lack.items()}).values())
                <= 0
            ):
                chosen.remove(holder)
                lack = again
        return chosen
