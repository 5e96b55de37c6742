"""Victims for a gang: none at all unless that makes it whole, and none that it could do without."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeAlias

import numpy as np

from berth.api.gang import is_implied
from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.decision import Preemption, Victim
from berth.schedule.core.fit import place
from berth.schedule.core.groups import groups_of, may_have_groups
from berth.schedule.core.nodes import Amounts
from berth.schedule.core.preemption import GangPreemption, victim
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.core.shapes import Shape, limits, shapes_of
from berth.schedule.core.transaction import Transaction
from berth.schedule.core.victim_table import importance

Preemptions: TypeAlias = dict[str, Preemption]
"""By the key of the member."""

DOMAINS_COMPARED = 4
MAX_TAKEN_OFF = 4000
"""Pods, when all that could be victims are taken off at once."""
MAX_SPARING_STEPS = 10_000
"""Decisions spent on finding out whether victims can be spared."""


class GangPreemptor:
    """The members must hold no nominations. The cluster is left as it was."""

    def __init__(self, scheduler: Scheduler, members: Sequence[Pod], needed: int) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._members, self._needed = members, needed
        self._priority = max(each.spec.priority or 0 for each in members)
        self._steps = 0

    def search(self) -> Preemptions:
        if min(self._cluster.priorities, default=self._priority) >= self._priority:
            return {}
        members = self._members
        self._groups = groups_of(self._scheduler, members)[0] if may_have_groups(members) else []
        self._shapes = shapes_of(self._cluster, members)
        if not self._is_enough(rooms := self._rooms(self._shapes)):
            return {}
        domains = list(islice(self._domains(), DOMAINS_COMPARED))
        if found := list(filter(None, map(self._member_by_member, domains or [{}]))):
            return min(found, key=_harm)
        within = next(iter(domains[0].values())) if domains else None
        nodes = self.nodes_without(self._all_lower(rooms, within))
        return (
            self._member_by_member(
                {key: self._cluster.nodes.row_of[node] for key, node in nodes.items()}, nodes
            )
            if nodes
            else {}
        )

    def nodes_without(self, pods: Iterable[str]) -> dict[str, str]:
        """Where the members would go if these pods were gone. Empty if too few would fit."""
        with Transaction(self._cluster) as evictions:
            for key in sorted(pods):
                evictions.evict(key)
            return self._nodes()

    def _nodes(self) -> dict[str, str]:
        with place(self._scheduler, self._members, at_least=self._needed) as fit:
            self._steps += fit.steps
            return {key: each.node for key, each in fit.placed.items() if fit.fits and each.node}

    def _rooms(self, shapes: Iterable[Shape]) -> dict[Shape, Amounts]:
        """At most, if all pods of lower priority were gone."""
        gained = self._scheduler.evictable(self._priority)
        return {each: limits(self._scheduler, each.pod, rules_only=True).room(gained) for each in shapes}

    def _is_enough(self, rooms: Mapping[Shape, Amounts]) -> bool:
        return sum(min(int(room.sum()), shape.size) for shape, room in rooms.items()) >= self._needed

    def _domains(self) -> Iterator[dict[str, Mask]]:
        """For the first group that must have one: those that could hold it, with the most free room first."""
        for group in [each for each in self._groups if each.request.is_required or each.by_affinity][:1]:
            free = {each: limits(self._scheduler, each.pod).room() for each in group.shapes}
            at_least = group.size - (len(self._members) - self._needed)
            domains = [each.rows for each in islice(group.domains(self._rooms(group.shapes), at_least), 1024)]
            domains.sort(
                key=lambda rows: -sum(min(int(room[rows].sum()), each.size) for each, room in free.items())
            )
            for rows in domains:
                yield {pod.key: rows for each in group.shapes for pod in each.pods}

    def _all_lower(self, rooms: Mapping[Shape, Amounts], within: Mask | None) -> list[str]:
        """On the nodes that the members could use. Of very many, on the roomiest of those."""
        cluster, lower = self._cluster, self._scheduler.evictable(self._priority)["pods"]
        useful = np.logical_or.reduce([each > 0 for each in rooms.values()])
        if lower[useful].sum() > MAX_TAKEN_OFF:
            useful[:] = False
            for room in rooms.values():
                useful[
                    np.argsort(-room * (1 if within is None else within), kind="stable")[: len(self._members)]
                ] = True
        own = cluster.gangs.of(self._members[0])
        keys = (
            key
            for row in useful.nonzero()[0].tolist()
            for key, each in cluster.pods_on(row).items()
            if each.footprint.priority < self._priority and not (own and key in own.placed)
        )
        return list(islice(keys, MAX_TAKEN_OFF))

    def _member_by_member(self, within: Mapping[str, Mask | int], only: Iterable[str] = ()) -> Preemptions:
        """`only` names the members to place, in order."""
        scheduler, by_key = self._scheduler, {each.key: each for each in self._members}
        members = [by_key[key] for key in only] or self._members
        found: Preemptions = {}
        together, dispensable = GangPreemption(self._needed), len(members) - self._needed
        with Transaction(self._cluster) as transaction:
            for member in members:
                rows = within.get(member.key)
                preemption = (
                    scheduler.decide(member, preempt=together, within=rows).preemption or Preemption()
                )
                for each in preemption.victims:
                    transaction.evict(each.key)
                if node := transaction.schedule(scheduler, member, within=rows).node:
                    found[member.key] = Preemption(node, preemption.victims)
                elif (dispensable := dispensable - 1) < 0:
                    break
                if len(found) == self._needed:
                    break
        return self._with_fewest_victims(found) if len(found) == self._needed else {}

    def _with_fewest_victims(self, found: Preemptions) -> Preemptions:
        cluster = self._cluster
        victims = {each.key: each for preemption in found.values() for each in preemption.victims}
        units = list(self._units(victims))
        self._away = {key: cluster.placed_pods[key] for key in victims}
        self._victims = victims
        for key in victims:
            cluster.take_off(key)
        try:
            # Only the whole gang's placement knows of slices and ranks.
            self._best = self._nodes() if self._groups else {key: each.node for key, each in found.items()}
            for keys, may_lose in units if self._best else ():
                self._spare_unit(keys, may_lose)
            needed = [key for key in victims if key not in cluster.placed_pods]
        finally:
            self._bring_back([key for key in victims if key not in cluster.placed_pods])
        if not (self._best and needed):
            return {}
        return found if len(needed) == len(victims) and not self._groups else self._shared_out(needed)

    def _units(self, victims: Mapping[str, Victim]) -> Iterator[tuple[list[str], int]]:
        """What is spared together, most worth sparing first, and how many of them their gang can lose."""
        cluster, gangs = self._cluster, self._cluster.gangs
        ordered = sorted(((key, cluster.placed_pods[key]) for key in victims), key=importance)
        ordered.sort(
            key=lambda each: (each[1].footprint.label_class.terminating, not victims[each[0]].beyond_budget)
        )
        by_gang: dict[str, list[str]] = {}
        for key, placed in ordered:
            gang = gangs.by_key.get(placed.footprint.label_class.gang)
            is_whole = gang and key in gang.placed and not (is_implied(gang.key) or gangs.is_finishing(gang))
            by_gang.setdefault(f"gang {gang.key}" if gang and is_whole else key, []).append(key)
        for name, keys in by_gang.items():
            gang = gangs.by_key.get(name.removeprefix("gang ")) if len(keys) > 1 else None
            yield keys, -gangs.shortfall(gang) if gang else 0

    def _spare_unit(self, keys: list[str], may_lose: int) -> None:
        if self._spare(keys) or may_lose <= 0:
            return
        before = self._best
        spared = [key for key in keys if self._spare([key])]
        if len(keys) - len(spared) > may_lose:
            self._best = before
            for key in spared:
                self._cluster.take_off(key)

    def _spare(self, keys: list[str]) -> bool:
        if self._steps > MAX_SPARING_STEPS:
            return False
        self._bring_back(keys)
        held = sum(self._scheduler.capacity(each.pod, each.size) for each in self._shapes)
        if held >= self._needed and (nodes := self._nodes()):
            self._best = nodes
            return True
        for key in keys:
            self._cluster.take_off(key)
        return False

    def _bring_back(self, keys: list[str]) -> None:
        for key in keys:
            self._cluster.restore(key, self._away[key], self._victims[key].node)

    def _shared_out(self, keys: list[str]) -> Preemptions:
        """Each victim goes to a member on its node, or else to the first."""
        cluster, first = self._cluster, next(iter(self._best))
        beyond = cluster.budgets.beyond(
            ((key, self._away[key].footprint.label_class) for key in keys), Counter()
        )
        member_on = {node: key for key, node in reversed(self._best.items())}
        shares: dict[str, list[Victim]] = {key: [] for key in self._best}
        for key in keys:
            shares[member_on.get(self._victims[key].node, first)].append(victim(cluster, key, key in beyond))
        return {key: Preemption(node, tuple(shares[key])) for key, node in self._best.items()}


def _harm(found: Preemptions) -> tuple[int, int, int, int]:
    victims = [each for preemption in found.values() for each in preemption.victims]
    priorities = [each.priority for each in victims]
    return sum(each.beyond_budget for each in victims), max(priorities), len(victims), sum(priorities)
