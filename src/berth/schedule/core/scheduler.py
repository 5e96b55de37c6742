"""The scheduling cycle: filter, score, choose, reserve. Binding is the caller's."""

import random
from bisect import bisect
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from itertools import accumulate
from operator import or_
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from berth.api.pod import Pod
from berth.columns import Mask
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision, Explanation, Preemption, Ranked, Rejected, unavailable
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import (
    MAX_SCORE,
    Blame,
    FilterPlugin,
    Need,
    Profile,
    Rejection,
    Scores,
    Verdict,
)
from berth.schedule.core.node_dry_run import FilteredPod
from berth.schedule.core.nodes import MAX_AMOUNT, Amounts
from berth.schedule.core.preemption import GangPreemption, Preemptor, nominate
from berth.schedule.core.preparation import Prepared, Preparer
from berth.schedule.core.reservation import Reservation

GATED = "Scheduling is blocked due to non-empty scheduling gates"
NO_NODES = "no nodes available to schedule pods"
_ROWS_LISTED = 8192


_Totals: TypeAlias = NDArray[np.unsignedinteger]
_PluginScores: TypeAlias = tuple[str, int, Scores]
"""A plugin's name, weight and scores."""


class Scheduler:
    def __init__(self, cluster: Cluster, profile: Profile, seed: int = 0) -> None:
        self.cluster = cluster
        self.profile = profile
        preparer = Preparer(cluster, profile)
        self._prepare, self.reads_any_label = preparer.prepare, preparer.reads_any_label
        self._random = random.Random(seed)
        self._preemptor = Preemptor(cluster, profile.preemption, self._random) if profile.preemption else None

    def decide(
        self,
        pod: Pod,
        *,
        explain: bool = False,
        preempt: bool | GangPreemption = False,
        within: Mask | int | None = None,
    ) -> Decision:
        """Where the pod would go or, with `preempt`, whom it would evict. The cluster stays as it is.

        `within` keeps it to some rows, or to one.
        """
        return self._decide(pod, self._prepare(pod), explain, preempt, within)

    def filter(self, pod: Pod, *, explain: bool = False) -> Decision:
        """Like `decide`, but with any node that fits: none is scored."""
        return self._decide(pod, replace(self._prepare(pod), scorers=[]), explain, preempt=False)

    def may_take_long(self, pod: Pod) -> bool:
        return any(plugin.may_take_long(state) for plugin, state in self._prepare(pod).filters)

    def feasible(self, pod: Pod) -> Mask:
        cluster, prepared = self.cluster, self._prepare(pod)
        if prepared.refusal or pod.spec.scheduling_gates:
            return np.zeros_like(cluster.nodes.present)
        return _feasible(cluster.nodes.present, self._verdicts(pod, prepared))

    def limits(self, pod: Pod, *, rules_only: bool = False) -> tuple[tuple[Need, ...], Amounts]:
        """What it needs free, and at most how many such pods each node takes however much is."""
        prepared = self._prepare(pod)
        return prepared.needs, self._most(prepared, rules_only=rules_only)

    def room_is_exact(self, pod: Pod) -> bool:
        """Whether pods of its shape that have no volumes can be put wherever its `limits` leave room."""
        if self.cluster.nominated_pods or self.reads_any_label or pod.spec.scheduling_gates:
            return False
        prepared = self._prepare(pod)
        return not prepared.refusal and all(plugin.room_is_exact(state) for plugin, state in prepared.filters)

    def assume(self, pod: Pod, row: int) -> Decision:
        """Like `schedule`, on a node that is known to pass every filter and to need no reservation."""
        nodes = self.cluster.nodes
        self._assume(pod, Prepared(Footprint.of(pod)), nodes.names[row], ())
        return Decision(nodes.count, 1, Ranked(nodes.names[row], {}))

    def excludes(self, pod: Pod, other: Pod) -> bool:
        footprint = self._prepare(other).footprint
        return any(plugin.excludes(state, footprint) for plugin, state in self._prepare(pod).filters)

    def evictable(self, priority: int) -> Mapping[str, Amounts]:
        """What the pods of a lower priority take on each node. There must be one, and preemption."""
        assert self._preemptor
        return self._preemptor.evictable(priority)

    def capacity(self, pod: Pod, most: int, within: Mask | None = None) -> int:
        """How many such pods the free resources hold, up to `most`, on the nodes that its rules allow."""
        pods = self._capacities(self._prepare(pod))
        return min(int((pods if within is None else pods[within]).sum(dtype=np.float64)), most)

    def refusal_when_full(self, pod: Pod, *, explain: bool = False) -> Decision:
        """What one more such pod would be told, after as many as the `capacity`."""
        prepared, free = self._prepare(pod), self.cluster.nodes.free
        pods = self._capacities(prepared)
        full = [Rejection(why, free[name] - pods * amount < amount) for name, amount, why in prepared.needs]
        verdicts = []
        for plugin, state in prepared.filters:
            rejections = full if plugin is prepared.resource_filter else list(plugin.filter(state))
            if room := plugin.room(state):
                rejections.append(Rejection(room.reason, room.pods <= pods))
            verdicts.append((plugin, rejections))
        return self._diagnose(self._blame(verdicts), None, explain)

    def schedule(
        self, pod: Pod, *, explain: bool = False, preempt: bool = False, within: Mask | int | None = None
    ) -> Decision:
        """Decide, and assume or nominate the pod, so that later decisions count it."""
        cluster, prepared = self.cluster, self._prepare(pod)
        decision = self._decide(pod, prepared, explain, preempt, within)
        if decision.chosen:
            self._assume(pod, prepared, decision.chosen.node, decision.reservations)
        elif decision.preemption and (decision.preemption.node or cluster.nominated_pods):
            nominate(cluster, pod, decision.preemption)
        return decision

    def accept(self, pod: Pod, proposed: Sequence[Ranked]) -> Decision | None:
        """Like `schedule`, but with another's ranking: the first of these nodes that passes every filter now.

        None if none does, or if room is being made for the pod on a node of its own.
        """
        cluster, nodes, prepared = self.cluster, self.cluster.nodes, self._prepare(pod)
        if (
            pod.spec.scheduling_gates
            or prepared.refusal
            or not nodes.count
            or pod.key in cluster.nominated_pods
        ):
            return None
        verdicts = self._verdicts(pod, prepared)
        feasible = _feasible(nodes.present, verdicts)
        holding = [
            each for each in proposed if each.node in nodes.row_of and feasible[nodes.row_of[each.node]]
        ]
        if not holding or self._error(verdicts, explain=False):
            return None
        chosen, runner_up = holding[0], holding[1] if len(holding) > 1 else None
        reservations = _reservations(prepared, nodes.row_of[chosen.node])
        self._assume(pod, prepared, chosen.node, reservations)
        return Decision(nodes.count, int(np.count_nonzero(feasible)), chosen, runner_up, reservations)

    def unschedule(self, key: str, decision: Decision) -> None:
        """Undo a `schedule` that found a node."""
        cluster = self.cluster
        if placed_pod := cluster.placed_pods.get(key):
            cluster.nodes.times_chosen[placed_pod.row] -= 1
            cluster.remove(key)
        for reservation in decision.reservations:
            reservation.unreserve(cluster)

    def _assume(self, pod: Pod, prepared: Prepared, node: str, reservations: tuple[Reservation, ...]) -> None:
        cluster, footprint = self.cluster, prepared.footprint
        for reservation in reservations:
            footprint = reservation.reserve(cluster, footprint)
        cluster.place(pod.key, footprint, node)
        times, row = cluster.nodes.times_chosen, cluster.nodes.row_of[node]
        times[row] = times.item(row) + 1

    def _verdicts(self, pod: Pod, prepared: Prepared) -> list[Verdict]:
        verdicts = [(plugin, list(plugin.filter(state))) for plugin, state in prepared.filters]
        if self.cluster.nominated_pods:
            return FilteredPod(self.cluster, pod.key, prepared, verdicts).verdicts_with_nominated()
        return verdicts

    def _most(self, prepared: Prepared, *, rules_only: bool = False) -> Amounts:
        rules = [
            (each, list(each.filter(state))) for each, state in prepared.filters if each.reads_only_node_rules
        ]
        pods: Amounts = _feasible(self.cluster.nodes.present, rules) * np.int64(MAX_AMOUNT)
        for plugin, state in () if rules_only else prepared.filters:
            if room := plugin.room(state):
                pods = np.minimum(pods, room.pods)
        return pods

    def _capacities(self, prepared: Prepared) -> Amounts:
        free, pods = self.cluster.nodes.free, self._most(prepared)
        for resource, amount, _ in prepared.needs:
            pods = np.minimum(pods, free[resource] // amount if resource in free else 0)
        return np.maximum(pods, 0)

    def _decide(
        self,
        pod: Pod,
        prepared: Prepared,
        explain: bool,
        preempt: bool | GangPreemption,
        within: Mask | int | None = None,
    ) -> Decision:
        cluster, nodes = self.cluster, self.cluster.nodes
        if pod.spec.scheduling_gates:
            return self._refuse(GATED, Change.NOTHING, explain)
        if not nodes.count:
            return self._refuse(NO_NODES, Change.NODE, explain)
        if prepared.refusal:
            plugin, reason = prepared.refusal
            retry_on = _retry_on(type(plugin)) | (
                Change.CLAIM if prepared.footprint.device_claims else Change.NOTHING
            )
            refusal = self._refuse(f"0/{nodes.count} nodes are available: {reason}.", retry_on, explain)
            return replace(refusal, preemption=self._preemption(pod, prepared, [], [], preempt))

        verdicts = plain = [(plugin, list(plugin.filter(state))) for plugin, state in prepared.filters]
        if cluster.nominated_pods:
            verdicts = FilteredPod(cluster, pod.key, prepared, plain).verdicts_with_nominated()
        feasible = _feasible(nodes.present, verdicts)
        if within is not None:
            within = nodes.named(nodes.names[within]) if isinstance(within, int) else within
            feasible = feasible & within
        count = int(np.count_nonzero(feasible))
        if cluster.devices.classes and (error := self._error(verdicts, explain)):
            return error
        if not count:
            blame = self._blame(verdicts)
            tried = blame if within is None else [(plugin, why, rows & within) for plugin, why, rows in blame]
            refusal = self._diagnose(blame, self._preemption(pod, prepared, plain, tried, preempt), explain)
            if not prepared.footprint.device_claims:
                return refusal
            claims = [rejection.deallocate for _, rejection, _ in blame if rejection.deallocate]
            return replace(refusal, deallocate=tuple(claims[:1]))
        if cluster.nominated_pods and (nominated_pod := cluster.nominated_pods.get(pod.key)):
            awaited = feasible & nodes.named(nominated_pod.node)
            if awaited.any():  # The room that was made for it comes before any better node.
                feasible, count = awaited, 1

        scored = [
            (plugin.name, weight, scores)
            for plugin, state, weight in (prepared.scorers if count > 1 else ())
            if (scores := plugin.score(state, feasible)) is not None
        ]
        totals = _totals(scored, feasible)
        row = self._take_best(totals)
        return Decision(
            nodes=nodes.count,
            feasible=count,
            chosen=self._ranked(row, scored),
            runner_up=self._ranked(int(totals.argmax()), scored) if count > 1 else None,
            reservations=_reservations(prepared, row),
            explanation=Explanation(self._ranking(row, totals, scored), self._rejected(self._blame(verdicts)))
            if explain
            else None,
        )

    def _error(self, verdicts: list[Verdict], explain: bool) -> Decision | None:
        if any(each.is_error for _, rejections in verdicts for each in rejections):
            for plugin, rejection, _ in self._blame(verdicts):
                if rejection.is_error:
                    message = f'running "{plugin.name}" filter plugin: {rejection.reason}'
                    return replace(self._refuse(message, _retry_on(type(plugin)), explain), is_error=True)
        return None

    def _preemption(
        self,
        pod: Pod,
        prepared: Prepared,
        verdicts: list[Verdict],
        blame: list[Blame],
        preempt: bool | GangPreemption,
    ) -> Preemption | None:
        if not (preempt and self._preemptor):
            return None
        return self._preemptor.search(pod, prepared, verdicts, blame, None if preempt is True else preempt)

    def _take_best(self, totals: _Totals) -> int:
        """One of the highest rows, at random. It is struck from `totals`."""
        row = _any_of(totals == totals[totals.argmax()], self._random.random())
        totals[row] = 0
        return row

    def _ranked(self, row: int, scored: list[_PluginScores]) -> Ranked:
        return Ranked(
            self.cluster.nodes.names[row],
            {
                name: weight * (scores if isinstance(scores, int) else scores.item(row))
                for name, weight, scores in scored
            },
        )

    def _ranking(self, chosen: int, others: _Totals, scored: list[_PluginScores]) -> list[Ranked]:
        names = self.cluster.nodes.names
        rows = sorted(others.nonzero()[0].tolist(), key=lambda row: (-others.item(row), names[row]))
        return [self._ranked(row, scored) for row in (chosen, *rows)]

    def _refuse(self, message: str, retry_on: Change, explain: bool) -> Decision:
        explanation = Explanation([], []) if explain else None
        return Decision(self.cluster.nodes.count, message=message, retry_on=retry_on, explanation=explanation)

    def _diagnose(self, blame: list[Blame], preemption: Preemption | None, explain: bool) -> Decision:
        reasons: dict[str, int] = {}
        for _, rejection, nodes in blame:
            reasons[rejection.reason] = reasons.get(rejection.reason, 0) + int(np.count_nonzero(nodes))
        return Decision(
            self.cluster.nodes.count,
            message=unavailable(self.cluster.nodes.count, *reasons.items()),
            retry_on=_retry_on(*[type(plugin) for plugin, _, _ in blame]),
            explanation=Explanation([], self._rejected(blame)) if explain else None,
            preemption=preemption,
        )

    def _rejected(self, blame: list[Blame]) -> list[Rejected]:
        names = self.cluster.nodes.names
        rejected: dict[tuple[str, str], list[str]] = {}
        for plugin, rejection, nodes in blame:
            rejected.setdefault((plugin.name, rejection.reason), []).extend(
                names[row] for row in nodes.nonzero()[0]
            )
        return [Rejected(plugin, reason, sorted(nodes)) for (plugin, reason), nodes in rejected.items()]

    def _blame(self, verdicts: list[Verdict]) -> list[Blame]:
        """Each rejected node goes to the first plugin that rejects it."""
        blame, unblamed = [], self.cluster.nodes.present
        for early in (True, False):
            for plugin, rejections in verdicts:
                reached = unblamed
                for rejection in rejections:
                    if rejection.before_filters != early:
                        continue
                    blamed = rejection.nodes & (reached if plugin.gives_every_reason else unblamed)
                    if blamed[blamed.argmax()]:  # the quickest "any"
                        unblamed = unblamed > blamed
                        blame.append((plugin, rejection, blamed))
        return blame


@lru_cache(maxsize=256)
def _retry_on(*plugins: type[FilterPlugin[Any]]) -> Change:
    return reduce(or_, (plugin.retry_on for plugin in plugins), Change.NODE)


def _reservations(prepared: Prepared, row: int) -> tuple[Reservation, ...]:
    return tuple([each for plugin, state in prepared.filters for each in plugin.reserve(state, row)])


def _feasible(present: Mask, verdicts: list[Verdict]) -> Mask:
    feasible = present
    for _, rejections in verdicts:
        for rejection in rejections:
            feasible = feasible > rejection.nodes  # "and not", in one pass
    return feasible


def _any_of(rows: Mask, draw: float) -> int:
    """`draw` is from 0 to 1. Counting rows is far quicker than listing them, so only one part is listed."""
    if len(rows) <= _ROWS_LISTED:
        listed = rows.nonzero()[0]
        return int(listed.item(int(draw * len(listed))))
    starts = range(0, len(rows), _ROWS_LISTED)
    ends = list(accumulate([int(np.count_nonzero(rows[at : at + _ROWS_LISTED])) for at in starts]))
    part = bisect(ends, index := int(draw * ends[-1]))
    listed = rows[starts[part] : starts[part] + _ROWS_LISTED].nonzero()[0]
    return int(starts[part] + listed.item(index - ends[part]))


def _totals(scored: list[_PluginScores], feasible: Mask) -> _Totals:
    """Ranks the rows: above zero where feasible, else zero. Scores that are equal everywhere are left out.

    The narrowest type that holds them is several times quicker on a large cluster.
    """
    columns = [(weight, scores) for _, weight, scores in scored if not isinstance(scores, int)]
    most = 1 + MAX_SCORE * sum([weight for weight, _ in columns])
    ones = feasible.view(np.uint8)
    totals: _Totals = ones.astype(np.uint8 if most < 2**8 else np.uint16 if most < 2**16 else np.uint32)
    for weight, scores in columns:
        addend: _Totals = scores.view(np.uint8) if scores.itemsize == 1 else scores.astype(totals.dtype)
        totals += addend if weight == 1 else np.multiply(addend, weight, dtype=totals.dtype)
    totals *= ones
    return totals
