"""PodDisruptionBudgets."""

from msgspec import field

from berth.api.meta import Int32, Model, Object, Resource
from berth.api.selectors import LabelSelector


class BudgetSpec(Model):
    selector: LabelSelector | None = None
    min_available: Int32 | str | None = None
    max_unavailable: Int32 | str | None = None


class BudgetStatus(Model):
    disruptions_allowed: Int32 = 0
    disrupted_pods: dict[str, str] = field(default_factory=dict)
    """By name, the evictions that `disruptions_allowed` has already counted."""


class PodDisruptionBudget(Object):
    resource = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = field(default_factory=BudgetStatus)
