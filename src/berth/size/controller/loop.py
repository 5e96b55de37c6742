"""The leader's loop: look, decide every policy, write, and wait."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from berth.api.sizing import SizingPolicy
from berth.http.client import HttpClient
from berth.kube.client import ApiError, Client, Conflict
from berth.runtime.debounce import Debouncer
from berth.runtime.events import EventRecorder
from berth.runtime.informer_set import InformerSet
from berth.runtime.leader_election import Leadership, LeadershipLostError
from berth.size.controller import metrics
from berth.size.controller.forecasts import Forecaster
from berth.size.controller.history_store import HistoryStore
from berth.size.controller.informers import ClusterReader
from berth.size.controller.placeholders import PlaceholderSettings
from berth.size.controller.sources import Sources
from berth.size.controller.writer import Writer
from berth.size.core.actions import Action, KeepPlaceholders, Scale, Unmark, WriteStatus
from berth.size.core.decide import PolicyDecision
from berth.size.core.plan import Forecasts
from berth.size.core.step import Sizer

LONGEST_PAUSE_SECONDS = 10.0
SHORTEST_PAUSE_SECONDS = 0.5
_FORECAST_SECONDS = 2.0
"""How long a round waits for forecasts before it takes the last ones."""

log = structlog.get_logger()


@dataclass
class _PolicyState:
    store: HistoryStore
    forecaster: Forecaster
    renewal: asyncio.Task[None] | None = None

    def stop(self) -> None:
        if self.renewal:
            self.renewal.cancel()
            self.renewal = None


class SizingLoop:
    def __init__(
        self,
        client: Client,
        namespace: str,
        sources: Sources,
        placeholders: PlaceholderSettings,
        leadership: Leadership,
        events: EventRecorder,
    ) -> None:
        self._client, self._namespace, self._sources, self._events = client, namespace, sources, events
        self._writer = Writer(client, leadership, events, placeholders)
        self._sizer = Sizer()
        self._rounds = Debouncer("sizing", SHORTEST_PAUSE_SECONDS)
        self.informers = InformerSet(client)
        self.informers.add(SizingPolicy, self._see, self._rounds.request)
        self._reader = ClusterReader(client, self.informers, placeholders.namespace, self._rounds.request)
        self._states: dict[str, _PolicyState] = {}  # by the policy's uid
        self._http = HttpClient(sources.prometheus.ca_file)
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._http, self._tasks:
            await self.informers.start(self._tasks)
            log.info("sizing")
            await self._rounds.run(self._attempt_round)

    async def _attempt_round(self) -> float:
        """Gives the seconds until the next is due."""
        with self._attempt():
            await self._round()
        specs = [state.forecaster.spec for state in self._states.values()]
        pauses = [min(spec.boot_seconds / 10, spec.history.step_seconds) for spec in specs]
        return max(min([LONGEST_PAUSE_SECONDS, *pauses]), 2 * SHORTEST_PAUSE_SECONDS)

    def _see(self, policy: SizingPolicy) -> None:
        if policy.is_edited:
            self._rounds.request()

    async def _round(self) -> None:
        policies = [
            each for each in await self._client.list(SizingPolicy) if not each.metadata.deletion_timestamp
        ]
        forecasts, has_pools = await self._forecasts(policies), any(each.spec.pool for each in policies)
        read = self._reader.watched if self.informers.connected else self._reader.listed
        self._sizer.restart()
        while True:
            snapshot = await read(has_pools=has_pools)
            # In a thread, so that a large cluster does not keep the Lease from being renewed.
            step = await asyncio.to_thread(
                self._sizer.step, snapshot, policies, forecasts, time.time(), time.monotonic()
            )
            await self._perform(step.actions)
            if step.again_after is None:
                break
            await asyncio.sleep(step.again_after)
            read = self._reader.listed
        metrics.show(step.decisions)
        metrics.LAST_ROUND.set_to_current_time()
        for decision in step.decisions if not snapshot.read_error else ():
            store, seconds = (
                self._states[decision.policy.metadata.uid].store,
                decision.policy.spec.history.step_seconds,
            )
            store.observations.note(time.time(), seconds, decision.observed)
            await store.save(seconds)

    async def _perform(self, actions: Sequence[Action]) -> None:
        unreported = set[str]()
        for action in actions:
            decision: PolicyDecision | None = getattr(action, "decision", None)
            if (policy := decision.policy if decision else None) and policy.name in unreported:
                continue
            with self._attempt(policy):
                await self._writer.perform(action)
                if isinstance(action, Scale | Unmark | KeepPlaceholders):
                    self._rounds.request()
                continue
            self._sizer.failed(action)
            if isinstance(action, WriteStatus):
                unreported.add(action.decision.policy.name)

    async def _forecasts(self, policies: Sequence[SizingPolicy]) -> dict[str, Forecasts]:
        for uid in self._states.keys() - {each.metadata.uid for each in policies}:
            self._states.pop(uid).stop()
        states = [await self._state_of(policy) for policy in policies]
        renewals = []
        for state in states:
            if not state.renewal or state.renewal.done():
                state.renewal = self._tasks.create_task(
                    state.forecaster.renew(state.store.observations.samples())
                )
                renewals.append(state.renewal)
        if renewals:
            await asyncio.wait(renewals, timeout=_FORECAST_SECONDS)
        return {policy.name: each.forecaster.forecasts for policy, each in zip(policies, states, strict=True)}

    async def _state_of(self, policy: SizingPolicy) -> _PolicyState:
        forecaster = Forecaster(policy.spec, self._sources, self._http)
        if (state := self._states.get(policy.metadata.uid)) is None:
            await (store := HistoryStore(self._client, self._namespace, policy)).load()
            state = self._states[policy.metadata.uid] = _PolicyState(store, forecaster)
        elif state.forecaster.spec != policy.spec:
            state.stop()
            state.forecaster = forecaster
        return state

    @contextmanager
    def _attempt(self, policy: SizingPolicy | None = None) -> Iterator[None]:
        """A failure stops only what it concerns, and the next round tries again."""
        try:
            yield
        except Conflict:
            self._rounds.request()
        except ApiError as error:
            log.warning("cannot size; trying again", policy=policy.name if policy else None, error=str(error))
            if policy:
                self._events.record(policy, "WriteFailed", "Sizing", str(error), warning=True)
        except LeadershipLostError:
            raise
        except Exception:
            log.exception("sizing crashed", policy=policy.name if policy else None)
