"""Events for `kubectl describe`. They are a courtesy: recording never waits, and never fails the caller."""

import asyncio
import math
import re
import secrets
import socket
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import msgspec
import structlog
from cachetools import TTLCache
from prometheus_client import Counter

from berth.api.meta import Object, Resource, micro_time
from berth.backoff import backoff
from berth.kube.client import Client
from berth.kube.errors import ApiError, Conflict, NotFound, Unreachable

EVENTS = Resource("events.k8s.io/v1", "Event", "events")
_NOTE_BYTES = 1024
_NEARLY_FULL = 0.9
_ATTEMPTS = 8
_POLL_SECONDS = 0.05
_NAME_PREFIX = re.compile(r"[a-z0-9]+(?:(?:-+|\.)[a-z0-9]+)*")

_OUTCOMES = Counter("berth_events", "Writes of Kubernetes Events, by outcome.", ["outcome"])
_WRITTEN, _DROPPED = _OUTCOMES.labels("written"), _OUTCOMES.labels("dropped")

log = structlog.get_logger()


class _EventKey(msgspec.Struct, frozen=True, gc=False):
    """Two equal ones are repeats."""

    resource: Resource
    namespace: str
    name: str
    uid: str
    reason: str
    action: str
    note: str
    warning: bool


class _Series(msgspec.Struct, gc=False):
    statement: _EventKey
    first: float
    last: float
    queued: float  # monotonic
    count: int = 1
    event_name: str = ""  # given at the first write


