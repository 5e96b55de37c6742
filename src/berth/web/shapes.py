"""Bodies of requests and answers. They are dataclasses, from which OpenAPI and MCP get their schemas."""
# ruff: noqa: N815 (the names are those on the wire)

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from berth.optimize.plan import OptimizedPlan


class _Exact:
    """A misspelt field is refused. Dropped, it could turn into a plan that takes workloads down."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}


@dataclass
class Named(_Exact):
    name: str


@dataclass
class ClusterOffer(_Exact):
    name: str
    availablePolicies: list[Named] = field(default_factory=list)


@dataclass
class Preference(_Exact):
    addOnPlacementScore: str
    scoreDimensionFormat: str = "${app};${device}"


@dataclass
class OptimizeRequest(_Exact):
    clusters: list[ClusterOffer]
    targetWorkloads: list[Named]
    preference: Preference
    namespace: str = "default"


@dataclass
class Optimized:
    status: str
    objective_value: float
    output_yaml: str
    applied: bool
    plan: OptimizedPlan


@dataclass
class ResetRequest(_Exact):
    namespace: str = "default"


@dataclass
class Items:
    items: list[dict[str, Any]]


@dataclass
class PlanRequest(_Exact):
    manifests: str = ""
    """YAML or JSON, which is added to what the cluster has."""
    profile: str = ""
    """A built-in one, such as gpu-packing. Default: those that the cluster's schedulers run."""


@dataclass
class Planned:
    pods: list[dict[str, Any]]
    placements: list[dict[str, Any]]
    jobs: list[dict[str, Any]]
    """Empty unless a queued Job was added."""
    warnings: list[str]
    errors: list[str]


@dataclass
class ForecastRequest(_Exact):
    table: str
    horizon: int
    quantile: float = 0.9


@dataclass
class Step:
    timestamp: datetime
    value: float
    upper: float


@dataclass
class Forecasts:
    series: dict[str, list[Step]]
    """By the table's value columns."""
