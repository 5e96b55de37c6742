"""Following the Workloads of a standalone hub, for the record of runs and for the metrics of queues."""

import time

from msgspec.structs import replace

from berth.api.kueue import Workload
from berth.api.meta import Object
from berth.dispatch.actions import Delete, Request, Update, UpdateStatus
from berth.dispatch.cache import DispatchCache
from berth.dispatch.controller import metrics
from berth.dispatch.queue.durations import RECALLED_SECONDS
from berth.kube.client import Client
from berth.runtime.guard import Guard
from berth.usage.history import recent_runs
from berth.usage.recorder import Recorder
from berth.usage.runs import DELETED, RESIZED, RUNNING, Run, has_ended_run, run_of


class UsageTracker:
    """Beside Kueue it does nothing."""

    def __init__(self, client: Client, cache: DispatchCache, guard: Guard) -> None:
        self._client, self._guard = client, guard
        self._cache, self._recorder = cache, Recorder(client, cache.settings.kueue_namespace)

    async def run(self) -> None:
        """Runs until cancelled. Start it once the hub's objects have been listed."""
        if not self._cache.settings.standalone:
            return
        history = await recent_runs(
            self._client, self._cache.settings.kueue_namespace, time.time() - RECALLED_SECONDS
        )
        await self._guard.wait()
        known = {each.workload.metadata.uid for each in self._cache.workloads.values()}
        self._cache.queue.durations.recall(history, known)
        for state in self._cache.workloads.values():  # Now their jobs are known too.
            if has_ended_run(state.workload) and (run := self._run_of(state.workload)):
                self._recorder.add(run)
        with metrics.QUEUES.reading(self._cache):
            await self._recorder.run()

    def see(self, key: str, item: Object | None) -> None:
        """A Workload as it is now, or None if it is gone. The cache still has it as it was."""
        if not self._cache.settings.standalone:
            return
        state, workload = self._cache.workloads.get(key), item if isinstance(item, Workload) else None
        before = state.workload if state else None
        if before and workload and before.metadata.uid == workload.metadata.uid:
            metrics.count_changes(self._cache, before, workload)
            self._note_resize(before, workload)
        elif before and (run := run_of(before, int(time.time()))):
            if run.outcome == RUNNING:  # Someone removed its finalizer.
                self._recorder.add(replace(run, outcome=DELETED))
            self._recorder.hasten(run.key)
        is_news = workload and has_ended_run(workload) and not (before and _ends_alike(before, workload))
        if workload and is_news and (run := self._run_of(workload)):
            self._recorder.add(run, urgent=not run.is_finished)

    async def before(self, request: Request) -> None:
        """Waits for a run to be stored, if this request to the hub would take it off its Workload."""
        if isinstance(workload := request.item, Workload) and workload.status.cluster_name:
            erases = (
                isinstance(request, Delete)
                or (isinstance(request, Update) and request.finalizers is not None)
                or (isinstance(request, UpdateStatus) and not getattr(request.status, "cluster_name", ""))
            )
            if erases and (run := run_of(workload, 0)):
                await self._guard.wait()  # until its end has been seen
                await self._recorder.until_stored(run.key)

    def _note_resize(self, before: Workload, after: Workload) -> None:
        if not before.status.cluster_name or before.status.admission == after.status.admission:
            return
        old, new = (run_of(each, int(time.time())) for each in (before, after))
        if old and new and old.outcome == RUNNING and old.key == new.key and old.gpus != new.gpus:
            self._recorder.add(replace(old, outcome=RESIZED), urgent=True)

    def _run_of(self, workload: Workload) -> Run | None:
        """With the time of the job's own end, which the hub sees late after an outage."""
        run, job = run_of(workload, int(time.time())), self._cache.jobs.get(workload.job_key)
        ended = job and job.metadata.uid == workload.job_uid and job.outcome
        if run and run.is_finished and ended and ended.last_transition_time:
            return replace(run, end=min(max(int(ended.last_transition_time.timestamp()), run.start), run.end))
        return run


def _ends_alike(before: Workload, after: Workload) -> bool:
    return has_ended_run(before) and all(
        before.status.since(each) == after.status.since(each) for each in ("Admitted", "Evicted", "Finished")
    )
