"""A worker's view of the cluster, and the nodes that it would choose."""

from collections.abc import Mapping

from berth.api.meta import Object
from berth.api.pod import Pod
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.framework import Profile
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.distributed.messages import ProposedNode

ASSUME_SECONDS = 10.0


class Proposer:
    """It counts a pod where it proposed it until the watch says more, or all would get the same node."""

    def __init__(self, profiles: Mapping[str, Profile], seed: int) -> None:
        self.pending: dict[str, Pod] = {}
        self.cluster = Cluster()
        self._schedulers = {name: Scheduler(self.cluster, each, seed) for name, each in profiles.items()}
        self._assumed: dict[str, float] = {}
        """Until when, oldest first."""

    def knows(self, key: str) -> bool:
        return key in self.pending or key in self.cluster.placed_pods

    def on_update(self, item: Object) -> None:
        self.cluster.put(item)
        if isinstance(item, Pod):
            self._forget(item.key)
            if item.awaits_node and item.spec.scheduler_name in self._schedulers:
                self.pending[item.key] = item

    def on_delete(self, kind: type[Object], key: str) -> None:
        self.cluster.delete(kind, key)
        if kind is Pod:
            self._forget(key)

    def propose(self, key: str, now: float) -> list[ProposedNode]:
        cluster, assumed = self.cluster, self._assumed
        while assumed and assumed[oldest := next(iter(assumed))] <= now:
            self._withdraw(oldest)
        pod = self.pending.get(key)
        if pod is None or cluster.gangs.of(pod) or key in cluster.nominated_pods:
            return []
        self._withdraw(key)
        decision = self._schedulers[pod.spec.scheduler_name].schedule(pod)
        for reservation in decision.reservations:  # The coordinator makes its own.
            reservation.unreserve(cluster)
        if decision.chosen:
            assumed[key] = now + ASSUME_SECONDS
        return [
            ProposedNode(each.node, dict(each.scores))
            for each in (decision.chosen, decision.runner_up)
            if each
        ]

    def _withdraw(self, key: str) -> None:
        if self._assumed.pop(key, None) is not None:
            self.cluster.remove(key)

    def _forget(self, key: str) -> None:
        self.pending.pop(key, None)
        self._assumed.pop(key, None)
