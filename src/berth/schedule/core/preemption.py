"""Finding the node on which evicting pods of lower priority does the least harm, as kube-scheduler does."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from berth.api.foreign_groups import gang_of
from berth.api.gang import is_implied
from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.cluster import Cluster, PlacedPod
from berth.schedule.core.decision import Preemption, Victim, unavailable
from berth.schedule.core.footprint import Footprint, LabelClass
from berth.schedule.core.framework import Blame, Need, PreemptionArgs, Verdict
from berth.schedule.core.node_dry_run import FilteredPod, NodeDryRun
from berth.schedule.core.nodes import Amounts
from berth.schedule.core.preparation import Prepared
from berth.schedule.core.victim_table import VictimTable, importance

NOT_HELPFUL = "Preemption is not helpful for scheduling"
NO_VICTIMS = "No preemption victims found for incoming pod"
NEVER = "not eligible due to preemptionPolicy=Never."
STILL_LEAVING = "not eligible due to a terminating pod on the nominated node."

FEWEST_CANDIDATES = 5
"""For each member of a gang. Its members share one pod's number of candidates."""

_WORTH_ARRAYS = 16

_Pods: TypeAlias = list[tuple[str, PlacedPod]]


@dataclass
class GangPreemption:
    """Preemptions that are decided together."""

    pods: int
    spent: Counter[str] = field(default_factory=Counter)
    """Of each disruption budget, so far."""
    beyond_budget: dict[tuple[Need, ...], set[int]] = field(default_factory=dict)
    """By size of pod, the rows that offered nothing within the budgets. Those only get tighter."""


class _Candidate(NamedTuple):
    row: int
    victims: _Pods
    """The most important first."""
    beyond_budget: set[str]
    left_running: _Pods
    """The rest of the victims' implied gangs. They stay, but may be of no use without the victims."""

    def harm(self) -> tuple[int, int, int, int, float]:
        harmed = (
            sorted(self.victims + self.left_running, key=importance) if self.left_running else self.victims
        )
        priorities = [placed_pod.footprint.priority for _, placed_pod in harmed]
        # Shifted above zero, so that one more victim never looks better.
        total = sum(priorities) + 2**31 * len(priorities)
        started = min(each.started for _, each in harmed if each.footprint.priority == priorities[0])
        return len(self.beyond_budget), priorities[0], total, len(priorities), -started


