"""Scores each node by how idle its CPUs were at their busiest. Run: python idle_cpu.py PORT"""

import sys

from berth.scorers import Scorer, Series, per_series, serve


def idle_percent(series: Series) -> float:
    return 100 * series.values.min()


QUERY = 'avg by (node) (rate(node_cpu_seconds_total{mode="idle"}[5m]))'
serve(Scorer(name="idle-cpu", query=QUERY, score=per_series(idle_percent)), port=int(sys.argv[1]))
