"""Changing a list of conditions, so that a time moves only when its status does."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from berth.api.managed_clusters import ObservedCondition

_MESSAGE_LIMIT = 32768


def condition(kind: str, holds: bool, reason: str, message: str, generation: int = 0) -> ObservedCondition:
    return ObservedCondition(kind, str(holds), reason, message[:_MESSAGE_LIMIT], None, generation)


def merged(
    current: Sequence[ObservedCondition], news: Iterable[ObservedCondition], now: datetime
) -> tuple[ObservedCondition, ...]:
    """Equal to `current` if there is nothing new."""
    by_type = {each.type: each for each in current}
    for new in news:
        old = by_type.get(new.type)
        since = old.last_transition_time if old and old.status == new.status else None
        by_type[new.type] = replace(new, last_transition_time=since or now.replace(microsecond=0))
    return tuple(by_type.values())


def to_json(conditions: Iterable[ObservedCondition]) -> list[dict[str, Any]]:
    """With an empty message spelled out, as schemas require."""
    return [
        {
            "type": each.type,
            "status": each.status,
            "reason": each.reason,
            "message": each.message,
            "lastTransitionTime": each.last_transition_time,
        }
        | ({"observedGeneration": each.observed_generation} if each.observed_generation else {})
        for each in conditions
    ]
