"""PlacementDecisions as the hub has them, and the writing of them.

The next decision must see the last one at once: Steady and Balance depend on it. So the ClusterCache is
given PlacementDecisions as they are decided, before they are written.
"""

from collections.abc import Callable, Sequence
from typing import Any

from berth.api.placement import SELECTED_AT_ANNOTATION, Placement, PlacementDecision, selected_at_json
from berth.place.controller.informers import ClusterInformers
from berth.place.core.decision_writes import steps


class DecisionCache:
    """`on_edit` gets the key of a Placement whose PlacementDecisions someone else has changed."""

    def __init__(self, informers: ClusterInformers, on_edit: Callable[[str], object]) -> None:
        self._fleet = informers.fleet
        self._on_edit = on_edit
        self._by_key: dict[str, PlacementDecision] = {}
        self._by_placement: dict[str, dict[str, PlacementDecision]] = {}
        self._publishing: set[str] = set()
        self._reflector = informers.add(PlacementDecision, self._put, self._drop)

    def of(self, placement: Placement) -> dict[str, PlacementDecision]:
        """By name."""
        return dict(self._by_placement.get(placement.key, {}))

    async def publish(self, placement: Placement, wanted: Sequence[PlacementDecision]) -> bool:
        """Gives whether it wrote. Raises Conflict or NotFound if someone else did meanwhile."""
        before = self.of(placement)
        now = dict(before)
        self._replace_in_fleet(placement, wanted)
        self._publishing.add(placement.key)
        try:
            for decision in steps(before, wanted):
                # One that has lost its label still has the name.
                now[decision.name] = await self._write(
                    now.get(decision.name) or self._by_key.get(decision.key), decision
                )
            for name in sorted(before.keys() - {decision.name for decision in wanted}):
                await self._reflector.delete(now.pop(name))
        finally:
            self._publishing.discard(placement.key)
            self._replace_in_fleet(placement, list(self.of(placement).values()))
        if now != self.of(placement):
            self._on_edit(placement.key)
        return now != before

    async def _write(self, old: PlacementDecision | None, decision: PlacementDecision) -> PlacementDecision:
        """Metadata goes first, so that no cluster is ever listed without the time of its selection."""
        if old is None:
            old = await self._reflector.create({"metadata": decision.metadata}, decision.namespace)
        elif changes := _metadata_changes(old, decision):
            old = await self._reflector.update(old, {"metadata": changes})
        assert decision.status
        return await self._reflector.write_status(old, decision.status)

    def _put(self, decision: PlacementDecision) -> None:
        self._drop(decision.key)
        self._by_key[decision.key] = decision
        self._by_placement.setdefault(decision.placement_key, {})[decision.name] = decision
        if decision.placement_key not in self._publishing:
            self._fleet.apply(decision)
            self._on_edit(decision.placement_key)

    def _drop(self, key: str) -> None:
        if not (decision := self._by_key.pop(key, None)):
            return
        del self._by_placement[decision.placement_key][decision.name]
        if not self._by_placement[decision.placement_key]:
            del self._by_placement[decision.placement_key]
        if decision.placement_key not in self._publishing:
            self._fleet.remove(decision)
            self._on_edit(decision.placement_key)

    def _replace_in_fleet(self, placement: Placement, decisions: Sequence[PlacementDecision]) -> None:
        for decision in self._fleet.decisions(placement):
            self._fleet.remove(decision)
        for decision in decisions:
            self._fleet.apply(decision)


def _metadata_changes(old: PlacementDecision, decision: PlacementDecision) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if not decision.metadata.labels.items() <= old.metadata.labels.items():
        changes["labels"] = decision.metadata.labels
    if old.metadata.controller != decision.metadata.controller:
        others = [owner for owner in old.metadata.owner_references if not owner.controller]
        changes["ownerReferences"] = [*others, decision.metadata.controller]
    if SELECTED_AT_ANNOTATION not in decision.metadata.annotations:
        if SELECTED_AT_ANNOTATION in old.metadata.annotations:
            changes["annotations"] = {SELECTED_AT_ANNOTATION: None}
    elif (times := old.selected_at() | decision.selected_at()) != old.selected_at():
        changes["annotations"] = {SELECTED_AT_ANNOTATION: selected_at_json(times)}
    return changes
