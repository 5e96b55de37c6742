"""Puts findings where `kubectl describe` shows them: in the status, and in Events.

The Dynamic Scoring Framework's CRDs drop conditions. So what was last said is remembered here, or each
look at an object would find it wanting; and there a warning is repeated before its Event expires.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeAlias

from msgspec.structs import replace

from berth.api.scoring import DynamicScorer, DynamicScorerStatus, DynamicScoringConfig, MetricScore
from berth.kube.client import Client, Conflict, NotFound
from berth.runtime.events import EventRecorder
from berth.runtime.status import write_status
from berth.score.core.catalogue import title
from berth.score.core.findings import Finding, conditions_with

Subject: TypeAlias = DynamicScorer | DynamicScoringConfig | MetricScore

_AGAIN_SECONDS = 0.5
_REWORD_SECONDS = 30.0
_REMIND_SECONDS = 1200.0


@dataclass
class _Reported:
    written: tuple[str, object] | None = None
    """The version that the last write left, and what it said."""
    drops_conditions: bool = False
    announced: dict[str, tuple[Finding, float]] = field(default_factory=dict)


class FindingsReporter:
    """Owns the conditions of the given `types`, and keeps all others."""

    def __init__(self, client: Client, events: EventRecorder, action: str, types: Collection[str]) -> None:
        self._client = client
        self._events = events
        self._action = action
        self._types = types
        self._reported: dict[str, _Reported] = {}

    def forget(self, name: str) -> None:
        """`name` is a `title`."""
        self._reported.pop(name, None)

    async def write(self, subject: Subject, findings: Sequence[Finding], **fields: Any) -> float | None:
        """`fields` are further ones of the status. Gives the seconds after which to call again."""
        stored = subject.status or DynamicScorerStatus("Unknown")
        if (reported := self._reported.get(title(subject))) is None:
            reported = self._reported[title(subject)] = _Reported()
            for each in stored.conditions:  # An earlier leader has announced these.
                finding = Finding(each.type, each.status, each.reason, each.message)
                reported.announced[each.type] = finding, time.monotonic()
        version, generation = subject.metadata.resource_version, subject.metadata.generation
        conditions = conditions_with(stored.conditions, self._types, findings, generation, datetime.now(UTC))
        status = replace(stored, conditions=conditions, observed_generation=generation, **fields)
        if status != subject.status and reported.written != (version, (findings, fields)):
            try:
                result = await write_status(self._client, subject, status)
            except (Conflict, NotFound):  # The watch is behind.
                return _AGAIN_SECONDS
            reported.written = result.metadata.resource_version, (findings, fields)
            reported.drops_conditions = not (result.status and result.status.conditions)
        types = {finding.type for finding in findings}
        reported.announced = {kind: said for kind, said in reported.announced.items() if kind in types}
        delays = [self._announce(subject, reported, finding) for finding in findings]
        return min((delay for delay in delays if delay is not None), default=None)

    def _announce(self, subject: Subject, reported: _Reported, finding: Finding) -> float | None:
        now, failing = time.monotonic(), finding.status == "False"
        last, said_at = reported.announced.get(finding.type, (None, now))
        if last and (last.status, last.reason) == (finding.status, finding.reason):
            if not failing or (last == finding and not reported.drops_conditions):
                return None
            # A message with a count in it can change at every round.
            if (wait := said_at + (_REMIND_SECONDS if last == finding else _REWORD_SECONDS) - now) > 0:
                return wait
        reported.announced[finding.type] = finding, now
        if finding.status != "Unknown":
            note = finding.message.replace("\n", " | ")
            self._events.record(subject, finding.reason, self._action, note, warning=failing)
        return _REMIND_SECONDS if failing and reported.drops_conditions else None
