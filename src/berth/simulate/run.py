"""Replaying a trace on a fleet."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from berth.api.batch import Job
from berth.api.gpu import whole_gpus
from berth.api.kueue import JobKey, Workload
from berth.api.lease import Lease
from berth.api.meta import Object
from berth.api.node import Node
from berth.dispatch.jobs.workload_info import SCHEDULER_NAME
from berth.dispatch.queue.estimates import Estimator
from berth.errors import InputError
from berth.manifests.reader import Manifest
from berth.plan.expansion import Expansion
from berth.plan.jobs import Fleet
from berth.plan.snapshot import Snapshot
from berth.schedule.config.announcement import profile_for
from berth.schedule.core.loop import SchedulingLoop
from berth.simulate.clock import Clock
from berth.simulate.cluster import PodRun, SimulatedCluster
from berth.simulate.hub import SimulatedHub
from berth.simulate.machines import GroupUse
from berth.simulate.sizer import SimulatedSizer
from berth.simulate.store import Store
from berth.simulate.trace import TraceJob, priority_classes

START = datetime(2001, 1, 1, tzinfo=UTC)
"""Of every simulation. It is long ago, so that no score of the fleet's expires."""
_AFTER_THE_HUB = 3
_MAX_SIZED_DAYS = 400
_GIVE_UP_SECONDS = 86_400.0
"""After the last pod has ended. A job that is sent and withdrawn by turns would go on for ever."""


class Run(NamedTuple):
    start: float
    end: float
    cluster: str
    nodes: list[str]
    succeeded: bool


@dataclass(slots=True)
class JobResult:
    """Times are on the trace's clock."""

    job: TraceJob
    runs: list[Run] = field(default_factory=list)
    reason: str = ""
    """Why it never ended."""
    estimate: tuple[float, float] | None = None
    """The likely and the latest start, as foreseen at submission, if it had to wait."""

    def to_json(self) -> dict[str, Any]:
        job = self.job
        runs = [
            {"start": _plain(start), "end": _plain(end), "cluster": cluster, "nodes": nodes}
            for start, end, cluster, nodes, _ in self.runs
        ]
        found = {"name": job.name, "queue": job.queue, "submit": _plain(job.submit), "runs": runs}
        if self.estimate:
            found["estimate"] = dict(zip(("likely", "latest"), map(_plain, self.estimate), strict=True))
        return found | {"reason": self.reason} if self.reason else found


class Outcome(NamedTuple):
    jobs: list[JobResult]
    gpus: int
    """Of the nodes that are in no group."""
    unused: list[str]
    """The clusters that ran no job."""
    groups: list[GroupUse]
    """With times on the trace's clock."""


