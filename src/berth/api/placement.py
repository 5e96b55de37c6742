"""Placement and PlacementDecision. Every field of the CRDs is declared.

Decoding refuses what the CRDs refuse. What they accept, yet cannot be followed, is found in `policy`.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from berth.api.managed_clusters import EFFECTS, GROUP, Conditions, Effect
from berth.api.meta import Int32, Model, Object, Resource, Time, object_key
from berth.api.schema import (
    REQUIRED,
    Key,
    Value,
    check_choice,
    check_key,
    check_shape,
    check_within,
    defaulting_to,
    one_of,
    shaped,
    within,
)
from berth.api.selectors import LabelSelector, Requirement

PLACEMENT_LABEL = f"{GROUP}/placement"
GROUP_NAME_LABEL = f"{GROUP}/decision-group-name"
GROUP_INDEX_LABEL = f"{GROUP}/decision-group-index"
DISABLE_ANNOTATION = f"{GROUP}/experimental-scheduling-disable"
SELECTED_AT_ANNOTATION = "berth.dev/selected-at"
"""On a PlacementDecision, under a dwell time: a JSON map from each cluster to when it was selected."""

MAX_WEIGHT = 10
COORDINATE_TYPES = ("BuiltIn", "AddOn")
SORT_ORDERS = ("ClusterName", "Score")
TOPOLOGY_KEY_TYPES = ("Label", "Claim")
UNSATISFIABLE_ACTIONS = ("DoNotSchedule", "ScheduleAnyway")
_GROUP_NAME = "^[a-zA-Z0-9][-A-Za-z0-9_.]{0,61}[a-zA-Z0-9]$"
_INTERVAL = "^[0-9]+[hms]$"
_GROUP_SIZE = "^((100|[1-9][0-9]{0,1})%|[1-9][0-9]*)$"


class ClaimSelector(Model):
    match_expressions: tuple[Requirement, ...] = ()


class CelSelector(Model):
    cel_expressions: tuple[str, ...] = ()


class GroupClusterSelector(Model):
    label_selector: LabelSelector = LabelSelector()
    claim_selector: ClaimSelector = ClaimSelector()


class ClusterSelector(GroupClusterSelector):
    cel_selector: CelSelector = CelSelector()


class Predicate(Model):
    required_cluster_selector: ClusterSelector = ClusterSelector()


class PlacementToleration(Model):
    key: Key = ""
    operator: str = "Equal"
    value: Value = ""
    effect: Effect | None = None
    toleration_seconds: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None

    def __post_init__(self) -> None:
        if self.key:
            check_key("key", self.key)
        if self.effect is not None:
            check_choice("effect", self.effect, EFFECTS)


class AddOnScore(Model):
    resource_name: str
    score_name: str


class ScoreCoordinate(Model):
    type: Annotated[str, one_of(COORDINATE_TYPES), REQUIRED] = "BuiltIn"
    built_in: str = ""
    add_on: AddOnScore | None = None

    def __post_init__(self) -> None:
        check_choice("type", self.type, COORDINATE_TYPES)


class PrioritizerConfig(Model):
    score_coordinate: ScoreCoordinate
    weight: Annotated[int, within(MAX_WEIGHT)] = 1

    def __post_init__(self) -> None:
        check_within("weight", self.weight, MAX_WEIGHT)


class PrioritizerPolicy(Model):
    mode: str = "Additive"
    configurations: tuple[PrioritizerConfig, ...] = ()


class DecisionGroup(Model):
    group_name: Annotated[str, shaped(_GROUP_NAME)]
    group_cluster_selector: GroupClusterSelector

    def __post_init__(self) -> None:
        fix = "2 to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
        check_shape("groupName", self.group_name, _GROUP_NAME, fix)


class GroupStrategy(Model):
    decision_groups: tuple[DecisionGroup, ...] = ()
    clusters_per_decision_group: Int32 | Annotated[str, shaped(_GROUP_SIZE)] = "100%"

    def __post_init__(self) -> None:
        if isinstance(size := self.clusters_per_decision_group, str):
            fix = "a number of clusters, or a whole percentage from 1% to 100%"
            check_shape("clustersPerDecisionGroup", size, _GROUP_SIZE, fix)


class DecisionStrategy(Model):
    group_strategy: GroupStrategy = GroupStrategy()


class SpreadConstraintsTerm(Model):
    topology_key: Key
    topology_key_type: Annotated[str, one_of(TOPOLOGY_KEY_TYPES)]
    max_skew: Annotated[int, Meta(ge=1, lt=2**31)] = 1
    when_unsatisfiable: Annotated[str, one_of(UNSATISFIABLE_ACTIONS)] = "ScheduleAnyway"

    def __post_init__(self) -> None:
        check_key("topologyKey", self.topology_key)
        check_choice("topologyKeyType", self.topology_key_type, TOPOLOGY_KEY_TYPES)
        check_choice("whenUnsatisfiable", self.when_unsatisfiable, UNSATISFIABLE_ACTIONS)

    @property
    def is_hard(self) -> bool:
        return self.when_unsatisfiable == "DoNotSchedule"


class SpreadPolicy(Model):
    spread_constraints: Annotated[tuple[SpreadConstraintsTerm, ...], Meta(max_length=8)] = ()


class PlacementSpec(Model):
    cluster_sets: tuple[str, ...] = ()
    number_of_clusters: Int32 | None = None
    predicates: tuple[Predicate, ...] = ()
    tolerations: tuple[PlacementToleration, ...] = ()
    prioritizer_policy: PrioritizerPolicy = PrioritizerPolicy()
    decision_strategy: DecisionStrategy = DecisionStrategy()
    spread_policy: SpreadPolicy = SpreadPolicy()
    sort_by: Annotated[str, one_of(SORT_ORDERS)] = "ClusterName"
    score_rate_limit: Annotated[str, shaped(_INTERVAL)] = "1m"

    def __post_init__(self) -> None:
        check_choice("sortBy", self.sort_by, SORT_ORDERS)
        check_shape("scoreRateLimit", self.score_rate_limit, _INTERVAL, "a time such as 30s, 5m or 1h")


class DecisionGroupStatus(Model, omit_defaults=False):  # OCM writes every field.
    decision_group_index: Int32 | None = None
    decision_group_name: str = ""
    decisions: tuple[str, ...] = ()
    cluster_count: Annotated[Int32, defaulting_to(0)] = 0


class PlacementStatus(Model):
    number_of_selected_clusters: Int32 | None = None
    decision_groups: tuple[DecisionGroupStatus, ...] = ()
    conditions: Conditions = ()
    last_score_update_time: Time | None = None

    @property
    def observed_generation(self) -> int:
        return next(
            (each.observed_generation for each in self.conditions if each.type == "PlacementSatisfied"), 0
        )


class Placement(Object):
    resource = Resource(f"{GROUP}/v1beta1", "Placement", "placements")
    spec: PlacementSpec
    status: PlacementStatus = PlacementStatus()

    @property
    def scheduling_disabled(self) -> bool:
        """Whether OCM's controller leaves its decisions alone."""
        return self.metadata.annotations.get(DISABLE_ANNOTATION) == "true"


class ClusterDecision(Model):
    cluster_name: str
    reason: str
    score: int | None = None


class PlacementDecisionStatus(Model):
    decisions: tuple[ClusterDecision, ...]


class PlacementDecision(Object):
    resource = Resource(f"{GROUP}/v1beta1", "PlacementDecision", "placementdecisions")
    status: PlacementDecisionStatus | None = None

    @property
    def placement_key(self) -> str:
        return object_key(self.namespace, self.metadata.labels.get(PLACEMENT_LABEL, ""))

    @property
    def entries(self) -> tuple[ClusterDecision, ...]:
        return self.status.decisions if self.status else ()

    @property
    def clusters(self) -> list[str]:
        return [decision.cluster_name for decision in self.entries]

    def selected_at(self) -> dict[str, datetime]:
        """For those of its clusters that have a time that can be read."""
        if not (text := self.metadata.annotations.get(SELECTED_AT_ANNOTATION)):
            return {}
        try:
            times = msgspec.json.decode(text, type=dict[str, Time])
        except msgspec.DecodeError:
            return {}
        return {name: times[name] for name in self.clusters if name in times}


def selected_at_json(times: Mapping[str, datetime]) -> str:
    return msgspec.json.encode(times, order="sorted").decode()
