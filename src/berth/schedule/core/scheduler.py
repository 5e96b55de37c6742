"""The scheduling cycle: filter, score, choose, reserve. Binding is the caller's."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.objects.pod import Pod
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision, Explanation, Ranked, Rejected
from berth.schedule.core.footprint import Footprint
from berth.schedule.core.framework import FilterPlugin, Profile, Rejection, Scores, Unschedulable

GATED = "Scheduling is blocked due to non-empty scheduling gates"
NO_NODES = "no nodes available to schedule pods"


class _Verdict(NamedTuple):
    plugin: FilterPlugin[Any]
    state: Any
    rejections: list[Rejection]


class _Opinion(NamedTuple):
    plugin: str
    weight: int
    scores: Scores


class Scheduler:
    def __init__(self, cluster: Cluster, profile: Profile, seed: int = 0) -> None:
        self.cluster = cluster
        plugins: dict[Any, Any] = {kind: kind(cluster) for kind in {*profile.filters, *profile.weights}}
        self._filters = [plugins[kind] for kind in profile.filters]
        self._scorers = [(plugins[kind], weight) for kind, weight in profile.weights.items()]
        self._random = random.Random(seed)

    def decide(self, pod: Pod, *, explain: bool = False) -> Decision:
        """Where the pod would go. The cluster stays as it is."""
        return self._decide(pod, Footprint.of(pod), explain)

    def schedule(self, pod: Pod, *, explain: bool = False) -> Decision:
        """Decide, and reserve the node and the volumes, so that later decisions count the pod."""
        footprint = Footprint.of(pod)
        decision = self._decide(pod, footprint, explain)
        if decision.chosen:
            self.cluster.place(pod.key, footprint, decision.chosen.node)
            for binding in decision.claims:
                self.cluster.storage.hold(binding)
        return decision

    def _decide(self, pod: Pod, footprint: Footprint, explain: bool) -> Decision:
        nodes = self.cluster.nodes
        if pod.spec.scheduling_gates:
            return self._refuse(GATED, Change.NOTHING, explain)
        if not nodes.count:
            return self._refuse(NO_NODES, Change.NODE, explain)

        verdicts = []
        for plugin in self._filters:
            try:
                state = plugin.pre_filter(pod, footprint)
            except Unschedulable as reason:
                return self._refuse(self._unavailable([str(reason)]), plugin.retry_on, explain)
            if state is not None:
                verdicts.append(_Verdict(plugin, state, list(plugin.filter(state))))

        infeasible = ~nodes.present
        for verdict in verdicts:
            for rejection in verdict.rejections:
                infeasible |= rejection.nodes
        feasible = ~infeasible
        count = int(np.count_nonzero(feasible))
        if not count:
            return self._diagnose(verdicts, explain)

        opinions = self._score(pod, footprint, feasible) if count > 1 else []
        totals = _totals(opinions, feasible)
        tied = (totals == totals.max()).nonzero()[0]
        row = int(tied[self._random.randrange(len(tied))])
        totals[row] = 0
        return Decision(
            nodes=nodes.count,
            feasible=count,
            chosen=self._ranked(row, opinions),
            runner_up=self._ranked(int(totals.argmax()), opinions) if count > 1 else None,
            claims=tuple([claim for plugin, state, _ in verdicts for claim in plugin.reserve(state, row)]),
            explanation=Explanation(self._ranking(row, totals, opinions), self._rejected(verdicts))
            if explain
            else None,
        )

    def _score(self, pod: Pod, footprint: Footprint, feasible: Mask) -> list[_Opinion]:
        return [
            _Opinion(plugin.name, weight, plugin.score(state, feasible))
            for plugin, weight in self._scorers
            if (state := plugin.pre_score(pod, footprint)) is not None
        ]

    def _ranked(self, row: int, opinions: list[_Opinion]) -> Ranked:
        return Ranked(
            self.cluster.nodes.names[row],
            {
                name: weight * (scores if isinstance(scores, int) else scores.item(row))
                for name, weight, scores in opinions
            },
        )

    def _ranking(self, chosen: int, others: NDArray[np.int32], opinions: list[_Opinion]) -> list[Ranked]:
        names = self.cluster.nodes.names
        rows = sorted(others.nonzero()[0].tolist(), key=lambda row: (-others.item(row), names[row]))
        return [self._ranked(row, opinions) for row in (chosen, *rows)]

    def _refuse(self, message: str, retry_on: Change, explain: bool) -> Decision:
        explanation = Explanation([], []) if explain else None
        return Decision(self.cluster.nodes.count, message=message, retry_on=retry_on, explanation=explanation)

    def _diagnose(self, verdicts: list[_Verdict], explain: bool) -> Decision:
        reasons: dict[str, int] = {}
        retry_on = Change.NODE
        for plugin, reason, nodes in self._blame(verdicts):
            reasons[reason] = reasons.get(reason, 0) + int(np.count_nonzero(nodes))
            retry_on |= plugin.retry_on
        return Decision(
            self.cluster.nodes.count,
            message=self._unavailable([f"{count} {reason}" for reason, count in reasons.items()]),
            retry_on=retry_on,
            explanation=Explanation([], self._rejected(verdicts)) if explain else None,
        )

    def _unavailable(self, reasons: list[str]) -> str:
        return f"0/{self.cluster.nodes.count} nodes are available: {', '.join(sorted(reasons))}."

    def _rejected(self, verdicts: list[_Verdict]) -> list[Rejected]:
        names = self.cluster.nodes.names
        rejected: dict[tuple[str, str], list[str]] = {}
        for plugin, reason, nodes in self._blame(verdicts):
            rejected.setdefault((plugin.name, reason), []).extend(names[row] for row in nodes.nonzero()[0])
        return [Rejected(plugin, reason, sorted(nodes)) for (plugin, reason), nodes in rejected.items()]

    def _blame(self, verdicts: list[_Verdict]) -> Iterator[tuple[FilterPlugin[Any], str, Mask]]:
        """Each rejected node goes to the first plugin that rejects it."""
        unblamed = self.cluster.nodes.present
        for early in (True, False):
            for plugin, _, rejections in verdicts:
                reached = unblamed
                for reason, nodes, before_filters in rejections:
                    if before_filters != early:
                        continue
                    blamed = nodes & (reached if plugin.gives_every_reason else unblamed)
                    if blamed.any():
                        unblamed = unblamed & ~nodes
                        yield plugin, reason, blamed


def _totals(opinions: list[_Opinion], feasible: Mask) -> NDArray[np.int32]:
    """Ranks the rows: above zero where feasible, else zero. Scores that are equal everywhere are left out."""
    totals = np.ones(len(feasible), np.int32)
    for _, weight, scores in opinions:
        if not isinstance(scores, int):
            totals += scores if weight == 1 else weight * scores
    totals *= feasible
    return totals
