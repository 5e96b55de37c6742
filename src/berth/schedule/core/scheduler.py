"""The scheduling cycle: filter, score, choose, reserve. Binding is the caller's."""

import random
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.columns import Mask
from berth.objects.pod import Pod
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.decision import Decision, Explanation, Ranked, Rejected
from berth.schedule.core.framework import FilterPlugin, Profile, Rejection, Scores
from berth.schedule.core.preparation import Prepared, Preparer

GATED = "Scheduling is blocked due to non-empty scheduling gates"
NO_NODES = "no nodes available to schedule pods"


_Verdict: TypeAlias = tuple[FilterPlugin[Any], list[Rejection]]
_Opinion: TypeAlias = tuple[str, int, Scores]
"""A plugin's name, weight and scores."""


class Scheduler:
    def __init__(self, cluster: Cluster, profile: Profile, seed: int = 0) -> None:
        self.cluster = cluster
        self._prepare = Preparer(cluster, profile).prepare
        self._random = random.Random(seed)

    def decide(self, pod: Pod, *, explain: bool = False) -> Decision:
        """Where the pod would go. The cluster stays as it is."""
        return self._decide(pod, self._prepare(pod), explain)

    def schedule(self, pod: Pod, *, explain: bool = False) -> Decision:
        """Decide, and reserve the node and the volumes, so that later decisions count the pod."""
        prepared = self._prepare(pod)
        decision = self._decide(pod, prepared, explain)
        if decision.chosen:
            self.cluster.place(pod.key, prepared.footprint, decision.chosen.node)
            for binding in decision.claims:
                self.cluster.storage.hold(binding)
        return decision

    def _decide(self, pod: Pod, prepared: Prepared, explain: bool) -> Decision:
        nodes = self.cluster.nodes
        if pod.spec.scheduling_gates:
            return self._refuse(GATED, Change.NOTHING, explain)
        if not nodes.count:
            return self._refuse(NO_NODES, Change.NODE, explain)
        if prepared.refusal:
            plugin, reason = prepared.refusal
            return self._refuse(self._unavailable([reason]), plugin.retry_on, explain)

        verdicts = [(plugin, list(plugin.filter(state))) for plugin, state in prepared.filters]
        feasible = _feasible(nodes.present, verdicts)
        count = int(np.count_nonzero(feasible))
        if not count:
            return self._diagnose(verdicts, explain)

        opinions = [
            (plugin.name, weight, scores)
            for plugin, state, weight in (prepared.scorers if count > 1 else ())
            if (scores := plugin.score(state, feasible)) is not None
        ]
        totals = _totals(opinions, feasible)
        row = self._take_best(totals)
        return Decision(
            nodes=nodes.count,
            feasible=count,
            chosen=self._ranked(row, opinions),
            runner_up=self._ranked(int(totals.argmax()), opinions) if count > 1 else None,
            claims=tuple(
                [claim for plugin, state in prepared.filters for claim in plugin.reserve(state, row)]
            ),
            explanation=Explanation(self._ranking(row, totals, opinions), self._rejected(verdicts))
            if explain
            else None,
        )

    def _take_best(self, totals: NDArray[np.int32]) -> int:
        """One of the highest rows, at random. It is struck from `totals`."""
        tied = (totals == totals[totals.argmax()]).nonzero()[0]
        row: int = tied.item(int(self._random.random() * len(tied)))
        totals[row] = 0
        return row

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
            for plugin, rejections in verdicts:
                reached = unblamed
                for rejection in rejections:
                    if rejection.before_filters != early:
                        continue
                    blamed = rejection.nodes & (reached if plugin.gives_every_reason else unblamed)
                    if np.count_nonzero(blamed):
                        unblamed = unblamed & ~blamed
                        yield plugin, rejection.reason, blamed


def _feasible(present: Mask, verdicts: list[_Verdict]) -> Mask:
    feasible = present
    for _, rejections in verdicts:
        for rejection in rejections:
            feasible = feasible > rejection.nodes  # "and not", in one pass
    return feasible


def _totals(opinions: list[_Opinion], feasible: Mask) -> NDArray[np.int32]:
    """Ranks the rows: above zero where feasible, else zero. Scores that are equal everywhere are left out."""
    totals = ones = feasible.astype(np.int32)
    for _, weight, scores in opinions:
        if not isinstance(scores, int):
            totals = totals + (scores if weight == 1 else weight * scores)
    totals *= ones
    return totals