class Simulation:
    """Each pod holds its node for `start_up` seconds before its work begins."""

    def __init__(
        self,
        fleet: Fleet,
        trace: Sequence[TraceJob],
        start_up: float = 0.0,
        sized: Mapping[str, Sequence[Manifest]] | None = None,
    ) -> None:
        """`sized` has the manifests of the clusters that have SizingPolicies. Raises InputError."""
        self._clock = clock = Clock(START.timestamp())
        self._results = [JobResult(each) for each in trace]
        self._start_up, self._offset = start_up, clock.now - math.floor(min(each.submit for each in trace))
        self._pod_runs: dict[str, dict[str, list[PodRun]]] = {}
        """Of the jobs that have not ended, by name and by the uid of the copy."""
        self._ended, self._busy_until = 0, self._offset + max(each.submit for each in trace)
        if sized and self._busy_until - clock.now > _MAX_SIZED_DAYS * 86_400:
            raise InputError(f"with SizingPolicies a trace may span {_MAX_SIZED_DAYS} days; shorten it")

        self._store, self._cache = Store(clock), fleet.cache(START)
        self._stores: Mapping[str, Store] = {"": self._store} | {
            name: SimulatedCluster(clock, name, _scheduler(dump), self._seconds_of, self._started).store
            for name, dump in fleet.dumps.items()
        }
        self._estimator = Estimator(self._cache.queue)
        SimulatedHub(clock, self._cache, self._stores)
        self._groups = [
            (name, group)
            for name, manifests in (sized or {}).items()
            for group in SimulatedSizer(clock, self._stores[name], manifests).groups
        ]
        grouped = {(name, node.name) for name, group in self._groups for node in group.given}
        self._gpus = sum(
            whole_gpus(each.status.allocatable) // 1000
            for name, dump in fleet.dumps.items()
            for each in dump.objects(Node)
            if (name, each.name) not in grouped
        )
        self._store.watchers.append(self._see)
        for each in priority_classes(list(trace)):
            self._store.create(each)
        self._arrivals = iter(sorted(range(len(trace)), key=lambda row: trace[row].submit))
        self._await_next()

    def run(self, progress: Callable[[int], object] = lambda _: None) -> Outcome:
        """`progress` is told how many jobs have ended."""
        clock, told = self._clock, 0
        while self._ended < len(self._results) and clock.next_time < self._busy_until + _GIVE_UP_SECONDS:
            clock.run_next()
            if self._ended > told:
                progress(told := self._ended)
        for state in (self._cache.workloads[key] for model, key in self._store.objects if model is Workload):
            evicted = state.workload.status.condition("Evicted")
            reason = state.reason or evicted
            self._close(state.job.name).reason = reason.message if reason else "it was never admitted"
        used = {run.cluster for each in self._results for run in each.runs}
        groups = [group.use.earlier_by(self._offset) for _, group in self._groups]
        return Outcome(self._results, self._gpus, sorted(self._cache.remotes.keys() - used), groups)

    def _await_next(self) -> None:
        if (row := next(self._arrivals, None)) is not None:
            self._clock.at(self._offset + self._results[row].job.submit, partial(self._submit, row))

    def _submit(self, row: int) -> None:
        """Under the number of its row, since a trace's names need be neither valid nor unique."""
        job = self._store.create(self._results[row].job.manifest(str(row)))
        self._clock.at(
            self._clock.now,
            partial(self._estimate, JobKey(Job.resource.kind, job.namespace, job.name)),
            _AFTER_THE_HUB,
        )
        self._await_next()

    def _estimate(self, job: JobKey) -> None:
        for found in map(self._estimator.of, self._cache.workloads_of.get(job, ())):
            if found and found.likely and found.latest:
                delay = self._start_up - self._offset
                self._results[int(job.name)].estimate = (
                    found.likely.timestamp() + delay,
                    found.latest.timestamp() + delay,
                )

    def _seconds_of(self, copy: Job) -> float:
        seconds = self._start_up + self._results[int(copy.name)].job.duration
        self._busy_until = max(self._busy_until, self._clock.now + seconds)
        return seconds

    def _started(self, run: PodRun) -> None:
        self._pod_runs.setdefault(run.job.name, {}).setdefault(run.job.metadata.uid, []).append(run)

    def _see(self, item: Object, exists: bool) -> None:
        if exists and isinstance(item, Workload) and item.finished:
            self._clock.at(self._clock.now, partial(self._collect, item.job_key, item))

    def _collect(self, job: JobKey, workload: Workload) -> None:
        """Nobody reads its logs, so its objects need not stay."""
        self._close(job.name)
        self._ended += 1
        for cluster, model, key in (
            (workload.cluster, Job, str(job)),
            ("", Job, str(job)),
            ("", Workload, workload.key),
        ):
            if item := self._stores[cluster].objects.get((model, key)):
                self._stores[cluster].remove(item)

    def _close(self, name: str) -> JobResult:
        result = self._results[int(name)]
        for pods in self._pod_runs.pop(name, {}).values():
            end = min(max(each.end for each in pods), self._clock.now) - self._offset
            start = min(pods[0].start + self._start_up - self._offset, end)
            succeeded = all(each.ending == "Succeeded" for each in pods)
            result.runs.append(
                Run(round(start, 3), round(end, 3), pods[0].cluster, [each.node for each in pods], succeeded)
            )
        return result


def _scheduler(dump: Snapshot) -> SchedulingLoop:
    profiles = {SCHEDULER_NAME: profile_for(dump.objects(Lease), SCHEDULER_NAME)}
    return SchedulingLoop(profiles, cluster=Expansion(dump).cluster)


def _plain(seconds: float) -> float:
    return int(rounded) if (rounded := round(seconds, 3)) % 1 == 0 else rounded
