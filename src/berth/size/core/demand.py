"""The demand for one resource, now and within the boot time."""

import math
from collections import Counter

from msgspec.structs import replace

from berth.api.sizing import GPU
from berth.size.core import rule
from berth.size.core.plan import SCALE, PolicyPlan, ResourceDemand
from berth.size.core.snapshot import Amounts, ClusterSnapshot, NodeView, amounts

_IDLE_SHARE = 0.1
_MOST = 1e18


def demand_of(plan: PolicyPlan, name: str, running: int, used: int | None, waiting: int) -> ResourceDemand:
    """The rule, without its hold."""
    latest, forecast = plan.forecasts.latest.get(name, 0), plan.forecasts.peaks.get(name, rule.NO_HISTORY)
    if forecast.peak is not None:
        peak = min(forecast.peak * SCALE[name], _MOST) if 0 <= forecast.peak < math.inf else None
        forecast = replace(forecast, peak=peak)
    current: float = max(running, used or 0) + waiting
    if 0 <= latest < math.inf:
        current = max(current, min(latest * SCALE[name], _MOST))
    need = rule.need(replace(plan.policy.spec, hold_seconds=0), rule.Bounds(), current, forecast, (), 0)
    assert need.wanted is not None
    # Or 5% on top of one full node's GPUs would buy a second node.
    wanted = max(math.floor(need.wanted + 1e-6), math.ceil(current)) if name == GPU else need.wanted
    use = None if name == GPU else used
    return ResourceDemand(running, use, waiting, current, forecast, wanted, need.decided_by)


def usage_of(snapshot: ClusterSnapshot, node: NodeView) -> Amounts:
    """What an empty node's own system uses is no demand, or the last node could never go."""
    if node.name not in snapshot.usage:
        return Counter()
    use = amounts(snapshot.usage[node.name]) - snapshot.overhead(node)
    if snapshot.workload(node.name):
        return use
    size = amounts(node.allocatable)
    reserved = amounts(node.status.capacity) - size
    return Counter({name: n for name, n in use.items() if n - reserved[name] > _IDLE_SHARE * size[name]})
