"""The hub's process: it feeds the cache of dispatch from the stores, and makes the requests of its steps."""

from collections.abc import Mapping
from functools import partial

from berth.api.meta import Object
from berth.dispatch.actions import Task
from berth.dispatch.cache import DispatchCache
from berth.dispatch.step import finish, step
from berth.simulate.clock import Clock, Timer
from berth.simulate.store import RequestError, Store

_AFTER_THE_CLUSTERS = 2
_TICK = 2e-6
"""A datetime is no finer, so a timer could otherwise stay just ahead of it."""


class SimulatedHub:
    """Its watches and requests take no time, and never fail. `stores` are by cluster."""

    def __init__(self, clock: Clock, cache: DispatchCache, stores: Mapping[str, Store]) -> None:
        self.clock, self.cache, self.stores = clock, cache, stores
        self.timer = Timer(clock, self.work, _AFTER_THE_CLUSTERS)
        for name, store in stores.items():
            store.watchers.append(partial(self.see, name))

    def see(self, cluster: str, item: Object, exists: bool) -> None:
        if exists:
            self.cache.put(item, cluster)
        else:
            self.cache.delete(type(item), item.key, cluster)
        self.timer.set(self.clock.now)

    def work(self) -> None:
        """Up to the first task that has requests. The clusters then react to those."""
        while (task := step(self.cache, self.clock.date)) is not None:
            if task.requests:
                self.perform(task)
                self.timer.set(self.clock.now)
                return
        self.timer.set(self.cache.next_time + _TICK)

    def perform(self, task: Task) -> None:
        failure = None
        try:
            for request, latest in task:
                task.succeeded(self.stores[request.cluster].perform(request, latest))
        except RequestError as error:
            failure = error.failure
        finish(self.cache, task, self.clock.date, failure)
