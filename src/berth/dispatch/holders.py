"""The Workloads that hold quota, as preemption and holds see them."""

import math
from collections.abc import Iterator, Mapping

from berth.api.kueue import Admission
from berth.dispatch.clusters.choice import awaits_growth
from berth.dispatch.clusters.remote import RemoteCluster
from berth.dispatch.jobs.workload_info import WorkloadInfo
from berth.dispatch.queue.cohorts import QuotaNode
from berth.dispatch.queue.flavors import as_admitted
from berth.dispatch.queue.hold_keeper import PREEMPTION_SECONDS
from berth.dispatch.queue.manager import QueueManager
from berth.dispatch.queue.preemption import Holder
from berth.dispatch.queue.quota import Usage
from berth.dispatch.state import WorkloadState


class Holders:
    def __init__(
        self,
        workloads: Mapping[str, WorkloadState],
        remotes: Mapping[str, RemoteCluster],
        queue: QueueManager,
    ) -> None:
        self._workloads, self._remotes, self._queue = workloads, remotes, queue
        self._growing: dict[WorkloadState, None] = {}
        """Those that were sent to make a cluster grow."""

    def note(self, state: WorkloadState) -> None:
        """After any change to it."""
        state.holder, workload = None, state.workload
        if workload.cluster and not (state.is_deleted or workload.finished) and awaits_growth(workload):
            self._growing[state] = None
        else:
            self._growing.pop(state, None)

    def of(self, node: QuotaNode) -> Iterator[Holder]:
        """Not those on a cluster that is out of reach, nor those that have long failed to stop."""
        context, given_up = self._queue.context, self._queue.now - PREEMPTION_SECONDS
        within_reach = {"", *(name for name, each in self._remotes.items() if not each.unavailable)}
        for key, usage in context.usage.by_queue.get(node.name, {}).items():
            state = self._workloads[key]
            if not (state.holder and state.holder.node is node):
                state.holder = self._holder(state, node, usage)
            evicted = state.workload.status.since("Evicted") if state.holder.is_evicted else None
            if (state.cluster in within_reach or not context.routes) and not (
                evicted and evicted.timestamp() <= given_up
            ):
                yield state.holder

    def speculative(self) -> Mapping[str, Admission]:
        """Those that wait for a kind of node that their cluster has not got, and may be unable to add."""
        found = {}
        for state in self._growing:
            remote, admission = self._remotes.get(state.cluster), state.workload.status.admission
            if not remote or remote.unavailable or remote.fit.pods.of(state.job).bound:
                continue
            if admission and isinstance(state.info, WorkloadInfo):
                failure = remote.fit.check(as_admitted(state.info, admission, self._queue.context.queues))
                if failure and failure.needs_unknown_nodes:
                    found[state.key] = admission
        return found

    def _holder(self, state: WorkloadState, node: QuotaNode, usage: Usage) -> Holder:
        workload, now = state.workload, self._queue.now
        info = state.info if isinstance(state.info, WorkloadInfo) else None
        is_written = bool(workload.status.admission) and not state.nomination
        created, reserved = workload.metadata.creation_timestamp, workload.status.since("QuotaReserved")
        return Holder(
            state.key,
            state.job,
            node,
            usage,
            workload.spec.priority,
            created.timestamp() if created else now,
            reserved.timestamp() if reserved and is_written else now,
            state.cluster,
            is_evicted=is_written and workload.status.holds("Evicted"),
            devices=info.devices if info else 0,
            uid=workload.metadata.uid or state.key,
            is_assumed=not is_written,
            seconds=self._queue.durations.expected(workload, info) if info else math.inf,
            has_limit=bool(workload.spec.maximum_execution_time_seconds),
            local_queue=workload.local_queue,
        )
