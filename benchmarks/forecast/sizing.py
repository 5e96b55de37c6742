"""The last 30% of a series, scaled to a mean of 50 nodes that boot in ten minutes. A fit lasts a day.

In hindsight, each policy gets its cheapest settings that leave at most 1% of the rows short.
"""

import math
from typing import NamedTuple

import numpy as np

from berth.api.sizing import RuleSettings
from berth.forecast.history import History
from berth.size.core import replay, rule
from berth.size.core.replay import ReplayedGroup, Run
from berth.size.core.rule import ForecastPeak

MEAN_NODES, MOST_SHORT = 50, 0.01
HOLD_STEPS = 1, 2, 6, 12, 36
QUANTILES = 0.5, 0.7, 0.8, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999
GROUP = ReplayedGroup({"demand": 1}, least=1)


class Sizing(NamedTuple):
    """Node-hours are over perfect sizing's."""

    best_reactive: float
    best_policy: float
    default_reactive: float
    default_reactive_short: float
    default_policy: float
    default_policy_short: float
    reactive_as_short: float
    """The best reactive policy, in hindsight, that is short no more often than the default policy."""
    forecasting: float
    """The share of the time in which the default policy uses its forecast."""


def measure(history: History) -> Sizing:
    first = 7 * len(history) // 10
    history = History(
        history.start, history.step, history.values * MEAN_NODES / history.values[first:].mean()
    )
    demand, boot = history[first:], rule.boot_steps(RuleSettings(), history.step)
    models = list(replay.past_models(RuleSettings(), history, first))
    perfect = replay.judged(replay.perfect(GROUP, demand.values, boot), demand, boot).node_hours

    def outlooks(quantile: float) -> list[ForecastPeak]:
        settings = RuleSettings(quantile=quantile)
        parts = (replay.peaks_over(settings, model, history, rows) for model, rows in models)
        return [each for part in parts for some in part for each in some]

    def run(settings: RuleSettings, seen: list[ForecastPeak]) -> Run:
        nodes = replay.sized(settings, GROUP, {"demand": demand.values}, {"demand": seen}, history.step)
        return replay.judged(nodes, demand, boot)

    def cheapest(seen: list[ForecastPeak], most_short: float = MOST_SHORT) -> float:
        costs = []
        for steps in HOLD_STEPS:
            low, high, cost = 0.0, math.log(100), math.inf
            for _ in range(14):  # More headroom is never short more often, so halve the range.
                middle = (low + high) / 2
                result = run(
                    RuleSettings(hold_seconds=int(steps * history.step), headroom=math.expm1(middle)), seen
                )
                if result.short_share <= most_short:
                    high, cost = middle, result.node_hours
                else:
                    low = middle
            costs.append(cost)
        return min(costs) / perfect

    blind, seen = [rule.DISABLED] * len(demand), outlooks(RuleSettings().quantile)
    reactive, policy = run(RuleSettings(), blind), run(RuleSettings(), seen)
    return Sizing(
        cheapest(blind),
        min(cheapest(outlooks(quantile)) for quantile in QUANTILES),
        reactive.node_hours / perfect,
        reactive.short_share,
        policy.node_hours / perfect,
        policy.short_share,
        cheapest(blind, policy.short_share),
        float(np.mean([each.peak is not None for each in seen])),
    )
