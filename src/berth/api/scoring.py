"""The kinds that define scores, what the hub sends to agents, and how agents report back.

Every field of the Dynamic Scoring Framework's CRDs is declared.

Down: a ManifestWork in each cluster's namespace holds a ConfigMap, whose keys are JSON arrays.
Up: see `SCORED`.
"""

import re
from typing import Annotated, TypeAlias

from msgspec import Meta, field

from berth.api.managed_clusters import ConditionsStatus, ObservedCondition
from berth.api.meta import Model, Object, Resource
from berth.api.schema import DNS_NAME, check_choice, check_shape, one_of, shaped
from berth.api.scorer_protocol import NO_SOURCE, PROMETHEUS

GROUP = "dynamic-scoring.open-cluster-management.io"
FINALIZER = f"{GROUP}/dynamic-scoring-config-finalizer"
CONFIG_NAME = "dynamic-scoring-config"
"""Of the one DynamicScoringConfig that acts, and of the ConfigMap."""
WORK_NAME = "dynamic-scoring-config-manifestwork"

SUMMARIES_KEY = "summaries"
"""Summary entries. The only key that upstream's agent reads; the other two are left out when empty."""
OPTIONS_KEY = "berth.scorerOptions"
"""ScorerOptions entries."""
METRIC_SCORES_KEY = "berth.metricScores"
"""MetricEntry entries."""

SCORED = "Scored"
"""The condition that an agent keeps on each AddOnPlacementScore of its own. False gives the reason.

Such an object has KIND_LABEL and SCORE_ANNOTATION, and its namespace names the cluster. A score that has no
object to write (its destination is None, or another publisher has the name) reports through one called
`report_name(...)`, which has no scores and exists only while the condition is False.

An agent can write nothing outside its cluster's namespace. So the hub copies each reason to the scorer: into
its status, and into an Event, since upstream's CRD drops conditions.
"""
KIND_LABEL = "berth.dev/score-kind"
"""DynamicScorer, MetricScore or RESOURCE_USAGE_KIND."""
SCORE_ANNOTATION = "berth.dev/score"
"""`Summary.score_name` or `MetricEntry.name`: the name that masks and `ds_score_name` use."""
AGENT_MANAGER = "berth-agent"
"""The agent's field manager. It leaves alone any score that another manager has written."""

RESOURCE_USAGE_KIND = "ResourceUsage"
RESOURCE_USAGE_NAME = "resource-usage-score"

TO_PLACEMENT_SCORE = "AddOnPlacementScore"
NOWHERE = "None"
DEFAULT_FORMAT = "${scoreName}"

SYNC_MODES = ("Full", "None")
LOCATIONS = ("Internal", "External")
DESTINATIONS = (TO_PLACEMENT_SCORE, NOWHERE)
HEALTH_STATES = ("Active", "Inactive", "Unknown")
ITEM_AGGREGATIONS = ("Last", "Min", "Max", "Mean")
AGGREGATIONS = ("Mean", "Min", "Max", "Sum")

DAY = 86_400
MAX_POINTS = 11_000
"""Of one series. Prometheus refuses more."""

_SOURCE_TYPE = "^([Pp][Rr][Oo][Mm][Ee][Tt][Hh][Ee][Uu][Ss]|[Nn][Oo][Nn][Ee])$"
_OBJECT_NAME = f"^{DNS_NAME}$"
BASE_URL = r"^https?://[^\s/?#@]+(/[^\s?#]*)?$"

Aggregation: TypeAlias = Annotated[str, one_of(AGGREGATIONS)]


class SecretRef(Model):
    """A Secret in the agent's namespace, on each managed cluster."""

    name: str
    key: str


class Auth(Model):
    token_secret_ref: SecretRef


class QueryParams(Model):
    query: str
    range: int
    step: int


class ScoreParams(Model):
    name: str
    interval: int


class SourceSpec(Model):
    type: Annotated[str, shaped(_SOURCE_TYPE)] | None = None
    host: str = ""
    path: str = ""
    params: QueryParams | None = None
    auth: Auth | None = None

    def __post_init__(self) -> None:
        if self.type is not None:
            check_shape("type", self.type, _SOURCE_TYPE, f"{PROMETHEUS} or {NO_SOURCE}")


