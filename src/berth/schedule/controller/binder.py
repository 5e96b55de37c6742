"""From a decision to a bound pod.

The API server accepts a Binding to a full node, so these rules are all that prevents one:

1. A pod is decided and assumed in one step of the loop.
2. Its Binding names the uid and version that were decided, and is sent only while the Lease is held.
3. The loop is told of a failure only when it is certain that no Binding will land. A time-out is not certain.
4. The Bindings of a gang are sent only after the server has accepted a dry run of each.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import structlog

from berth.api.codec import encode
from berth.api.pod import Pod
from berth.errors import BerthError
from berth.kube.client import ApiError, Client, Conflict, NotFound
from berth.kube.paths import path_of
from berth.runtime.events import EventRecorder
from berth.runtime.guard import Guard
from berth.runtime.leader_election import Leadership
from berth.schedule.controller import metrics
from berth.schedule.controller.pre_bind import PreBinder
from berth.schedule.core.decision import DECISION_ANNOTATION, Decision
from berth.schedule.core.loop import SCHEDULER_ERROR, Action, Bind, Report, SchedulingLoop
from berth.schedule.core.schedule_one import PodDecision

BINDS_IN_FLIGHT = 128
"""etcd commits those that arrive together in one batch. More than this gains nothing."""
BINDS_DECIDED = 512
"""In flight or next in line. Deciding in long runs is cheaper, and the server never waits for a decision."""
DRY_RUNS_IN_FLIGHT = 16
SETTLE_SECONDS = 5.0
WATCH_LAG_SECONDS = 1.0

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Binding:
    assumed: PodDecision
    waiting: asyncio.Task[None] | None = None
    """For pre-bind, or to be sent again. Cancelled when the pod is assumed no longer."""
    attempts: int = 0
    in_doubt: bool = False
    """One was sent that may yet land."""
    together: Sequence["_Binding"] = ()
    """All of its gang, until they are sent. They share one `waiting` task."""


class Binder:
    """`perform` is given the loop's answer to a failure, or no actions when only the loop may be due."""

    def __init__(
        self,
        client: Client,
        leadership: Leadership,
        events: EventRecorder,
        loop: SchedulingLoop,
        guard: Guard,
        perform: Callable[[Sequence[Action]], None],
    ) -> None:
        self.pre_binder = PreBinder(client, leadership, loop, guard, lambda: perform(()))
        self.binds: set[asyncio.Task[None]] = set()
        self._client = client
        self._leadership = leadership
        self._events = events
        self._loop = loop
        self._guard = guard
        self._perform = perform
        self._bindings: dict[str, _Binding] = {}
        self._in_flight = asyncio.Semaphore(BINDS_IN_FLIGHT)
        self._dry_runs = asyncio.Semaphore(DRY_RUNS_IN_FLIGHT)

    @property
    def in_doubt(self) -> bool:
        return bool(self.pre_binder.devices.in_doubt) or any(
            each.in_doubt for each in self._bindings.values()
        )

    def bind(self, action: Bind) -> None:
        bindings = [_Binding(each) for each in action.pods]
        for binding in bindings:
            self._bindings[binding.assumed.pod.key] = binding
        if len(bindings) == 1 and not action.pods[0].decision.needs_pre_bind:
            self._start(bindings[0])
            return
        task = asyncio.create_task(self._prepare(bindings))
        for binding in bindings:
            binding.waiting, binding.together = task, bindings

    def notice(self, key: str, pod: Pod | None) -> None:
        """The loop was given a version of the pod, or told that it is gone."""
        if key in self._loop.assumed or not (binding := self._end(key)):
            return
        if binding.together:
            for each in binding.together:
                self._end(each.assumed.pod.key)
            self._loop.bind_cancelled(each.assumed for each in binding.together)
            self._perform(())
        if pod and (node := pod.spec.node_name) == binding.assumed.decision.node:
            metrics.SCHEDULED.inc()
            self._events.record(pod, "Scheduled", "Binding", f"Successfully assigned {key} to {node}")

    async def settle(self) -> None:
        """Let the binds in flight be answered, so that the next leader has nothing to fence."""
        try:
            if self.binds and self._leadership.held:
                await asyncio.wait(self.binds, timeout=SETTLE_SECONDS)
        finally:
            for task in (
                *self.binds,
                *self.pre_binder.devices.writes,
                *(binding.waiting for binding in self._bindings.values()),
            ):
                if task:
                    task.cancel()

    async def _prepare(self, bindings: list[_Binding]) -> None:
        problem = ""
        try:
            async with asyncio.TaskGroup() as group:
                for each in bindings:
                    group.create_task(self._pre_bind(each.assumed, in_gang=len(bindings) > 1))
        except* BerthError as failures:
            problem = str(failures.exceptions[0])
        if not problem and any(each.assumed.decision.needs_pre_bind for each in bindings):
            problem = await self._why_unfit(bindings)
        await self._guard.wait()
        for each in bindings:
            each.waiting, each.together = None, ()
        if problem:
            self._give_up(bindings, problem)
            return
        for each in bindings:
            self._start(each)

    async def _pre_bind(self, assumed: PodDecision, *, in_gang: bool) -> None:
        try:
            await self.pre_binder.run(assumed)
            if in_gang:
                async with self._dry_runs:
                    await _post(self._client, *assumed, dry_run=True)
        except BerthError as error:
            if not in_gang:
                raise
            if isinstance(error, Conflict | NotFound):
                await asyncio.sleep(WATCH_LAG_SECONDS)  # The pod has changed, and that news cancels this.
            problem = f"pod {assumed.pod.key} cannot be bound, so none of its gang is: {error}"
            raise BerthError(problem) from None

    async def _why_unfit(self, bindings: list[_Binding]) -> str:
        """Pre-bind may have taken minutes."""
        for pod, decision in (each.assumed for each in bindings):
            if not await self._still_fits(pod.key):
                subject = "the pod" if len(bindings) == 1 else f"pod {pod.key} of its gang"
                return f"{subject} no longer fits node {decision.node} now that its claims are bound"
        return ""

    async def _still_fits(self, key: str) -> bool:
        await asyncio.sleep(0)  # A gang asks for each of its pods.
        await self._guard.wait()
        try:
            return self._loop.still_fits(key)
        except Exception:  # A user's plugin. The pod is told the error when it is next decided.
            log.exception("cannot check a pod again", pod=key)
            return False

    def _start(self, binding: _Binding) -> None:
        task = asyncio.create_task(self._bind(binding))
        self.binds.add(task)
        task.add_done_callback(self._bind_ended)

    def _bind_ended(self, task: asyncio.Task[None]) -> None:
        self.binds.remove(task)
        if len(self.binds) <= BINDS_DECIDED // 2:
            self._perform(())

    async def _bind(self, binding: _Binding) -> None:
        async with self._in_flight:
            if not self._is_current(binding) or not self._leadership.held:
                return
            was_in_doubt, binding.in_doubt = binding.in_doubt, True
            try:
                await _post(self._client, *binding.assumed)
            except ApiError as error:
                binding.in_doubt = was_in_doubt or error.outcome_unknown
                # A conflict means that the pod has moved on, perhaps to a node: the watch will say.
                if not (binding.in_doubt or isinstance(error, Conflict | NotFound)):
                    problem = f"binding rejected: {error}"
                    self._guard.call(binding, lambda: self._give_up([binding], problem))
                elif self._is_current(binding):
                    binding.waiting = asyncio.create_task(self._bind_again(binding, error))
            else:
                binding.in_doubt = False

    async def _bind_again(self, binding: _Binding, error: ApiError) -> None:
        """The same Binding, to the same node, after a pause in which it holds up no other pod."""
        pod, decision = binding.assumed
        binding.attempts += 1
        await asyncio.sleep(self._loop.queue.pause(binding.attempts))
        if binding.attempts > 1:
            log.warning("a Binding has not landed yet", pod=pod.key, error=str(error))
            self._events.record(pod, "FailedScheduling", "Binding", str(error), warning=True)
        if await self._still_fits(pod.key):
            self._start(binding)
        else:
            # Only a write to the pod voids what was sent. With the version in it, this is never a repeat.
            version = pod.metadata.resource_version
            problem = f"node {decision.node} no longer fits, so the Binding of version {version} is void"
            self._perform([Report(pod.key, SCHEDULER_ERROR, f"{problem}: {error}")])

    def _give_up(self, bindings: list[_Binding], problem: str) -> None:
        failed = [each.assumed for each in bindings if self._is_current(each)]
        for assumed in failed:
            self._end((pod := assumed.pod).key)
            self.pre_binder.undo(assumed)
            log.warning("cannot bind a pod; it will be tried again", pod=pod.key, error=problem)
        self._perform(self._loop.bind_failed(failed, problem, time.monotonic()))

    def _is_current(self, binding: _Binding) -> bool:
        return self._bindings.get(binding.assumed.pod.key) is binding

    def _end(self, key: str) -> _Binding | None:
        if (binding := self._bindings.pop(key, None)) and binding.waiting:
            binding.waiting.cancel()
        return binding


async def _post(client: Client, pod: Pod, decision: Decision, *, dry_run: bool = False) -> None:
    """Raises Conflict unless the pod is still exactly the one that was decided."""
    meta = pod.metadata
    annotations = {DECISION_ANNOTATION: encode(decision.summary()).decode()}
    for reservation in decision.reservations:
        annotations.update(reservation.annotations())
    binding = {
        "metadata": {
            "name": meta.name,
            "uid": meta.uid,
            "resourceVersion": meta.resource_version,
            "annotations": annotations,
        },
        "target": {"kind": "Node", "name": decision.node},
    }
    path = path_of(Pod.resource, meta.namespace, meta.name, "binding")
    await client.request("POST", path, query={"dryRun": "All"} if dry_run else None, body=binding)
