"""A hub's process whose watches lag and whose requests are lost or late, until it crashes or is paused."""

from functools import partial

from berth.dispatch.actions import Failure
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.choice import Unavailable
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.finish import finish
from berth.dispatch.step import step
from berth.simulate.clock import Timer
from berth.simulate.store import RequestError

LONGEST_LAG = 20
"""Of a watch that works. One that is cut can look alive for three times as long."""
_NO_ANSWER = Failure("no answer", outcome_unknown=True)
_UNREACHABLE = Unavailable("it is unreachable")


class HubProcess:
    def __init__(self, world):
        self.world, self.clock, self.chance = world, world.clock, world.chance
        self.cache = DispatchCache(world.settings)
        self.is_running = True
        self._timer = Timer(self.clock, self._work, 2)
        self._seen, self._watch_times = {}, {}
        self._epochs = {}
        """By cluster: stands for its watches while they are open."""
        self._unsent = {}
        self._list("")
        for name in world.clusters:
            self.cache.add_cluster(name, FitChecker(unchecked=["Namespace"], berth_schedules=True))
            self.cache.remotes[name].fit.dependencies.are_taken = True
            self.reconnect(name)

    def see(self, cluster, item, exists):
        """Each kind has its own watch, which keeps its order."""
        if epoch := self._epochs.get(cluster):
            watch = cluster, type(item)
            time = self._watch_times[watch] = max(
                self._watch_times.get(watch, 0), self.clock.now + self._lag()
            )
            self.clock.at(
                time, lambda: self._epochs.get(cluster) is epoch and self._take(cluster, item, exists)
            )

    def cut(self, cluster):
        self._epochs.pop(cluster, None)
        self._later(self.chance.uniform(0, 3 * LONGEST_LAG), self._note_silence, cluster)

    def reconnect(self, cluster):
        self._epochs.pop(cluster, None)
        self._later(self.chance.uniform(0, 3), self._list, cluster)

    def stop(self):
        self.is_running = False
        self._epochs.clear()

    def wake(self):
        """After a pause, each task makes one more request before the process finds its Lease gone."""
        for request, latest in self._unsent.values():
            if request.cluster not in self.world.cut_off:
                self._deliver(request, latest)

    def _later(self, seconds, callback, *arguments):
        self.clock.at(self.clock.now + seconds, lambda: self.is_running and callback(*arguments))

    def _lag(self):
        return self.chance.uniform(0, LONGEST_LAG if self.world.is_unlucky(0.05) else 0.05)

    def _note_silence(self, cluster):
        if cluster in self.world.cut_off:
            self.cache.set_unavailable(cluster, _UNREACHABLE)
            self._timer.set(self.clock.now)

    def _list(self, cluster):
        if cluster in self.world.cut_off:
            self._note_silence(cluster)
            return
        self._epochs[cluster], objects = object(), self.world.stores[cluster].objects
        for (where, *key), (_, item) in list(self._seen.items()):
            if where == cluster and item and tuple(key) not in objects:
                self._take(cluster, item, False)
        for item in objects.values():
            self._take(cluster, item, True)
        if cluster:
            self.cache.set_unavailable(cluster, None)
        self._timer.set(self.clock.now)

    def _take(self, cluster, item, exists):
        """A reply can be ahead of the watch."""
        key, version = (cluster, type(item), item.key), (int(item.metadata.resource_version), not exists)
        latest, known = self._seen.get(key, ((0, False), None))
        if version > latest:
            self._seen[key] = version, item if exists else None
            if exists:
                self.cache.put(item, cluster)
            elif known:
                self.cache.delete(type(item), item.key, cluster)
            self._timer.set(self.clock.now)

    def _work(self):
        if self.is_running:
            while (task := step(self.cache, self.clock.date)) is not None:
                if task.requests:
                    self._continue(task, iter(task))
            self._timer.set(self.cache.next_time + 2e-6)

    def _continue(self, task, requests):
        if following := next(requests, None):
            self._unsent[task.key] = following
            self._later(self.chance.uniform(0, 0.05), self._send, task, requests)
        else:
            self._finish(task, None)

    def _send(self, task, requests):
        world, (request, latest) = self.world, self._unsent[task.key]
        if world.is_unlucky(0.01):
            self.chance.choice([world.crash, world.pause_leader])()
            return
        del self._unsent[task.key]
        if request.cluster in world.cut_off:
            self._later(10, self._note_silence, request.cluster)
            self._later(10, self._finish, task, _NO_ANSWER)
        elif world.is_unlucky(0.04):
            if delay := self.chance.choice([0, 0.01, self.chance.uniform(10, 60)]):
                self.clock.at(self.clock.now + delay, partial(self._deliver, request, latest))
            self._later(10, self._finish, task, _NO_ANSWER)
        elif isinstance(reply := self._deliver(request, latest), Failure):
            self._finish(task, reply)
        else:
            task.succeeded(reply)
            if reply and type(request).__name__ != "Get":
                self._take(request.cluster, reply, True)
            self._continue(task, requests)

    def _deliver(self, request, latest):
        try:
            reply = self.world.stores[request.cluster].perform(request, latest)
        except RequestError as error:
            reply = error.failure
        self.world.history.append((self.clock.now, request, reply))
        return reply

    def _finish(self, task, failure):
        finish(self.cache, task, self.clock.date, failure)
        self._timer.set(self.clock.now)
