"""The hub's process: it feeds the cache of dispatch from the stores, and makes the requests of its steps."""

from collections.abc import Mapping
from functools import partial

from berth.api.kueue import Workload
from berth.api.meta import Object
from berth.dispatch.actions import Failure, Task
from berth.dispatch.cache import DispatchCache
from berth.dispatch.finish import finish
from berth.dispatch.step import step
from berth.simulate.clock import Clock, Timer
from berth.simulate.store import RequestError, Store

_AFTER_THE_CLUSTERS = 2
_TICK = 2e-6
"""A datetime is no finer, so a timer could otherwise stay just ahead of it."""


class SimulatedHub:
    """Its watches and requests take no time, and never fail. `stores` are by cluster."""

    def __init__(self, clock: Clock, cache: DispatchCache, stores: Mapping[str, Store]) -> None:
        self._clock, self._cache, self._stores = clock, cache, stores
        self._timer = Timer(clock, self._work, _AFTER_THE_CLUSTERS)
        self._changes: dict[tuple[str, str], tuple[Object, bool]] = {}
        """By cluster and uid. Of several versions at one moment, the cache needs only the last."""
        self._known: set[tuple[str, str]] = set()
        self._performed: tuple[Task, Failure | None] | None = None
        for name, store in stores.items():
            store.watchers.append(partial(self._see, name))

    def _see(self, cluster: str, item: Object, exists: bool) -> None:
        if not self._changes:
            self._timer.set(self._clock.now)
        self._changes[cluster, item.metadata.uid] = item, exists

    def _work(self) -> None:
        """Up to the first task that has requests. The clusters then react to those."""
        cache, now = self._cache, self._clock.date
        for identity, (item, exists) in self._changes.items():
            if exists:
                self._known.add(identity)
                cache.put(item, identity[0])
            elif identity in self._known:
                if isinstance(item, Workload):  # Its last version tells how long it ran.
                    cache.put(item)
                self._known.remove(identity)
                cache.delete(type(item), item.key, identity[0])
        self._changes.clear()
        if self._performed:
            (performed, failure), self._performed = self._performed, None
            finish(cache, performed, now, failure)
        while (task := step(cache, now)) is not None:
            if task.requests:
                self._performed = task, self._perform(task)
                self._timer.set(self._clock.now)
                return
        self._timer.set(cache.next_time + _TICK)

    def _perform(self, task: Task) -> Failure | None:
        try:
            for request, latest in task:
                task.succeeded(self._stores[request.cluster].perform(request, latest))
        except RequestError as error:
            return error.failure
        return None
