"""The Placement controller: which change concerns which Placement, and when a decision is written.

A Placement is not decided again because of its own PlacementDecisions, or of those that this controller
wrote for another. Steady and Balance read them, so that could go round for ever.
"""

import asyncio
import time
from datetime import UTC, datetime
from functools import partial

import structlog
from msgspec.structs import replace
from prometheus_client import Counter

from berth.api.lease import Lease
from berth.api.managed_clusters import AddOnPlacementScore, ManagedClusterSetBinding
from berth.api.meta import Object
from berth.api.placement import Placement, PlacementDecision
from berth.kube.client import ApiError, Client, Conflict
from berth.place.controller import events as placement_events
from berth.place.controller import ocm
from berth.place.controller.decisions import DecisionCache
from berth.place.controller.informers import PERMISSIONS, ClusterInformers
from berth.place.core.cache import KINDS, DecisionInterruptedError
from berth.place.core.decide import decide_in_steps
from berth.place.core.decision import SCORES_KNOWN
from berth.place.core.decision_writes import shows_selection
from berth.place.core.options import seconds_of
from berth.place.core.policy import CompiledPlacement, policy_for
from berth.runtime.events import EventRecorder
from berth.runtime.pacing import finish
from berth.runtime.permissions import Permission
from berth.runtime.runnables import Controller
from berth.runtime.workqueue import WorkQueue

WORKERS = 8
RESYNC_SECONDS = 600.0
_SETTLE_SECONDS = 0.1
"""What was created just before a Placement comes by other watches, and Steady would keep a hasty choice."""
_CATCH_UP_SECONDS = 0.2
_CEL_SECONDS = 0.025
"""For one attempt at a Placement."""

_DECISIONS = Counter("berth_placement_decisions", "Times that a Placement was decided, changed or not.")

log = structlog.get_logger()


def controller(*, beside_ocm: bool = False) -> Controller:
    permissions = (
        *PERMISSIONS,
        Permission(Placement.resource, ("patch",), "status"),
        Permission(PlacementDecision.resource, ("create", "patch", "delete")),
        Permission(PlacementDecision.resource, ("patch",), "status"),
        Permission(Lease.resource, ("list", "watch")),
    )
    return Controller(partial(_run, beside_ocm), permissions)


async def _run(beside_ocm: bool, client: Client, events: EventRecorder) -> None:
    await _PlacementController(client, events, beside_ocm).run()


