"""A Placement's spec, checked and compiled once, whatever the fleet holds."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from berth.api.codec import FieldError
from berth.api.placement import (
    AddOnScore,
    GroupClusterSelector,
    Placement,
    PlacementSpec,
    PlacementToleration,
    PrioritizerPolicy,
    ScoreCoordinate,
)
from berth.api.selectors import Selector
from berth.place.core.options import DWELL, PlacementOptions, options_of

if TYPE_CHECKING:
    from berth.place.core.cel import Program

BUILT_INS = ("Steady", "Balance", "ResourceAllocatableCPU", "ResourceAllocatableMemory")
MAX_NAME = 63
_GROUP_STRATEGY = "spec.decisionStrategy.groupStrategy"


@dataclass(frozen=True)
class Match:
    """What a predicate or a decision group asks of a cluster. All of it must hold."""

    labels: Selector
    claims: Selector
    programs: tuple["Program", ...] = ()


@dataclass(frozen=True)
class Prioritizer:
    source: str | AddOnScore
    weight: int

    @cached_property
    def name(self) -> str:
        if isinstance(self.source, str):
            return self.source
        return f"AddOn/{self.source.resource_name}/{self.source.score_name}"


@dataclass(frozen=True)
class CompiledPlacement:
    predicates: tuple[Match, ...] = ()
    tolerations: tuple[PlacementToleration, ...] = ()
    prioritizers: tuple[Prioritizer, ...] = ()
    groups: tuple[tuple[str, Match], ...] = ()
    group_size: int | str = "100%"
    warnings: tuple[str, ...] = ()
    misconfiguration: str | None = None
    """The field that cannot be followed, and the fix. With one, no decision is made."""

    @cached_property
    def balances(self) -> bool:
        return any(each.source == "Balance" for each in self.prioritizers)

    @cached_property
    def scored_by(self) -> frozenset[str]:
        """The AddOnPlacementScores that its prioritizers name."""
        return frozenset(
            each.source.resource_name for each in self.prioritizers if not isinstance(each.source, str)
        )

    def reads_score(self, name: str) -> bool:
        """Whether a change to an AddOnPlacementScore of this name can change the answer."""
        return name in self.scored_by or any(
            program.may_read(name) for predicate in self.predicates for program in predicate.programs
        )


def policy_for(placement: Placement) -> tuple[CompiledPlacement, PlacementOptions]:
    policy, annotations = policy_of(placement.spec), placement.metadata.annotations
    try:
        if len(placement.name) > MAX_NAME:
            raise FieldError(
                "metadata.name",
                f"is too long for a label of its decisions; use {MAX_NAME} characters or fewer",
            )
        return policy, options_of(
            annotations
        ) if annotations and not policy.misconfiguration else PlacementOptions()
    except FieldError as error:
        return CompiledPlacement(
            tolerations=policy.tolerations, warnings=policy.warnings, misconfiguration=str(error)
        ), PlacementOptions()


@lru_cache(maxsize=4096)
def policy_of(spec: PlacementSpec) -> CompiledPlacement:
    warnings = tuple(_warnings(spec))
    strategy = spec.decision_strategy.group_strategy
    try:
        _check_counts(spec)
        _check_tolerations(spec.tolerations)
        return CompiledPlacement(
            tuple(_predicates(spec)),
            spec.tolerations,
            tuple(_prioritizers(spec.prioritizer_policy)),
            tuple(_groups(spec)),
            strategy.clusters_per_decision_group,
            warnings,
        )
    except FieldError as error:
        return CompiledPlacement(tolerations=spec.tolerations, warnings=warnings, misconfiguration=str(error))


def _check_counts(spec: PlacementSpec) -> None:
    if (spec.number_of_clusters or 0) < 0:
        raise FieldError("spec.numberOfClusters", "is negative; write 0 or more, or leave it out for all")
    size = spec.decision_strategy.group_strategy.clusters_per_decision_group
    if isinstance(size, str) and not size.endswith("%"):
        raise FieldError(
            f"{_GROUP_STRATEGY}.clustersPerDecisionGroup",
            f"{size!r} is text but not a percentage; remove the quotes, or add %",
        )


def _check_tolerations(tolerations: tuple[PlacementToleration, ...]) -> None:
    for index, toleration in enumerate(tolerations):
        field = f"spec.tolerations[{index}]"
        if not toleration.key and toleration.operator != "Exists":
            raise FieldError(f"{field}.key", "is empty; name a taint, or write operator: Exists for any key")
        if toleration.value and toleration.operator == "Exists":
            raise FieldError(f"{field}.value", "Exists takes no value; remove it, or write operator: Equal")


def _predicates(spec: PlacementSpec) -> Iterator[Match]:
    for index, predicate in enumerate(spec.predicates):
        selector = predicate.required_cluster_selector
        field = f"spec.predicates[{index}].requiredClusterSelector"
        programs: tuple[Program, ...] = ()
        if expressions := selector.cel_selector.cel_expressions:
            from berth.place.core.cel import compile_selector

            programs = compile_selector(expressions, f"{field}.celSelector.celExpressions")
        yield _match(selector, field, programs)


def _groups(spec: PlacementSpec) -> Iterator[tuple[str, Match]]:
    for index, group in enumerate(spec.decision_strategy.group_strategy.decision_groups):
        field = f"{_GROUP_STRATEGY}.decisionGroups[{index}].groupClusterSelector"
        yield group.group_name, _match(group.group_cluster_selector, field)


def _match(selector: GroupClusterSelector, field: str, programs: tuple["Program", ...] = ()) -> Match:
    selector.label_selector.validate(f"{field}.labelSelector")
    for index, requirement in enumerate(selector.claim_selector.match_expressions):
        requirement.validate(f"{field}.claimSelector.matchExpressions[{index}]")
    return Match(selector.label_selector.requirements, selector.claim_selector.match_expressions, programs)


def _prioritizers(policy: PrioritizerPolicy) -> Iterator[Prioritizer]:
    if policy.mode not in ("Additive", "Exact", ""):
        raise FieldError(
            "spec.prioritizerPolicy.mode", f"{policy.mode!r} is unknown; write Additive or Exact"
        )
    weights: dict[Hashable, tuple[ScoreCoordinate, int, str]] = {}
    for name in () if policy.mode == "Exact" else ("Steady", "Balance"):
        coordinate = ScoreCoordinate(built_in=name)
        weights[coordinate] = coordinate, 1, ""
    for index, config in enumerate(policy.configurations):
        coordinate = config.score_coordinate
        field = f"spec.prioritizerPolicy.configurations[{index}].scoreCoordinate"
        # A repeated built-in replaces the earlier one. Repeated add-on scores all count.
        weights[index if coordinate.add_on else coordinate] = coordinate, config.weight, field
    for coordinate, weight, field in weights.values():
        if weight:
            yield Prioritizer(_source(coordinate, field), weight)


def _source(coordinate: ScoreCoordinate, field: str) -> str | AddOnScore:
    if coordinate.type == "AddOn":
        if coordinate.add_on is None:
            raise FieldError(f"{field}.addOn", "is missing; give its resourceName and scoreName")
        return coordinate.add_on
    if coordinate.built_in in BUILT_INS:
        return coordinate.built_in
    if coordinate.add_on:
        raise FieldError(f"{field}.type", "is BuiltIn, the default; write AddOn to use addOn")
    raise FieldError(
        f"{field}.builtIn", f"{coordinate.built_in!r} is unknown; write one of {', '.join(BUILT_INS)}"
    )


def _warnings(spec: PlacementSpec) -> Iterator[str]:
    for index, config in enumerate(spec.prioritizer_policy.configurations):
        if config.score_coordinate.built_in == "Steady" and config.weight < 0:
            yield (
                f"spec.prioritizerPolicy.configurations[{index}].weight: below 0, Steady can move the "
                f"Placement each time that it is decided; set {DWELL} to pace that"
            )
    for index, toleration in enumerate(spec.tolerations):
        if toleration.operator not in ("Equal", "Exists", ""):
            yield (
                f"spec.tolerations[{index}].operator: {toleration.operator!r} tolerates nothing; "
                "write Equal or Exists"
            )