class ScoringSpec(Model):
    host: str = ""
    path: str = ""
    params: ScoreParams | None = None
    auth: Auth | None = None


class DynamicScorerSpec(Model):
    description: str
    config_url: str = field(name="configURL")
    config_sync_mode: Annotated[str, one_of(SYNC_MODES)]
    location: Annotated[str, one_of(LOCATIONS)] | None = None
    score_destination: Annotated[str, one_of(DESTINATIONS)] | None = None
    score_dimension_format: str = ""
    source: SourceSpec = SourceSpec()
    scoring: ScoringSpec = ScoringSpec()

    def __post_init__(self) -> None:
        check_choice("configSyncMode", self.config_sync_mode, SYNC_MODES)
        if self.location is not None:
            check_choice("location", self.location, LOCATIONS)
        if self.score_destination is not None:
            check_choice("scoreDestination", self.score_destination, DESTINATIONS)


class SyncedSource(Model):
    path: str
    params: QueryParams
    type: str = ""
    host: str = ""


class SyncedScoring(Model):
    path: str
    params: ScoreParams
    host: str = ""


class SyncedConfig(Model):
    """A `/config` body. Upstream's CRD requires most fields, so gaps are written as "" and 0."""

    name: str
    description: str
    source: SyncedSource
    scoring: SyncedScoring


class DynamicScorerStatus(Model):
    health_status: Annotated[str, one_of(HEALTH_STATES)]
    last_synced_config: SyncedConfig | None = None
    conditions: tuple[ObservedCondition, ...] = ()
    observed_generation: int = 0


class DynamicScorer(Object):
    """A scoring API, and the query whose series each cluster sends to it."""

    resource = Resource(f"{GROUP}/v1alpha1", "DynamicScorer", "dynamicscorers")
    spec: DynamicScorerSpec
    status: DynamicScorerStatus | None = None


class Mask(Model):
    """Keeps one score from one cluster."""

    cluster_name: str
    score_name: str


class DynamicScoringConfigSpec(Model):
    masks: tuple[Mask, ...] = ()


class ObservedStatus(ConditionsStatus):
    observed_generation: int = 0


class DynamicScoringConfig(Object):
    """Sends the scorers of its namespace to the clusters."""

    resource = Resource(f"{GROUP}/v1alpha1", "DynamicScoringConfig", "dynamicscoringconfigs")
    spec: DynamicScoringConfigSpec = DynamicScoringConfigSpec()
    status: ObservedStatus = ObservedStatus()


class Window(Model):
    """Looks back over `seconds`, and reduces each series to one value."""

    seconds: Annotated[int, Meta(ge=1, le=31 * DAY)]
    step_seconds: Annotated[int, Meta(ge=1, le=DAY)] = 60
    aggregation: Aggregation = "Mean"

    def __post_init__(self) -> None:
        check_choice("aggregation", self.aggregation, AGGREGATIONS)


class Forecast(Model):
    """Reduces each series to the worst value that it may reach within `seconds`."""

    seconds: Annotated[int, Meta(ge=1, le=7 * DAY)]
    quantile: Annotated[float, Meta(ge=0.5, le=0.9999)] = 0.9
    history_seconds: Annotated[int, Meta(ge=1, le=366 * DAY)] = 14 * DAY
    step_seconds: Annotated[int, Meta(ge=1, le=DAY)] = 300


class PrometheusSpec(Model):
    url: Annotated[str, shaped(BASE_URL)] | None = None
    """Without one, the agent's own `--prometheus`."""
    token_secret_ref: SecretRef | None = None

    def __post_init__(self) -> None:
        if self.url is not None and not re.fullmatch(BASE_URL, self.url):
            raise ValueError("url must look like http://prometheus:9090, with no password or query in it")


