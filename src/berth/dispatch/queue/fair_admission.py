"""Admission fair sharing: what each LocalQueue has lately used, by Kueue's formulas.

It is kept in the LocalQueue's status, from which a hub that starts takes it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from berth.api.kueue import Admission, AdmissionFairSharingStatus
from berth.api.quantity import ResourceList
from berth.dispatch.queue.quota import Usage, usage_of
from berth.dispatch.queue.specs import FairAdmission
from berth.dispatch.queue.verdicts import AdmissionContext

SAMPLE_SECONDS = 300.0


@dataclass(slots=True)
class _Consumed:
    uid: str
    amounts: defaultdict[str, float]
    """In thousandths."""
    sampled: float

    def add(self, usages: Iterable[Usage], share: float) -> None:
        for usage in usages:
            for (_, resource), amount in usage.items():
                self.amounts[resource] += share * amount


class LocalQueueUsage:
    """Of the LocalQueues whose ClusterQueue has it turned on. All others have used nothing."""

    def __init__(self, context: Callable[[], AdmissionContext]) -> None:
        self._context = context
        self._consumed: dict[str, _Consumed] = {}
        self._sampled = -math.inf

    @property
    def next_time(self) -> float:
        return self._sampled + SAMPLE_SECONDS if self._consumed else math.inf

    def of(self, key: str) -> float:
        """The lowest goes first."""
        if not (consumed := self._consumed.get(key)) or not (rule := self._rule(key)):
            return 0.0
        total = sum(rule.weights.get(name, 1.0) * amount / 1000 for name, amount in consumed.amounts.items())
        weight = self._context().queues.local_weights.get(key, 1.0)
        return total / weight if weight else math.inf

    def follow_queues(self) -> None:
        context, known, self._consumed = self._context(), self._consumed, {}
        for key, local in context.queues.local.items():
            if not self._rule(key):
                continue
            if key not in known or known[key].uid != local.metadata.uid:
                sharing = local.status.fair_sharing
                stored = sharing and sharing.admission_fair_sharing_status
                amounts = defaultdict[str, float](float, stored.consumed_resources if stored else {})
                sampled = stored.last_update.timestamp() if stored and stored.last_update else context.now()
                known[key] = _Consumed(local.metadata.uid, amounts, sampled)
            self._consumed[key] = known[key]
        self._sampled = min((each.sampled for each in self._consumed.values()), default=-math.inf)

    def add_penalty(self, key: str, admission: Admission) -> bool:
        """As if it had run since the last sample, so that one LocalQueue's burst cannot take everything."""
        if rule := key in self._consumed and self._rule(key):
            self._consumed[key].add([usage_of(admission)], _decay(rule, SAMPLE_SECONDS))
        return bool(rule)

    def sample(self) -> list[str]:
        """Gives the keys of the LocalQueues."""
        context, held = self._context(), defaultdict[str, list[Usage]](list)
        for node in context.queues.nodes.values():
            for each in context.holders(node):
                held[each.local_queue].append(each.usage)
        self._sampled = context.now()
        for key, consumed in self._consumed.items():
            rule = self._rule(key)
            assert rule
            share = _decay(rule, max(self._sampled - consumed.sampled, 0))
            for resource in consumed.amounts:
                consumed.amounts[resource] *= 1 - share
            consumed.add(held[key], share)
            consumed.sampled = self._sampled
        return list(self._consumed)

    def status(self, key: str) -> AdmissionFairSharingStatus | None:
        if not (consumed := self._consumed.get(key)):
            return None
        amounts = ResourceList({name: round(amount) for name, amount in consumed.amounts.items()})
        return AdmissionFairSharingStatus(amounts, datetime.fromtimestamp(int(consumed.sampled), UTC))

    def _rule(self, key: str) -> FairAdmission | None:
        queue = self._context().queues.behind(key)
        return queue.policies.fair_admission if queue else None


def _decay(rule: FairAdmission, seconds: float) -> float:
    return 1 - math.pow(0.5, seconds / rule.half_life)
