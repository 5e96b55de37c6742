"""The leader's loop: look, decide every policy, write, and wait."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import structlog

from berth.api.sizing import SizingPolicy
from berth.http.client import HttpClient
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.runtime.debounce import Debouncer
from berth.runtime.events import EventRecorder
from berth.runtime.informer_set import InformerSet
from berth.runtime.leader_election import Leadership, LeadershipLostError
from berth.size.controller import metrics
from berth.size.controller.forecasts import Forecaster
from berth.size.controller.history_store import HistoryStore
from berth.size.controller.informers import ClusterReader
from berth.size.controller.sources import Sources
from berth.size.controller.writer import Writer
from berth.size.core import marks
from berth.size.core.decide import Holds, PolicyDecision, PolicyInput, decide
from berth.size.core.snapshot import ClusterSnapshot

LONGEST_PAUSE_SECONDS = 10.0
SHORTEST_PAUSE_SECONDS = 0.5
TAINT_SECONDS = 3.0
"""For schedulers to see a victim's taint, and for the binds that they had begun to land."""
_FORECAST_SECONDS = 2.0
"""How long a round waits for forecasts before it takes the last ones."""

log = structlog.get_logger()


@dataclass
class _PolicyState:
    store: HistoryStore
    forecaster: Forecaster
    renewal: asyncio.Task[None] | None = None
    holds: Holds = field(default_factory=dict)

    def stop(self) -> None:
        if self.renewal:
            self.renewal.cancel()
            self.renewal = None


class SizingLoop:
    def __init__(
        self, client: Client, namespace: str, sources: Sources, leadership: Leadership, events: EventRecorder
    ) -> None:
        self._client, self._namespace, self._sources, self._events = client, namespace, sources, events
        self._writer = Writer(client, leadership, events)
        self._rounds = Debouncer("sizing", SHORTEST_PAUSE_SECONDS)
        self.informers = InformerSet(client)
        self.informers.add(SizingPolicy, self._see, self._rounds.request)
        self._reader = ClusterReader(client, self.informers, self._rounds.request)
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
        policies = await self._client.list(SizingPolicy)
        inputs = await self._inputs([each for each in policies if not each.metadata.deletion_timestamp])
        snapshot = await (self._reader.watched() if self.informers.connected else self._reader.listed())
        decisions = await _decided(snapshot, inputs)
        closed = set[str]()
        if marks.scale_ins(decisions):
            decisions = await _decided(snapshot := await self._reader.listed(), inputs)
            if closed := await self._taint_victims(snapshot, decisions):
                await asyncio.sleep(TAINT_SECONDS)
                decisions = await _decided(snapshot := await self._reader.listed(), inputs)
                closed &= snapshot.tainted.keys()
        metrics.show(decisions)
        metrics.LAST_ROUND.set_to_current_time()
        for decision in decisions:
            self._states[decision.policy.metadata.uid].holds = decision.holds
            with self._attempt(decision.policy):
                await self._carry_out(decision, closed)
        await self._tidy(snapshot, decisions)
        for decision in decisions if not snapshot.read_error else ():
            store, step = (
                self._states[decision.policy.metadata.uid].store,
                decision.policy.spec.history.step_seconds,
            )
            store.observations.note(time.time(), step, decision.observed)
            await store.save(step)

    async def _taint_victims(
        self, snapshot: ClusterSnapshot, decisions: Sequence[PolicyDecision]
    ) -> set[str]:
        """Gives those that have the taint now."""
        tainted = set()
        for decision in decisions:
            for name in {name for each in marks.scale_ins([decision]) for name in each.nodes_at_risk}:
                with self._attempt(decision.policy):
                    if name not in snapshot.tainted:
                        await self._writer.taint(snapshot.nodes[name])
                    tainted.add(name)
        return tainted

    async def _tidy(self, snapshot: ClusterSnapshot, decisions: Sequence[PolicyDecision]) -> None:
        """Marks and taints follow from what the cluster shows, so none outlasts its scale-in or a crash."""
        for found, machines in marks.stale_marks(snapshot, decisions):
            with self._attempt():
                await self._writer.unmark(found, machines)
                self._rounds.request()
        for name in marks.missing_taints(snapshot, decisions, time.time()):
            with self._attempt(), suppress(NotFound):
                await self._writer.taint(snapshot.nodes[name])
        for name in marks.stale_taints(snapshot, decisions, time.time()):
            with self._attempt(), suppress(NotFound):
                await self._writer.untaint(snapshot.tainted[name])

    async def _inputs(self, policies: Sequence[SizingPolicy]) -> list[PolicyInput]:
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
        return [
            PolicyInput(policy, each.forecaster.forecasts, each.holds)
            for policy, each in zip(policies, states, strict=True)
        ]

    async def _state_of(self, policy: SizingPolicy) -> _PolicyState:
        forecaster = Forecaster(policy.spec, self._sources, self._http)
        if (state := self._states.get(policy.metadata.uid)) is None:
            await (store := HistoryStore(self._client, self._namespace, policy)).load()
            state = self._states[policy.metadata.uid] = _PolicyState(store, forecaster)
        elif state.forecaster.spec != policy.spec:
            state.stop()
            state.forecaster = forecaster
        return state

    async def _carry_out(self, decision: PolicyDecision, closed: set[str]) -> None:
        """`closed` has the nodes that were tainted well before the decision's snapshot."""
        # The status comes first: it keeps the hold, and its write fails if the policy has changed.
        await self._writer.report(decision.policy, decision.status)
        for resize in decision.resizes:
            if resize.replicas == resize.group.replicas:
                continue
            if not decision.policy.acts:
                self._writer.recommend(decision, resize)
                continue
            if resize.shrinks and not resize.nodes_at_risk <= closed:
                continue
            with self._attempt(decision.policy):
                await self._writer.resize(decision, resize)
                self._rounds.request()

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


async def _decided(snapshot: ClusterSnapshot, inputs: Sequence[PolicyInput]) -> list[PolicyDecision]:
    """In a thread, so that a large cluster does not keep the Lease from being renewed."""
    return await asyncio.to_thread(decide, snapshot, inputs, time.time(), time.monotonic())
