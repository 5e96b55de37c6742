"""The status that the disruption controller would give a new PodDisruptionBudget."""

import re

from msgspec.structs import replace

from berth.api.codec import FieldError
from berth.api.disruption_budget import BudgetStatus, PodDisruptionBudget
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.footprint import PodQuery


def with_status(budget: PodDisruptionBudget, cluster: Cluster) -> PodDisruptionBudget:
    """Every bound pod counts as healthy, and they are all that is expected. Raises FieldError."""
    spec = budget.spec
    if spec.min_available is not None and spec.max_unavailable is not None:
        raise FieldError("spec", "minAvailable and maxUnavailable are both set; remove one")
    if spec.selector is None:
        return budget
    spec.selector.validate("spec.selector")
    query = PodQuery(spec.selector.requirements, (budget.namespace,), include_terminating=False)
    pods = int(cluster.pods.column(query).sum())
    if spec.max_unavailable is not None:
        allowed = _count("spec.maxUnavailable", spec.max_unavailable, pods)
    else:
        allowed = pods - _count("spec.minAvailable", spec.min_available or 0, pods)
    return replace(budget, status=BudgetStatus(max(allowed, 0)))


def _count(field: str, written: int | str, pods: int) -> int:
    if isinstance(written, int) and written >= 0:
        return written
    if not (percent := re.fullmatch(r"(100|[0-9]{1,2})%", str(written))):
        raise FieldError(
            field, f"cannot be {written!r}; write a number of pods without quotes, or a percentage"
        )
    return -(-pods * int(percent[1]) // 100)
