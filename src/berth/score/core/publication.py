"""What an agent writes to one AddOnPlacementScore, given what others have written there."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec

from berth.api.conditions import merged
from berth.api.managed_clusters import AddOnPlacementScore, ObservedCondition, ScoreItem, ScoreStatus
from berth.api.meta import Model, ObjectMeta
from berth.api.scoring import AGENT_MANAGER, SCORED
from berth.score.core.results import ScoreProblem

VALID_INTERVALS = 5


class _Ownership(Model):
    manager: str = ""
    fields: dict[str, Any] = msgspec.field(default_factory=dict, name="fieldsV1")

    @property
    def sets_expiry(self) -> bool:
        return "f:validUntil" in self.fields.get("f:status", {})

    @property
    def items(self) -> set[str]:
        """Those whose value it set. Their keys look like `k:{"name":"cpu"}`."""
        owned = self.fields.get("f:status", {}).get("f:scores", {})
        return {msgspec.json.decode(key[2:])["name"] for key, fields in owned.items() if "f:value" in fields}


class _OwnedMeta(ObjectMeta):
    managed_fields: tuple[_Ownership, ...] = ()


class Published(AddOnPlacementScore):
    """With the server's record of who wrote each field."""

    metadata: _OwnedMeta

    @property
    def other_managers(self) -> list[_Ownership]:
        return [owner for owner in self.metadata.managed_fields if owner.manager != AGENT_MANAGER]


@dataclass(frozen=True)
class LatestScore:
    """Where a score stands after its latest round."""

    items: Mapping[str, int] | None
    """None if the round failed. What was published stays until it expires."""
    at: datetime
    lifetime: timedelta
    problem: ScoreProblem | None = None
    clamped: int = 0


def next_status(current: Published, outcome: LatestScore, now: datetime) -> ScoreStatus:
    """Equal to the current status if there is nothing to write."""
    status = current.status
    if outcome.items is None:
        return ScoreStatus(
            merged(status.conditions, [_scored(outcome, 0)], now), status.scores, status.valid_until
        )
    others = current.other_managers
    lapsed: set[str] = set()
    if status.valid_until and status.valid_until <= now:
        # Values that were set for a time have had it. Only removing one is sure to end its setter's claim.
        lapsed = {name for owner in others if owner.sets_expiry for name in owner.items}
        others = [owner for owner in others if not owner.sets_expiry]
    kept = _values_of(others, status)
    scores = _scores({name: value for name, value in outcome.items.items() if name not in lapsed} | kept)
    expiry = status.valid_until
    if not any(owner.sets_expiry for owner in others):
        fresh = (outcome.at + outcome.lifetime).replace(microsecond=0)
        if kept and outcome.items.keys() <= kept.keys():
            expiry = None  # Nothing here is the agent's, so nothing may expire with it.
        elif scores != status.scores or not expiry or not fresh - outcome.lifetime / 2 <= expiry <= fresh:
            expiry = fresh
    return ScoreStatus(merged(status.conditions, [_scored(outcome, len(kept))], now), scores, expiry)


def remainder(current: Published) -> ScoreStatus | None:
    """The status without the agent's part. None if no score would be left, so that the object can go."""
    status, others = current.status, current.other_managers
    if not (kept := _values_of(others, status)):
        return None
    expiry = status.valid_until if any(owner.sets_expiry for owner in others) else None
    return ScoreStatus(
        tuple(each for each in status.conditions if each.type != SCORED), _scores(kept), expiry
    )


def _values_of(owners: list[_Ownership], status: ScoreStatus) -> dict[str, int]:
    names = {name for owner in owners for name in owner.items}
    return {score.name: score.value for score in status.scores if score.name in names}


def _scores(items: Mapping[str, int]) -> tuple[ScoreItem, ...]:
    return tuple(ScoreItem(name, items[name]) for name in sorted(items))


def _scored(outcome: LatestScore, kept: int) -> ObservedCondition:
    if outcome.problem:
        return ObservedCondition(SCORED, "False", *outcome.problem)
    message = "The scores are current."
    if outcome.clamped:
        message += f" Clamped to -100 or 100: {outcome.clamped}."
    if kept:
        message += f" Set by someone else, and left alone: {kept}."
    return ObservedCondition(SCORED, "True", "Published", message)
