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
from berth.runtime.events import EventRecorder
from berth.runtime.informer import Reflector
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
_FEED_SECONDS = 2.0
"""How long a round waits for forecasts before it takes the last ones."""

log = structlog.get_logger()


@dataclass
class _Memory:
    store: HistoryStore
    feed: Forecaster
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
        self._due = asyncio.Event()
        self.view = ClusterReader(client, self._due.set)
        self._memories: dict[str, _Memory] = {}  # by the policy's uid
        self._caller = HttpClient(sources.prometheus.ca_file)
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        policies = Reflector(self._client, SizingPolicy, self._see, lambda _: self._due.set())
        async with self._caller, self._tasks:
            self._tasks.create_task(policies.run())
            for informer in self.view.informers:
                self._tasks.create_task(informer.run())
            for informer in self.view.informers:
                await informer.synced.wait()
            log.info("sizing")
            while True:
                self._due.clear()
                started = time.process_time()
                with self._attempt():
                    await self._round()
                await asyncio.sleep(
                    min(max(time.process_time() - started, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
                )
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._due.wait(), self._pause() - SHORTEST_PAUSE_SECONDS)

    def _see(self, policy: SizingPolicy) -> None:
        if policy.is_edited:
            self._due.set()

    def _pause(self) -> float:
        specs = [memory.feed.spec for memory in self._memories.values()]
        wishes = [min(spec.boot_seconds / 10, spec.history.step_seconds) for spec in specs]
        return max(min([LONGEST_PAUSE_SECONDS, *wishes]), 2 * SHORTEST_PAUSE_SECONDS)

    async def _round(self) -> None:
        policies = await self._client.list(SizingPolicy)
        questions = await self._questions([each for each in policies if not each.metadata.deletion_timestamp])
        snapshot = await (self.view.watched() if self.view.connected else self.view.listed())
        decisions = await _decided(snapshot, questions)
        closed = set[str]()
        if marks.scale_ins(decisions):
            decisions = await _decided(snapshot := await self.view.listed(), questions)
            if closed := await self._taint_victims(snapshot, decisions):
                await asyncio.sleep(TAINT_SECONDS)
                decisions = await _decided(snapshot := await self.view.listed(), questions)
                closed &= snapshot.tainted.keys()
        metrics.show(decisions)
        metrics.LAST_ROUND.set_to_current_time()
        for decision in decisions:
            self._memories[decision.policy.metadata.uid].holds = decision.holds
            with self._attempt(decision.policy):
                await self._carry_out(decision, closed)
        await self._tidy(snapshot, decisions)
        for decision in decisions if not snapshot.doubt else ():
            store, step = (
                self._memories[decision.policy.metadata.uid].store,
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
                self._due.set()
        for name in marks.missing_taints(snapshot, decisions, time.time()):
            with self._attempt(), suppress(NotFound):
                await self._writer.taint(snapshot.nodes[name])
        for name in marks.stale_taints(snapshot, decisions, time.time()):
            with self._attempt(), suppress(NotFound):
                await self._writer.untaint(snapshot.tainted[name])

    async def _questions(self, policies: Sequence[SizingPolicy]) -> list[PolicyInput]:
        for uid in self._memories.keys() - {each.metadata.uid for each in policies}:
            self._memories.pop(uid).stop()
        memories = [await self._memory(policy) for policy in policies]
        renewals = []
        for memory in memories:
            if not memory.renewal or memory.renewal.done():
                memory.renewal = self._tasks.create_task(
                    memory.feed.renew(memory.store.observations.samples())
                )
                renewals.append(memory.renewal)
        if renewals:
            await asyncio.wait(renewals, timeout=_FEED_SECONDS)
        return [
            PolicyInput(policy, each.feed.forecasts, each.holds)
            for policy, each in zip(policies, memories, strict=True)
        ]

    async def _memory(self, policy: SizingPolicy) -> _Memory:
        feed = Forecaster(policy.spec, self._sources, self._caller)
        if (memory := self._memories.get(policy.metadata.uid)) is None:
            await (store := HistoryStore(self._client, self._namespace, policy)).load()
            memory = self._memories[policy.metadata.uid] = _Memory(store, feed)
        elif memory.feed.spec != policy.spec:
            memory.stop()
            memory.feed = feed
        return memory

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
                self._due.set()

    @contextmanager
    def _attempt(self, policy: SizingPolicy | None = None) -> Iterator[None]:
        """A failure stops only what it concerns, and the next round tries again."""
        try:
            yield
        except Conflict:
            self._due.set()
        except ApiError as error:
            log.warning("cannot size; trying again", policy=policy.name if policy else None, error=str(error))
            if policy:
                self._events.record(policy, "WriteFailed", "Sizing", str(error), warning=True)
        except LeadershipLostError:
            raise
        except Exception:
            log.exception("sizing crashed", policy=policy.name if policy else None)


async def _decided(snapshot: ClusterSnapshot, questions: Sequence[PolicyInput]) -> list[PolicyDecision]:
    """In a thread, so that a large cluster does not keep the Lease from being renewed."""
    return await asyncio.to_thread(decide, snapshot, questions, time.time(), time.monotonic())
