"""The pods that wait: their queue, what they are told, and the signal that one may be ready."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from berth.kube.client import Client
from berth.runtime.events import EventRecorder
from berth.schedule.config.settings import SchedulerSettings
from berth.schedule.controller import metrics
from berth.schedule.controller.reporter import Reporter
from berth.schedule.core.cluster import Change, Cluster
from berth.schedule.core.queue import SchedulingQueue, backoff


class PendingPods:
    def __init__(
        self, cluster: Cluster, settings: SchedulerSettings, client: Client, events: EventRecorder
    ) -> None:
        self.backoff = partial(backoff, first=settings.first_backoff, longest=settings.longest_backoff)
        self.queue = SchedulingQueue(cluster.gangs.urgency, self.backoff)
        self.reporter = Reporter(client, events, self.queue.get)
        self.news = asyncio.Event()
        self.on_report: Callable[[str, str], None] | None = None
        """Is given the key and the message of each pod that is told why it waits."""
        self._cluster = cluster

    def wake(self, change: Change) -> None:
        if self.queue.notice(change):
            self.news.set()

    def retry(self, key: str) -> None:
        """Nothing happens for a pod of another scheduler."""
        if self.queue.get(key):
            self.queue.retry(key)
            self.news.set()

    def retry_gang(self, key: str) -> None:
        gang = self._cluster.gangs.by_key.get(key)
        for pod in gang.pending if gang else ():
            self.retry(pod.key)

    def report(self, key: str, reason: str, message: str) -> None:
        nominated_pod = self._cluster.nominated_pods.get(key)
        self.reporter.report(key, reason, message, nominated_pod.node if nominated_pod else "")
        if self.on_report:
            self.on_report(key, message)

    def fail(self, key: str, problem: str) -> None:
        metrics.FAILED.inc()
        self.report(key, "SchedulerError", problem)
        self.queue.back_off(key, time.monotonic())
        self.news.set()