class Preemptor:
    def __init__(self, cluster: Cluster, args: PreemptionArgs, generator: random.Random) -> None:
        self._cluster = cluster
        self._args = args
        self._random = generator
        self._too_small = cluster.nodes.cached(self._find_too_small)
        self._table = VictimTable(cluster)

    def search(
        self,
        pod: Pod,
        prepared: Prepared,
        verdicts: list[Verdict],
        blame: list[Blame],
        gang_preemption: GangPreemption | None = None,
    ) -> Preemption:
        """For a pod that fits nowhere. The cluster is left as it was."""
        cluster, priority = self._cluster, prepared.footprint.priority
        nominated_pod = cluster.nominated_pods.get(pod.key) if cluster.nominated_pods else None
        if pod.spec.preemption_policy == "Never":
            return Preemption(nominated_pod.node if nominated_pod else "", remark=NEVER)
        if nominated_pod and cluster.devices.is_releasing_on(nominated_pod.node):
            return Preemption(nominated_pod.node, remark=STILL_LEAVING)
        resolvable, full = self._resolvable(prepared, blame)
        if resolvable is None:
            return _no_way(cluster.nodes.count, 0)
        if nominated_pod and self._awaits_victims(nominated_pod.node, priority, resolvable):
            return Preemption(nominated_pod.node, remark=STILL_LEAVING)
        if not cluster.priorities or min(cluster.priorities) >= priority:
            return _no_way(cluster.nodes.count, int(np.count_nonzero(resolvable)))

        filtered = FilteredPod(cluster, pod.key, prepared, verdicts)
        gang_preemption = gang_preemption or GangPreemption(1)
        reasons = Counter({NOT_HELPFUL: cluster.nodes.count - int(np.count_nonzero(resolvable))})
        rows = self._worth_trying(filtered, resolvable, full, reasons)
        rows, wanted = self._narrowed(filtered, rows, self._wanted(resolvable, gang_preemption))
        candidates = self._candidates(filtered, rows, wanted, gang_preemption, reasons)
        if not candidates:
            return Preemption(remark=unavailable(cluster.nodes.count, *reasons.items()))
        best = min(candidates, key=_Candidate.harm)
        cluster.budgets.beyond(_label_classes(best.victims), gang_preemption.spent)
        for known in gang_preemption.beyond_budget.values():
            known.discard(best.row)
        victims = (victim(cluster, key, key in best.beyond_budget) for key, _ in best.victims)
        return Preemption(cluster.nodes.names[best.row], tuple(victims))

    def evictable(self, priority: int) -> defaultdict[str, Amounts]:
        return self._table.evictable(max(each for each in self._cluster.priorities if each < priority))

    def _resolvable(self, prepared: Prepared, blame: list[Blame]) -> tuple[Mask | None, Mask | None]:
        """The nodes on which evictions could help, and those of them that lack room."""
        resolvable = full = None
        for plugin, rejection, nodes in blame:
            if plugin is prepared.resource_filter:
                full = nodes if full is None else full | nodes
            elif rejection.evicting_helps:
                resolvable = nodes if resolvable is None else resolvable | nodes
        if full is not None:
            if (too_small := self._too_small(prepared.needs)) is not None:
                full = full > too_small
            resolvable = full if resolvable is None else resolvable | full
        return resolvable, full

    def _find_too_small(self, needs: tuple[Need, ...]) -> Mask | None:
        nodes = self._cluster.nodes
        small = np.zeros(nodes.width, np.bool_)
        for resource, amount, _ in needs:
            if resource != "pods":
                small |= nodes.allocatable[resource] < amount if resource in nodes.allocatable else True
        return small if np.count_nonzero(small & nodes.present) else None

    def _awaits_victims(self, node: str, priority: int, resolvable: Mask) -> bool:
        cluster = self._cluster
        if (row := cluster.nodes.row_of.get(node)) is None or not resolvable[row]:
            return False
        pods = cluster.pods_on(row).items()
        return any(key in cluster.evicting and each.footprint.priority < priority for key, each in pods)

    def _worth_trying(
        self, filtered: FilteredPod, resolvable: Mask, full: Mask | None, reasons: Counter[str]
    ) -> list[int]:
        """Rules out, for all nodes at once, those with no victims and those with too little to gain."""
        taken = self.evictable(filtered.prepared.footprint.priority)
        worth = resolvable & (taken["pods"] > 0)
        reasons[NO_VICTIMS] += int(np.count_nonzero(resolvable > worth))
        if full is not None and np.count_nonzero(full := full & worth):
            full[list(filtered.minded_rows)] = False
            for resource, amount, reason in filtered.prepared.needs:
                short = full & (filtered.free[resource] + taken[resource] < amount)
                reasons[reason] += int(np.count_nonzero(short))
                worth &= ~short
        rows: list[int] = worth.nonzero()[0].tolist()
        start = int(self._random.random() * len(rows))
        return rows[start:] + rows[:start]

    def _wanted(self, resolvable: Mask, gang_preemption: GangPreemption) -> int:
        share = int(np.count_nonzero(resolvable)) * self._args.min_candidate_nodes_percentage // 100
        wanted = max(share, self._args.min_candidate_nodes_absolute)
        return max(wanted // gang_preemption.pods, min(wanted, FEWEST_CANDIDATES))

    def _narrowed(self, filtered: FilteredPod, rows: list[int], wanted: int) -> tuple[list[int], int]:
        """Of the first rows, those where only sums matter are compared at once. The best stays."""
        if min(wanted, len(rows)) < _WORTH_ARRAYS or not filtered.minds_only_terms:
            return rows, wanted
        first = np.array(rows[:wanted])
        plain = self._table.plain().copy()
        plain[list(filtered.minded_rows)] = False
        simple = plain[first]
        for plugin, rejections in filtered.verdicts:
            for each in rejections if plugin is not filtered.prepared.resource_filter else ():
                simple &= ~each.nodes[first]
        if not simple.any():
            return rows, wanted
        priority = filtered.prepared.footprint.priority
        best = self._table.least_harmed(first[simple], filtered.needs, filtered.free, priority)
        kept: list[int] = first[~simple | (first == best)].tolist()
        return kept + rows[wanted:], wanted - (len(first) - len(kept))

    def _candidates(
        self,
        filtered: FilteredPod,
        rows: list[int],
        wanted: int,
        gang_preemption: GangPreemption,
        reasons: Counter[str],
    ) -> list[_Candidate]:
        """It stops at `wanted`, once one of them keeps within the budgets or no other row can."""
        known = gang_preemption.beyond_budget.setdefault(filtered.needs, set())
        untried = [row for row in rows if row not in known] if known else rows
        candidates, within_budgets = [], False
        for tried, row in enumerate(
            chain(untried, [row for row in rows if row in known] if known else ()), start=1
        ):
            if candidate := self._candidate(filtered, row, gang_preemption, reasons):
                candidates.append(candidate)
            if candidate and not candidate.beyond_budget:
                within_budgets = True
            else:
                known.add(row)
            if len(candidates) >= wanted and (within_budgets or tried >= len(untried)):
                break
        return candidates

    def _candidate(
        self, filtered: FilteredPod, row: int, gang_preemption: GangPreemption, reasons: Counter[str]
    ) -> _Candidate | None:
        """Take off all lower pods, then spare what can be: first those that a budget protects."""
        own = filtered.prepared.footprint
        lower = sorted(_below(own, self._cluster.pods_on(row).items()), key=importance)
        beyond = self._beyond_budget(lower, gang_preemption)
        with NodeDryRun(filtered, row) as node:
            for key, placed_pod in lower:
                node.take_off(key, placed_pod)
            if objection := node.objection():
                reasons.update(objection.reasons)
                return None
            in_order = sorted(lower, key=lambda each: each[0] not in beyond) if beyond else lower
            victims = [each for each in in_order if not node.spare(*each)]
        if not victims:
            return None
        beyond &= {key for key, _ in victims}
        left_behind = _below(own, self._left_behind_by(victims))
        left_running = [each for each in left_behind if is_implied(each[1].footprint.label_class.gang)]
        if members := [each for each in left_behind if not is_implied(each[1].footprint.label_class.gang)]:
            victims += members
            beyond |= self._beyond_budget(victims, gang_preemption)
        return _Candidate(row, sorted(victims, key=importance), beyond, left_running)

    def _beyond_budget(self, pods: _Pods, gang_preemption: GangPreemption) -> set[str]:
        budgets = self._cluster.budgets
        return budgets.beyond(_label_classes(pods), gang_preemption.spent.copy()) if budgets else set()

    def _left_behind_by(self, victims: _Pods) -> _Pods:
        """The other members of each gang that the victims would leave below its size."""
        gangs, keys = self._cluster.gangs, {key for key, _ in victims}
        left_behind: set[str] = set()
        for name in {placed_pod.footprint.label_class.gang for _, placed_pod in victims}:
            if (gang := gangs.by_key.get(name)) and not gangs.is_finishing(gang):
                running = gangs.running(gang)
                if (lost := len(running & keys)) and gangs.shortfall(gang) + lost > 0:
                    left_behind |= running - keys
        return [(key, self._cluster.placed_pods[key]) for key in sorted(left_behind)]


def nominate(cluster: Cluster, pod: Pod, preemption: Preemption) -> None:
    """Also marks the victims. Pods of lower priority that were nominated for that node must look again."""
    cluster.nominate(pod, preemption.node)
    cluster.evicting.update(victim.key for victim in preemption.victims)
    if preemption.node and not preemption.remark:
        priority, gang = pod.spec.priority or 0, gang_of(pod.metadata, pod.spec.scheduling_group)
        for key in [key for key, each in cluster.nominated_pods.items() if each.node == preemption.node]:
            other = cluster.nominated_pods[key].footprint
            if other.priority < priority and not (gang and other.label_class.gang == gang):
                del cluster.nominated_pods[key]


def victim(cluster: Cluster, key: str, beyond_budget: bool = False) -> Victim:
    placed_pod = cluster.placed_pods[key]
    return Victim(key, cluster.nodes.names[placed_pod.row], placed_pod.footprint.priority, beyond_budget)


def _below(own: Footprint, pods: Iterable[tuple[str, PlacedPod]]) -> _Pods:
    priority, gang = own.priority, own.label_class.gang
    lower = [each for each in pods if each[1].footprint.priority < priority]
    return [each for each in lower if each[1].footprint.label_class.gang != gang] if gang else lower


def _label_classes(pods: _Pods) -> Iterable[tuple[str, LabelClass]]:
    return ((key, placed_pod.footprint.label_class) for key, placed_pod in pods)


@lru_cache(maxsize=256)
def _no_way(nodes: int, resolvable: int) -> Preemption:
    return Preemption(remark=unavailable(nodes, (NO_VICTIMS, resolvable), (NOT_HELPFUL, nodes - resolvable)))
