"""The answer for one Placement, and the objects that publish it."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from berth.objects.fleet import ObservedCondition
from berth.objects.meta import Labels, ObjectMeta, OwnerReference
from berth.place.api import (
    GROUP_INDEX_LABEL,
    GROUP_NAME_LABEL,
    PLACEMENT_LABEL,
    ClusterDecision,
    DecisionGroupStatus,
    Placement,
    PlacementDecision,
    PlacementDecisionStatus,
    PlacementStatus,
)
from berth.place.explain import Outcome, Trace
from berth.place.groups import Group


@dataclass(frozen=True)
class Decision:
    placement: Placement = field(repr=False)
    clusters: tuple[str, ...]
    """In order of name."""
    reason: str
    message: str
    misconfiguration: str | None
    groups: tuple[Group, ...]
    look_again_at: datetime | None
    """The first moment at which time alone can change the answer: a toleration or a score runs out."""
    warnings: tuple[str, ...]
    _trace: Trace = field(repr=False, compare=False)

    @property
    def satisfied(self) -> bool:
        return self.reason == "AllDecisionsScheduled"

    @cached_property
    def ranking(self) -> tuple[tuple[str, int], ...]:
        """Each cluster that passed the filters, selected or not, with its total score. Best first."""
        return self._trace.ranking()

    def explain(self) -> list[Outcome]:
        """Every cluster of the fleet: first by rank, and then those filtered out, by name."""
        return self._trace.outcomes()

    def status(self, now: datetime) -> PlacementStatus:
        groups = tuple(
            DecisionGroupStatus(
                group.index, group.name, tuple(p.name for p in group.pages), len(group.clusters)
            )
            for group in self.groups
        )
        if self.misconfiguration:
            configured = True, "Misconfigured", self.misconfiguration
        else:
            configured = False, "Succeedconfigured", "Placement configurations check pass"
        conditions = (
            self._condition("PlacementMisconfigured", *configured, now),
            self._condition("PlacementSatisfied", self.satisfied, self.reason, self.message, now),
        )
        return PlacementStatus(len(self.clusters), groups, conditions)

    def placement_decisions(self) -> list[PlacementDecision]:
        """One for each page."""
        placement, kind = self.placement, Placement.resource
        owner = OwnerReference(kind.api_version, kind.kind, placement.name, placement.metadata.uid, True)
        decisions = []
        for group in self.groups:
            labels = Labels(
                {
                    PLACEMENT_LABEL: placement.name,
                    GROUP_NAME_LABEL: group.name,
                    GROUP_INDEX_LABEL: str(group.index),
                }
            )
            for page in group.pages:
                metadata = ObjectMeta(
                    page.name, namespace=placement.namespace, labels=labels, owner_references=(owner,)
                )
                entries = tuple(ClusterDecision(name, reason="") for name in page.clusters)
                decisions.append(PlacementDecision(metadata, PlacementDecisionStatus(entries)))
        return decisions

    def _condition(
        self, kind: str, holds: bool, reason: str, message: str, now: datetime
    ) -> ObservedCondition:
        status, since = str(holds), now.replace(microsecond=0)
        for old in self.placement.status.conditions:
            if (old.type, old.status) == (kind, status):
                since = old.last_transition_time or since
        return ObservedCondition(kind, status, reason, message, since, self.placement.metadata.generation)
