"""The answer for one Placement, and the objects that publish it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from berth.api.conditions import condition, merged
from berth.api.meta import Labels, ObjectMeta, OwnerReference
from berth.api.placement import (
    GROUP_INDEX_LABEL,
    GROUP_NAME_LABEL,
    PLACEMENT_LABEL,
    SELECTED_AT_ANNOTATION,
    ClusterDecision,
    DecisionGroupStatus,
    Placement,
    PlacementDecision,
    PlacementDecisionStatus,
    PlacementStatus,
    selected_at_json,
)
from berth.place.core.explain import ClusterResult, Trace
from berth.place.core.groups import ClusterGroup

SCORES_KNOWN = "ScoresKnown"


@dataclass(frozen=True)
class PlacementResult:
    placement: Placement = field(repr=False)
    clusters: tuple[str, ...]
    """In order of name."""
    reason: str
    message: str
    misconfiguration: str | None
    groups: tuple[ClusterGroup, ...]
    selected_at: Mapping[str, datetime]
    """For each of `clusters`, if the Placement has a dwell time."""
    look_again_at: datetime | None
    """The first moment at which time alone can change the answer: a toleration, score or dwell time ends."""
    warnings: tuple[str, ...]
    score_warnings: tuple[str, ...]
    """Those of `warnings` that are about scores that are missing or have expired."""
    _trace: Trace = field(repr=False, compare=False)

    @property
    def satisfied(self) -> bool:
        return self.reason == "AllDecisionsScheduled"

    @cached_property
    def ranking(self) -> tuple[tuple[str, int], ...]:
        """Each cluster that may be used, with its total: the selected and then the rest, each best first."""
        return self._trace.ranked_totals()

    def explain(self) -> list[ClusterResult]:
        """Every cluster of the fleet: first by rank, and then those filtered out, by name."""
        return self._trace.outcomes()

    def why(self, cluster: str) -> str:
        """In one line, whether it was selected or not."""
        return self._trace.why(cluster)

    def status(self, now: datetime) -> PlacementStatus:
        groups = tuple(
            DecisionGroupStatus(
                group.index, group.name, tuple(each.name for each in group.decisions), len(group.clusters)
            )
            for group in self.groups
        )
        if self.misconfiguration:
            configured = True, "Misconfigured", self.misconfiguration
        else:
            configured = False, "Succeedconfigured", "Placement configurations check pass"
        old, generation = self.placement.status, self.placement.metadata.generation
        news = [
            condition("PlacementMisconfigured", *configured, generation),
            condition("PlacementSatisfied", self.satisfied, self.reason, self.message, generation),
        ]
        if self.score_warnings:
            news.append(
                condition(SCORES_KNOWN, False, "ScoresUnknown", "; ".join(self.score_warnings), generation)
            )
        elif self._trace.policy.scored_by or self._trace.matched.score_readers:
            news.append(
                condition(
                    SCORES_KNOWN, True, "ScoresKnown", "Every score that it reads is current", generation
                )
            )
        kept = [each for each in old.conditions if each.type != SCORES_KNOWN or news[-1].type == SCORES_KNOWN]
        return PlacementStatus(
            len(self.clusters), groups, merged(kept, news, now), old.last_score_update_time
        )

    def placement_decisions(self) -> list[PlacementDecision]:
        placement, kind = self.placement, Placement.resource
        owner = OwnerReference(kind.api_version, kind.kind, placement.name, placement.metadata.uid, True)
        entries, objects = self._trace.entries(), []
        for group in self.groups:
            labels = Labels(
                {
                    PLACEMENT_LABEL: placement.name,
                    GROUP_NAME_LABEL: group.name,
                    GROUP_INDEX_LABEL: str(group.index),
                }
            )
            for decision in group.decisions:
                times = {
                    name: self.selected_at[name] for name in decision.clusters if name in self.selected_at
                }
                metadata = ObjectMeta(
                    decision.name,
                    namespace=placement.namespace,
                    labels=labels,
                    annotations={SELECTED_AT_ANNOTATION: selected_at_json(times)} if times else {},
                    owner_references=(owner,),
                )
                listed = tuple(entries.get(name) or ClusterDecision(name, "") for name in decision.clusters)
                objects.append(PlacementDecision(metadata, PlacementDecisionStatus(listed)))
        return objects