class EventRecorder:
    """Use with `async with`. Leaving the block writes what is queued, for at most `flush_seconds`.

    Nothing is written while `hold_while()` is true, unless the queue is nearly full or an entry has waited
    `longest_hold` seconds. Repeats of a written Event update its series once in `repeat_seconds`.
    """

    def __init__(
        self,
        client: Client,
        controller: str,
        *,
        hold_while: Callable[[], bool] = lambda: False,
        limit: int = 50_000,
        writers: int = 8,
        longest_hold: float = 60.0,
        repeat_seconds: float = 30.0,
        flush_seconds: float = 5.0,
    ) -> None:
        self.written = 0
        self.dropped = 0
        """Because the queue was full, the server refused, or time ran out."""
        self._client = client
        self._controller = controller
        self._instance = f"{controller}-{socket.gethostname()}"[:128]
        self._hold_while = hold_while
        self._limit = limit
        self._writer_count = writers
        self._longest_hold = longest_hold
        self._repeat_seconds = repeat_seconds
        self._flush_seconds = flush_seconds
        self._new: OrderedDict[_EventKey, _Series] = OrderedDict()
        self._repeats: OrderedDict[_EventKey, _Series] = OrderedDict()
        self._recent: TTLCache[_EventKey, _Series] = TTLCache(maxsize=8192, ttl=1800)
        self._in_flight = 0
        self._has_work = asyncio.Event()
        self._looking = asyncio.Lock()
        self._closing = False
        self._warned_at = -math.inf

    @property
    def pending(self) -> int:
        return len(self._new) + len(self._repeats) + self._in_flight

    def record(
        self, regarding: Object, reason: str, action: str, note: str, *, warning: bool = False
    ) -> None:
        """`reason` says why and `action` what was done, each as one word: Scheduled, Binding."""
        meta = regarding.metadata
        statement = _EventKey(
            regarding.resource, meta.namespace, meta.name, meta.uid, reason, action, _shortened(note), warning
        )
        now = time.time()
        if series := self._new.get(statement) or self._repeats.get(statement):
            series.count, series.last = series.count + 1, now
        elif self.pending >= self._limit:
            self._drop(1, "the queue is full")
        elif series := self._recent.get(statement):
            series.count, series.last, series.queued = series.count + 1, now, time.monotonic()
            self._repeats[statement] = series
        else:
            self._new[statement] = _Series(statement, now, now, time.monotonic())
        self._has_work.set()

    async def __aenter__(self) -> Self:
        # Not in a TaskGroup: they must outlive a cancellation of the block, to flush.
        self._writers = [asyncio.create_task(self._keep_writing()) for _ in range(self._writer_count)]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        self._has_work.set()
        try:
            await asyncio.wait_for(asyncio.gather(*self._writers), self._flush_seconds)
        except TimeoutError:
            self._warned_at = -math.inf
            self._drop(self.pending, "no time left before exit")

    async def _keep_writing(self) -> None:
        while series := await self._take():
            self._recent[series.statement] = series
            self._in_flight += 1
            await self._write_with_retries(series)
            self._in_flight -= 1

    async def _take(self) -> _Series | None:
        """None when all is written and the recorder is closing."""
        async with self._looking:  # One writer polls; the others wait behind it at no cost.
            while self._new or self._repeats or not self._closing:
                if series := self._next_due():
                    return series
                if self._new or self._repeats:
                    await asyncio.sleep(_POLL_SECONDS)
                else:
                    self._has_work.clear()
                    await self._has_work.wait()
        return None

    def _next_due(self) -> _Series | None:
        is_urgent = self._closing or self.pending >= self._limit * _NEARLY_FULL
        for queue, delay in (self._new, 0.0), (self._repeats, self._repeat_seconds):
            if queue:
                waited = time.monotonic() - next(iter(queue.values())).queued
                if is_urgent or waited >= self._longest_hold or (waited >= delay and not self._hold_while()):
                    return queue.popitem(last=False)[1]
        return None

    async def _write_with_retries(self, series: _Series) -> None:
        exists = bool(series.event_name)
        if not exists:
            prefix = _NAME_PREFIX.match(series.statement.name[:230])
            series.event_name = f"{prefix[0] if prefix else 'event'}.{secrets.token_hex(8)}"
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                await self._write(series, exists)
            except ApiError as error:
                if attempt == _ATTEMPTS or not (error.busy or isinstance(error, Unreachable)):
                    self._drop(1, str(error))
                    return
                await asyncio.sleep(backoff(attempt, 0.5, 5.0))
            else:
                self.written += 1
                _WRITTEN.inc()
                return

    async def _write(self, series: _Series, exists: bool) -> None:
        event = self._event(series)
        namespace = series.statement.namespace or "default"
        if exists:
            with suppress(NotFound):  # Events expire.
                await self._client.patch(EVENTS, series.event_name, {"series": event["series"]}, namespace)
                return
        with suppress(Conflict):  # An earlier attempt got through.
            await self._client.create(EVENTS, event, namespace)

    def _event(self, series: _Series) -> dict[str, Any]:
        statement = series.statement
        repeats = (
            {"count": series.count, "lastObservedTime": micro_time(series.last)} if series.count > 1 else None
        )
        return {
            "metadata": {"name": series.event_name},
            "eventTime": micro_time(series.first),
            "series": repeats,
            "reportingController": self._controller,
            "reportingInstance": self._instance,
            "type": "Warning" if statement.warning else "Normal",
            "reason": statement.reason,
            "action": statement.action,
            "note": statement.note,
            "regarding": {
                "apiVersion": statement.resource.api_version,
                "kind": statement.resource.kind,
                "namespace": statement.namespace,
                "name": statement.name,
                "uid": statement.uid,
            },
        }

    def _drop(self, count: int, cause: str) -> None:
        self.dropped += count
        _DROPPED.inc(count)
        if time.monotonic() - self._warned_at >= 60:
            self._warned_at = time.monotonic()
            log.warning("dropping Events", cause=cause, dropped_so_far=self.dropped)


def _shortened(note: str) -> str:
    data = note.encode(errors="replace")
    if len(data) > _NOTE_BYTES:
        data = data[: _NOTE_BYTES - 4] + b" ..."
    return data.decode(errors="ignore")