class _PlacementController:
    def __init__(self, client: Client, events: EventRecorder, beside_ocm: bool) -> None:
        self._events = events
        self._beside_ocm = beside_ocm
        self._queue = WorkQueue("placement", longest_retry=30)
        inputs = tuple(kind for kind in KINDS if kind is not PlacementDecision)
        self._informers = ClusterInformers(client, self._changed, kinds=inputs)
        self._decisions = DecisionCache(self._informers, self._decisions_edited)
        self._ocm_leases = self._informers.add_stored(
            Lease, self._ocm_lease_changed, self._ocm_lease_changed, field_selector=ocm.LEASE_SELECTOR
        )
        self._write_status = self._informers.placement_reflector.write_status
        self._deciding = asyncio.Lock()
        """One at a time, since Balance must see the last decision."""
        self._ocm_runs = False
        self._policies: dict[str, CompiledPlacement] = {}
        """Of the Placements that have been decided. The others are in the queue, or not berth's."""
        self._first_seen: dict[str, float] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            await self._informers.start(group)
            await self._queue.run(self._reconcile, WORKERS)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        match item := new or old:
            case Placement():
                if old is None:
                    self._first_seen[item.key] = time.monotonic()
                if not (old and new and _same_request(old, new)):
                    self._queue.add(item.key)
                return
            case AddOnPlacementScore():
                concerned = [key for key, policy in self._policies.items() if policy.reads_score(item.name)]
            case ManagedClusterSetBinding():
                concerned = [key for key in self._policies if key.startswith(f"{item.namespace}/")]
            case _:
                concerned = list(self._policies)
        for key in concerned:
            self._queue.add(key)

    def _decisions_edited(self, owner: str) -> None:
        for key, policy in self._policies.items():
            if key == owner or policy.balances:
                self._queue.add(key)

    def _ocm_lease_changed(self, _: object) -> None:
        is_back = not self._ocm_runs and self._seconds_left_to_ocm() > 0
        for key in self._informers.placements:
            if is_back or key not in self._policies:
                self._queue.add(key)

    def _seconds_left_to_ocm(self) -> float:
        seconds = ocm.seconds_left(self._ocm_leases.store.values())
        if self._ocm_runs != (seconds > 0):
            self._ocm_runs = seconds > 0
            log.info("leaving Placements to OCM, whose Lease is held" if seconds else "taking over from OCM")
        return seconds

    async def _reconcile(self, key: str) -> float | None:
        if (wait := self._first_seen.get(key, -_SETTLE_SECONDS) + _SETTLE_SECONDS - time.monotonic()) > 0:
            return wait
        self._first_seen.pop(key, None)
        if not self._informers.connected:
            return _CATCH_UP_SECONDS  # A score that seems to have expired may have been renewed.
        self._policies.pop(key, None)
        placement = self._informers.placements.get(key)
        if not placement or placement.metadata.deletion_timestamp:
            return None
        if not placement.scheduling_disabled:
            if self._beside_ocm:
                return await self._leave_to_ocm(placement)
            if seconds := self._seconds_left_to_ocm():
                return await self._leave_to_ocm(placement) or seconds
        self._policies[key], _ = policy_for(placement)
        try:
            return await self._place(placement, datetime.now(UTC))
        except DecisionInterruptedError:
            return 0
        except Conflict:
            return _CATCH_UP_SECONDS
        except ApiError as error:
            self._events.record(placement, "DecisionNotWritten", "Placing", str(error), warning=True)
            raise

    async def _leave_to_ocm(self, placement: Placement) -> float | None:
        """OCM keeps a condition that it does not know, and would never bring it up to date."""
        kept = tuple(each for each in placement.status.conditions if each.type != SCORES_KNOWN)
        try:
            await self._write_status(placement, replace(placement.status, conditions=kept))
        except Conflict:
            return _CATCH_UP_SECONDS
        return None

    async def _place(self, placement: Placement, now: datetime) -> float:
        async with self._deciding:
            slice_ends = time.monotonic() + _CEL_SECONDS
            fleet = self._informers.fleet
            result = await finish(
                decide_in_steps(placement, fleet, now, lambda: time.monotonic() > slice_ends)
            )
        if self._informers.placements.get(placement.key) is not placement:  # It has changed meanwhile.
            return 0
        _DECISIONS.inc()
        status, current = result.status(now), self._decisions.of(placement)
        is_edited = placement.status.observed_generation != placement.metadata.generation
        waits = [RESYNC_SECONDS]
        if not (result.misconfiguration and current):
            wait = _until_scores_are_due(placement, now)
            if wait > 0 and not is_edited and shows_selection(current, result):
                waits.append(wait)
            elif await self._decisions.publish(placement, result.placement_decisions()):
                status = replace(status, last_score_update_time=now)
                placement_events.of_change(self._events, result, current.values())
        if status != placement.status:
            await self._write_status(placement, status)
            placement_events.of_problems(self._events, result, is_edited)
        if result.look_again_at:
            waits.append((result.look_again_at - datetime.now(UTC)).total_seconds())
        return min(waits)


def _same_request(old: Object, new: Object) -> bool:
    return (old.metadata.generation, old.metadata.annotations) == (
        new.metadata.generation,
        new.metadata.annotations,
    )


def _until_scores_are_due(placement: Placement, now: datetime) -> float:
    if not (last := placement.status.last_score_update_time):
        return 0
    return seconds_of(placement.spec.score_rate_limit) - (now - last).total_seconds()
