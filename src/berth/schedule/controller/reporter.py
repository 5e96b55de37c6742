"""Telling users why a pod waits: its PodScheduled condition, its nominated node, and an Event."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from berth.api.meta import micro_time
from berth.api.pod import Pod
from berth.kube.client import Client, Conflict, NotFound
from berth.runtime.events import EventRecorder
from berth.runtime.workqueue import WorkQueue

WRITERS = 8
REWRITES_PER_SECOND = 20
"""Over all pods: in a busy cluster the counts in a message never rest. A first report does not wait."""


@dataclass(slots=True)
class _Report:
    reason: str
    message: str
    nominated: str
    written_at: float = -math.inf


class Reporter:
    def __init__(self, client: Client, events: EventRecorder, latest: Callable[[str], Pod | None]) -> None:
        self._client = client
        self._events = events
        self._latest = latest
        self._reports: dict[str, _Report] = {}
        self._queue = WorkQueue("pod conditions", longest_retry=30)

    def report(self, key: str, reason: str, message: str, nominated: str = "") -> None:
        report = self._reports.setdefault(key, _Report(reason, message, nominated))
        if report.nominated != nominated:  # Other schedulers and the next leader act on it.
            report.written_at = -math.inf
        report.reason, report.message, report.nominated = reason, message, nominated
        self._queue.add(key)

    def withdraw(self, key: str) -> None:
        """The pod has a node in view, or is gone."""
        self._reports.pop(key, None)

    async def run(self) -> None:
        await self._queue.run(self._write, WRITERS)

    async def _write(self, key: str) -> float | None:
        report, pod = self._reports.get(key), self._latest(key)
        if report is None or pod is None:
            return None
        pause = max(1.0, len(self._reports) / REWRITES_PER_SECOND)
        if (wait := report.written_at + pause - time.monotonic()) > 0:
            return wait
        reason, message, nominated = report.reason, report.message, report.nominated
        try:
            await self._set_status(pod, reason, message, nominated)
        except (Conflict, NotFound):
            return 0.2  # by when the watch has brought the news
        if report.nominated == nominated:
            report.written_at = time.monotonic()
        self._events.record(pod, "FailedScheduling", "Scheduling", message, warning=True)
        return None

    async def _set_status(self, pod: Pod, reason: str, message: str, nominated: str) -> None:
        condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        current = pod.status.condition("PodScheduled")
        if current is None or current.status != "False":
            condition["lastTransitionTime"] = micro_time(time.time())
        elif (current.reason, current.message, pod.status.nominated_node_name) == (
            reason,
            message,
            nominated,
        ):
            return
        # With the version, so that it cannot land on a pod that was bound meanwhile.
        patch = {
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"conditions": [condition], "nominatedNodeName": nominated or None},
        }
        await self._client.patch(
            Pod.resource, pod.name, patch, pod.namespace, subresource="status", strategy="strategic"
        )