class Destination(Model):
    """As a Placement's `addOn` names it. Each defaults to the MetricScore's name."""

    resource_name: Annotated[str, Meta(max_length=253), shaped(_OBJECT_NAME)] | None = None
    score_name: Annotated[str, Meta(min_length=1, max_length=253)] | None = None

    def __post_init__(self) -> None:
        if self.resource_name is not None:
            check_shape(
                "resourceName", self.resource_name, _OBJECT_NAME, "lower-case letters, digits and '-'"
            )


class MetricScoreSpec(Model):
    query: Annotated[str, Meta(min_length=1, max_length=16_384)]
    worst: float
    """The value that scores -100."""
    best: float
    """The value that scores 100. It may be the lower of the two."""
    aggregation: Aggregation = "Mean"
    """Over the series."""
    window: Window | None = None
    forecast: Forecast | None = None
    interval_seconds: Annotated[int, Meta(ge=1, le=DAY)] = 30
    prometheus: PrometheusSpec = PrometheusSpec()
    destination: Destination = Destination()

    def __post_init__(self) -> None:
        check_choice("aggregation", self.aggregation, AGGREGATIONS)

    @property
    def problem(self) -> str:
        """What a schema cannot refuse. Such an object can still be read, so that its status can say this."""
        if self.worst == self.best:
            return f"spec.worst and spec.best are both {self.best:g}; make them differ"
        if self.window and self.window.seconds > self.window.step_seconds * MAX_POINTS:
            return f"spec.window has over {MAX_POINTS:,} steps, which Prometheus refuses; raise stepSeconds"
        if ahead := self.forecast:
            if self.window:
                return "spec.window and spec.forecast are both set; keep one"
            if ahead.history_seconds > ahead.step_seconds * MAX_POINTS:
                return f"spec.forecast has over {MAX_POINTS:,} steps of history; raise stepSeconds"
            if ahead.seconds > ahead.history_seconds or ahead.step_seconds > ahead.history_seconds:
                return "spec.forecast.historySeconds is under its seconds or stepSeconds; raise it"
        return ""


class MetricEntry(Model):
    """A MetricScore as an agent gets it."""

    name: str
    spec: MetricScoreSpec

    @property
    def resource_name(self) -> str:
        return self.spec.destination.resource_name or self.name

    @property
    def item_name(self) -> str:
        return self.spec.destination.score_name or self.name


class MetricScore(Object):
    """A score made from one PromQL query, with no scoring API."""

    resource = Resource("berth.dev/v1alpha1", "MetricScore", "metricscores")
    spec: MetricScoreSpec
    status: ObservedStatus = ObservedStatus()

    @property
    def entry(self) -> MetricEntry:
        return MetricEntry(self.name, self.spec)


class Summary(Model):
    """A DynamicScorer as an agent gets it. No field has a default, so that all are written."""

    name: str
    score_name: str
    source_type: str
    source_endpoint: str
    source_endpoint_auth_name: str
    source_endpoint_auth_key: str
    source_query: str
    source_range: int
    source_step: int
    scoring_endpoint: str
    scoring_interval: int
    scoring_endpoint_auth_name: str
    scoring_endpoint_auth_key: str
    location: str
    score_destination: str
    score_dimension_format: str


class ScorerOptions(Model):
    """What berth adds to the Summary that has this `score_name`."""

    score_name: str
    aggregation: str = "Last"
    withhold_source_token: bool = False
    """`/config` chose a host that the DynamicScorer neither names nor allows."""
    withhold_scoring_token: bool = False

    def __post_init__(self) -> None:
        check_choice("aggregation", self.aggregation, ITEM_AGGREGATIONS)


def object_name(score_name: str) -> str:
    """The name of the AddOnPlacementScore of a DynamicScorer's score."""
    name = re.sub(r"[^a-z0-9.]+", "-", score_name.lower())
    name = re.sub(r"[-.]*\.[-.]*", ".", name)  # No object can have `a..b` or `a-.b` for a name.
    return name.strip("-.")[:253].rstrip("-.") or "score"


def report_name(resource_name: str) -> str:
    return f"{resource_name[:240].rstrip('-.')}.berth-report"
