"""Prefers cheap nodes, and keeps pods off those above a price. A node's label says its cents an hour."""

from berth.schedule.extension import (
    MAX_SCORE,
    Arguments,
    FilterPlugin,
    Rejection,
    ScorePlugin,
    share_of_highest,
)


class NodePrice(FilterPlugin, ScorePlugin):
    class Args(Arguments):
        label: str = "example.com/cents"
        max_cents: int = 1000

    def pre_filter(self, pod, footprint):
        prices = self.nodes.labels.column(self.args.label)
        return prices.map(lambda cents: min(int(cents), 10**9) if cents and cents.isdecimal() else 0)

    def filter(self, cents):
        yield Rejection("node(s) cost too much", cents > self.args.max_cents)

    pre_score = pre_filter

    def score(self, cents, feasible):
        return MAX_SCORE - share_of_highest(cents, feasible)
